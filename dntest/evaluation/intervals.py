"""Bounds on the drop from a baseline to a tested model, paired over sources, with the group as the unit.

Each bound is one-sided: the true drop lies beyond it with probability `alpha`. `groups` always holds one whole number
for each source, and sources with the same number are not independent.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from dntest.core.arrays import Array, Rows, batch_slices
from dntest.core.seeding import rng_for
from dntest.tasks.metrics import Metric, mean, total

RESAMPLES, AT_ONCE, VALUES_AT_ONCE = 1000, 200, 4_000_000
MAX_CASES = 10_000_000


class PairedDifference(Protocol):
    @property
    def observed(self) -> float: ...

    @property
    def standard_error(self) -> float: ...

    def bounds(self, alpha: float) -> tuple[float, float]: ...

    def required_sample_size(self, limit: float, alpha: float) -> int | None:
        """Return how many pairs like these would put `limit` outside the bounds, or None if that is too many."""

    def min_detectable_drop(self, limit: float, alpha: float) -> float | None:
        """Return the smallest observed drop that this many pairs would show to exceed `limit`."""


def paired_difference(metric: Metric, tested: Array, baseline: Array, groups: Array) -> PairedDifference:
    """Return the drop in a metric, from both models' statistics on the same sources."""
    if metric.reduce not in (mean, total) or tested.shape[1] > 1 or not np.isin([tested, baseline], (0, 1)).all():
        return BootstrapInterval(metric, tested, baseline, groups)
    worse = (baseline - tested)[:, 0] * (1 if metric.higher_is_better else -1)
    unit = len(worse) if metric.reduce is total else 1
    return TangoInterval(int((worse > 0).sum()), int((worse < 0).sum()), len(worse), unit, design_effect(worse, groups))


def with_few_groups(drop: PairedDifference, groups: Array, alpha: float) -> tuple[float, float]:
    """Return the bounds on a drop at a very small `alpha`, where few groups leave Student's tails far heavier."""
    if isinstance(drop, TangoInterval) and (size := group_size(groups)) > 1:
        count = len(groups) / size  # The design effect allows for them at 5%.
        alpha = float(ndtr(-min(30, _student(count, alpha) * ndtri(0.95) / _student(count, 0.05))))
    return drop.bounds(alpha)


def group_size(groups: Array) -> float:
    """Return the size of the group to which a source belongs, averaged over the sources."""
    return float(np.square(np.bincount(groups)).sum() / len(groups))


def design_effect(values: Array, groups: Array) -> float:
    """Return how many of these values are worth one independent value, for estimating their mean (Kish 1965).

    One imagined group whose members all change together is added, since a sample can miss a rare group like that. The
    result is 1 without groups, and about m for m copies of each value.
    """
    if (size := group_size(groups)) == 1:
        return 1.0
    residuals = values - values.mean()
    ratio = (np.square(np.bincount(groups, residuals)).sum() + size**2) / (np.square(residuals).sum() + size)
    for_few_groups = (_student(len(groups) / size, 0.05) / ndtri(0.95)) ** 2
    return float(max(1, ratio) * for_few_groups)


def _student(count: float, alpha: float) -> float:
    return float(stdtrit(max(count - 1, 1), 1 - alpha))


@dataclass(frozen=True)
class TangoInterval:
    """Tango's score interval (1998) for paired binary outcomes, with a continuity correction.

    Unlike a plain bootstrap, it keeps a width when the two models never disagree.
    """

    broken: float
    fixed: float
    pairs: float
    unit: float = 1.0
    """Scale of the metric: 1 for a fraction, and `pairs` for a count."""
    design_effect: float = 1.0
    """The counts are divided by this, which allows for groups."""

    @property
    def observed(self) -> float:
        return (self.broken - self.fixed) * (self.unit / self.pairs)

    @property
    def standard_error(self) -> float:
        return math.sqrt((self.broken + self.fixed) * self.design_effect) * self.unit / self.pairs

    def bounds(self, alpha: float) -> tuple[float, float]:
        return self._lower_bound(self.broken, self.fixed, alpha), -self._lower_bound(self.fixed, self.broken, alpha)

    def required_sample_size(self, limit: float, alpha: float) -> int | None:
        def settles(pairs: float) -> bool:
            growth = pairs / self.pairs
            low, high = replace(self, broken=self.broken * growth, fixed=self.fixed * growth, pairs=pairs).bounds(alpha)
            return low > limit or high <= limit

        return math.ceil(_bisect(settles, self.pairs, MAX_CASES, 0.01)) if settles(MAX_CASES) else None

    def min_detectable_drop(self, limit: float, alpha: float) -> float | None:
        def shown(broken: float) -> bool:
            return self._lower_bound(broken, self.fixed, alpha) > limit

        if not shown(most := self.pairs - self.fixed):
            return None
        broken = math.floor(_bisect(shown, 0, most, 0.5))
        return (broken + (not shown(broken)) - self.fixed) * self.unit / self.pairs

    def _lower_bound(self, broken: float, fixed: float, alpha: float) -> float:
        broken, fixed, pairs = (count / self.design_effect for count in (broken, fixed, self.pairs))
        z = -float(ndtri(alpha))

        def plausible(drop: float) -> bool:
            # The maximum-likelihood fraction of fixed pairs, given this drop, is the root of a quadratic.
            linear = (2 * pairs - broken + fixed) * drop - broken - fixed
            root = math.sqrt(max(0, linear**2 + 8 * pairs * fixed * drop * (1 - drop)))
            variance = pairs * ((root - linear) / (2 * pairs) + drop * (1 - drop))
            return broken - fixed - 0.5 - pairs * drop <= z * math.sqrt(max(0, variance))

        return _bisect(plausible, -1, (broken - fixed) / pairs, 1e-12) * self.unit


