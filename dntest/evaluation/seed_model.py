"""What a new training seed does to a metric: the one model behind every gate, slice and suggested limit.

A seed flips single cases, almost independently (Jordan 2024). It also offsets each class's logit, and moves groups and
similar cases together. So between two seeds, a subset's log-odds shift by the noise of its flips, plus a normal term
whose variance is shared by its *family*: the classes, the groups, or one slicer's slices.

That variance is measured on peers and past promotions. Without those it is estimated from the subsets that the tested
model *gained*, since a seed gains as much as it loses, and a regression only loses.

The constants come from `python -m benchmarks.verdicts.retrains --development`.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, ndtri, stdtrit

from dntest.core.arrays import Array, Mask, Rows
from dntest.evaluation.drop_rule import Allowance
from dntest.evaluation.seed_records import SeedVariation, Spread

PRIOR = Spread(variance=0.2**2, degrees=2)
"""The spread of classes or groups before any is seen. It is about 0.1 at a decaying rate, and 0.6 at a constant one."""
FLIPS = 0.75
"""The share of cases on which two seeds differ, as a multiple of e(1 - e) for an error rate e (Jiang et al. 2022)."""
COMMON_SHIFT = 0.03
"""The standard deviation of what a seed does to all classes alike."""
UNCANCELLED = 0.5
"""How much of the classes' shifts reaches the whole test set, where one class gains what another loses."""
CLASS_DEGREES, SUITE_DEGREES, SLICE_DEGREES = 15, 3, 5
"""The most degrees of freedom that a family's spread has for one subset, since its subsets are not all alike."""
USUAL_RISK, EXTREME_RISK = 0.025, 0.004
"""The chance that a seed exceeds the usual and the extreme allowance, on any subset of a family."""
MIN_PEERS, MIN_PROMOTIONS = 3, 5

SUITE, CLASSES, GROUPS = "suite", "classes", "groups"
EARLIER, TESTED, FIRST_PEER = 0, 1, 2
"""The order of the models, wherever several are given."""


class Shifts(NamedTuple):
    """What each subset of a family lost between two models, in log-odds."""

    shift: Array
    noise: Array
    """The variance of each shift, from the cases that flip one by one."""
    precision: Array
    """How much each subset counts in an estimate of the spread."""

    @classmethod
    def of(cls, before: Array, after: Array, sizes: Array, flips: Array) -> "Shifts":
        weights = np.square(sizes * _slope(before, after, sizes))
        precision = 1 / np.square((flips + flips.mean() / sizes.mean()) / weights + PRIOR.variance)
        return cls(log_odds(before, sizes) - log_odds(after, sizes), flips / weights, precision)

    @property
    def common_gain(self) -> float:
        """What most subsets gained together, which is not the seed's doing."""
        return max(0, -float(np.quantile(self.shift, 0.5, method="higher")))

    def spread(self) -> Spread:
        """Estimate the family's spread, from two models that differ only in their seed."""
        return self._spread(np.square(self.shift), counted=1)

    def spread_of_gains(self, common_gain: float | None = None) -> Spread:
        """Estimate it from two models of which the second may have a fault. Only about half the subsets count then."""
        gains = (self.shift + (self.common_gain if common_gain is None else common_gain)).clip(max=0)
        return self._spread(2 * np.square(gains), counted=0.4)

    def _spread(self, squares: Array, counted: float) -> Spread:
        variance = np.average(squares - self.noise, weights=self.precision)
        degrees = counted * self.precision.sum() ** 2 / np.square(self.precision).sum()
        return Spread(variance=round(max(0, variance), 6), degrees=round(degrees, 1))


Family = Callable[[int, int], Shifts]
"""Returns the shifts from one model to another."""


def members_of(subsets: Sequence[Rows], count: int) -> sparse.csr_array:
    """Return a matrix with a row for each subset, which holds a 1 for each of its cases."""
    starts = np.cumsum([0, *map(len, subsets)])
    index = np.int32 if max(starts[-1], count) < 2**31 else np.int64
    content = np.ones(starts[-1], np.float32), np.concatenate(subsets, dtype=index), starts.astype(index)
    return sparse.csr_array(content, (len(subsets), count))


def partition(keys: Array, counted: Mask) -> sparse.csr_array:
    """Return the members of the subsets of the `counted` cases that share a key."""
    subsets = np.unique(keys[counted], return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(subsets)), (subsets, np.flatnonzero(counted))), (subsets.max() + 1, len(keys)))


def family_of(members: sparse.csr_array, scores: Sequence[Array]) -> Family:
    """Return the family of these subsets, from each model's score in 0-1 on each case."""
    sizes = members.sum(axis=1).astype(float)

    def shifts(first: int, second: int) -> Shifts:
        before, after = (members @ scores[model] / sizes for model in (first, second))
        return Shifts.of(before, after, sizes, flips_in(members, scores[first] - scores[second]))

    return shifts


