"""Limits that a harmless retrain meets, given the size of the suite and what a new seed does."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from dntest.core.arrays import Array, Mask
from dntest.evaluation import seed_model
from dntest.evaluation.gate_config import ALPHA
from dntest.evaluation.intervals import TangoInterval, design_effect, resampled
from dntest.evaluation.pairs import PairedStatistics
from dntest.evaluation.seed_model import FLIPS, PRIOR, SeedModel, Subset
from dntest.evaluation.seed_records import Spread
from dntest.evaluation.suite_results import SourceStatistics
from dntest.tasks.metrics import Metric

DEVIATIONS, CLASS_DEVIATIONS = 2, 3
"""How unlucky a harmless retrain may be and still meet a limit, in standard deviations."""
MIN_DROP, MAX_DROP, MIN_FLOOR_MARGIN = 0.01, 0.5, 0.03
SURE_CONFIDENCE = 0.9
"""The baseline's confidence in its right answer from which a newly broken case is surely a regression."""


@dataclass(frozen=True)
class Sizing:
    """One model's value of a metric, and how far a harmless retrain's lies from it."""

    pairs: PairedStatistics
    """The model as the baseline of its peers; or if there are none, of itself."""
    seed: SeedModel = field(default_factory=SeedModel)
    cancels: bool = False

    @classmethod
    def of(
        cls,
        metric: Metric,
        values: Array,
        labels: Array,
        groups: Array,
        has_classes: bool = True,
        cancels: bool = False,
    ) -> "Sizing":
        """Return the sizing from one model's statistics alone."""
        stats = SourceStatistics(values, labels, np.zeros(len(labels), bool), groups, np.arange(len(labels)), values)
        return cls(PairedStatistics.of(metric, [stats, stats], has_classes=has_classes), cancels=cancels)

    @property
    def value(self) -> float | None:
        return self.pairs.metric.value(self.pairs.baseline.values)

    @cached_property
    def spread(self) -> Spread:
        return self._retrains(self.pairs).subset.with_peers(self.pairs.spread(self.seed, self.cancels))

    @property
    def deviation(self) -> float:
        """The standard deviation of the drop between two seeds."""
        return self._drop_by(self._on_these_cases, math.sqrt(self._on_these_cases.level_noise + self.spread.variance))

    def limits(self) -> dict[str, float]:
        """Return `min` and `max_drop`. A limit that next to nothing could fail is left out."""
        metric, value, subset = self.pairs.metric, self.value, self._as_claimed
        if not value or not math.isfinite(subset.noise):
            return {}
        unlucky = self._drop_by(subset, DEVIATIONS * math.sqrt(subset.level_noise + self.spread.variance))
        drop = unlucky + (margin := self._margin(unlucky, subset.noise * self.pairs.unit))
        if not metric.is_fraction:  # An error in the labels' unit, such as a regression's.
            return {"max_drop": float(f"{drop:.2g}")} if math.isfinite(drop) else {}
        room = value if metric.higher_is_better else 1 - value
        limits = {"max_drop": round_up(drop)} if drop + margin < min(MAX_DROP, room) else {}
        # A floor has no bounds and no excuse, so it allows for the worst that a seed does to these very cases.
        floor = value - max(MIN_FLOOR_MARGIN, limits.get("max_drop", 0), self._drop_at(seed_model.EXTREME_RISK))
        return ({"min": math.floor(100 * floor) / 100} if floor >= 0.01 and metric.higher_is_better else {}) | limits

    def caught(self, limit: float, share: float = 1) -> float | None:
        """Return an observed drop that stops a retrain. A class has a `share` of the classes' risk."""
        excused, drop = self._drop_at(seed_model.USUAL_RISK * share), self._retrains(self.pairs).drop
        excused = max(excused, self.pairs.allowance(self.seed, share, self.cancels).usual)  # The baseline may be lucky.
        # A class must be shown to exceed its limit.
        least = max(excused, limit + (drop.bounds(ALPHA * share)[1] - drop.observed) * (share < 1))
        return least if least < (1 if self.pairs.metric.is_fraction else math.inf) else None

    def class_limit(self) -> float:
        """Return a drop in a fraction that a quiet recipe seldom causes in any class.

        A noisy recipe gets no wider limit, since its measured allowance excuses each class by what suits that class.
        """
        pairs = self.pairs
        if pairs.metric.support:
            values = np.abs(np.nan_to_num(pairs.class_values(pairs.baseline)))
        else:
            members = seed_model.partition(pairs.classes, pairs.paired)
            values = (members @ np.nan_to_num(pairs.baseline.values[:, 0]) + 1) / (members.sum(axis=1) + 2)
        variance = min(PRIOR.variance, self.seed.of_class(0).variance)
        return round_up(CLASS_DEVIATIONS * math.sqrt(variance) * (values * (1 - values)).max(initial=0))

    @cached_property
    def _as_claimed(self) -> Subset:
        return self._subset(self.pairs)

    @cached_property
    def _on_these_cases(self) -> Subset:
        pairs = self.pairs.on_these_groups
        return self._as_claimed if pairs is self.pairs else self._subset(pairs)

    def _drop_at(self, risk: float) -> float:
        """Return the drop on these very cases that a seed exceeds with this probability."""
        subset, spread = self._on_these_cases, self.spread
        return self._drop_by(
            subset, float(seed_model.margin(subset.level_noise, spread.variance, spread.degrees, risk))
        )

    def _drop_by(self, subset: Subset, shift: float) -> float:
        return subset.drop_to(subset.levels[seed_model.EARLIER] - shift) * self.pairs.unit

    def _retrains(self, pairs: PairedStatistics) -> PairedStatistics:
        """Return two peers as a pair, if there are any. The baseline itself may come from another recipe."""
        return replace(pairs, baseline=pairs.peers[0], tested=pairs.peers[1]) if pairs.peers else pairs

    def _subset(self, pairs: PairedStatistics) -> Subset:
        """Return the model's value, with the standard error of a harmless retrain's drop from it."""
        values, noise = pairs.baseline.values[pairs.paired], 0.0
        if pairs.peers:
            noise = self._retrains(pairs).drop.standard_error
        elif isinstance(pairs.drop, TangoInterval):
            rate = (values.sum() + 1) / (len(values) + 2)  # A few cases without an error must not make it zero.
            repeats = design_effect(math.sqrt(FLIPS) * values[:, 0], pairs.units)
            noise = math.sqrt(FLIPS * rate * (1 - rate) * repeats / len(values)) * pairs.unit
        else:
            (drawn,) = resampled(pairs.metric, [values], pairs.units)
            noise = math.sqrt(FLIPS) * float(np.nanstd(drawn)) if np.isfinite(drawn).any() else math.inf
        return pairs.subset._replace(values=pairs.subset.values[[0, 0]], noise=noise / pairs.unit)

    def _margin(self, drop: float, noise: float) -> float:
        """Return how far the upper bound lies above the drop of an unlucky retrain."""
        own = self._retrains(self.pairs).drop
        if not isinstance(own, TangoInterval):
            least = own.bounds(ALPHA)[1] - own.observed
            return least if self.pairs.peers else math.hypot(least, float(ndtri(1 - ALPHA)) * noise)
        values = self.pairs.baseline.values[self.pairs.paired, 0]
        repeats = own.design_effect if self.pairs.peers else design_effect(math.sqrt(FLIPS) * values, self.pairs.units)
        flips, lost = (noise * own.pairs / own.unit) ** 2 / repeats, drop * own.pairs / own.unit
        fixed = max(0, flips - lost) / 2
        unlucky = TangoInterval(min(own.pairs - fixed, fixed + lost), fixed, own.pairs, own.unit, repeats)
        return unlucky.bounds(ALPHA)[1] - unlucky.observed


def round_up(drop: float) -> float:
    """Round to a tenth of a point, or from 5 points on to a whole one."""
    steps = 1000 if drop < 0.05 else 100
    return min(1.0, math.ceil(steps * max(drop, MIN_DROP)) / steps)


def tolerated_errors(baseline_right: Mask, baseline_confidence: Array) -> int:
    """Return how many of these cases a harmless retrain may get wrong.

    They were picked because one retrain broke them, so the baseline's log-odds on them count only half. A case that
    the baseline gets wrong, or never saw, counts in full.
    """
    chances = np.where(baseline_right, expit(-logit(np.nan_to_num(baseline_confidence).clip(0.5, 0.99)) / 2), 1)
    slope = (chances * (1 - chances)).sum()
    deviation = math.sqrt(slope + PRIOR.variance * slope**2)
    return min(len(chances), math.floor(chances.sum() + CLASS_DEVIATIONS * deviation))
