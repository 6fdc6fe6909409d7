"""Evaluate one gate: its limits, its minimum per class, and its comparison with the baseline."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask
from dntest.core.errors import format_list
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.intervals import (
    BootstrapInterval,
    PairedDifference,
    TangoInterval,
    earlier_peers_allowance,
    seed_allowance,
)
from dntest.evaluation.metrics import SourceStatistics, SuiteResults, is_judged
from dntest.evaluation.verdict import Comparison, GateResult, Outcome, format_difference, format_value, worst
from dntest.tasks.metrics import MONOTONIC, Metric, mean, median, total

ALPHA = 0.05
MAX_CLASSES_SHOWN = 10
MIN_SAMPLED = 20
"""Minimum number of randomly labelled cases with which a partly labelled suite can pass a gate."""


class ConditionResult(NamedTuple):
    verdict: Outcome
    reason: str


def evaluate_gate(
    gate: Gate,
    tested: SuiteResults,
    baseline: SuiteResults | None,
    peers: Sequence[SuiteResults],
    classes: Sequence[str],
    earlier_peers: bool = False,
) -> GateResult:
    def view(suite: SuiteResults) -> SuiteResults:
        return suite.unfiltered() if gate.cases == "all" else suite

    metric, value = tested.metrics[gate.metric], view(tested).value(gate.metric)
    fields: dict[str, Any] = {"value": value, "baseline": baseline and view(baseline).value(gate.metric)}
    if metric.statistics and metric.is_fraction:
        fields["is_fraction"] = True

    def result(*conditions: ConditionResult) -> GateResult:
        verdict = worst(condition.verdict for condition in conditions)
        reason = "; ".join(condition.reason for condition in conditions if condition.verdict == verdict)
        return GateResult(
            verdict=verdict, reason=reason, suite=gate.suite, metric=gate.metric, limits=gate.limits, **fields
        )

    if metric.reduce is None:
        assert value is not None
        return result(*_limits(gate, metric, value))

    stats = view(tested).statistics(gate.metric)
    judged = is_judged(stats.values)
    fields |= {"judged": int(judged.sum()), "sources": len(judged)}
    if not len(judged):
        return result(ConditionResult("error", f"the suite has no labelled case, so {gate.metric} is undefined"))

    pairs = None
    if gate.max_drop is not None and baseline is not None:
        values = [view(other).statistics(gate.metric).values for other in (baseline, *peers)]
        pairs = PairedStatistics(metric, stats.values, values[0], values[1:], earlier_peers)
    if shortfall := _shortfall(gate, tested, judged):
        return result(shortfall, *_certain_failures(gate, metric, stats, pairs, classes))
    if value is None or not judged.any():
        return result(ConditionResult("error", f"{gate.metric} is undefined: too few sources have a value"))

    conditions = [*_limits(gate, metric, value), *_class_floor(gate, metric, stats, classes)]
    if gate.class_min is not None or gate.per_class:
        usable = pairs.paired if pairs and gate.per_class else judged
        conditions += _unjudged_classes(gate, stats.labels, usable, classes)
    if len(judged) < min(MIN_SAMPLED, len(tested.cases)) and tested.sources is None:
        counted = f"only {len(judged)} of {len(tested.cases):,} cases have a label that a gate can use"
        conditions.append(ConditionResult("inconclusive", f"{counted}. Label at least {MIN_SAMPLED} at random"))
    if pairs and (not pairs.paired.any() or pairs.paired.mean() < gate.min_kept):
        conditions += [_too_few(gate, pairs.paired), *_certain_failures(gate, metric, stats, pairs, classes)]
    elif pairs:
        conditions.append(_max_drop(gate, pairs, stats, classes, fields))
    elif gate.max_drop is not None:
        fields["awaits_baseline"] = worst(condition.verdict for condition in conditions) == "pass" or None
        conditions.append(ConditionResult("inconclusive", "there is no baseline yet"))
    return result(*conditions)


def _shortfall(gate: Gate, tested: SuiteResults, judged: Mask) -> ConditionResult | None:
    """Return why the gate cannot pass, if a smaller fraction of the suite than `min_kept` was judged."""
    if len(tested.cases) < gate.min_kept * (size := len(tested.cases) + tested.left_out):
        return ConditionResult("inconclusive", f"{tested.left_out:,} of {size:,} inputs are unreadable or hold NaN")
    if judged.mean() < gate.min_kept:
        return _too_few(gate, judged)
    if tested.sources is not None and (moved := ~tested.sources["zero_gradient"].to_numpy(bool)).mean() < gate.min_kept:
        return _too_few(gate, moved)
    return None


def _certain_failures(
    gate: Gate, metric: Metric, stats: SourceStatistics, pairs: "PairedStatistics | None", classes: Sequence[str]
) -> Iterator[ConditionResult]:
    """Yield the conditions that fail however the unjudged sources would have turned out."""
    if metric.reduce not in MONOTONIC:
        return
    lowest, highest = 0.0, 1.0 if metric.is_fraction else np.inf
    best, worst_value = (highest, lowest) if metric.higher_is_better else (lowest, highest)

    def filled(values: Array, value: float) -> Array:
        return np.where(np.isnan(values), value, values)

    conditions = [*_class_floor(gate, metric, stats._replace(values=filled(stats.values, highest)), classes)]
    for other_limit, best_case in (("max", highest), ("min", lowest)):
        if np.isfinite(values := filled(stats.values, best_case)).all() or metric.reduce is median:
            bound = metric.value(values)
            conditions += [] if bound is None else _limits(gate.model_copy(update={other_limit: None}), metric, bound)
    if pairs:
        bounded = replace(pairs, tested=filled(pairs.tested, best), baseline=filled(pairs.baseline, worst_value))
        if np.isfinite([bounded.tested, bounded.baseline]).all():
            conditions.append(_max_drop(gate, bounded, stats, classes, {}))
    for condition in (condition for condition in conditions if condition.verdict == "fail"):
        yield ConditionResult("fail", f"even with every unjudged source counted in its favour, {condition.reason}")


def _unjudged_classes(gate: Gate, labels: Array, judged: Mask, classes: Sequence[str]) -> list[ConditionResult]:
    """Return an inconclusive result if a class has too few judged sources or, under `class_min`, no case at all."""
    sizes, left = (np.bincount(labels[rows].astype(int), minlength=len(classes)) for rows in (slice(None), judged))
    if gate.class_min is not None and (absent := [name for i, name in enumerate(classes) if not sizes[i]]):
        return [
            ConditionResult("inconclusive", f"the suite has no labelled case of class {format_list(absent, limit=5)}")
        ]
    if few := [name for i, name in enumerate(classes) if sizes[i] and left[i] < max(1, gate.min_kept * sizes[i])]:
        return [ConditionResult("inconclusive", f"too few sources of class {format_list(few, limit=5)} were judged")]
    return []


def _too_few(gate: Gate, judged: Mask) -> ConditionResult:
    return ConditionResult(
        "inconclusive",
        f"only {judged.sum()} of {len(judged)} sources were judged. If a filter dropped the others, make the generator "
        f"milder{' or set `cases: all`' if gate.cases == 'kept' else ''}; otherwise it lacked the budget, a gradient "
        "or a word to change",
    )


def _limits(gate: Gate, metric: Metric, value: float) -> Iterator[ConditionResult]:
    as_text = partial(format_value, is_fraction=metric.is_fraction)
    for name, limit, is_met, failure in (
        ("minimum", gate.min, operator.ge, "is below"),
        ("maximum", gate.max, operator.le, "is above"),
    ):
        if limit is not None:
            relation = "meets" if is_met(value, limit) else failure
            reason = f"{gate.metric} {as_text(value)} {relation} the {name} of {as_text(limit)}"
            yield ConditionResult("pass" if is_met(value, limit) else "fail", reason)


def _class_floor(
    gate: Gate, metric: Metric, stats: SourceStatistics, classes: Sequence[str]
) -> Iterator[ConditionResult]:
    if gate.class_min is None:
        return
    labels = np.unique(stats.labels)
    by_class = {classes[int(label)]: metric.value(stats.values[stats.labels == label]) for label in labels}
    floor = format_value(gate.class_min, metric.is_fraction)
    low = sorted((value, one) for one, value in by_class.items() if value is not None and value < gate.class_min)
    if low:
        others = f", as are {len(low) - 1} more" if len(low) > 1 else ""
        yield ConditionResult(
            "fail", f"class {low[0][1]} is at {format_value(low[0][0], metric.is_fraction)}, below {floor}{others}"
        )
    else:
        yield ConditionResult("pass", f"every class meets {floor}")


@dataclass(frozen=True)
class PairedStatistics:
    """Every model's statistics on the same sources."""

    metric: Metric
    tested: Array
    baseline: Array
    peers: list[Array]
    earlier_peers: bool
    """Whether the peers are retrains of an earlier baseline, rather than of the current one."""

    @property
    def paired(self) -> Mask:
        return is_judged(self.tested) & is_judged(self.baseline)

    def signed_metric(self, values: Array) -> float:
        """Return the metric with its sign set so that higher is better."""
        value = self.metric.value(values)
        return (1 if self.metric.higher_is_better else -1) * (np.inf if value is None else value)

    def drop(self, rows: Mask) -> PairedDifference:
        tested, baseline, metric = self.tested[rows], self.baseline[rows], self.metric
        if metric.reduce not in (mean, total) or tested.shape[1] > 1 or not np.isin([tested, baseline], (0, 1)).all():
            return BootstrapInterval(tested, baseline, self.signed_metric)
        worse = (baseline - tested) * (1 if metric.higher_is_better else -1)
        unit = len(worse) if metric.reduce is total else 1
        return TangoInterval(int((worse > 0).sum()), int((worse < 0).sum()), len(worse), unit)

    def compare(self, rows: Mask, drop: PairedDifference, alpha: float) -> Comparison:
        peers = [value for peer in self.peers if np.isfinite(value := self.signed_metric(peer[rows]))]
        allow = (
            earlier_peers_allowance
            if self.earlier_peers
            else partial(seed_allowance, self.signed_metric(self.baseline[rows]))
        )
        allowance = allow(peers, alpha) if peers else None
        return Comparison(pairs=rows.sum(), drop=drop.observed, interval=drop.bounds(alpha), allowance=allowance)


