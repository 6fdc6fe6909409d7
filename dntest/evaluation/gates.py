"""Evaluate one gate: its limits, its minimum per class, and its comparisons with the baseline and the anchor."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask
from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.labels import find_class
from dntest.data.metadata import describe, lacks_values, require_matches
from dntest.data.privacy import Disclosure
from dntest.evaluation.drop_rule import Reference
from dntest.evaluation.drops import ConditionResult, Drops, measured_on
from dntest.evaluation.few_labels.condition import drop_condition
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.gate_config import ALPHA, Gate
from dntest.evaluation.label_sampling import MIN_SAMPLED
from dntest.evaluation.metrics import AGAINST_BASELINE
from dntest.evaluation.pairs import PairedStatistics
from dntest.evaluation.references import References
from dntest.evaluation.slice_records import SearchResult
from dntest.evaluation.suite_results import SourceStatistics, SuiteResults, is_judged
from dntest.evaluation.verdict_records import GateResult, format_value, worst
from dntest.tasks.metrics import MONOTONIC, Metric, mean, median

MAX_CASES_NAMED = 100
NO_BASELINE = ConditionResult("inconclusive", "there is no baseline yet. `dntest promote` makes one")


class Unlabelled(NamedTuple):
    """What stands in for the labels that a suite lacks."""

    disagreements: Callable[[], Disagreements | None]
    needs_sample: bool
    """Whether the gate states a limit that only a random sample of labels can judge."""


def evaluate_gate(
    gate: Gate,
    tested: SuiteResults,
    references: References,
    classes: Sequence[str],
    slices: SearchResult | None = None,
    disclosure: Disclosure | None = None,
    unlabelled: Unlabelled | None = None,
) -> GateResult:
    """Return a gate's result. If it has `slices`, those are what its search found."""
    conditions = list(_narrowing(gate, tested, disclosure or Disclosure()))
    if not any(condition.verdict == "error" for condition in conditions):
        own = _conditions(gate, tested.for_gate(gate), references.for_gate(gate), classes, slices)
        conditions += _without_labels(gate, tested, references, own, unlabelled) if unlabelled else own
    verdict = worst(condition.verdict for condition in conditions)
    fields: dict[str, Any] = {key: value for one in conditions for key, value in (one.details or {}).items()}
    if NO_BASELINE in conditions and worst(one.verdict for one in conditions if one != NO_BASELINE) == "pass":
        fields["awaits_baseline"] = True
    metric = tested.metrics[gate.metric]
    deciding = [one for one in conditions if one.verdict == verdict and one.reason]
    # The anchor's own column shows its drop, so the reason gives that only where nothing else explains the verdict.
    deciding = [one for one in deciding if one.subject.get("reference") != "anchor"] or deciding
    # Beside a drop that is shown, one that is only possible is beside the point.
    if any(one.subject.get("change") == "worse" for one in deciding) and verdict == "inconclusive":
        deciding = [one for one in deciding if one.subject.get("change") != "unclear"]
    return GateResult(
        verdict=verdict,
        reason="; ".join(dict.fromkeys(one.reason for one in deciding)),
        suite=gate.suite,
        metric=gate.metric,
        where=describe(gate.where) or None,
        limits=gate.limits,
        conditions=list(dict.fromkeys(one.condition for one in conditions if one.reason)),
        is_fraction=bool(metric.statistics and metric.is_fraction) or None,
        **fields,
    )


def _without_labels(
    gate: Gate, tested: SuiteResults, references: References, on_sample: Iterator[ConditionResult], suite: Unlabelled
) -> Iterator[ConditionResult]:
    """Decide `max_drop` by the disagreements, and any other limit on the labels that are a random sample."""
    found, tested = suite.disagreements(), tested.for_gate(gate)
    has_sample = tested.cases["label"].notna().any()
    if found and (shortfall := _shortfall(gate, tested, tested.kept)):
        yield shortfall
    if found is None and (gate.metric == "agreement" or not tested.metrics[gate.metric].reduce or has_sample):
        yield from on_sample
    elif has_sample and suite.needs_sample:
        replaced = {"kind": "max_drop", "reference": "baseline"}.items()
        yield from (one for one in on_sample if not replaced <= one.subject.items())
    elif suite.needs_sample or (found is None and references.baseline):
        keys = format_list([f"`{key}`" for key in gate.sampled_limits] or [f"a drop of `{gate.metric}`"])
        reason = f"{keys} cannot be judged without labels that are picked at random"
        yield ConditionResult("inconclusive" if found else "error", reason).about(kind="sample")
    elif found is None:
        yield NO_BASELINE
    yield from [drop_condition(found)] if found else ()