def family_of_values(values: Array, sizes: Array) -> Family:
    """Return the family of subsets of which only each model's value is known, such as each class's mAP."""

    def shifts(first: int, second: int) -> Shifts:
        level = ((values[first] + values[second]) / 2 * sizes + 0.5) / (sizes + 1)
        return Shifts.of(values[first], values[second], sizes, FLIPS * sizes * level * (1 - level))

    return shifts


def flips_in(members: sparse.csr_array, losses: Array) -> Array:
    """Return each subset's `harmless_flips`. A score between 0 and 1 flips by a smaller step than a whole case."""
    step = np.square(losses).sum() / max(np.abs(losses).sum(), 1e-12)
    lost, gained = (members @ np.square(side) for side in (losses.clip(min=0), losses.clip(max=0)))
    return harmless_flips(lost, gained, step**2)


def harmless_flips(broken: Array, fixed: Array, one_flip: float = 1) -> Array:
    """Estimate how many cases a seed alone would have flipped. A regression, which only breaks cases, adds little."""
    return np.asarray(np.minimum(broken + fixed, 2 * np.sqrt((broken + one_flip) * (fixed + one_flip))))


def concentration(keys: Array) -> float:
    """Return the chance that two of these cases share a key, and so a shift."""
    return float(np.square(np.unique(keys, return_counts=True)[1] / len(keys)).sum())


def log_odds(fractions: Array, sizes: Array | float) -> Array:
    """Return log-odds, with half a case added to each side so that they are finite."""
    return np.asarray(logit((np.clip(fractions, 0, 1) * sizes + 0.5) / (sizes + 1)))


def _slope(before: Array, after: Array, sizes: Array | float) -> Array:
    """Return how much a fraction changes for one unit of log-odds, between two of its values."""
    first, second = log_odds(before, sizes), log_odds(after, sizes)
    first, second = np.minimum(first, second) - 1e-3, np.maximum(first, second) + 1e-3
    return np.asarray((expit(second) - expit(first)) / (second - first) * (sizes + 1) / sizes)


class Subset(NamedTuple):
    """The models' values on one subset. Higher is better."""

    values: Array
    size: int
    noise: float
    """The standard error of the drop, if its cases flipped one by one."""
    is_fraction: bool = True
    """If not, a shift is measured relative to the earlier model's value."""

    @property
    def levels(self) -> Array:
        return log_odds(self.values, self.size) if self.is_fraction else self.values / self._unit

    @property
    def level_noise(self) -> float:
        """The variance of the shift, from the cases that flip one by one."""
        slope = _slope(self.values[EARLIER], self.values[TESTED], self.size) if self.is_fraction else self._unit
        return float(self.noise / slope) ** 2

    def drop_to(self, level: float) -> float:
        """Return the drop from the earlier model's value to that at this level."""
        value = (expit(level) * (self.size + 1) - 0.5) / self.size if self.is_fraction else level * self._unit
        return max(0.0, float(self.values[EARLIER] - value))

    @property
    def _unit(self) -> float:
        return max(abs(float(self.values[EARLIER])), 1e-12)

    def with_peers(self, spread: Spread) -> Spread:
        """Pool the spread that the subset's family predicts with what the peers show on the subset itself."""
        if len(peers := self.levels[FIRST_PEER:]) < MIN_PEERS:
            return spread
        own = Spread(variance=max(0, 2 * peers.var(ddof=1) - self.level_noise), degrees=len(peers) - 1)
        return pooled(spread, own)

    def allowance(self, spread: Spread, share: float, is_measured: bool, most_degrees: float = math.inf) -> Allowance:
        """Return the drops that a seed causes. `share` is the subset's part of its family's risk."""
        spread, (earlier, _, *peers) = self.with_peers(spread), self.levels
        degrees = min(spread.degrees, most_degrees)
        usual, extreme = (
            margin(self.level_noise, spread.variance, degrees, risk * share) for risk in (USUAL_RISK, EXTREME_RISK)
        )
        centre, narrowing = earlier, 1.0
        # If the earlier model could be one more peer, their mean says better than it alone what the recipe reaches.
        if len(peers) >= MIN_PEERS and abs(earlier - np.mean(peers)) <= usual * math.sqrt((1 + 1 / len(peers)) / 2):
            centre, narrowing = np.mean([earlier, *peers]), math.sqrt((1 + 1 / (len(peers) + 1)) / 2)
        drops = [self.drop_to(float(centre - narrowing * shift)) for shift in (usual, extreme)]
        return Allowance(drops[0], drops[1], is_measured)


def margin(noise: Array | float, variance: float, degrees: float, risk: float) -> Array:
    """Return the shift that a seed exceeds with this probability. Only the spread is uncertain, and not the noise."""
    return np.asarray(np.sqrt(ndtri(risk) ** 2 * noise + stdtrit(degrees, risk) ** 2 * variance))


