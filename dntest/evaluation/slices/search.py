"""Choose the worst of many overlapping slices, and bound each one's drop so that the choice cannot flatter it.

A slice is chosen by `Task.correctness`, which shows a fault far sooner than errors do, and is then tested on the gate's
own metric. There are two ways to be tested, which share the risk:

- Chosen on one of four random folds of the groups, and tested on the other three. Only the twelve slices that are
  chosen in this way share their part of the risk, however many were proposed.
- Chosen and tested on all cases, with Bonferroni's correction for every slice that was proposed. This catches a
  small slice that every fold missed.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask, Rows, Scores
from dntest.evaluation.comparison import COLLAPSE, PairedStatistics
from dntest.evaluation.intervals import with_few_groups
from dntest.evaluation.slices.seed import DEVIATIONS, MAX_NEIGHBOURHOODS, SeedVariation
from dntest.methods.slicers.base import MIN_SIZE, Slice

FOLDS = 4
HELD_OUT_RISK = (0.15, 0.035, 0.015)
"""The part of the risk that a fold's first, second and third choice each get."""
BONFERRONI_RISK = 1 - FOLDS * sum(HELD_OUT_RISK)
MAX_SLICES = 5
PRIOR_CASES = 20
"""A slice is scored as if it had so many more cases that lost nothing, since a small one could not be confirmed."""
SCORE_PER_ERROR = 0.5
"""About how much correctness a slice loses for each error that it gains."""
TIMES_THE_REST = 1.5
HINT_RISK = 0.01
MERGED_OVERLAP = 0.5


@dataclass(frozen=True)
class Evidence:
    """What the models did on the cases that the slicers saw. Each array has a row for each of those."""

    pairs: PairedStatistics
    """The metric's statistics. Without a baseline, the earlier model is one that makes no error."""
    positions: Rows
    """For each row of `pairs`, the row of its source among the slicers' cases, or -1."""
    classes: Array
    groups: Array
    folds: Array
    """A random number below `FOLDS`, which is the same within a group."""
    tested: Scores
    """The tested model's correctness."""
    baseline: Scores | None = None

    @cached_property
    def judged(self) -> Mask:
        positions = self.positions[self.pairs.paired & (self.positions >= 0)]
        return np.asarray(np.bincount(positions, minlength=len(self.classes)) > 0)

    @cached_property
    def drops(self) -> Scores:
        """How much correctness each case lost; or without a baseline, how far it lies below the mean."""
        earlier = self.tested[self.judged].mean() if self.baseline is None else self.baseline
        return np.asarray(np.where(self.judged, earlier - self.tested, 0))

    def on(self, rows: Rows | Mask) -> PairedStatistics:
        """Return the statistics of these cases alone."""
        inside = np.zeros(len(self.classes) + 1, dtype=bool)
        inside[:-1][rows] = True
        tested, baseline = (one.take(inside[self.positions]) for one in (self.pairs.tested, self.pairs.baseline))
        return replace(self.pairs, tested=tested, baseline=baseline)

    def without(self, rows: Rows) -> Mask:
        others = self.judged.copy()
        others[rows] = False
        return others

    def drop(self, rows: Rows | Mask) -> float:
        return pairs.drop.observed - self._offset if (pairs := self.on(rows)).paired.any() else math.nan

    def bounds(self, rows: Rows | Mask, alpha: float) -> tuple[float, float]:
        if not (pairs := self.on(rows)).paired.any():
            return -math.inf, math.inf
        low, high = with_few_groups(pairs.drop, pairs.tested.groups[pairs.paired], alpha)
        return low - self._offset, high - self._offset

    @cached_property
    def seed(self) -> SeedVariation:
        assert self.baseline is not None
        # A case that was not judged counts as sure and unchanged, which gives it next to no weight.
        baseline, tested = (np.where(self.judged, one, 1) for one in (self.baseline, self.tested))
        return SeedVariation(baseline, tested, self.classes)

    @cached_property
    def _offset(self) -> float:
        return self.pairs.drop.observed if self.baseline is None else 0


