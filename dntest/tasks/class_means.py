"""Metrics that are a mean over the classes, where a case can hold several: objects, pixels or labels.

A class counts if the labels hold it. So both models are judged on the same classes, whatever they predict.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dntest.core.arrays import Array, flatten
from dntest.tasks.metrics import Metric, Statistics, Weighted

ClassValue = Callable[[Array, Array], Callable[[Array], Array]]
"""Prepares the statistics for these classes. The result maps (n, resamples) weights to (classes, resamples) values."""

RATIOS: dict[str, Callable[[Array, Array, Array], tuple[Array, Array]]] = {
    "precision": lambda hits, predicted, labelled: (hits, predicted),
    "recall": lambda hits, predicted, labelled: (hits, labelled),
    "f1": lambda hits, predicted, labelled: (2 * hits, predicted + labelled),
    "iou": lambda hits, predicted, labelled: (hits, predicted + labelled - hits),
}
"""A numerator and a denominator, from how much of a class is found, predicted and labelled."""


def class_mean(
    description: str,
    statistics: Statistics,
    support: Callable[[Array], Array],
    values: ClassValue,
    label: int | None = None,
) -> Metric:
    """Return the mean of a value over the classes, or with `label` one class's value."""

    def own_support(rows: Array) -> tuple[Array, Array]:
        counts = support(rows)
        labels = np.flatnonzero(counts.any(axis=0))
        labels = labels if label is None else labels[labels == label]
        return labels, counts[:, labels]

    def weighted(rows: Array) -> Weighted:
        if not np.isfinite(rows[:, 0]).all():  # An output was not a number.
            return lambda weights: np.full(weights.shape[1], np.nan)
        labels, counts = own_support(rows)
        evaluate = values(rows, labels)

        def mean(weights: Array) -> Array:
            occurs = counts.T @ weights > 0
            with np.errstate(invalid="ignore", divide="ignore"):
                return np.asarray(np.where(occurs, evaluate(weights), 0).sum(axis=0) / occurs.sum(axis=0))

        return mean

    def reduce(rows: Array) -> float:
        return float(weighted(rows)(np.ones((len(rows), 1)))[0])

    def resolution(rows: Array, group_size: float) -> float:
        """Return a group's share of the mean. The few images of a rare class each have a large one."""
        if not (counts := np.nan_to_num(own_support(rows)[1], posinf=0)).any():
            return 1.0
        share = group_size * float(np.square((counts / counts.sum(axis=0).clip(1)).mean(axis=1)).sum())
        return share / (1 + share)

    of_class = partial(class_mean, description, statistics, support, values) if label is None else None
    return Metric(description, reduce, statistics, True, True, resolution, label, of_class, support, weighted)


def ratio_metric(description: str, ratio: str, counts: Statistics) -> Metric:
    """Return one of `RATIOS`. A row of `counts` holds each class's hits, then its predictions, then its labels."""

    def values(rows: Array, labels: Array) -> Callable[[Array], Array]:
        above, below = (part[:, labels].T for part in RATIOS[ratio](*np.split(rows, 3, axis=1)))
        # As in scikit-learn, the precision of a class that is never predicted is 0.
        return lambda weights: np.asarray(above @ weights / np.maximum(below @ weights, 1))

    return class_mean(description, counts, lambda rows: rows[:, 2 * (rows.shape[1] // 3) :], values)


def pooled_f1(description: str, counts: Statistics) -> Metric:
    """Return the F1 of all classes together. Unlike a mean over classes, it counts those that the labels lack."""

    def weighted(rows: Array) -> Weighted:
        totals = rows.reshape(len(rows), 3, rows.shape[1] // 3).sum(axis=2)
        return lambda weights: overall_f1(weights.T @ totals)

    def reduce(rows: Array) -> float:
        return float(weighted(rows)(np.ones((len(rows), 1)))[0])

    return Metric(description, reduce, counts, is_fraction=True, weighted=weighted)


def overall_f1(counts: Array) -> Array:
    """Return the F1 of each row of counts, over all its classes. It is 1 if nothing is labelled or predicted."""
    hits, predicted, labelled = (part.sum(axis=1) for part in np.split(counts, 3, axis=1))
    with np.errstate(invalid="ignore"):  # The counts are infinite where an output is not a number.
        return np.asarray(np.where(predicted + labelled == 0, 1, 2 * hits / np.maximum(predicted + labelled, 1)))


def undefined_where_not_finite(statistics: Array, outputs: Array) -> Array:
    """Return the statistics with NaN for each case whose outputs hold NaN or infinity."""
    return np.where(np.isfinite(flatten(outputs)).all(axis=1, keepdims=True), statistics, np.nan)
