"""Compare the tested model with an earlier one on the same sources, and judge the drop."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from dntest.core.arrays import Mask
from dntest.evaluation import seed_variation
from dntest.evaluation.gate_config import ALPHA, Gate
from dntest.evaluation.intervals import PairedDifference, paired_difference
from dntest.evaluation.suite_results import SourceStatistics, is_judged
from dntest.evaluation.verdict import Comparison, Condition, Outcome, format_difference
from dntest.tasks.metrics import Metric, total

MAX_CLASSES_SHOWN = 10
COLLAPSE = 0.5
"""A class that loses this much of a fraction is looked at by itself, without the correction for the other classes."""


class ConditionResult(NamedTuple):
    verdict: Outcome
    reason: str
    details: dict[str, Any] | None = None
    """Fields for the gate's result."""
    subject: Mapping[str, Any] = MappingProxyType({})
    """The other fields of its `Condition`."""

    def about(self, **subject: Any) -> "ConditionResult":
        return self._replace(subject={**self.subject, **subject})

    @property
    def condition(self) -> Condition:
        return Condition(verdict=self.verdict, reason=self.reason, **self.subject)


@dataclass(frozen=True)
class PairedStatistics:
    """Every model's statistics on the same sources."""

    metric: Metric
    tested: SourceStatistics
    baseline: SourceStatistics
    peers: Sequence[SourceStatistics] = ()
    earlier_peers: bool = False
    """Whether the peers are retrains of an earlier baseline, rather than of the current one."""
    label: int | None = None
    """The class that is compared, if it is just one."""
    is_against_baseline: bool = False
    """Whether the metric compares a model with the baseline, whose own value then says nothing about seeds."""

    @classmethod
    def of(cls, metric: Metric, tested: SourceStatistics, baseline: SourceStatistics, **others: Any) -> Self:
        """Pair two models on each source that is judged for either, so that a filter cannot hide a difference."""
        either = is_judged(tested.values) | is_judged(baseline.values)
        return cls(metric, tested.including(either), baseline.including(either), **others)

    @cached_property
    def unpaired(self) -> Mask:
        """The sources that are judged for one model, and that an attack could not test on the other."""
        return is_judged(self.tested.values) ^ is_judged(self.baseline.values)

    @cached_property
    def paired(self) -> Mask:
        return is_judged(self.tested.values) & is_judged(self.baseline.values)

    @cached_property
    def drop(self) -> PairedDifference:
        tested, baseline = self.tested.take(self.paired), self.baseline.take(self.paired)
        return paired_difference(self.metric, tested.values, baseline.values, tested.groups)

    def of_class(self, label: int) -> "PairedStatistics":
        if self.metric.of_class:
            return replace(self, metric=self.metric.of_class(label), label=label)
        tested, baseline, *peers = (
            one.take(self.tested.labels == label) for one in (self.tested, self.baseline, *self.peers)
        )
        return replace(self, tested=tested, baseline=baseline, peers=peers, label=label)

    def without_groups(self) -> "PairedStatistics":
        return replace(self, tested=self.tested._replace(groups=np.arange(len(self.tested.groups))))

    def compare(self, alpha: float) -> Comparison | None:
        """Return the drop with its bounds. It is None if a bound is infinite in both directions."""
        low, high = self.drop.bounds(alpha)
        if not (math.isfinite(low) or math.isfinite(high)):
            return None
        interval = (low, high) if not self.metric.is_fraction else (max(low, -1), min(high, 1))
        allowance = self._allowance(alpha) if math.isfinite(self.drop.standard_error) else None
        return Comparison(pairs=self.paired.sum(), drop=self.drop.observed, interval=interval, allowance=allowance)

    def outlying_peers(self, peers: Mapping[str, SourceStatistics], by_class: bool) -> list[str]:
        """Return the peers that are far worse than the median run, in their errors or in the metric."""
        if len(peers) < seed_variation.MIN_PEERS:
            return []
        runs = [*peers.values(), *([] if self.earlier_peers or self.is_against_baseline else [self.baseline])]
        labels = self.tested.labels if by_class and not self.metric.support else None
        outlying = seed_variation.outlying_runs(np.array([run.wrong for run in runs]), labels)

        def standard_error(run: int, centre: int) -> float:
            pairs = PairedStatistics(self.metric, runs[run], runs[centre])
            return pairs.drop.standard_error if pairs.paired.any() else 0

        losses = np.nan_to_num([-self._value(run) for run in runs], nan=1e300, posinf=1e300, neginf=-1e300)
        outlying |= seed_variation.far_above_the_median(losses, standard_error)
        return [name for name, is_outlying in zip(peers, outlying, strict=False) if is_outlying]

    def _value(self, stats: SourceStatistics) -> float:
        values = stats.including(self.paired).values
        return self.metric.signed_value(values[self.paired & is_judged(values)])

    def _allowance(self, alpha: float) -> float | None:
        peers, deviation = [one for one in map(self._value, self.peers) if math.isfinite(one)], self.drop.standard_error
        if self.label is not None and self.metric.support:
            deviation = seed_variation.structure_class_deviation(deviation, self._value(self.baseline))
        elif self.label is not None:
            tested, baseline = (
                one.take(self.paired & (one.labels == self.label)) for one in (self.tested, self.baseline)
            )
            deviation = seed_variation.class_deviation(deviation, tested.wrong, baseline.wrong, tested.groups)
        elif len(peers) < seed_variation.MIN_PEERS:
            return None
        value = self._value(self.baseline)
        level = None if self.earlier_peers else value
        found = seed_variation.allowance(deviation, level, peers, alpha, baseline_is_a_run=not self.is_against_baseline)
        scale = 1 if self.metric.is_fraction else self.paired.sum() if self.metric.reduce is total else 2 * abs(value)
        return float(min(found, seed_variation.MAX_ALLOWANCE * scale))


