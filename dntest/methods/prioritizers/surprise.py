"""Surprise adequacy (Kim et al. 2019): how unlike the training data of its predicted class a case's trace is.

A trace is one layer's output, with each channel averaged over the image. A class that the model never predicts
on the training data is judged against all of it.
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
"""Below it, `exp` is slow, and adds nothing."""
RIDGE = 1e-6
"""The least variance in any direction, as a share of the mean one."""


class GaussianKde:
    """A Gaussian kernel density estimate with Scott's bandwidth, which stays finite on singular data."""

    def __init__(self, points: Array) -> None:
        count, width = points.shape
        covariance = np.atleast_2d(np.cov(points, rowvar=False, ddof=min(1, count - 1)))
        variances, directions = np.linalg.eigh(covariance * count ** (-2 / (width + 4)))
        variances = np.maximum(variances, RIDGE * (variances.mean() or 1))
        self._whitening = directions / np.sqrt(2 * variances)  # So a squared distance is a kernel's exponent.
        self._mean = points.mean(axis=0)
        self._bank = NeighborIndex(self._whitened(points))
        self._log_volume = math.log(count) + np.log(2 * np.pi * variances).sum() / 2

    def surprise(self, queries: Array) -> Scores:
        block = self._bank.squared_distances(self._whitened(queries))
        least = block.min(axis=1)
        # NumPy's `maximum` and `sum` take twice as long as `clip` and `einsum`.
        exponents = np.subtract(least[:, None], block, out=block).clip(MIN_EXPONENT, 0, out=block)
        total = np.einsum("qn->q", np.exp(exponents, out=block))
        return np.asarray(least - np.log(total, dtype=np.float64) + self._log_volume)

    def _whitened(self, points: Array) -> Array:
        """Only whitening needs double precision. After it, single precision keeps five digits of a score."""
        return np.asarray((points - self._mean) @ self._whitening, dtype=np.float32)


class Surprise(ActivationMethod, Prioritizer):
    @abstractmethod
    def surprise(self, traces: Array, outputs: Outputs, context: Context) -> Scores: ...

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        return self.surprise(self.traces(cases.inputs, context), cases.outputs, context)


class Lsa(Surprise):
    """Likelihood-based surprise: minus the log-density of the trace among those of its class."""

    method: Literal["lsa"] = "lsa"

    def restore(self, fitted: Fitted, context: Context) -> tuple[Mask, dict[int | None, GaussianKde]]:
        traces, predicted = fitted["traces"].astype(np.float64), fitted["predictions"]
        classes = np.unique(predicted)
        groups = {int(one): traces[predicted == one] for one in classes if (predicted == one).sum() > 1}
        # Like the authors' code, leave out a unit that is dead in any class; unless that leaves none.
        lively = np.min([group.var(axis=0) for group in groups.values() or [traces]], axis=0) >= MIN_VARIANCE
        used = lively if lively.any() else ~lively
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
    """Distance-based surprise: the way to the class's nearest trace, over the way from there to another class."""

    method: Literal["dsa"] = "dsa"
    needs = ("activations", "training data", "classes")

    def restore(self, fitted: Fitted, context: Context) -> dict[int, NeighborIndex]:
        return {
            int(one): NeighborIndex(fitted["traces"][fitted["predictions"] == one])
            for one in np.unique(fitted["predictions"])
        }

    def surprise(self, traces: Array, outputs: Outputs, context: Context) -> Scores:
        banks, predicted = context.fitted, context.task.predictions(outputs)
        unseen = ~np.isin(predicted, list(banks))
        anchors = _nearest(traces, [(bank, unseen | (predicted == one)) for one, bank in banks.items()])
        rivals = _nearest(anchors, [(bank, predicted != one) for one, bank in banks.items()])
        near, far = (np.linalg.norm(anchors - other, axis=1).astype(np.float64) for other in (traces, rivals))
        return np.asarray(near / np.maximum(far, 1e-12))


def _nearest(queries: Array, banks: list[tuple[NeighborIndex, Mask]]) -> Array:
    """Each query's nearest point, in the banks whose masks hold it. One that none holds is its own."""

    def search(bank: NeighborIndex, rows: Array) -> Array:
        # Row numbers go in and out, since a copy of the traces for each of 1,000 classes takes gigabytes.
        return bank.places(queries[rows])

    points, least = queries.copy(), np.full(len(queries), np.inf)
    searches = [(partial(search, bank), np.flatnonzero(asking)) for bank, asking in banks]
    for (bank, asking), places in zip(banks, parallel_map(searches), strict=True):
        rows, found = np.flatnonzero(asking), bank.points[places]
        distances = np.square(found - queries[rows]).sum(axis=1)
        nearer = distances < least[rows]
        points[rows[nearer]], least[rows[nearer]] = found[nearer], distances[nearer]
    return points
