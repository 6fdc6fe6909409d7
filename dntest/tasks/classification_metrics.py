"""A classifier's metrics beyond accuracy. Each equals scikit-learn's function of the same name, where it has one.

They are written out in NumPy because a bootstrap calls each a thousand times, and scikit-learn checks its input anew
on every call.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs, log_softmax
from dntest.tasks import class_means
from dntest.tasks.metrics import Metric, Statistics, Weighted, mean

DESCRIPTIONS = {
    "precision": "Fraction of the cases predicted as `task.positive` that are so; without it, the mean over classes.",
    "recall": "Fraction of the cases of `task.positive` that are predicted so; without it, the mean over classes.",
    "f1": "Harmonic mean of precision and recall for `task.positive`; without it, the mean over classes.",
    "auroc": "Area under the ROC curve of `task.positive`; without it, the mean over classes.",
    "average_precision": "Area under the precision-recall curve of `task.positive`; without it, the mean over classes.",
    "top5_accuracy": "Fraction of the cases whose label is among the five highest outputs.",
    "log_loss": "Mean negative logarithm of the probability that the model gives to the label.",
    "ece": "Expected calibration error: the mean gap between confidence and accuracy, in 15 bins of confidence.",
}
OF_POSITIVE = ("precision", "recall", "f1", "auroc", "average_precision")
MAX_RANKED_CLASSES = 100
"""With more classes, `auroc` and `average_precision` need `positive`: their mean takes a sort for every class."""
BINS = 15
LARGEST = 1e300
MAX_LOSS = -math.log(np.finfo(np.float64).eps)

RATIOS = {name: class_means.RATIOS[name] for name in ("precision", "recall", "f1")}


def classification_metrics(
    predict: Callable[[Outputs], Labels], classes: int | None, positive: int | None
) -> dict[str, Metric]:
    """Return the metrics that are defined for this many classes; or all of them, while that is unknown."""

    def answers(outputs: Outputs, labels: Labels) -> Array:
        return np.column_stack([labels, np.where(np.isfinite(outputs.max(axis=1)), predict(outputs), -1)])

    def hits(outputs: Outputs, labels: Labels) -> Array:
        return np.asarray(answers(outputs, labels)[:, 1:] == labels[:, None])

    def scores(outputs: Outputs, labels: Labels) -> Array:
        odds = _log_odds(outputs)
        return np.column_stack([labels, odds[:, :classes] if positive is None else odds[:, positive]])

    metrics = {name: _ratio_metric(name, answers, positive) for name in RATIOS}
    if positive is not None:
        metrics["recall"] = Metric(DESCRIPTIONS["recall"], mean, hits, is_fraction=True, label=positive)
    if positive is not None or (classes or 0) <= MAX_RANKED_CLASSES:
        metrics |= {name: _ranking_metric(name, scores, positive) for name in ("auroc", "average_precision")}
    if classes is None or classes > 5:
        metrics["top5_accuracy"] = Metric(DESCRIPTIONS["top5_accuracy"], mean, _in_top_five, is_fraction=True)
    return metrics | {
        "log_loss": Metric(DESCRIPTIONS["log_loss"], mean, _losses, higher_is_better=False),
        "ece": Metric(DESCRIPTIONS["ece"], _calibration_error, _confidences, False, True, _calibration_resolution),
    }


def class_ratios(name: str, answers: Array) -> tuple[Array, Array]:
    """Return each class's numerator and denominator of a ratio. `answers` holds a label and a prediction per row."""
    labels, predictions = answers.T.astype(np.intp)
    count = partial(np.bincount, minlength=int(answers.max(initial=0)) + 1)
    return RATIOS[name](count(labels[labels == predictions]), count(predictions[predictions >= 0]), count(labels))