def judge_drop(
    gate: Gate, pairs: PairedStatistics, classes: Sequence[str], more_cases: str
) -> Iterator[ConditionResult]:
    """Yield the results of `max_drop`, overall and for each class. `more_cases` says how to enlarge the suite."""
    assert gate.max_drop is not None
    overall = _judge_overall(gate.metric, pairs, _Limit("max_drop", gate.max_drop, gate.risk), more_cases)
    yield overall.about(
        kind="max_drop", reference="baseline", limit=gate.max_drop, observed=_finite(pairs.drop.observed)
    )
    if gate.class_limit is not None and math.isfinite(pairs.drop.observed):
        by_class = _judge_classes(gate.metric, pairs, gate.class_limit, gate.risk, classes)
        yield by_class.about(kind="class_max_drop", reference="baseline", limit=gate.class_limit)


def judge_anchor_drop(
    gate: Gate, pairs: PairedStatistics, classes: Sequence[str], more_cases: str
) -> Iterator[ConditionResult]:
    """Yield the results of `anchor_max_drop`. A class may lose twice as much since the anchor as since the baseline."""
    assert gate.anchor_max_drop is not None
    limit = _Limit("anchor_max_drop", gate.anchor_max_drop, ALPHA)
    verdict, reason, details, _ = _judge_overall(gate.metric, pairs, limit, more_cases)
    anchor = Comparison.model_validate(details) if details else None
    overall = ConditionResult(verdict, f"since the anchor, {reason}", {"anchor": anchor})
    yield overall.about(kind="max_drop", reference="anchor", limit=limit.value, observed=_finite(pairs.drop.observed))
    if gate.class_limit is not None and anchor:
        verdict, reason, _, subject = _judge_classes(gate.metric, pairs, 2 * gate.class_limit, ALPHA / 2, classes)
        by_class = ConditionResult(verdict, f"since the anchor, {reason}", None, subject)
        yield by_class.about(kind="class_max_drop", reference="anchor", limit=2 * gate.class_limit)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


class _Limit(NamedTuple):
    key: str
    value: float
    alpha: float
    """The risk of failing by chance."""