class TestedSlice(NamedTuple):
    slice: Slice
    """With just the cases that were judged."""
    slicers: list[str]
    drop: float
    interval: tuple[float, float]
    confirmed: bool
    needs_groups: bool = False


Proposals = Mapping[str, Sequence[Slice]]
"""The slices of each slicer, by its name."""


def testable(proposals: Proposals, evidence: Evidence) -> Proposals:
    """Return the slices with enough judged cases. Those within one group are left out, since they can show nothing."""
    judged, groups = evidence.judged, evidence.groups
    total = int(judged.sum())
    largest_group = np.bincount(groups).max()

    def narrowed(slices: Sequence[Slice]) -> Iterator[Slice]:
        for one in slices:
            rows = one.rows if total == len(judged) else one.rows[judged[one.rows]]
            if MIN_SIZE <= len(rows) < total and (len(rows) > largest_group or np.ptp(groups[rows])):
                yield one if rows is one.rows else one._replace(rows=rows)

    return {name: list(narrowed(slices)) for name, slices in proposals.items()}


def search(proposals: Proposals, evidence: Evidence, accepted: float, alpha: float) -> list[TestedSlice]:
    """Return the worst of the `testable` slices. The chance that any is confirmed wrongly is at most `alpha`."""
    is_fraction = evidence.pairs.metric.is_fraction
    limit = max(SCORE_PER_ERROR * accepted * is_fraction, evidence.drops[evidence.judged].mean())
    candidates = candidates_of(proposals)

    @cache
    def seed_limit(slicer: str) -> float:
        unnamed = [one.rows for one in proposals[slicer] if not one.is_named]
        return evidence.seed.limit(unnamed[:: max(1, math.ceil(len(unnamed) / MAX_NEIGHBOURHOODS))])

    def is_beyond_the_seed(slicer: str, chosen: Slice, low: float) -> bool:
        if chosen.is_named:
            return (is_fraction and low >= COLLAPSE) or evidence.seed.deviations(chosen.rows) > DEVIATIONS
        return evidence.seed.deviations(chosen.rows) > seed_limit(slicer)

    def tested(candidate: Candidate, fold: int | None, risk: float) -> TestedSlice:
        rows = np.unique(candidate.slice.rows)
        chosen, drop = candidate.slice._replace(rows=rows), evidence.drop(rows)
        low, high = evidence.bounds(rows, alpha * BONFERRONI_RISK * candidate.weight)
        if fold is not None:
            held_out = evidence.bounds(rows[evidence.folds[rows] != fold], alpha * risk)
            low, high = max(low, held_out[0]), min(high, held_out[1])
        low, high = (max(low, -1), min(high, 1)) if is_fraction else (low, high)
        is_shown = evidence.baseline is not None and min(low, drop) > accepted
        confirmed = is_shown and is_beyond_the_seed(candidate.slicer, chosen, low)
        return TestedSlice(chosen, [candidate.slicer], drop, (min(low, drop), max(high, drop)), confirmed)

    def is_a_hint(one: TestedSlice) -> bool:
        """Return whether a slice's drop would count if the slice had been named in advance."""
        return one.drop > accepted and evidence.bounds(one.slice.rows, HINT_RISK)[0] > 0

    on_all = _choose(candidates, _Scores(evidence, evidence.judged, limit))
    chosen: list[tuple[Candidate, int | None, float]] = [(one, None, 0) for one in islice(on_all, MAX_SLICES)]
    for fold in range(FOLDS):
        on_fold = _choose(candidates, _Scores(evidence, evidence.judged & (evidence.folds == fold), limit))
        chosen += [(one, fold, risk) for risk, one in zip(HELD_OUT_RISK, on_fold, strict=False)]
    overall = _Scores(evidence, evidence.judged, limit)
    found = [tested(*one) for one in sorted(chosen, key=lambda one: -overall.of(one[0]))]
    if evidence.drop(evidence.judged) > accepted:  # The gate cannot pass, and a slice must add to that to be listed.
        found = [one for one in found if stands_out(one.slice.rows, one.drop, evidence)]
    return merged([one for one in found if one.confirmed] + [*filter(is_a_hint, found)])


