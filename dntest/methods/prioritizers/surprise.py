"""Surprise adequacy (Kim et al. 2019): how unusual a case's activation trace is for its predicted class.

An activation trace is one layer's output, with each channel averaged over the image. It is compared with the training
inputs of the same predicted class, or with all of them if there are none.
"""

import math
from abc import abstractmethod
from functools import partial
from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Mask, Outputs, Scores
from dntest.methods.context import Context
from dntest.methods.neighbors import ActivationMethod, NeighborIndex, parallel_map, predicted_classes
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled

MIN_VARIANCE = 1e-5
MAX_FEATURES = 300
MIN_EXPONENT = -80
"""Floor on a kernel's exponent. Below it, `exp` is slow and its result is negligible."""
RIDGE = 1e-6
"""Minimum variance in any direction, as a fraction of the mean variance."""


class GaussianKde:
    """A Gaussian kernel density estimate with Scott's bandwidth, which stays finite on singular data."""

    def __init__(self, points: Array) -> None:
        count, width = points.shape
        covariance = np.atleast_2d(np.cov(points, rowvar=False, ddof=min(1, count - 1)))
        variances, directions = np.linalg.eigh(covariance * count ** (-2 / (width + 4)))
        variances = np.maximum(variances, RIDGE * (variances.mean() or 1))
        self._whitening = directions / np.sqrt(2 * variances)  # So a squared distance is a kernel's exponent.
        self._mean = points.mean(axis=0)
        self._index = NeighborIndex(self._whitened(points))
        self._log_volume = math.log(count) + np.log(2 * np.pi * variances).sum() / 2

    def surprise(self, queries: Array) -> Scores:
        block = self._index.squared_distances(self._whitened(queries))
        minimum = block.min(axis=1)
        # NumPy's `maximum` and `sum` take twice as long as `clip` and `einsum`.
        exponents = np.subtract(minimum[:, None], block, out=block).clip(MIN_EXPONENT, 0, out=block)
        total = np.einsum("qn->q", np.exp(exponents, out=block))
        return np.asarray(minimum - np.log(total, dtype=np.float64) + self._log_volume)

    def _whitened(self, points: Array) -> Array:
        """Whiten in double precision and return float32, which still keeps five digits of a score."""
        return np.asarray((points - self._mean) @ self._whitening, dtype=np.float32)


class Surprise(ActivationMethod, Prioritizer):
    @abstractmethod
    def surprise(self, traces: Array, outputs: Outputs, context: Context) -> Scores: ...

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        return self.surprise(self.traces(cases.inputs, context), cases.outputs, context)


class Lsa(Surprise):
    """Likelihood-based surprise: the negative log-density of the activation trace within its predicted class."""

    method: Literal["lsa"] = "lsa"

    def restore(self, fitted: Fitted, context: Context) -> tuple[Mask, dict[int | None, GaussianKde]]:
        traces, predicted = fitted["traces"].astype(np.float64), fitted["predictions"]
        classes = np.unique(predicted)
        groups = {int(one): traces[predicted == one] for one in classes if (predicted == one).sum() > 1}
        # Like the authors' code, leave out a unit that is dead in any class; unless that leaves none.
        active = np.min([group.var(axis=0) for group in groups.values() or [traces]], axis=0) >= MIN_VARIANCE
        used = active if active.any() else ~active
        used[np.argsort(np.where(used, -traces.var(axis=0), 1))[MAX_FEATURES:]] = False
        return used, {name: GaussianKde(group[:, used]) for name, group in [*groups.items(), (None, traces)]}

    def surprise(self, traces: Array, outputs: Outputs, context: Context) -> Scores:
        used, densities = context.fitted
        traces, scores = traces[:, used], np.empty(len(traces))
        predicted = predicted_classes(outputs, context)
        classes = np.unique(predicted)
        found = parallel_map(
            [(densities.get(one, densities[None]).surprise, traces[predicted == one]) for one in classes]
        )
        for one, own in zip(classes, found, strict=True):
            scores[predicted == one] = own
        return scores


class Dsa(Surprise):
    """Distance-based surprise: how far the activation trace is from its predicted class.

    The distance to the nearest training trace of that class is divided by the distance from there to another class.
    """

    method: Literal["dsa"] = "dsa"
    needs = ("activations", "training data", "classes")

    def restore(self, fitted: Fitted, context: Context) -> dict[int, NeighborIndex]:
        return {
            int(one): NeighborIndex(fitted["traces"][fitted["predictions"] == one])
            for one in np.unique(fitted["predictions"])
        }

    def surprise(self, traces: Array, outputs: Outputs, context: Context) -> Scores:
        indexes, predicted = context.fitted, context.task.predictions(outputs)
        unseen = ~np.isin(predicted, list(indexes))
        anchors = _nearest(traces, [(index, unseen | (predicted == one)) for one, index in indexes.items()])
        other_class = _nearest(anchors, [(index, predicted != one) for one, index in indexes.items()])
        near, far = (np.linalg.norm(anchors - other, axis=1).astype(np.float64) for other in (traces, other_class))
        return np.asarray(near / np.maximum(far, 1e-12))


def _nearest(queries: Array, indexes: list[tuple[NeighborIndex, Mask]]) -> Array:
    """Return each query's nearest point among the indexes whose mask selects it, or the query itself if none does."""

    def search(index: NeighborIndex, rows: Array) -> Array:
        # Row numbers go in and out, since a copy of the traces for each of 1,000 classes takes gigabytes.
        return index.nearest_indexes(queries[rows])

    points, minimum = queries.copy(), np.full(len(queries), np.inf)
    searches = [(partial(search, index), np.flatnonzero(selected)) for index, selected in indexes]
    for (index, selected), neighbors in zip(indexes, parallel_map(searches), strict=True):
        rows, found = np.flatnonzero(selected), index.points[neighbors]
        distances = np.square(found - queries[rows]).sum(axis=1)
        nearer = distances < minimum[rows]
        points[rows[nearer]], minimum[rows[nearer]] = found[nearer], distances[nearer]
    return points
