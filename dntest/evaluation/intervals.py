"""Bounds on the drop from a baseline to a tested model, paired over sources.

Each bound is one-sided: the true drop lies beyond it with probability `alpha`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Protocol

import numpy as np
from scipy.special import stdtrit

from dntest.core.arrays import Array
from dntest.core.seeding import rng_for

RESAMPLES = 4000
MAX_CASES = 10_000_000


class PairedDifference(Protocol):
    @property
    def observed(self) -> float: ...

    def bounds(self, alpha: float) -> tuple[float, float]: ...

    def required_sample_size(self, limit: float, alpha: float) -> int | None:
        """Return how many pairs like these would put `limit` outside the bounds, or None if that is too many."""

    def min_detectable_drop(self, limit: float, alpha: float) -> float | None:
        """Return the smallest observed drop that this many pairs would show to exceed `limit`."""


@dataclass(frozen=True)
class TangoInterval:
    """Tango's score interval (1998) for paired binary outcomes, with a continuity correction.

    Unlike a bootstrap, it keeps a width when the two models never disagree.
    """

    broken: float
    fixed: float
    pairs: float
    unit: float = 1.0
    """Scale of the metric: 1 for a fraction, and `pairs` for a count."""

    @property
    def observed(self) -> float:
        return (self.broken - self.fixed) * (self.unit / self.pairs)

    def bounds(self, alpha: float) -> tuple[float, float]:
        lower = _lower_bound(self.broken, self.fixed, self.pairs, alpha)
        return lower * self.unit, -_lower_bound(self.fixed, self.broken, self.pairs, alpha) * self.unit

    def required_sample_size(self, limit: float, alpha: float) -> int | None:
        def settles(pairs: float) -> bool:
            growth = pairs / self.pairs
            low, high = TangoInterval(self.broken * growth, self.fixed * growth, pairs, self.unit).bounds(alpha)
            return low > limit or high <= limit

        return math.ceil(_bisect(settles, self.pairs, MAX_CASES)) if settles(MAX_CASES) else None

    def min_detectable_drop(self, limit: float, alpha: float) -> float | None:
        def shown(broken: float) -> bool:
            return _lower_bound(broken, self.fixed, self.pairs, alpha) * self.unit > limit

        most = self.pairs - self.fixed
        return (math.ceil(_bisect(shown, 0, most)) - self.fixed) * self.unit / self.pairs if shown(most) else None


def _lower_bound(broken: float, fixed: float, pairs: float, alpha: float) -> float:
    z = NormalDist().inv_cdf(1 - alpha)

    def plausible(drop: float) -> bool:
        # The maximum-likelihood fraction of fixed pairs, given this drop, is the root of a quadratic.
        linear = (2 * pairs - broken + fixed) * drop - broken - fixed
        root = math.sqrt(max(0, linear**2 + 8 * pairs * fixed * drop * (1 - drop)))
        variance = pairs * ((root - linear) / (2 * pairs) + drop * (1 - drop))
        return broken - fixed - 0.5 - pairs * drop <= z * math.sqrt(max(0, variance))

    return _bisect(plausible, -1, (broken - fixed) / pairs)


def _bisect(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Return the point between `low` and `high` at which a condition starts to hold. It must hold at `high`."""
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


@dataclass(frozen=True)
class BootstrapInterval:
    """A paired percentile bootstrap, for metrics that are not a mean or a sum of binary outcomes."""

    tested: Array
    baseline: Array
    signed_metric: Callable[[Array], float]

    @property
    def observed(self) -> float:
        return self.signed_metric(self.baseline) - self.signed_metric(self.tested)

    @cached_property
    def _resampled(self) -> Array:
        rng, pairs = rng_for("bootstrap"), len(self.tested)
        draws = (rng.integers(pairs, size=pairs) for _ in range(RESAMPLES))
        drops = [self.signed_metric(self.baseline[rows]) - self.signed_metric(self.tested[rows]) for rows in draws]
        return np.sort(np.nan_to_num(drops))

    def bounds(self, alpha: float) -> tuple[float, float]:
        tail = int(alpha * RESAMPLES)
        return float(self._resampled[tail]), float(self._resampled[-1 - tail])

    def required_sample_size(self, limit: float, alpha: float) -> int | None:
        low, high = self.bounds(alpha)
        margin = self.observed - low if self.observed > limit else high - self.observed
        growth = margin / max(abs(self.observed - limit), 1e-12)
        size = len(self.tested) * growth * growth
        return math.ceil(size) if size <= MAX_CASES else None

    def min_detectable_drop(self, limit: float, alpha: float) -> float | None:
        return limit + self.observed - self.bounds(alpha)[0]


def seed_allowance(baseline: float, peers: list[float], alpha: float) -> float:
    """Return the drop that one more seed-only retrain would exceed with probability `alpha`.

    Higher metric values must be better. The result is Student's prediction bound around the mean of all the runs,
    so a lucky baseline or a small number of peers gives a larger allowance.
    """
    runs = np.array([baseline, *peers])
    margin = stdtrit(len(peers), 1 - alpha) * runs.std(ddof=1) * math.sqrt(1 + 1 / len(runs))
    return max(0.0, float(baseline - runs.mean() + margin))


def earlier_peers_allowance(peers: list[float], alpha: float) -> float:
    """Return `seed_allowance` for retrains of an earlier baseline, using their standard deviation but not mean."""
    if len(peers) < 2:
        return 0.0
    return float(stdtrit(len(peers) - 1, 1 - alpha) * np.std(peers, ddof=1) * math.sqrt(2))
