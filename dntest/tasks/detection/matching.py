"""Matching one image's detections with its labelled boxes, as pycocotools does."""

from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask
from dntest.models.detections import LABEL, SCORE
from dntest.tasks.annotations import ERROR_KINDS, INVENTED, MISPLACED, MISSED, WRONG_CLASS
from dntest.tasks.detection.boxes import Boxes, overlaps

ROUNDING = 6e-8
"""Outputs are float32, so a corner or a score is off by up to this. What equals a threshold must still meet it."""
NEAR = 0.1
"""A detection of an object's class is misplaced, and not invented, from this IoU on (Bolya et al. 2020)."""


def detections_in(rows: Array, classes: int, threshold: float = 0) -> Array:
    """Return the rows of one image's outputs that are detections with at least this score."""
    return np.asarray(
        rows[(rows[:, LABEL] >= 0) & (rows[:, LABEL] < classes) & (rows[:, SCORE] >= threshold - ROUNDING)]
    )


def match(found: Array, truth: Boxes, min_ious: Array, is_ignored: Mask) -> Array:
    """Return the box that each detection takes under each of several settings, or -1, as (settings, detections).

    Detections take turns by score. Each takes the free box of its class that it overlaps most, and an ignored one only
    if there is no other. A crowd is always free. `is_ignored` is (settings, boxes).
    """
    taken_by = np.full((len(min_ious), len(found)), -1)
    ious = overlaps(found.astype(np.float64), truth.corners, truth.crowd)
    ious += (ROUNDING / (found[:, 2:4] - found[:, :2]).clip(1e-4)).sum(axis=1, keepdims=True)
    ious[found[:, LABEL, None] != truth.labels] = 0
    is_free, settings = np.ones(is_ignored.shape, dtype=bool), np.arange(len(min_ious))
    for detection in np.flatnonzero((ious >= min_ious.min()).any(axis=1)):
        boxes = np.flatnonzero(ious[detection] >= min_ious.min())[::-1]  # Of equal ones, the last wins.
        fits = (ious[detection, boxes] >= min_ious[:, None]) & is_free[:, boxes]
        best = np.where(fits, ious[detection, boxes] + 2 * ~is_ignored[:, boxes], 0).argmax(axis=1)
        matched = settings[fits[settings, best]]
        taken_by[matched, detection] = chosen = boxes[best[matched]]
        is_free[matched, chosen] = truth.crowd[chosen]
    return taken_by


class Matches(NamedTuple):
    """One image's detections at the shipped threshold, without those that fall on a crowd or an ignored box."""

    found: Array
    is_right: Mask
    objects: Boxes
    is_found: Mask

    @classmethod
    def of(cls, found: Array, truth: Boxes, min_iou: float) -> "Matches":
        (taken,) = match(found, truth, np.array([min_iou]), ~truth.counted[None])
        counts = np.append(truth.counted, True)[taken]
        is_found = np.isin(np.arange(len(truth.labels)), taken)
        return cls(found[counts], taken[counts] >= 0, truth.take(truth.counted), is_found[truth.counted])

    def counts(self, classes: int) -> Array:
        """Return each class's right detections, then all its detections, then its objects."""
        labels = self.found[:, LABEL].astype(np.intp)
        return np.concatenate(
            [np.bincount(one, minlength=classes) for one in (labels[self.is_right], labels, self.objects.labels)]
        )

    def errors(self, min_iou: float) -> dict[str, int]:
        """Count the errors by kind. A wrong detection on an object that was not found is one error, not two."""
        counts, left = dict.fromkeys(ERROR_KINDS, 0), self.objects.take(~self.is_found)
        wrong, is_open = self.found[~self.is_right], np.ones(len(left.labels), dtype=bool)
        for label, ious in zip(wrong[:, LABEL], overlaps(wrong, left.corners), strict=True):
            explains = is_open & (ious >= np.where(left.labels == label, NEAR, min_iou))
            if not explains.any():
                counts[INVENTED] += 1
                continue
            box = np.where(explains, ious, 0).argmax()
            counts[MISPLACED if left.labels[box] == label else WRONG_CLASS] += 1
            is_open[box] = False
        return counts | {MISSED: int(is_open.sum())}