def _judge_overall(name: str, pairs: PairedStatistics, limit: _Limit, more_cases: str) -> ConditionResult:
    drop, as_difference = pairs.drop, partial(format_difference, is_fraction=pairs.metric.is_fraction)
    if not math.isfinite(drop.observed):
        return ConditionResult("error", f"the earlier model's {name} is undefined")
    whole, accepted = pairs.compare(limit.alpha), f"the accepted {as_difference(limit.value)}"
    high = drop.bounds(ALPHA)[1]  # Passing is one comparison, and needs no correction.
    unbounded = ConditionResult(
        "inconclusive", f"too few cases decide {name} to bound its drop. To decide, {more_cases}"
    )
    if whole is None:
        return unbounded

    low, high = whole.interval[0], min(high, whole.interval[1])
    detectable = drop.min_detectable_drop(limit.value, limit.alpha)
    detectable = None if pairs.metric.is_fraction and (detectable or 0) > 1 else detectable
    details = whole.model_dump() | {
        "interval": (low, high),
        "smallest_detectable_drop": detectable and max(detectable, whole.allowance or 0),
    }
    worsened = f"{name} worsened by {as_difference(whole.drop)}"
    if _is_beyond_the_seed(whole, limit.value):
        return ConditionResult("fail", f"{worsened}, shown to exceed {accepted}", details)
    if high <= limit.value:
        return ConditionResult("pass", f"the overall drop is shown to be within {accepted}", details)
    if low > limit.value:
        remedy = _seed_remedy(pairs, limit.key)
        reason = f"{worsened}, over {accepted}, but the seed alone can cost {as_difference(whole.allowance or 0)}"
        return ConditionResult("inconclusive", f"{reason}. {remedy}", details)
    if not math.isfinite(high):
        return unbounded
    needed = drop.required_sample_size(limit.value, limit.alpha if whole.drop > limit.value else ALPHA)
    counted = f"about {needed or 0:,} cases are needed, and {whole.pairs:,} are usable now"
    larger = f"{more_cases} ({counted})" if needed else "retrain, since more cases are unlikely to help"
    reason = f"the drop could be as large as {as_difference(high)}, over {accepted}"
    remedy = f"To decide, {larger}; or to accept such a drop, raise `{limit.key}`"
    return ConditionResult("inconclusive", f"{reason}. {remedy}", details | {"cases_to_settle": needed})


def _judge_classes(
    name: str, pairs: PairedStatistics, limit: float, alpha: float, classes: Sequence[str]
) -> ConditionResult:
    paired = pairs.tested.take(pairs.paired)
    labels = pairs.metric.labels_in(paired.values, paired.labels)
    by_class = {classes[label]: pairs.of_class(label) for label in labels}
    drops = {one: own.drop.observed for one, own in by_class.items() if math.isfinite(own.drop.observed)}
    # A class whose observed drop is within the limit cannot be shown to exceed it, and needs bounds only to be shown.
    compared = {
        one: comparison
        for rank, one in enumerate(sorted(drops, key=lambda one: -drops[one]))
        if (rank < MAX_CLASSES_SHOWN or drops[one] > limit)
        and (comparison := by_class[one].compare(alpha / len(labels)))
    }
    worst_first = sorted(
        compared, key=lambda one: (not _is_beyond_the_seed(compared[one], limit), compared[one].interval[0] <= limit)
    )
    details = {"classes": {one: compared[one] for one in worst_first[:MAX_CLASSES_SHOWN]} or None}
    as_difference = partial(format_difference, is_fraction=pairs.metric.is_fraction)
    accepted = f"the accepted {as_difference(limit)}"
    if not (lost := sorted((one for one in drops if drops[one] > limit), key=lambda one: -drops[one])):
        return ConditionResult("pass", f"no class lost more than {as_difference(limit)}", details)

    def result(verdict: Outcome, one: str, remark: str) -> ConditionResult:
        reason = f"{name} of class {one} worsened by {as_difference(drops[one])}, {remark}"
        return ConditionResult(verdict, reason, details).about(subset=one, observed=drops[one])

    if worst_first and (worst := compared[worst_first[0]]).interval[0] > limit:
        if _is_beyond_the_seed(worst, limit):
            return result("fail", worst_first[0], f"shown to exceed {accepted}")
        seed = f"the seed alone can cost {as_difference(worst.allowance or 0)}"
        return result(
            "inconclusive", worst_first[0], f"over {accepted}, but {seed}. {_seed_remedy(pairs, 'class_max_drop')}"
        )
    for one in (one for one in lost if pairs.metric.is_fraction and drops[one] >= COLLAPSE):
        for lack, own in (("has few cases", by_class[one]), ("lies in few groups", by_class[one].without_groups())):
            if own.drop.bounds(alpha)[0] > limit:
                return result("inconclusive", one, f"but it {lack}. To decide, add test cases of that class")
    return result("pass", lost[0], f"but on too few cases to show that it exceeds {accepted}").about(unconfirmed=True)


def _is_beyond_the_seed(comparison: Comparison, limit: float) -> bool:
    return comparison.interval[0] > limit and comparison.drop > (comparison.allowance or 0)


def _seed_remedy(pairs: PairedStatistics, key: str) -> str:
    remedy = f"Retrain with another seed; or to accept such a drop, raise `{key}`"
    has_enough = len(pairs.peers) >= seed_variation.MIN_PEERS or key == "anchor_max_drop"
    return remedy if has_enough else f"{remedy}. `baseline.peers` would measure what a seed costs"
