"""Choose the worst of many overlapping slices, and bound each one's drop so that the choice cannot flatter it.

A slice is chosen by `Task.correctness`, which shows a fault far sooner than errors do, and is then tested on the gate's
own metric. There are two ways to be tested, which share the risk:

- Chosen on a random quarter of the groups, and tested on the others. Only the few chosen slices share this risk.
- Chosen and tested on all cases, with Bonferroni's correction for every slice that its slicer proposed. This catches a
  small slice that the quarter missed.
"""

import heapq
import math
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

CHOOSING = 0.25
"""The fraction of the groups on which slices are chosen before the others test them."""
HELD_OUT_RISK = 0.8 * 0.5 ** np.array([1, 2, 3, 4, 4])
"""The part of the risk that each slice tested on held-out cases gets, in the order in which they were chosen."""
BONFERRONI_RISK = 1 - HELD_OUT_RISK.sum()
MAX_SLICES = len(HELD_OUT_RISK)
SCORE_PER_ERROR = 0.5
"""About how much correctness a slice loses for each error that it gains."""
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
    draws: Array
    """A random number in 0-1, which is the same within a group."""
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
        return SeedVariation(*(np.where(self.judged, one, 1) for one in (self.baseline, self.tested)), self.classes)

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
    choosing, is_fraction = evidence.draws < CHOOSING, evidence.pairs.metric.is_fraction
    limit = SCORE_PER_ERROR * accepted * is_fraction

    @cache
    def seed_limit(slicer: str) -> float:
        unnamed = [one.rows for one in proposals[slicer] if not one.is_named]
        return evidence.seed.limit(unnamed[:: max(1, math.ceil(len(unnamed) / MAX_NEIGHBOURHOODS))])

    def is_beyond_the_seed(slicer: str, chosen: Slice, low: float) -> bool:
        if chosen.is_named:
            return (is_fraction and low >= COLLAPSE) or evidence.seed.deviations(chosen.rows) > DEVIATIONS
        return evidence.seed.deviations(chosen.rows) > seed_limit(slicer)

    def tested(slicer: str, chosen: Slice, held_out_risk: float | None = None) -> TestedSlice:
        rows = np.unique(chosen.rows)
        chosen, drop = chosen._replace(rows=rows), evidence.drop(rows)
        low, high = evidence.bounds(rows, alpha * BONFERRONI_RISK / len(proposals) / len(proposals[slicer]))
        if held_out_risk:
            held_out = evidence.bounds(rows[~choosing[rows]], alpha * held_out_risk)
            low, high = max(low, held_out[0]), min(high, held_out[1])
        low, high = (max(low, -1), min(high, 1)) if is_fraction else (low, high)
        is_shown = evidence.baseline is not None and min(low, drop) > accepted
        confirmed = is_shown and is_beyond_the_seed(slicer, chosen, low)
        return TestedSlice(chosen, [slicer], drop, (min(low, drop), max(high, drop)), confirmed)

    if not any(proposals.values()):
        return []
    on_all = islice(_choose(proposals, evidence, evidence.judged, limit), MAX_SLICES)
    on_quarter = zip(HELD_OUT_RISK, _choose(proposals, evidence, evidence.judged & choosing, limit), strict=False)
    found = [tested(*one) for one in on_all] + [tested(*one, risk) for risk, one in on_quarter]

    def rank(one: TestedSlice) -> tuple[bool, float]:
        rows = one.slice.rows
        return not one.confirmed, -(evidence.drops[rows] - limit).sum() / math.sqrt(len(rows))

    def is_a_hint(one: TestedSlice) -> bool:
        """Return whether a slice's drop would count if the slice had been named in advance."""
        return one.drop > accepted and evidence.bounds(one.slice.rows, HINT_RISK)[0] > 0

    return _merged(sorted((one for one in found if one.confirmed or is_a_hint(one)), key=rank))[:MAX_SLICES]


def _choose(proposals: Proposals, evidence: Evidence, counted: Mask, limit: float) -> Iterator[tuple[str, Slice]]:
    """Yield slices by how clearly their counted cases lost more than `limit`, beyond what earlier slices explain."""
    excess, counts = np.where(counted, evidence.drops - limit, 0), counted.astype(np.float32)
    # The cases of one group say little more than one of them does.
    weights = 1 / np.sqrt(np.bincount(evidence.groups, evidence.judged).clip(1))[evidence.groups]
    scale = float(excess[counted].std()) if counted.any() else 0
    values = np.column_stack([excess * weights / (scale or 1), counts]).astype(np.float32)

    def entry(slicer: str, index: int) -> tuple[float, str, int]:
        total, count = values.take(proposals[slicer][index].rows, axis=0).sum(axis=0).tolist()
        # A z-score, squared, less what the best of so many slices gets by chance.
        score = total**2 / (count + 3) - 2 * math.log(len(proposals[slicer])) if total > 0 else -math.inf
        return -score, slicer, index

    heap = [entry(slicer, index) for slicer, slices in proposals.items() for index in range(len(slices))]
    heapq.heapify(heap)
    # A score can only fall as slices are chosen, so just the best needs to be computed again.
    while heap and math.isfinite(heap[0][0]):
        best = entry(*heapq.heappop(heap)[1:])
        if heap and best > heap[0]:
            heapq.heappush(heap, best)
        elif math.isfinite(best[0]):
            yield best[1], (chosen := proposals[best[1]][best[2]])
            rows = chosen.rows[counted[chosen.rows]]
            values[rows, 0] -= values[rows, 0].mean()


def _merged(slices: Sequence[TestedSlice]) -> list[TestedSlice]:
    """Merge each slice into the first earlier one with which it shares half of the smaller one's cases."""
    kept: list[TestedSlice] = []
    for one in slices:
        for index, earlier in enumerate(kept):
            sizes = len(one.slice.rows), len(earlier.slice.rows)
            if np.isin(one.slice.rows, earlier.slice.rows).sum() >= MERGED_OVERLAP * min(sizes):
                kept[index] = earlier._replace(slicers=list(dict.fromkeys(earlier.slicers + one.slicers)))
                break
        else:
            kept.append(one)
    return kept
