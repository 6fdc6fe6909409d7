"""Each class's average precision, as scikit-learn computes it. A row holds each class's label, then its logit."""

from collections.abc import Callable

import numpy as np

from dntest.core.arrays import Array


def labels_of(rows: Array) -> Array:
    return rows[:, : rows.shape[1] // 2]


def prepare(rows: Array, labels: Array) -> Callable[[Array], Array]:
    from scipy.sparse import csr_array

    def by_threshold(is_positive: Array, scores: Array) -> tuple[csr_array, csr_array]:
        """Return which cases, and which positive ones, each positive case's score adds as the threshold falls."""
        thresholds = np.unique(-scores[is_positive])
        places, shape = (
            (np.searchsorted(thresholds, -scores), np.arange(len(scores))),
            (len(thresholds) + 1, len(scores)),
        )
        positive = csr_array((np.ones(is_positive.sum()), tuple(one[is_positive] for one in places)), shape=shape)
        return csr_array((np.ones(len(scores)), places), shape=shape), positive

    curves = [by_threshold(rows[:, label] > 0, rows[:, rows.shape[1] // 2 + label]) for label in labels]

    def average_precisions(weights: Array) -> Array:
        areas = np.empty((len(curves), weights.shape[1]))
        for area, (every, positive) in zip(areas, curves, strict=True):
            gained = positive @ weights
            precisions = np.cumsum(gained, axis=0) / np.maximum(np.cumsum(every @ weights, axis=0), 1)
            area[:] = (gained * precisions).sum(axis=0) / np.maximum(gained.sum(axis=0), 1)
        return areas

    return average_precisions


def by_chance(positives: Array, cases: int) -> float:
    """Return the expected mean average precision of a random order, given each class's number of positive cases."""
    counts, harmonic = positives[positives > 0], (1 / np.arange(1, cases + 1)).sum()
    return (
        float(np.mean(((counts - 1) + (cases - counts) * harmonic / cases) / (cases - 1)))
        if cases > 1 and len(counts)
        else 0
    )