def _narrowing(gate: Gate, tested: SuiteResults, disclosure: Disclosure) -> Iterator[ConditionResult]:
    if gate.where:
        try:
            require_matches(
                table := tested.cases if tested.sources is None else tested.sources, gate.where, disclosure.shows
            )
            yield _facts(without_metadata=int(lacks_values(table, gate.where).sum()) or None)
        except DntestError as error:
            yield ConditionResult("error", f"`where`: {str(error).removesuffix('.')}")


def _conditions(
    gate: Gate, tested: SuiteResults, references: References, classes: Sequence[str], slices: SearchResult | None
) -> Iterator[ConditionResult]:
    baseline = references.baseline and references.baseline.shared_with(references.baseline)
    if gate.metric in AGAINST_BASELINE and baseline is None:
        yield NO_BASELINE
        return
    shared = tested.shared_with(baseline) if baseline else tested
    tested = shared if gate.metric in AGAINST_BASELINE else tested
    metric, value = tested.metrics[gate.metric], tested.value(gate.metric)
    yield _facts(value=value, baseline=(before := baseline.value(gate.metric) if baseline else None))
    if metric.reduce is None:
        assert value is not None
        yield from _limits(gate, metric, value)
        return

    stats = tested.statistics(gate.metric)
    judged = is_judged(stats.values)
    groups = len(np.unique(stats.groups[judged]))
    yield _facts(judged=int(judged.sum()), sources=len(judged), groups=groups if groups < judged.sum() else None)
    if not len(judged):
        kind = "" if metric.label is None else f" of class {classes[metric.label]}"
        yield ConditionResult("error", f"the suite has no labelled case{kind}, so {gate.metric} is undefined")
        return

    usable = references.without_outlying_peers(gate, tested) if gate.drop_limits else references
    drops = _drops(gate, tested, usable, classes)
    yield _facts(outlying_peers=[name for name in references.peers if name not in usable.peers] or None)
    if last := drops.get("baseline"):
        yield _facts(compared=_values_on_pairs(last.pairs, (before, value)))
    masking = [*_masking("the model", tested), *(_masking("the baseline", baseline) if last and baseline else ())]
    yield from masking
    if shortfall := _shortfall(gate, tested, judged):
        yield from (*(masking or [shortfall]), *_certain_failures(gate, metric, stats, last, classes, slices))
        return
    if value is None or not judged.any():
        why = "a class is missing or an output is not a number" if metric.statistics else "too few sources have a value"
        why = "the labels hold nothing that it counts, or an output is not a number" if metric.support else why
        yield ConditionResult("error", f"{gate.metric} is undefined: {why}")
        return

    yield from _limits(gate, metric, value, tested)
    yield from _class_floor(gate, metric, stats, classes)
    if gate.looks_at_classes or metric.of_class or metric.label is not None:
        sizes, left = _class_sizes(gate, tested, stats, judged, len(classes))
        yield from _absent_classes(gate, sizes, classes) or _unjudged_classes(gate, sizes, left, classes)
        if last and gate.class_limit is not None:
            sizes, left = _class_sizes(gate, shared, last.pairs.tested, last.pairs.paired, len(classes))
            yield from _unjudged_classes(gate, sizes, left, classes)
    if tested.sources is None and gate.metric != "agreement":
        yield from _too_few_labels(int(tested.cases["label"].notna().sum()), len(tested.cases))

    for reference, limit in gate.drop_limits.items():
        if (own := drops.get(reference)) is None:
            yield NO_BASELINE
        elif _has_too_few_pairs(gate, own.pairs):
            yield from masking or [_too_few(gate, own.pairs.paired)]
            yield from _certain_failures(gate, metric, stats, own, classes, slices)
        else:
            yield from own.conditions(slices)
            yield from masking or _unpaired_sources(own.pairs, limit)
            yield _facts(**(_evidence(own, slices) if reference == "baseline" else {}))