def _bisect(holds: Callable[[float], bool], low: float, high: float, tolerance: float) -> float:
    """Return the point between `low` and `high` at which a condition starts to hold. It must hold at `high`."""
    while high - low > tolerance:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def resampled(metric: Metric, models: Sequence[Array], groups: Array) -> Array:
    """Return the metric's signed value on each model's statistics in each resample, as (models, resamples).

    The same groups always give the same resamples.
    """
    rng, (distinct, groups) = rng_for("bootstrap"), np.unique(groups, return_inverse=True)
    count, rows, values = len(distinct), np.arange(len(groups)), np.empty((len(models), RESAMPLES))
    prepared = [metric.weighted(statistics) for statistics in models] if metric.weighted else None
    for part in batch_slices(RESAMPLES, max(1, min(AT_ONCE, VALUES_AT_ONCE // len(groups)))):
        draws = (rng.integers(count, size=count) for _ in range(RESAMPLES)[part])
        times = np.array([np.bincount(drawn, minlength=count)[groups] for drawn in draws])
        if prepared:
            weights, sign = times.T.astype(np.float64, order="C"), 1 if metric.higher_is_better else -1
            values[:, part] = [sign * evaluate(weights) for evaluate in prepared]
        else:
            resamples = (np.repeat(rows, own) for own in times)
            values[:, part].T[:] = [[metric.signed_value(one[taken]) for one in models] for taken in resamples]
    return values


@dataclass(frozen=True)
class BootstrapInterval:
    """A paired bootstrap over groups, for metrics that are not a mean or a sum of binary outcomes.

    A plain percentile bootstrap is too narrow where few cases decide the metric, since it cannot draw a case that the
    sample lacks. So each bound allows for one more group that goes against it, as Clopper and Pearson's does, and
    uses Student's quantile. A bound is infinite if the metric is undefined in too many resamples.
    """

    metric: Metric
    tested: Array
    baseline: Array
    groups: Array

    @cached_property
    def observed(self) -> float:
        return self.metric.signed_value(self.baseline) - self.metric.signed_value(self.tested)

    @property
    def standard_error(self) -> float:
        return max(self._spreads)

    def bounds(self, alpha: float) -> tuple[float, float]:
        quantile, step = _student(len(self.groups) / group_size(self.groups), alpha), self._effect_of_one_group
        below, above = (step + quantile * math.hypot(spread, step) for spread in self._spreads)
        return self.observed - below, self.observed + above

    def required_sample_size(self, limit: float, alpha: float) -> int | None:
        low, high = self.bounds(alpha)
        margin = self.observed - low if self.observed > limit else high - self.observed
        growth = margin / max(abs(self.observed - limit), 1e-12)
        size = len(self.tested) * growth * growth
        return math.ceil(size) if size <= MAX_CASES else None

    def min_detectable_drop(self, limit: float, alpha: float) -> float | None:
        return drop if math.isfinite(drop := limit + self.observed - self.bounds(alpha)[0]) else None

    def _drop(self, rows: Rows) -> float:
        return self.metric.signed_value(self.baseline[rows]) - self.metric.signed_value(self.tested[rows])

    @cached_property
    def _spreads(self) -> tuple[float, float]:
        """The lower and the upper standard error, derived from the 5% and 95% quantiles of the resampled drops."""
        if not np.ptp(self.groups):  # One group shows nothing of how groups differ.
            return math.inf, math.inf
        baseline, tested = resampled(self.metric, (self.baseline, self.tested), self.groups)
        with np.errstate(invalid="ignore"):
            drops = baseline - tested

        def spread(drops: Array, observed: float) -> float:
            ordered = np.sort(np.where(np.isnan(drops), np.inf, drops))
            high, centre = float(ordered[-1 - RESAMPLES // 20]), min(observed, float(ordered[RESAMPLES // 2]))
            return (high - centre) / float(ndtri(0.95)) if math.isfinite(centre) else math.inf

        return spread(-drops, -self.observed), spread(drops, self.observed)

    @cached_property
    def _effect_of_one_group(self) -> float:
        """The metric's stated resolution; or without one, the effect of the group on which the models differ most."""
        size, metric = group_size(self.groups), self.metric
        if metric.resolution:
            return max(metric.resolution(statistics, size) for statistics in (self.tested, self.baseline))
        with np.errstate(invalid="ignore"):
            differences = np.nan_to_num(self.tested - self.baseline, posinf=0, neginf=0).sum(axis=1)
        others = np.flatnonzero(self.groups != np.abs(np.bincount(self.groups, differences)).argmax())
        seen = abs(self._drop(others) - self.observed)
        return max(seen if math.isfinite(seen) else 0, metric.is_fraction * size / len(self.groups))
