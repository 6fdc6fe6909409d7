"""Which newly broken cases are regressions, and not the luck of a seed, and how many a healthy retrain may get wrong.

Of the cases that one healthy retrain broke, the next broke four in ten if the baseline's confidence was below 0.8, and
about one in ten from 0.9 on (on Fashion-MNIST, CIFAR-10 and a rare digit).
"""

import math

import numpy as np

from dntest.core.arrays import Array, Mask

SURE_CONFIDENCE = 0.9
"""The baseline's confidence in its right answer from which a newly broken case is surely a regression."""
CONFIDENCES, FLIP_CHANCES = (0.7, SURE_CONFIDENCE, 0.99), (0.5, 0.2, 0.1)
"""A cautious chance that a healthy retrain gets a pinned case wrong, at some levels of the baseline's confidence."""


def tolerated_errors(baseline_right: Mask, baseline_confidence: Array) -> int:
    """Return an upper bound (the mean plus three standard deviations) on a healthy retrain's errors on these cases.

    A case that the baseline gets wrong, or never saw, counts in full.
    """
    chances = np.interp(np.nan_to_num(baseline_confidence), CONFIDENCES, FLIP_CHANCES)
    chances = np.where(baseline_right, chances, 1)
    # A seed moves similar cases together, so their variances do not simply add up.
    variance = (chances * (1 - chances)).sum() + (0.1 * chances[baseline_right].sum()) ** 2
    return min(len(chances), math.floor(chances.sum() + 3 * math.sqrt(variance)))
