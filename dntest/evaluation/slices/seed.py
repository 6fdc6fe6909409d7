"""Whether a slice's drop is more than a new training seed explains.

Two seeds really do differ on slices. They place the boundaries between classes differently, so that one class loses the
doubtful cases that another gains, and between two harmless LeNets some slice often loses 30 points. But a seed gains
as often as it loses, and a regression only loses. So the retrain's gains show what the seed did, and a drop counts
only if it stands out from them.
"""

import math
from collections.abc import Sequence

import numpy as np

from dntest.core.arrays import Array, Rows, Scores
from dntest.evaluation.seed_variation import PRIOR_WEIGHT

DEVIATIONS = 4.25
"""How many of the seed's standard deviations a slice must lose."""
GAIN_QUANTILE, TIMES_THE_GAIN = 0.02, 2.7
"""A neighbourhood must also lose 2.7 times what the best 2% of the neighbourhoods gained, as seeds seldom did."""
MIN_NEIGHBOURHOODS, MAX_NEIGHBOURHOODS = 200, 4000
CLASS_SHIFT = 0.25
"""The standard deviation of a class's shift between seeds, as a fraction of a case's. It was 0.1 to 0.5."""
MIN_SENSITIVITY = 0.01


class SeedVariation:
    """Models the change in `Task.correctness` between two seeds as a random shift of each case and of each class.

    A shift of the decision boundary moves a doubtful case much and a sure one little, as the slope of a sigmoid does.
    So a shift is a change divided by that sensitivity, and is roughly in units of log-odds.
    """

    def __init__(self, baseline: Scores, tested: Scores, classes: Array) -> None:
        level, change = (baseline + tested) / 2, baseline - tested
        self._sensitivity = level * (1 - level) + MIN_SENSITIVITY
        self._classes = np.unique(classes, return_inverse=True)[1]
        weights = np.bincount(self._classes, self._sensitivity)
        shifts = np.bincount(self._classes, change) / weights
        # What a model gained everywhere is not the seed's doing.
        overall = min(0.0, float(np.median(shifts)))
        self._drops = change - overall * self._sensitivity

        self._of_case = math.sqrt(2 * np.square(self._drops.clip(max=0)).sum() / np.square(self._sensitivity).sum())
        seen = 2 * np.average(np.square((shifts - overall).clip(max=0)), weights=weights)
        count, prior = weights.sum() ** 2 / np.square(weights).sum(), (CLASS_SHIFT * self._of_case) ** 2
        self._of_class = math.sqrt((count * seen + PRIOR_WEIGHT * prior) / (count + PRIOR_WEIGHT))

    def deviations(self, rows: Rows) -> float:
        """Return what these cases lost, in standard deviations of what a seed would cost them."""
        own = self._sensitivity[rows]
        by_class = np.bincount(self._classes[rows], own)
        deviation = math.hypot(self._of_case * math.sqrt(own @ own), self._of_class * math.sqrt(by_class @ by_class))
        return float(self._drops[rows].sum()) / max(deviation, 1e-9)

    def limit(self, neighbourhoods: Sequence[Rows]) -> float:
        """Return the `deviations` beyond which one of these slices is not the seed's doing.

        In a network that is trained whole, a seed also moves parts of a class, which the classes' shifts do not show.
        """
        if len(neighbourhoods) < MIN_NEIGHBOURHOODS:
            return DEVIATIONS
        gain = -np.quantile([self.deviations(rows) for rows in neighbourhoods], GAIN_QUANTILE)
        return max(DEVIATIONS, TIMES_THE_GAIN * float(gain))