def _drops(gate: Gate, tested: SuiteResults, references: References, classes: Sequence[str]) -> dict[Reference, Drops]:
    """Return the comparison with each earlier model that the gate has a limit for, and that exists."""
    if not (gate.drop_limits and references.baseline):
        return {}
    pairs = references.pairs(gate, tested, references.baseline)
    seed, metric = references.seed_evidence(gate, tested, pairs), pairs.metric
    more_cases = "add test cases"
    more_cases += f" of class {classes[metric.label]}" if metric.label is not None and metric.reduce is mean else ""
    more_cases += " from other groups" if pairs.claim == "new_groups" else ""
    more_cases += "" if tested.sources is None else ", or raise the generator's `count` if it leaves some out"
    found: dict[Reference, PairedStatistics] = {"baseline": pairs} if gate.max_drop is not None else {}
    if gate.anchor_max_drop is not None and references.anchor:
        found["anchor"] = references.pairs(gate, tested, references.anchor)
    return {reference: Drops(gate, reference, own, seed, classes, more_cases) for reference, own in found.items()}


def _evidence(drops: Drops, slices: SearchResult | None) -> dict[str, Any]:
    """Return what the bounds claim, and what is known of the seed."""
    pairs, seed = drops.pairs, drops.seed
    on_new_groups = None
    if pairs.claim == "these_groups" and math.isfinite(pairs.drop.observed):
        on_new_groups = pairs.possible(*replace(pairs, claim="new_groups").drop.bounds(ALPHA))
    return {
        "claim": pairs.claim,
        "interval_on_new_groups": on_new_groups,
        "seed_measured_on": measured_on(seed) or None,
        "seed_variation": seed and seed.variation(slices.spreads if slices else {}),
    }


def _values_on_pairs(pairs: PairedStatistics, whole: tuple[float | None, float | None]) -> tuple[float, float] | None:
    """Return the baseline's and the tested model's values on the pairs, unless they are those of the `whole` suite."""
    before, now = (pairs.metric.value(stats.take(pairs.paired).values) for stats in (pairs.baseline, pairs.tested))
    return None if before is None or now is None or (before, now) == whole else (before, now)


def _unpaired_sources(pairs: PairedStatistics, limit: float | None) -> Iterator[ConditionResult]:
    """Stop a pass that would not hold if every source that was tested on only one model went against the tested one."""
    if not pairs.unpaired.any():
        return
    if pairs.metric.reduce in MONOTONIC:
        best, worst_value = _extremes(pairs.metric)
        tested, baseline = _filled(pairs.tested, worst_value), _filled(pairs.baseline, best)
        tested, baseline = (stats.take(pairs.paired | pairs.unpaired) for stats in (tested, baseline))
        is_bounded = np.isfinite([tested.values, baseline.values]).all()
        if is_bounded and replace(pairs, tested=tested, baseline=baseline).drop.bounds(ALPHA)[1] <= (limit or 0):
            return
    reason = f"the attack had no gradient for {pairs.unpaired.sum():,} sources on one model, and they could hide a drop"
    yield ConditionResult("inconclusive", f"{reason}. Let the model give logits, which do not saturate")


def _extremes(metric: Metric) -> tuple[float, float]:
    """Return the best and the worst statistic that a source can have."""
    highest = 1.0 if metric.is_fraction else np.inf
    return (highest, 0.0) if metric.higher_is_better else (0.0, highest)


def _filled(stats: SourceStatistics, value: float) -> SourceStatistics:
    return stats._replace(values=np.where(np.isnan(stats.values), value, stats.values))


def _facts(**fields: Any) -> ConditionResult:
    """Return fields for the gate's result that decide nothing."""
    return ConditionResult("pass", "", fields)