def _ratio_metric(name: str, statistics: Statistics, label: int | None) -> Metric:
    def parts(answers: Array) -> tuple[Array, Array]:
        above, below = class_ratios(name, answers)
        occurring = np.flatnonzero(class_ratios("f1", answers)[1])
        chosen = occurring if label is None else occurring[occurring == label]
        return above[chosen], below[chosen]

    def reduce(answers: Array) -> float:
        above, below = parts(answers)
        # As in scikit-learn, the precision of a class that is never predicted is 0.
        return float((above / np.maximum(below, 1)).mean()) if len(below) else math.nan

    def resolution(answers: Array, group_size: float) -> float:
        below = parts(answers)[1]
        return float(group_size / (below[below > 0].min(initial=len(answers)) + group_size) / max(len(below), 1))

    def weighted(answers: Array) -> Weighted:
        from scipy.sparse import csr_array

        classes, (labels, predictions) = np.unique(answers[answers >= 0] if label is None else [label]), answers.T

        def counter(of: Array) -> "csr_array":
            rows = np.flatnonzero(np.isin(of, classes))
            return csr_array((np.ones(len(rows)), (np.searchsorted(classes, of[rows]), rows)), (len(classes), len(of)))

        counters = [counter(of) for of in (np.where(labels == predictions, labels, -1), predictions, labels)]

        def evaluate(times: Array) -> Array:
            hits, predicted, labelled = (own @ times for own in counters)
            above, below = RATIOS[name](hits, predicted, labelled)
            with np.errstate(invalid="ignore"):
                return np.asarray((above / np.maximum(below, 1)).sum(axis=0) / (predicted + labelled > 0).sum(axis=0))

        return evaluate

    metric = Metric(DESCRIPTIONS[name], reduce, statistics, True, True, resolution, label, weighted=weighted)
    if label is None:
        return metric._replace(of_class=partial(_ratio_metric, name, statistics))
    return metric._replace(concerns=lambda answers: (answers[:, 0] == label) | (answers[:, 1] == label))


def _ranking_metric(name: str, statistics: Statistics, label: int | None, column: int = 1) -> Metric:
    """Return AUROC or average precision. A row of statistics is a label, then one score or a score for each class."""
    area = {"auroc": _auroc, "average_precision": _average_precision}[name]

    def columns(rows: Array) -> dict[int, int]:
        """Return each class's column of scores. There are none if the metric is undefined."""
        present = np.flatnonzero(np.bincount(rows[:, 0].astype(np.intp))).tolist()
        if len(present) < 2 or label not in (None, *present) or not np.isfinite(rows).all():
            return {}
        return {one: one + 1 for one in present} if label is None else {label: column}

    def reduce(rows: Array) -> float:
        labels = rows[:, 0].copy()
        curves = (_curve(rows[:, index], labels == one) for one, index in columns(rows).items())
        return float(np.mean([area(curve) for curve in curves] or math.nan))

    def weighted(rows: Array) -> Weighted:
        curves = [_weighted_curve(rows[:, index], rows[:, 0] == one) for one, index in columns(rows).items()]

        def evaluate(times: Array) -> Array:
            total = times.sum(axis=0)
            with np.errstate(invalid="ignore"):  # A class that a resample lacks has no area.
                areas = np.reshape([area(curve(times, total)) for curve in curves], (len(curves), len(total)))
                return np.asarray(np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0))

        return evaluate

    def resolution(rows: Array, group_size: float) -> float:
        sizes = np.unique(rows[:, 0] if label is None else rows[:, 0] == label, return_counts=True)[1]
        return float(group_size / (sizes.min() + group_size) / (max(len(sizes) - 1, 1)))

    def of_class(one: int) -> Metric:
        return _ranking_metric(name, statistics, one, one + 1)

    metric = Metric(DESCRIPTIONS[name], reduce, statistics, True, True, resolution, label, weighted=weighted)
    return metric._replace(of_class=of_class) if label is None else metric


class _Curve(NamedTuple):
    """The counts at each distinct score of a positive case, from the highest down. A second axis is for resamples."""

    positives: Array
    """Those with just that score."""
    false: Array
    """The negatives with at least that score."""
    tied: Array
    """The negatives with just that score."""
    negatives: Array | int


