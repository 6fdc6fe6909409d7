"""Judging one gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask
from dntest.core.errors import format_list
from dntest.evaluation import verdict as verdicts
from dntest.evaluation.gate_config import LIMITS, Gate, describe
from dntest.evaluation.intervals import (
    BootstrapInterval,
    PairedDifference,
    TangoInterval,
    seed_allowance,
    spread_allowance,
)
from dntest.evaluation.metrics import PerSourceValues, SuiteResults, pool
from dntest.evaluation.verdict import Comparison, GateResult, Outcome, format_value, worst

ALPHA = 0.05
MAX_CLASSES_SHOWN = 10
MIN_SAMPLED = 20
"""Of a suite that is only partly labelled, a smaller sample can pass no gate."""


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
    def view(outcomes: SuiteResults) -> SuiteResults:
        return outcomes.unfiltered() if gate.cases == "all" else outcomes

    value = view(tested).figure(gate.metric)
    figures: dict[str, Any] = {"value": value, "baseline": baseline and view(baseline).figure(gate.metric)}

    def result(*findings: ConditionResult) -> GateResult:
        verdict = worst(finding.verdict for finding in findings)
        reason = "; ".join(finding.reason for finding in findings if finding.verdict == verdict)
        limits = gate.model_dump(include=set(LIMITS), exclude_none=True)
        return GateResult(
            verdict=verdict, reason=reason, suite=gate.suite, metric=gate.metric, limits=limits, **figures
        )

    if describe(gate.metric).pooled_by == "count":
        assert value is not None
        return result(*_limits(gate, value))

    units = view(tested).units(gate.metric)
    judged = ~np.isnan(units.values)
    figures |= {"judged": int(judged.sum()), "sources": len(judged)}
    if not len(judged):
        return result(ConditionResult("error", f"the suite has no labelled case, so {gate.metric} is undefined"))

    runs = None
    if gate.max_drop is not None and baseline is not None:
        values = [view(other).units(gate.metric).values for other in (baseline, *peers)]
        runs = PairedValues(gate.metric, units.values, values[0], values[1:], earlier_peers)
    if shortfall := _shortfall(gate, tested, judged):
        return result(shortfall, *_certain_failures(gate, units, runs, classes))
    if value is None or not judged.any():
        return result(ConditionResult("error", f"{gate.metric} is undefined: too few sources have a value"))

    findings = [*_limits(gate, value), *_class_floor(gate, units, classes)]
    if gate.class_min is not None or gate.per_class:
        findings += _unjudged_classes(gate, units.labels, runs.paired if runs and gate.per_class else judged, classes)
    if len(judged) < min(MIN_SAMPLED, len(tested.cases)) and tested.sources is None:
        counted = f"only {len(judged)} of {len(tested.cases):,} cases have a label that a gate can use"
        findings.append(ConditionResult("inconclusive", f"{counted}. Label at least {MIN_SAMPLED} at random"))
    if runs and (not runs.paired.any() or runs.paired.mean() < gate.min_kept):
        findings += [_too_few(gate, runs.paired), *_certain_failures(gate, units, runs, classes)]
    elif runs:
        findings.append(_drop(gate, runs, units, classes, figures))
    elif gate.max_drop is not None:
        figures["awaits_baseline"] = worst(finding.verdict for finding in findings) == "pass" or None
        findings.append(ConditionResult("inconclusive", "there is no baseline yet"))
    return result(*findings)


def _shortfall(gate: Gate, tested: SuiteResults, judged: Mask) -> ConditionResult | None:
    """Return why the gate cannot pass, if a smaller share of the suite than `min_kept` was judged."""
    if len(tested.cases) < gate.min_kept * (total := len(tested.cases) + tested.left_out):
        return ConditionResult("inconclusive", f"{tested.left_out:,} of {total:,} inputs are unreadable or hold NaN")
    if judged.mean() < gate.min_kept:
        return _too_few(gate, judged)
    if tested.sources is not None and (moved := ~tested.sources["zero_gradient"].to_numpy(bool)).mean() < gate.min_kept:
        return _too_few(gate, moved)
    return None


def _certain_failures(
    gate: Gate, units: PerSourceValues, runs: "PairedValues | None", classes: Sequence[str]
) -> Iterator[ConditionResult]:
    """Yield the conditions that fail however the unjudged sources would have turned out."""
    metric = describe(gate.metric)
    lowest, highest = 0.0, 1.0 if metric.is_fraction else np.inf
    best, worst_value = (highest, lowest) if metric.higher_is_better else (lowest, highest)

    def filled(values: Array, value: float) -> Array:
        return np.where(np.isnan(values), value, values)

    findings = [*_class_floor(gate, units._replace(values=filled(units.values, highest)), classes)]
    for other_limit, kindest in (("max", highest), ("min", lowest)):
        if np.isfinite(values := filled(units.values, kindest)).all() or metric.pooled_by == "median":
            bound = pool(gate.metric, values)
            findings += [] if bound is None else _limits(gate.model_copy(update={other_limit: None}), bound)
    if runs:
        bounded = replace(runs, tested=filled(runs.tested, best), baseline=filled(runs.baseline, worst_value))
        if np.isfinite([bounded.tested, bounded.baseline]).all():
            findings.append(_drop(gate, bounded, units, classes, {}))
    for finding in (finding for finding in findings if finding.verdict == "fail"):
        yield ConditionResult("fail", f"even with every unjudged source counted in its favour, {finding.reason}")


def _unjudged_classes(gate: Gate, labels: Array, judged: Mask, classes: Sequence[str]) -> list[ConditionResult]:
    """A condition on every class says nothing of one that has next to no case left. A floor also needs every class."""
    sizes, left = (np.bincount(labels[rows].astype(int), minlength=len(classes)) for rows in (slice(None), judged))
    if gate.class_min is not None and (absent := [name for at, name in enumerate(classes) if not sizes[at]]):
        return [
            ConditionResult("inconclusive", f"the suite has no labelled case of class {format_list(absent, most=5)}")
        ]
    if few := [name for at, name in enumerate(classes) if sizes[at] and left[at] < max(1, gate.min_kept * sizes[at])]:
        return [ConditionResult("inconclusive", f"too few sources of class {format_list(few, most=5)} were judged")]
    return []


def _too_few(gate: Gate, judged: Mask) -> ConditionResult:
    return ConditionResult(
        "inconclusive",
        f"only {judged.sum()} of {len(judged)} sources were judged. If a filter dropped the others, make the generator "
        f"milder{' or set `cases: all`' if gate.cases == 'kept' else ''}; otherwise it lacked the budget, a gradient "
        "or a word to change",
    )


def _limits(gate: Gate, value: float) -> Iterator[ConditionResult]:
    stated = f"{gate.metric} {format_value(gate.metric, value)}"
    if gate.min is not None:
        verdict, relation = ("pass", "meets") if value >= gate.min else ("fail", "is below")
        yield ConditionResult(verdict, f"{stated} {relation} the minimum of {format_value(gate.metric, gate.min)}")  # type: ignore[arg-type]
    if gate.max is not None:
        verdict, relation = ("pass", "meets") if value <= gate.max else ("fail", "is above")
        yield ConditionResult(verdict, f"{stated} {relation} the maximum of {format_value(gate.metric, gate.max)}")  # type: ignore[arg-type]


def _class_floor(gate: Gate, units: PerSourceValues, classes: Sequence[str]) -> Iterator[ConditionResult]:
    if gate.class_min is None:
        return
    by_class = {
        classes[int(label)]: pool(gate.metric, units.values[units.labels == label]) for label in np.unique(units.labels)
    }
    floor = format_value(gate.metric, gate.class_min)
    low = sorted((value, one) for one, value in by_class.items() if value is not None and value < gate.class_min)
    if low:
        others = f", as are {len(low) - 1} more" if len(low) > 1 else ""
        yield ConditionResult(
            "fail", f"class {low[0][1]} is at {format_value(gate.metric, low[0][0])}, below {floor}{others}"
        )
    else:
        yield ConditionResult("pass", f"every class meets {floor}")


@dataclass(frozen=True)
class PairedValues:
    """A value for each source, from each model."""

    metric: str
    tested: Array
    baseline: Array
    peers: list[Array]
    earlier_peers: bool
    """Whether they are retrains of an earlier baseline."""

    @property
    def paired(self) -> Mask:
        return np.asarray(~np.isnan(self.tested) & ~np.isnan(self.baseline))

    def signed_metric(self, values: Array) -> float:
        figure = pool(self.metric, values)
        return (1 if describe(self.metric).higher_is_better else -1) * (np.inf if figure is None else figure)

    def drop(self, rows: Mask) -> PairedDifference:
        tested, baseline, metric = self.tested[rows], self.baseline[rows], describe(self.metric)
        if metric.pooled_by not in ("mean", "sum") or not np.isin([tested, baseline], (0, 1)).all():
            return BootstrapInterval(tested, baseline, self.signed_metric)
        worse = (baseline - tested) * (1 if metric.higher_is_better else -1)
        unit = len(worse) if metric.pooled_by == "sum" else 1
        return TangoInterval(int((worse > 0).sum()), int((worse < 0).sum()), len(worse), unit)

    def compare(self, rows: Mask, drop: PairedDifference, alpha: float) -> Comparison:
        peers = [figure for peer in self.peers if np.isfinite(figure := self.signed_metric(peer[rows]))]
        allow = (
            spread_allowance if self.earlier_peers else partial(seed_allowance, self.signed_metric(self.baseline[rows]))
        )
        allowance = allow(peers, alpha) if peers else None
        return Comparison(pairs=rows.sum(), drop=drop.observed, interval=drop.bounds(alpha), allowance=allowance)


def _drop(
    gate: Gate, runs: PairedValues, units: PerSourceValues, names: Sequence[str], figures: dict[str, Any]
) -> ConditionResult:
    """Adds the comparison to `figures`."""
    assert gate.max_drop is not None
    limit, paired = gate.max_drop, runs.paired
    drop = runs.drop(paired)
    if not np.isfinite(drop.observed):
        return ConditionResult("error", f"the baseline's {gate.metric} is undefined")

    # Half of the risk of a false alarm goes to the whole suite, and the classes share the other half.
    labels = np.unique(units.labels[paired]) if gate.per_class else np.empty(0)
    alpha = ALPHA / 2 if gate.per_class else ALPHA
    whole = runs.compare(paired, drop, alpha)
    classes = {}
    for label in labels:
        rows = paired & (units.labels == label)
        if np.isfinite((own := runs.drop(rows)).observed):
            classes[names[int(label)]] = runs.compare(rows, own, alpha / len(labels))

    def fails(comparison: Comparison) -> bool:
        return comparison.interval[0] > limit and comparison.drop > (comparison.allowance or 0)

    worst_first = sorted(classes, key=lambda one: (not fails(classes[one]), -classes[one].drop))
    # Passing is one comparison, and needs no correction.
    interval = (whole.interval[0], drop.bounds(ALPHA)[1])
    least = drop.min_detectable_drop(limit, alpha)
    figures |= whole.model_dump() | {
        "interval": interval,
        "classes": {one: classes[one] for one in worst_first[:MAX_CLASSES_SHOWN]} or None,
        "smallest_detectable_drop": least and max(least, whole.allowance or 0),
    }

    amount = partial(verdicts.amount, gate.metric)
    accepted = f"the accepted {amount(limit)}"
    failed = [one for one in worst_first if fails(classes[one])]
    if fails(whole):
        most = f", most in class {failed[0]}" if failed else ""
        return ConditionResult(
            "fail", f"{gate.metric} worsened by {amount(whole.drop)}{most}, shown to exceed {accepted}"
        )
    if failed:
        by = amount(classes[failed[0]].drop)
        return ConditionResult(
            "fail", f"{gate.metric} of class {failed[0]} worsened by {by}, shown to exceed {accepted}"
        )
    if interval[1] <= limit:
        return ConditionResult("pass", f"any drop is shown to be within {accepted}")
    if interval[0] > limit:
        spread = amount(whole.allowance or 0)
        return ConditionResult(
            "inconclusive",
            f"{gate.metric} worsened by {amount(whole.drop)}, but the seed alone can cost {spread}",
        )
    needed = figures["cases_to_settle"] = drop.required_sample_size(limit, alpha if whole.drop > limit else ALPHA)
    outlook = f"about {needed:,} cases would settle it" if needed else "no number of cases is likely to settle it"
    return ConditionResult(
        "inconclusive", f"the drop could be as large as {amount(interval[1])}, over {accepted}; {outlook}"
    )