def _masking(model: str, suite: SuiteResults) -> Iterator[ConditionResult]:
    if suite.sources is not None and np.any(suite.sources.get("masked")):
        reason = f"on {model}, attacks that need no gradient do better than this one, so its robustness is unknown"
        yield ConditionResult(
            "inconclusive", f"{reason}. Remove what masks its gradients, or raise the attack's `steps`"
        )


def _has_too_few_pairs(gate: Gate, pairs: PairedStatistics) -> bool:
    return bool(not pairs.paired.any() or pairs.paired.mean() < gate.min_kept)


def _too_few_labels(labelled: int, cases: int) -> Iterator[ConditionResult]:
    if labelled < min(MIN_SAMPLED, cases):
        counted = f"only {labelled} of {cases:,} cases have a label that a gate can use"
        yield ConditionResult("inconclusive", f"{counted}. Label at least {MIN_SAMPLED} at random")


def _shortfall(gate: Gate, tested: SuiteResults, judged: Mask) -> ConditionResult | None:
    """Return why the gate cannot pass, if a smaller fraction of the suite than `min_kept` was judged."""
    if len(tested.cases) < gate.min_kept * (size := len(tested.cases) + tested.left_out):
        return ConditionResult(
            "inconclusive", f"{tested.left_out:,} of {size:,} inputs are unreadable or hold NaN. Fix them"
        )
    if judged.mean() < gate.min_kept:
        return _too_few(gate, judged)
    if tested.sources is not None and (moved := ~tested.sources["zero_gradient"].to_numpy(bool)).mean() < gate.min_kept:
        return _too_few(gate, moved)
    return None


def _certain_failures(
    gate: Gate,
    metric: Metric,
    stats: SourceStatistics,
    drops: Drops | None,
    classes: Sequence[str],
    slices: SearchResult | None,
) -> Iterator[ConditionResult]:
    """Yield the conditions that fail however the unjudged sources would have turned out."""
    if drops and slices and any(found.confirmed for found in slices.slices):
        yield from (one for one in drops.conditions(slices) if one.subject["kind"] == "slices")
    if metric.reduce not in MONOTONIC:
        return
    best, worst_value = _extremes(metric)
    lowest, highest = sorted([best, worst_value])
    conditions = [*_class_floor(gate, metric, _filled(stats, highest), classes)]
    for other_limit, best_case in (("max", highest), ("min", lowest)):
        if np.isfinite(values := _filled(stats, best_case).values).all() or metric.reduce is median:
            bound = metric.value(values)
            conditions += [] if bound is None else _limits(gate.model_copy(update={other_limit: None}), metric, bound)
    if drops and len((pairs := drops.pairs).paired):
        tested, baseline = _filled(pairs.tested, best), _filled(pairs.baseline, worst_value)
        if np.isfinite([tested.values, baseline.values]).all():
            conditions += replace(drops, pairs=replace(pairs, tested=tested, baseline=baseline)).conditions()
    for condition in (condition for condition in conditions if condition.verdict == "fail"):
        reason = f"even with every unjudged source counted in its favour, {condition.reason}"
        yield condition._replace(reason=reason, details=None)


def _class_sizes(gate: Gate, tested: SuiteResults, stats: SourceStatistics, judged: Mask, count: int) -> list[Array]:
    """Return each class's number of sources, and of those that were judged."""
    if (support := tested.metrics[gate.metric].support) is None:
        return [np.bincount(stats.labels[rows].astype(int), minlength=count) for rows in (slice(None), judged)]
    holds = support(tested.unfiltered().statistics(gate.metric).values) > 0
    # Few test sets have every class in every size. The data checks say which classes are absent altogether.
    return [np.where(holds.any(axis=0), own.sum(axis=0), 1) for own in (holds, holds[judged])]


def _absent_classes(gate: Gate, sizes: Array, classes: Sequence[str]) -> list[ConditionResult]:
    """Return an inconclusive result if `class_min` applies to a class that has no case."""
    if (
        gate.class_min is None
        or gate.classes
        or not (absent := [classes[index] for index in np.flatnonzero(sizes == 0).tolist()])
    ):
        return []
    reason = f"the suite has no labelled case of class {format_list(absent, limit=5)}"
    return [ConditionResult("inconclusive", f"{reason}. Add some, or remove `class_min`")]


