"""How large a drop the training seed alone can explain: the allowance.

An interval over cases covers most of what the seed does to a whole test set, where a retrain's errors come and go
almost independently (Jordan 2024). It does not cover what the seed does to one class: it moves the boundaries between
classes, so that many cases change together. That effect grows with the number of cases on which two models disagree.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from dntest.core.arrays import Array, Mask
from dntest.evaluation.intervals import design_effect

CLASS_SHIFT = 0.6
"""The standard deviation of a class's change between seeds, as a fraction of the class's cases that flip either way.

On Fashion-MNIST, CIFAR-10 and a rare digit it was 0.2 to 0.4 for most classes, and about this for the worst.
"""
STRUCTURE_SHIFT = 0.2
"""The same for a class's AP or IoU v, as a multiple of v(1 - v)."""
MIN_PEERS = 3
PRIOR_WEIGHT = 4
"""How many peers the estimate from disagreement counts as, when it is pooled with theirs."""
MAX_ALLOWANCE = 0.25
"""No drop in a fraction beyond this is put down to the seed. Nor is one in a loss beyond half of the baseline's."""
OUTLIER_DEVIATIONS = 4


def expected_flips(wrong: Mask, reference: Mask) -> float:
    """Estimate on how many cases two models would differ if the first were no worse than the reference.

    It is twice the geometric mean of the broken and the fixed cases, so a regression, which only breaks, adds little.
    It is at most the number for two models with the reference's error rate and unrelated errors.
    """
    broken, fixed, errors = (int(one.sum()) for one in (wrong & ~reference, reference & ~wrong, reference))
    return 2 * min(math.sqrt((broken + 1) * (fixed + 1)), (errors + 1) * (1 - errors / (len(wrong) + 1)))


def class_deviation(standard_error: float, wrong: Mask, reference: Mask, groups: Array) -> float:
    """Return the standard deviation of a class's drop between seeds, from its standard error over the class's cases."""
    flips, repeats = expected_flips(wrong, reference), design_effect(wrong.astype(float) - reference, groups)
    # A regression inflates the standard error too, so that is scaled back to the expected flips.
    harmless = min(1, flips / max(1, int((wrong != reference).sum())))
    return standard_error * math.sqrt(harmless * (1 + CLASS_SHIFT**2 * flips / repeats))


def structure_class_deviation(standard_error: float, value: float) -> float:
    """As `class_deviation`, for a fraction such as a class's AP or IoU. A seed moves it most near one half."""
    return math.hypot(standard_error, STRUCTURE_SHIFT * value * (1 - value))


def allowance(
    deviation: float, baseline: float | None, peers: Sequence[float], alpha: float, baseline_is_a_run: bool = True
) -> float:
    """Return the drop that one more seed-only retrain would exceed with probability `alpha`.

    `deviation` is the standard deviation of that drop, as estimated without peers. With peers the result is Student's
    prediction bound around the mean of all the runs, so a lucky baseline gets a larger allowance. `baseline` is None if
    the peers are retrains of an earlier baseline, whose mean says nothing. Higher values must be better.
    """
    if len(peers) < MIN_PEERS:
        return float(ndtri(1 - alpha)) * deviation
    runs = np.array([baseline, *peers] if baseline is not None and baseline_is_a_run else peers)
    degrees, variance = len(runs) - 1, float(runs.var(ddof=1))
    pooled = (degrees * variance + PRIOR_WEIGHT * deviation**2 / 2) / (degrees + PRIOR_WEIGHT)
    margin = float(stdtrit(degrees + PRIOR_WEIGHT, 1 - alpha)) * math.sqrt(max(variance, pooled))
    if baseline is None:
        return margin * math.sqrt(2)
    return max(0.0, float(baseline - runs.mean()) + margin * math.sqrt(1 + 1 / len(runs)))


def outlying_runs(wrong: Mask, labels: Array | None) -> Mask:
    """Return which runs are far worse than the median run, overall or in a class. `wrong` is (runs, sources)."""
    outlying = _outlying(wrong, is_class=False)
    for label in () if labels is None else np.unique(labels):
        outlying |= _outlying(wrong[:, labels == label], is_class=True)
    return outlying


def _outlying(wrong: Mask, is_class: bool) -> Mask:
    def deviation(run: int, centre: int) -> float:
        flips = expected_flips(wrong[run], wrong[centre])
        return math.hypot(math.sqrt(flips), is_class * CLASS_SHIFT * flips)

    return far_above_the_median(wrong.sum(axis=1), deviation)


def far_above_the_median(losses: Array, deviation: Callable[[int, int], float]) -> Mask:
    """Return which runs' losses are outliers, by the runs' own spread and by `deviation(run, median_run)` alike."""
    middle = (len(losses) - 1) // 2
    centre = int(np.argsort(losses, kind="stable")[middle])
    excess = losses - losses[centre]
    spread = 1.4826 * math.sqrt(2) * np.sort(np.abs(excess))[middle]  # The median absolute deviation, rescaled.
    scaled = excess / OUTLIER_DEVIATIONS
    return np.array([one > spread and one > deviation(run, centre) for run, one in enumerate(scaled)])