def pooled(*spreads: Spread) -> Spread:
    degrees = sum(spread.degrees for spread in spreads)
    return Spread(variance=sum(spread.variance * spread.degrees for spread in spreads) / degrees, degrees=degrees)


@dataclass(frozen=True)
class SeedModel:
    """Each family's spread. With none, it is what is known before any retrain."""

    spreads: Mapping[str, Spread] = field(default_factory=dict)
    measured: Collection[str] = ()
    """The families whose spread comes from peers or past promotions."""
    seen: Mapping[str, Spread] = field(default_factory=dict)
    """What the tested model's gains show."""

    @classmethod
    def learn(cls, families: Mapping[str, Family], peers: int, past: Sequence[Mapping[str, Spread]]) -> "SeedModel":
        seen = {name: shifts(EARLIER, TESTED).spread_of_gains() for name, shifts in families.items()}
        measured: dict[str, Spread] = {}
        for name in {*families, *(name for week in past for name in week)}:
            found = [_among_peers(families[name], peers)] if peers >= MIN_PEERS and name in families else []
            if len(weeks := [week[name] for week in past if name in week]) >= MIN_PROMOTIONS:
                found.append(_over_weeks(weeks))
            measured |= {name: pooled(*found)} if found else {}
        return cls(seen | measured, measured.keys(), seen)

    def of_class(self, groups: float) -> Spread:
        """Return the spread of one class's value. `groups` is the `concentration` of its groups, or 0 without any."""
        return self._larger(1, groups, CLASS_DEGREES)

    def of_suite(self, classes: float, groups: float, cancels: bool) -> Spread:
        """Return the spread of a whole suite's value, given the `concentration` of its classes and of its groups."""
        spread = self._larger(classes * (UNCANCELLED**2 if cancels else 1), groups, SUITE_DEGREES)
        spread = _with_variance(spread, spread.variance + COMMON_SHIFT**2)
        return pooled(spread, self.spreads[SUITE]) if SUITE in self.spreads else spread

    def of_slice(self, slicer: str, subset: Subset, share: float, classes: float, groups: float) -> Allowance:
        """Return the drops in correctness that a seed causes on a slice, which holds this `share` of the cases.

        A slicer may have too few slices to show that, so a slice can also move as its `classes` and its groups do.
        """
        own = Spread(variance=self.spreads[slicer].variance, degrees=SLICE_DEGREES)
        of_classes, of_groups = self._with_prior(CLASSES, CLASS_DEGREES), self._with_prior(GROUPS, CLASS_DEGREES)
        is_measured = slicer in self.measured
        found = [
            subset.allowance(own, share, is_measured, SLICE_DEGREES),
            subset.allowance(_with_variance(of_classes, classes * self.spreads[CLASSES].variance), share, is_measured),
            subset.allowance(_with_variance(of_groups, groups * of_groups.variance), share, is_measured),
        ]
        return Allowance(max(one.usual for one in found), max(one.extreme for one in found), is_measured)

    def _larger(self, classes: float, groups: float, most_degrees: float) -> Spread:
        """A group often holds one class, and then the two families measure the same shift. So they are not added."""
        terms = [
            (share, self._with_prior(name, most_degrees)) for share, name in ((classes, CLASSES), (groups, GROUPS))
        ]
        share, spread = max(terms, key=lambda term: term[0] * term[1].variance)
        return _with_variance(spread, share * spread.variance)

    def _with_prior(self, family: str, most_degrees: float) -> Spread:
        if (spread := self.spreads.get(family)) is None:
            return PRIOR
        degrees = PRIOR.degrees + 1 / (1 / spread.degrees + 1 / most_degrees)
        return Spread(variance=pooled(PRIOR, spread).variance, degrees=degrees)


def past_spreads(past: Sequence[SeedVariation]) -> list[dict[str, Spread]]:
    """Return each past promotion's spreads, with that of the whole suite, from which a steady trend is taken out."""
    trend = float(np.median([week.shift for week in past])) if past else 0
    own = (Spread(variance=max(0, (week.shift - trend) ** 2 - week.noise), degrees=1) for week in past)
    return [week.spreads | {SUITE: spread} for week, spread in zip(past, own, strict=True)]


def _with_variance(spread: Spread, variance: float) -> Spread:
    return Spread(variance=variance, degrees=spread.degrees)


def _among_peers(shifts: Family, peers: int) -> Spread:
    found = [shifts(FIRST_PEER + peer, FIRST_PEER + (peer + 1) % peers).spread() for peer in range(peers)]
    return Spread(variance=pooled(*found).variance, degrees=found[0].degrees * (peers - 1))


def _over_weeks(weeks: Sequence[Spread]) -> Spread:
    """A week with real gains counts as at most three times the median one. Neighbouring weeks share a model."""
    variances = np.array([week.variance for week in weeks])
    typical = variances.clip(max=3**2 * max(np.median(variances), COMMON_SHIFT**2)).mean()
    return Spread(variance=typical, degrees=2 / 3 * sum(week.degrees for week in weeks))