def _curve(scores: Array, is_positive: Mask) -> _Curve:
    thresholds, positives = (found[::-1] for found in np.unique(scores[is_positive], return_counts=True))
    negatives = np.sort(scores[~is_positive])
    below, up_to = negatives.searchsorted(thresholds), negatives.searchsorted(thresholds, "right")
    return _Curve(positives, len(negatives) - below, up_to - below, len(negatives))


def _weighted_curve(scores: Array, is_positive: Mask) -> Callable[[Array, Array], _Curve]:
    """Rank the cases once. The result takes how often each case is in each resample, and the resamples' sizes."""
    from scipy.sparse import csr_array

    thresholds = np.unique(-scores[is_positive])
    steps = thresholds.searchsorted(-scores)
    is_counted = ~is_positive & (steps < len(thresholds))
    masks = is_positive, is_counted, is_counted & np.isin(-scores, thresholds)
    shape = len(thresholds), len(scores)
    counters = [csr_array((np.ones(mask.sum()), (steps[mask], np.flatnonzero(mask))), shape) for mask in masks]

    def curve(times: Array, total: Array) -> _Curve:
        positives, negatives, tied = (counter @ times for counter in counters)
        return _Curve(positives, negatives.cumsum(axis=0), tied, total - positives.sum(axis=0))

    return curve


def _auroc(curve: _Curve) -> Array:
    wrong_pairs = (curve.positives * (curve.false - curve.tied / 2)).sum(axis=0)
    return np.asarray(1 - wrong_pairs / (curve.positives.sum(axis=0) * curve.negatives))


def _average_precision(curve: _Curve) -> Array:
    true = curve.positives.cumsum(axis=0)
    area = (curve.positives * true / (true + curve.false).clip(1)).sum(axis=0) / true[-1]
    return np.where(curve.negatives, area, np.nan)


def _log_odds(outputs: Outputs) -> Array:
    """Return each class's log-odds. They order cases as probabilities do, but do not round to a tie near 1."""
    logs = log_softmax(outputs)
    top, probabilities = (np.arange(len(logs)), logs.argmax(axis=1)), np.exp(logs)
    others = logs.copy()
    others[top] = -LARGEST
    second = others.max(axis=1).clip(-LARGEST)
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = np.log1p(-probabilities)
        rest[top] = second + np.log(np.exp(others - second[:, None]).sum(axis=1))
        return np.asarray(np.clip(logs - rest, -LARGEST, LARGEST))


def _in_top_five(outputs: Outputs, labels: Labels) -> Array:
    own = np.take_along_axis(outputs, labels[:, None], axis=1)
    is_ahead = (outputs > own) | ((outputs == own) & (np.arange(outputs.shape[1]) > labels[:, None]))
    return np.asarray((is_ahead.sum(axis=1) < 5) & np.isfinite(outputs.max(axis=1)))[:, None]


def _losses(outputs: Outputs, labels: Labels) -> Array:
    losses = -np.take_along_axis(log_softmax(outputs), labels[:, None], axis=1)
    return np.asarray(np.minimum(losses, MAX_LOSS))


def _confidences(outputs: Outputs, labels: Labels) -> Array:
    """Return the highest probability, and whether it is the label's. Calibration does not depend on a threshold."""
    highest = np.exp(log_softmax(outputs).max(axis=1))
    return np.column_stack([highest, outputs.argmax(axis=1) == labels])


def _binned(rows: Array, values: Array) -> Array:
    return np.bincount(np.clip(np.ceil(rows[:, 0] * BINS) - 1, 0, BINS - 1).astype(np.intp), values)


def _calibration_error(rows: Array) -> float:
    """Return the ECE of Guo et al. (2017), with bins of equal width."""
    return float(np.abs(_binned(rows, rows[:, 0] - rows[:, 1])).sum() / len(rows))


def _calibration_resolution(rows: Array, group_size: float) -> float:
    """Return half of the ECE that a perfectly calibrated model would show by chance, and the effect of one group."""
    deviations = np.sqrt(group_size * _binned(rows, rows[:, 0] * (1 - rows[:, 0])))
    return float((deviations.sum() / math.sqrt(2 * math.pi) + group_size) / len(rows))
