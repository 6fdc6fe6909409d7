"""COCO's mean average precision, from statistics for each image, so that a resample matches no boxes again.

An image's row holds its number of objects for each size and class. Then come, for each detection, its score, its
class, and two sets of bits with one bit for each size and IoU: whether it is right, and whether it is ignored.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dntest.core.arrays import Array
from dntest.models.detections import LABEL, MAX_DETECTIONS, SCORE
from dntest.tasks.class_means import class_mean
from dntest.tasks.detection.boxes import Boxes, areas_of
from dntest.tasks.detection.matching import match
from dntest.tasks.metrics import Metric, Statistics

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
"""The lowest and the highest area of each size, in the pixels of the user's image."""
FIELDS = 4


def per_class_limit(max_detections: int) -> int:
    """Return how many detections of one class count in an image. By default that is 100, as in COCO."""
    return max_detections // 3


def image_statistics(found: Array, truth: Boxes, classes: int, limit: int = MAX_DETECTIONS) -> Array:
    labels = found[:, LABEL].astype(np.intp)
    if len(found) > per_class_limit(limit):
        is_kept = np.tril(labels[:, None] == labels).sum(axis=1) <= per_class_limit(limit)
        found, labels = found[is_kept], labels[is_kept]
    low, high = np.repeat(np.array(list(SIZES.values())), len(IOUS), axis=0).T[..., None]
    is_ignored = ~truth.counted | (truth.areas < low) | (truth.areas > high)
    taken = match(found, truth, np.tile(IOUS, len(SIZES)), is_ignored)

    areas = areas_of(found.astype(np.float64)) * truth.scale
    on_ignored = np.take_along_axis(np.pad(is_ignored, ((0, 0), (0, 1))), taken, axis=1)
    skipped = np.where(taken >= 0, on_ignored, (areas < low) | (areas > high))
    bits = 2.0 ** np.arange(len(taken))
    rows = np.full((limit, FIELDS), -1.0)
    rows[: len(found)] = np.column_stack([found[:, SCORE], labels, bits @ ((taken >= 0) & ~skipped), bits @ skipped])
    counts = [np.bincount(truth.labels[~own], minlength=classes) for own in is_ignored[:: len(IOUS)]]
    return np.concatenate([*counts, rows.ravel()])


def statistics_width(classes: int, limit: int) -> int:
    return len(SIZES) * classes + FIELDS * limit


def map_metrics(statistics: Statistics, limit: int) -> dict[str, Metric]:
    def metric(description: str, size: str = "all", ious: int = len(IOUS)) -> Metric:
        index = list(SIZES).index(size)
        objects, prepare = (
            partial(_objects, size=index, limit=limit),
            partial(_prepare, size=index, ious=ious, limit=limit),
        )
        return class_mean(description, statistics, objects, prepare)

    return {
        "map": metric("COCO's mean average precision: the mean over classes, and over IoUs from 0.5 to 0.95."),
        "map50": metric("Mean average precision at an IoU of 0.5.", ious=1),
        "map_small": metric("`map` of the objects of up to 32 x 32 pixels.", "small"),
        "map_medium": metric("`map` of the objects from 32 x 32 to 96 x 96 pixels.", "medium"),
        "map_large": metric("`map` of the objects of 96 x 96 pixels or more.", "large"),
    }


def _objects(rows: Array, size: int, limit: int) -> Array:
    return np.split(rows[:, : -FIELDS * limit], len(SIZES), axis=1)[size]


def _prepare(rows: Array, labels: Array, size: int, ious: int, limit: int) -> Callable[[Array], Array]:
    every = rows[:, -FIELDS * limit :]
    images, slots = np.nonzero(np.isin(every[:, 1::FIELDS], labels) if len(labels) < 5 else every[:, 1::FIELDS] >= 0)
    scores, classes, *bits = (every[images, FIELDS * slots + field] for field in range(FIELDS))
    order = np.lexsort((-scores, classes))
    images, classes, places = images[order], classes[order], size * len(IOUS) + np.arange(ious)
    is_right, is_ignored = ((one[order, None].astype(np.int64) >> places & 1).astype(bool) for one in bits)
    parts = map(slice, np.searchsorted(classes, labels), np.searchsorted(classes, labels, side="right"))
    curves = [_Curve(images[part], is_right[part], is_ignored[part], len(rows)) for part in parts]
    objects = _objects(rows, size, limit)[:, labels].T

    def average_precisions(weights: Array) -> Array:
        totals, weights = objects @ weights, weights.astype(np.float32)
        return np.reshape(
            [curve.area(weights, total) for curve, total in zip(curves, totals, strict=True)], totals.shape
        )

    return average_precisions


class _Curve:
    """One class's detections in all images, best first."""

    def __init__(self, images: Array, is_right: Array, is_ignored: Array, count: int) -> None:
        from scipy.sparse import csr_array

        # Most detections are wrong at every IoU. All that matters of those is how many lie between two others.
        is_wrong = ~(is_right | is_ignored).any(axis=1)
        is_mixed = ~is_wrong & ~is_ignored.all(axis=1)
        entries = np.ones(is_wrong.sum(), dtype=np.float32), (np.cumsum(is_mixed)[is_wrong], images[is_wrong])
        self._between = csr_array(entries, shape=(is_mixed.sum() + 1, count))[:-1]
        self._images, self._is_right, self._is_ignored = images[is_mixed], is_right[is_mixed], is_ignored[is_mixed]

    def area(self, weights: Array, objects: Array) -> Array:
        """Return the average precision in each resample, as a mean over the IoUs."""
        own, areas = weights[self._images], np.zeros(len(objects))
        ranks = np.cumsum(self._between @ weights + own, axis=0)
        for is_right, is_ignored in zip(self._is_right.T, self._is_ignored.T, strict=True):
            if not is_right.any():
                continue
            hits, counted = np.cumsum(own[is_right], axis=0), ranks[is_right]
            if is_ignored.any():
                skipped = np.vstack([np.zeros_like(own[:1]), np.cumsum(own[is_ignored], axis=0)])
                counted -= skipped[np.cumsum(is_ignored)[is_right]]
            precisions = np.maximum.accumulate((hits / np.maximum(counted, 1))[::-1], axis=0)[::-1]
            reached = _recalls_reached(hits, np.maximum(objects, 1))
            areas += precisions[0] * reached[0] + np.einsum("dr,dr->r", precisions[1:], np.diff(reached, axis=0))
        return np.asarray(areas / (len(RECALLS) * self._is_right.shape[1]))


def _recalls_reached(hits: Array, objects: Array) -> Array:
    """Return how many of the 101 levels of recall each number of hits reaches."""
    if len(objects) == 1:  # The value itself follows pycocotools, for which 7 of 20 just misses the level 0.35.
        return np.searchsorted(RECALLS, hits / objects, side="right").astype(np.float64)
    return np.asarray(np.floor(hits * 100 / objects.astype(np.float32)) + 1)
