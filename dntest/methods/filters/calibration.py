"""Choosing a filter's threshold. A case is kept when its score is at most the threshold."""

import numpy as np

from dntest.core.arrays import Mask, Scores
from dntest.core.records import FrozenModel
from dntest.core.seeding import hash_uniform

HELD_OUT_FRACTION = 0.2
MAX_HELD_OUT = 5000


class Calibration(FrozenModel):
    threshold: float
    held_out: int
    """Number of clean inputs that the threshold was calibrated on."""
    clean_kept: float
    outliers_dropped: float | None = None
    f1: float | None = None
    """F1 score with outliers as the positives, and the two sets weighted to equal size."""


def held_out(ids: list[str], seed: int) -> Mask:
    """Return which training rows are held out for calibration. Copies of one input fall on the same side."""
    draws = hash_uniform(ids, seed, "held out")
    chosen: Mask = draws <= np.quantile(draws, min(HELD_OUT_FRACTION, MAX_HELD_OUT / len(ids)))
    return chosen


def calibrate(clean: Scores, keep: float, outliers: Scores | None = None) -> Calibration:
    clean = _sorted_finite(clean)
    if outliers is None:
        threshold = float(np.quantile(clean, keep))
        return Calibration(threshold=threshold, held_out=len(clean), clean_kept=np.mean(clean <= threshold))

    outliers = _sorted_finite(outliers)
    candidates = np.unique(np.concatenate([clean, outliers]))
    clean_kept = np.searchsorted(clean, candidates, side="right") / len(clean)
    dropped = 1 - np.searchsorted(outliers, candidates, side="right") / len(outliers)
    f1 = 2 * dropped / (1 + dropped + (1 - clean_kept))
    best = int(f1.argmax())
    # Everything up to the next score does as well, and the middle of that gap is the safest.
    threshold = candidates[best : best + 2].mean()
    return Calibration(
        threshold=threshold,
        held_out=len(clean),
        clean_kept=clean_kept[best],
        outliers_dropped=dropped[best],
        f1=f1[best],
    )


def _sorted_finite(scores: Scores) -> Scores:
    """Return the scores sorted and made finite, with NaN as the most anomalous."""
    return np.sort(np.nan_to_num(scores.astype(np.float64), nan=1e300, posinf=1e300, neginf=-1e300))