def _max_drop(
    gate: Gate, pairs: PairedStatistics, stats: SourceStatistics, names: Sequence[str], fields: dict[str, Any]
) -> ConditionResult:
    """Evaluate `max_drop`, overall and per class, and add the details of the comparison to `fields`."""
    assert gate.max_drop is not None
    limit, paired = gate.max_drop, pairs.paired
    drop = pairs.drop(paired)
    if not np.isfinite(drop.observed):
        return ConditionResult("error", f"the baseline's {gate.metric} is undefined")

    # Bonferroni correction: half of alpha goes to the whole suite, and the classes split the other half.
    labels = np.unique(stats.labels[paired]) if gate.per_class else np.empty(0)
    alpha = ALPHA / 2 if gate.per_class else ALPHA
    whole = pairs.compare(paired, drop, alpha)
    classes = {}
    for label in labels:
        rows = paired & (stats.labels == label)
        if np.isfinite((own := pairs.drop(rows)).observed):
            classes[names[int(label)]] = pairs.compare(rows, own, alpha / len(labels))

    def fails(comparison: Comparison) -> bool:
        return comparison.interval[0] > limit and comparison.drop > (comparison.allowance or 0)

    worst_first = sorted(classes, key=lambda one: (not fails(classes[one]), -classes[one].drop))
    # Passing is one comparison, and needs no correction.
    interval = (whole.interval[0], drop.bounds(ALPHA)[1])
    detectable = drop.min_detectable_drop(limit, alpha)
    fields |= whole.model_dump() | {
        "interval": interval,
        "classes": {one: classes[one] for one in worst_first[:MAX_CLASSES_SHOWN]} or None,
        "smallest_detectable_drop": detectable and max(detectable, whole.allowance or 0),
    }

    as_difference = partial(format_difference, is_fraction=pairs.metric.is_fraction)
    accepted = f"the accepted {as_difference(limit)}"
    failed = [one for one in worst_first if fails(classes[one])]
    if fails(whole):
        most = f", most in class {failed[0]}" if failed else ""
        return ConditionResult(
            "fail", f"{gate.metric} worsened by {as_difference(whole.drop)}{most}, shown to exceed {accepted}"
        )
    if failed:
        by = as_difference(classes[failed[0]].drop)
        return ConditionResult(
            "fail", f"{gate.metric} of class {failed[0]} worsened by {by}, shown to exceed {accepted}"
        )
    if interval[1] <= limit:
        return ConditionResult("pass", f"any drop is shown to be within {accepted}")
    if interval[0] > limit:
        allowance = as_difference(whole.allowance or 0)
        return ConditionResult(
            "inconclusive",
            f"{gate.metric} worsened by {as_difference(whole.drop)}, but the seed alone can cost {allowance}",
        )
    needed = fields["cases_to_settle"] = drop.required_sample_size(limit, alpha if whole.drop > limit else ALPHA)
    outlook = f"about {needed:,} cases would settle it" if needed else "no number of cases is likely to settle it"
    return ConditionResult(
        "inconclusive", f"the drop could be as large as {as_difference(interval[1])}, over {accepted}; {outlook}"
    )
