"""What the models did on the cases that the slicers saw, and what a new seed does to a slice of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dntest.core.arrays import Array, Mask, Rows, Scores
from dntest.evaluation import seed_model
from dntest.evaluation.drop_rule import Allowance
from dntest.evaluation.intervals import with_few_groups
from dntest.evaluation.pairs import PairedStatistics
from dntest.evaluation.seed_model import CLASSES, GROUPS, SeedModel, Subset, concentration, members_of, partition
from dntest.evaluation.seed_records import Spread
from dntest.methods.slicers.base import MIN_SIZE, Slice

MAX_SAMPLED_SLICES, MAX_SAMPLED_CASES = 4000, 5_000_000
"""How many of a slicer's slices the seed is learnt from, and about how many cases those may hold together."""

Proposals = Mapping[str, Sequence[Slice]]
"""The slices of each slicer, by its name."""


@dataclass(frozen=True)
class Evidence:
    """Each array has a row for each case that the slicers saw."""

    pairs: PairedStatistics
    """The metric's statistics. Without a baseline, the earlier model is one that makes no error."""
    positions: Rows
    """For each row of `pairs`, the row of its source among the slicers' cases, or -1."""
    classes: Array
    groups: Array
    units: Array
    """The groups; or if the claim is about just these groups, a number for each case."""
    folds: Array
    """A random number below `FOLDS`, which is the same within a unit."""
    scores: Sequence[Scores]
    """The correctness of the earlier model, the tested one and the peers; or that of the tested model alone."""

    @property
    def baseline(self) -> Scores | None:
        return self.scores[seed_model.EARLIER] if len(self.scores) > 1 else None

    @property
    def tested(self) -> Scores:
        return self.scores[min(seed_model.TESTED, len(self.scores) - 1)]

    @cached_property
    def judged(self) -> Mask:
        positions = self.positions[self.pairs.paired & (self.positions >= 0)]
        return np.asarray(np.bincount(positions, minlength=len(self.classes)) > 0)

    @cached_property
    def drops(self) -> Scores:
        """How much correctness each case lost; or without a baseline, how far it lies below the mean."""
        earlier = self.tested[self.judged].mean() if self.baseline is None else self.baseline
        return np.asarray(np.where(self.judged, earlier - self.tested, 0))

    def repeats(self, other: "Evidence") -> bool:
        return np.array_equal(self.drops, other.drops)

    def on(self, rows: Rows | Mask) -> PairedStatistics:
        """Return the statistics of these cases alone."""
        inside = np.zeros(len(self.classes) + 1, dtype=bool)
        inside[:-1][rows] = True
        return self.pairs.take(inside[self.positions])

    def without(self, rows: Rows) -> Mask:
        others = self.judged.copy()
        others[rows] = False
        return others

    def drop(self, rows: Rows | Mask) -> float:
        return pairs.drop.observed - self._offset if (pairs := self.on(rows)).paired.any() else math.nan

    def bounds(self, rows: Rows | Mask, alpha: float, on_these_groups: bool = False) -> tuple[float, float]:
        if not (pairs := self.on(rows)).paired.any():
            return -math.inf, math.inf
        pairs = pairs.on_these_groups if on_these_groups else pairs
        low, high = with_few_groups(pairs.drop, pairs.units, alpha)
        return low - self._offset, high - self._offset

    @cached_property
    def _offset(self) -> float:
        return self.pairs.drop.observed if self.baseline is None else 0


@dataclass(frozen=True)
class SliceSeed:
    """The seed model of the cases' correctness.

    A seed can turn a whole slice of doubtful cases into errors, so errors alone cannot tell it from a regression.
    """

    evidence: Evidence
    model: SeedModel
    members: Mapping[str, sparse.csr_array]
    """The subsets of each family."""

    @classmethod
    def learn(cls, evidence: Evidence, proposals: Proposals, past: Sequence[Mapping[str, Spread]]) -> "SliceSeed":
        members = {CLASSES: partition(evidence.classes, evidence.judged)}
        if evidence.pairs.claim:
            members[GROUPS] = partition(evidence.groups, evidence.judged)
        for slicer, slices in proposals.items():
            step = max(1, len(slices) / MAX_SAMPLED_SLICES, sum(len(one.rows) for one in slices) / MAX_SAMPLED_CASES)
            if sample := slices[:: math.ceil(step)]:
                members[f"slices.{slicer}"] = members_of([one.rows for one in sample], len(evidence.classes))
        families = {name: seed_model.family_of(own, evidence.scores) for name, own in members.items()}
        return cls(evidence, SeedModel.learn(families, len(evidence.scores) - seed_model.FIRST_PEER, past), members)

    def allowance(self, slicer: str, rows: Rows, drop: float) -> Allowance:
        """Return the drops that a seed causes on a slice, scaled from its correctness to the metric's `drop`."""
        evidence, family = self.evidence, f"slices.{slicer}"
        if (lost := evidence.drops[rows].mean()) <= 0:  # The metric saw something that correctness does not.
            return Allowance(0, math.inf, is_measured=False)
        values = np.array([scores[rows].mean() for scores in evidence.scores])
        flips = seed_model.flips_in(members_of([rows], len(evidence.drops)), evidence.drops)[0]
        groups = concentration(evidence.groups[rows]) if evidence.pairs.claim else 0
        subset, share = Subset(values, len(rows), math.sqrt(flips) / len(rows)), len(rows) / evidence.judged.sum()
        classes = concentration(evidence.classes[rows])
        usual, extreme, is_measured = self._apart_from(family, rows).of_slice(family, subset, share, classes, groups)
        most = 1 if evidence.pairs.metric.is_fraction else math.inf
        return Allowance(min(most, usual * drop / lost), min(most, extreme * drop / lost), is_measured)

    def _apart_from(self, family: str, rows: Rows) -> SeedModel:
        """Return what the gains outside a slice show, if the seed is not measured.

        A fault makes the class that it favours gain inside the slice, and hides what the model gained everywhere else.
        """
        if family in self.model.measured:
            return self.model
        evidence, pair = self.evidence, (seed_model.EARLIER, seed_model.TESTED)
        others = evidence.without(rows)
        by_class = partition(np.where(others, evidence.classes, -2), evidence.judged)  # The slice counts as a class.
        classes = seed_model.family_of(by_class, evidence.scores)(*pair)
        spreads = {**self.model.spreads, CLASSES: classes.spread_of_gains()}
        outside = self.members[family].multiply(others).tocsr()
        if (is_left := outside.sum(axis=1) >= MIN_SIZE).any():
            slices = seed_model.family_of(outside[is_left], evidence.scores)(*pair)
            spreads[family] = slices.spread_of_gains(classes.common_gain)
        return replace(self.model, spreads=spreads)