def _unjudged_classes(gate: Gate, sizes: Array, left: Array, classes: Sequence[str]) -> list[ConditionResult]:
    """Return an inconclusive result if a class has too few judged sources."""
    if few := [name for i, name in enumerate(classes) if sizes[i] and left[i] < max(1, gate.min_kept * sizes[i])]:
        reason = f"too few sources of class {format_list(few, limit=5)} were judged"
        return [ConditionResult("inconclusive", f"{reason}. If a filter dropped them, set `cases: all`")]
    return []


def _too_few(gate: Gate, judged: Mask) -> ConditionResult:
    if not len(judged):
        return ConditionResult("inconclusive", "the earlier model lacks the class of every case. Use `min` for them")
    return ConditionResult(
        "inconclusive",
        f"only {judged.sum()} of {len(judged)} sources were judged. If a filter dropped the others, make the generator "
        f"milder{' or set `cases: all`' if gate.cases == 'kept' else ''}; otherwise it ran out of budget, "
        "had a zero gradient, or found no word to replace",
    )


def _limits(gate: Gate, metric: Metric, value: float, suite: SuiteResults | None = None) -> Iterator[ConditionResult]:
    """Yield the results of `min` and `max`. With the suite, too many errors are named."""
    as_text = partial(format_value, is_fraction=metric.is_fraction)
    for name, limit, is_met, failure in (
        ("minimum", gate.min, operator.ge, "is below"),
        ("maximum", gate.max, operator.le, "is above"),
    ):
        if limit is not None:
            relation = "meets" if is_met(value, limit) else failure
            reason = f"{gate.metric} {as_text(value)} {relation} the {name} of {as_text(limit)}"
            subject = {"kind": name[:3], "observed": value, "limit": limit}
            if suite and gate.metric == "errors" and name == "maximum" and value > limit:
                wrong = suite.cases["case"][suite.kept & suite.cases["error"].fillna(False)].unique().tolist()
                named = f" (cases {format_list(wrong, limit=5)})" if wrong else ""
                yield ConditionResult("fail", reason + named, {"failed_cases": wrong[:MAX_CASES_NAMED]}, subject)
            else:
                yield ConditionResult("pass" if is_met(value, limit) else "fail", reason, None, subject)


def _class_floor(
    gate: Gate, metric: Metric, stats: SourceStatistics, classes: Sequence[str]
) -> Iterator[ConditionResult]:
    if gate.class_min is None:
        return

    def value(label: int) -> float | None:
        if metric.of_class:
            return metric.of_class(label).value(stats.values)
        return metric.value(stats.values[stats.labels == label])

    by_class = {classes[label]: value(label) for label in metric.labels_in(stats.values, stats.labels)}
    chosen = {name: find_class(name, classes) for name in gate.classes}
    if absent := [name for name, label in chosen.items() if label is None or classes[label] not in by_class]:
        yield ConditionResult(
            "error",
            f"`classes`: no judged case has the class '{absent[0]}'. {suggest(absent[0], by_class).removesuffix('.')}",
        )
        return
    by_class = {name: own for name, own in by_class.items() if not chosen or classes.index(name) in chosen.values()}
    floor = format_value(gate.class_min, metric.is_fraction)
    low = sorted((own, one) for one, own in by_class.items() if own is not None and own < gate.class_min)
    if low:
        others = f", as are {len(low) - 1} more" if len(low) > 1 else ""
        yield ConditionResult(
            "fail", f"class {low[0][1]} is at {format_value(low[0][0], metric.is_fraction)}, below {floor}{others}"
        ).about(kind="class_min", limit=gate.class_min, subset=low[0][1], observed=low[0][0])
    else:
        which = "listed class" if chosen else "class" if len(by_class) == len(classes) else "class that occurs"
        yield ConditionResult("pass", f"every {which} meets {floor}").about(kind="class_min", limit=gate.class_min)
