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
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Mask, Rows
from dntest.evaluation.drop_rule import Judgement, Reference, Rule
from dntest.evaluation.slices.evidence import Evidence, Proposals, SliceSeed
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


class TestedSlice(NamedTuple):
    slice: Slice
    """With just the cases that were judged."""
    slicers: list[str]
    drop: float
    interval: tuple[float, float]
    judgement: Judgement
    reference: Reference = "baseline"


def testable(proposals: Proposals, evidence: Evidence) -> tuple[Proposals, Proposals]:
    """Return the slices with enough judged cases, and apart from them the named ones that lie within one unit."""
    judged, units = evidence.judged, evidence.units
    total, largest_unit = int(judged.sum()), np.bincount(units).max()
    spanning: dict[str, list[Slice]] = {name: [] for name in proposals}
    within_one: dict[str, list[Slice]] = {name: [] for name in proposals}
    for name, slices in proposals.items():
        for one in slices:
            rows = one.rows if total == len(judged) else one.rows[judged[one.rows]]
            spans_units = len(rows) > largest_unit or (len(rows) > 0 and np.ptp(units[rows]) > 0)
            if MIN_SIZE <= len(rows) < total and (spans_units or one.is_named):
                (spanning if spans_units else within_one)[name].append(one._replace(rows=rows))
    return spanning, within_one


def search(
    proposals: Proposals, evidence: Evidence, seed: SliceSeed | None, rule: Rule, alpha: float
) -> list[TestedSlice]:
    """Return the worst of the `testable` slices. The chance that any is wrongly shown worse is at most `alpha`."""
    is_fraction, candidates = evidence.pairs.metric.is_fraction, candidates_of(proposals)
    limit = max(SCORE_PER_ERROR * rule.limit * is_fraction, evidence.drops[evidence.judged].mean())
    has_dropped = evidence.drop(evidence.judged) > rule.limit

    def tested(candidate: Candidate, fold: int | None, risk: float) -> Iterator[TestedSlice]:
        rows = np.unique(candidate.slice.rows)
        drop = evidence.drop(rows)

        def bounds(on_these_groups: bool) -> tuple[float, float]:
            low, high = evidence.bounds(rows, alpha * BONFERRONI_RISK * candidate.weight, on_these_groups)
            if fold is not None:
                held_out = evidence.bounds(rows[evidence.folds[rows] != fold], alpha * risk, on_these_groups)
                low, high = max(low, held_out[0]), min(high, held_out[1])
            low, high = evidence.pairs.possible(low, high)
            return min(low, drop), max(high, drop)

        interval = bounds(on_these_groups=False)
        lowest = bounds(on_these_groups=True)[0] if evidence.pairs.claim == "new_groups" else interval[0]
        # If the whole suite lost too much, a slice must add to that.
        if has_dropped and evidence.drop(evidence.without(rows)) >= min(lowest, drop / TIMES_THE_REST):
            return
        judgement = Judgement()
        if seed:
            is_suspect = max(lowest, interval[0]) > rule.limit
            allowance = seed.allowance(candidate.slicer, rows, drop) if is_suspect else None
            judgement = rule.judge(drop, interval, allowance, is_suspect)
        if judgement.seed or _is_a_hint(rows, drop, evidence, rule.limit):
            yield TestedSlice(candidate.slice._replace(rows=rows), [candidate.slicer], drop, interval, judgement)

    on_all = _choose(candidates, _Scores(evidence, evidence.judged, limit))
    chosen: list[tuple[Candidate, int | None, float]] = [(one, None, 0) for one in islice(on_all, MAX_SLICES)]
    for fold in range(FOLDS):
        on_fold = _choose(candidates, _Scores(evidence, evidence.judged & (evidence.folds == fold), limit))
        chosen += [(one, fold, risk) for risk, one in zip(HELD_OUT_RISK, on_fold, strict=False)]
    overall = _Scores(evidence, evidence.judged, limit)
    return [found for one in sorted(chosen, key=lambda one: -overall.of(one[0])) for found in tested(*one)]


def worst_within_one_group(proposals: Proposals, evidence: Evidence, limit: float) -> list[TestedSlice]:
    """Return the named slice within one group that lost most, as a hint. It says nothing of other groups."""
    for candidate in islice(_choose(candidates_of(proposals), _Scores(evidence, evidence.judged, 0)), 1):
        rows = np.unique(candidate.slice.rows)
        lowest, drop = evidence.bounds(rows, HINT_RISK, on_these_groups=True)[0], evidence.drop(rows)
        if drop > limit and lowest > max(0, evidence.drop(evidence.without(rows))):
            widest = 1 if evidence.pairs.metric.is_fraction else math.inf
            found = candidate.slice._replace(rows=rows)
            return [TestedSlice(found, [candidate.slicer], drop, (-widest, widest), Judgement())]
    return []


def _is_a_hint(rows: Rows, drop: float, evidence: Evidence, limit: float) -> bool:
    """Return whether a slice's drop would count if the slice had been named in advance."""
    return drop > limit and evidence.bounds(rows, HINT_RISK)[0] > 0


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
        weights = 1 / np.sqrt(np.bincount(evidence.units, evidence.judged).clip(1))[evidence.units]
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
    """Keep the five worst. Each stands for the later ones with which it shares half of the smaller one's cases."""
    kept: list[TestedSlice] = []
    for one in sorted(slices, key=lambda found: found.judgement.severity, reverse=True):
        for index, earlier in enumerate(kept):
            sizes = len(one.slice.rows), len(earlier.slice.rows)
            if np.isin(one.slice.rows, earlier.slice.rows).sum() >= MERGED_OVERLAP * min(sizes):
                kept[index] = earlier._replace(slicers=list(dict.fromkeys(earlier.slicers + one.slicers)))
                break
        else:
            if len(kept) < MAX_SLICES:
                kept.append(one)
    return kept