def stands_out(rows: Rows, drop: float, evidence: Evidence) -> bool:
    """Return whether a slice lost clearly more than the other cases did."""
    return drop > TIMES_THE_REST * evidence.drop(evidence.without(rows))


class Candidate(NamedTuple):
    slicer: str
    slice: Slice
    weight: float
    """Its share of the risk, among all the slices that were proposed."""


def candidates_of(proposals: Proposals) -> list[Candidate]:
    return [
        Candidate(slicer, one, weight / len(proposals))
        for slicer, slices in proposals.items()
        for one, weight in zip(slices, _weights(slices), strict=True)
    ]


def _weights(slices: Sequence[Slice]) -> list[float]:
    """Share one slicer's risk among its slices, so that a camera's few values do not pay for a number's many ranges.

    It is split evenly between rules of one and of two conditions, then between the columns, and then the slices.
    """
    families = [tuple(condition.attribute for condition in one.conditions) for one in slices]
    sizes = Counter(families)
    by_length = Counter(map(len, sizes))
    return [1 / (len(by_length) * by_length[len(family)] * sizes[family]) for family in families]


class _Scores:
    """How clearly a slice's counted cases lost more correctness than `limit`."""

    def __init__(self, evidence: Evidence, counted: Mask, limit: float) -> None:
        excess = np.where(counted, evidence.drops - limit, 0)
        excess /= (excess[counted].std() if counted.any() else 0) or 1
        # The cases of one group say little more than one of them does.
        weights = 1 / np.sqrt(np.bincount(evidence.groups, evidence.judged).clip(1))[evidence.groups]
        self._counted, self._values = counted, np.column_stack([excess * weights, counted]).astype(np.float32)

    def of(self, candidate: Candidate) -> float:
        """Return a z-score, squared, less what the best of so many slices gets by chance."""
        total, count = self._values.take(candidate.slice.rows, axis=0).sum(axis=0).tolist()
        return total**2 / (count + PRIOR_CASES) + 2 * math.log(candidate.weight) if total > 0 else -math.inf

    def explain_by(self, candidate: Candidate) -> None:
        """Take a slice's mean loss off its cases, so that another slice scores only by what it adds."""
        rows = candidate.slice.rows[self._counted[candidate.slice.rows]]
        self._values[rows, 0] -= self._values[rows, 0].mean()


def _choose(candidates: Sequence[Candidate], scores: _Scores) -> Iterator[Candidate]:
    """Yield the slices that lost most, each beyond what the earlier ones explain."""
    heap = [(-scores.of(one), index) for index, one in enumerate(candidates)]
    heapq.heapify(heap)
    # A score can only fall as slices are chosen, so just the best needs to be computed again.
    while heap and math.isfinite(heap[0][0]):
        index = heapq.heappop(heap)[1]
        entry = -scores.of(candidates[index]), index
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        elif math.isfinite(entry[0]):
            yield candidates[index]
            scores.explain_by(candidates[index])


def merged(slices: Sequence[TestedSlice]) -> list[TestedSlice]:
    """Merge each slice into the first earlier one with which it shares half of the smaller one's cases. Keep five."""
    kept: list[TestedSlice] = []
    for one in slices:
        for index, earlier in enumerate(kept):
            sizes = len(one.slice.rows), len(earlier.slice.rows)
            if np.isin(one.slice.rows, earlier.slice.rows).sum() >= MERGED_OVERLAP * min(sizes):
                kept[index] = earlier._replace(slicers=list(dict.fromkeys(earlier.slicers + one.slicers)))
                break
        else:
            if len(kept) < MAX_SLICES:
                kept.append(one)
    return kept
