"""A classifier's metrics beyond accuracy. Each equals scikit-learn's function of the same name, where it has one.

They are written out in NumPy because a bootstrap calls each a thousand times, and scikit-learn checks its input anew
on every call.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs, log_softmax
from dntest.tasks.metrics import Metric, Statistics, mean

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
MAX_LOSS = -math.log(np.finfo(np.float64).eps)

Ratio = Callable[[Array, Array, Array], tuple[Array, Array]]
"""A numerator and a denominator, from each class's true positives, predicted cases and labelled cases."""
RATIOS: dict[str, Ratio] = {
    "precision": lambda hits, predicted, labelled: (hits, predicted),
    "recall": lambda hits, predicted, labelled: (hits, labelled),
    "f1": lambda hits, predicted, labelled: (2 * hits, predicted + labelled),
}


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

    of_class = partial(_ratio_metric, name, statistics) if label is None else None
    return Metric(DESCRIPTIONS[name], reduce, statistics, True, True, resolution, label, of_class)


def _ranking_metric(name: str, statistics: Statistics, label: int | None, column: int = 1) -> Metric:
    """Return AUROC or average precision. A row of statistics is a label, then one score or a score for each class."""
    area = {"auroc": _auroc, "average_precision": _average_precision}[name]

    def reduce(rows: Array) -> float:
        labels = rows[:, 0]
        present = np.flatnonzero(np.bincount(labels.astype(np.intp))).tolist()
        if len(present) < 2 or label not in (None, *present) or not np.isfinite(rows).all():
            return math.nan
        columns = {one: one + 1 for one in present} if label is None else {label: column}
        return float(np.mean([area(*_curve(rows[:, index], labels == one)) for one, index in columns.items()]))

    def resolution(rows: Array, group_size: float) -> float:
        sizes = np.unique(rows[:, 0] if label is None else rows[:, 0] == label, return_counts=True)[1]
        return float(group_size / (sizes.min() + group_size) / (max(len(sizes) - 1, 1)))

    def of_class(one: int) -> Metric:
        return _ranking_metric(name, statistics, one, one + 1)

    return Metric(
        DESCRIPTIONS[name], reduce, statistics, True, True, resolution, label, None if label is not None else of_class
    )


def _curve(scores: Array, is_positive: Mask) -> tuple[Array, Array]:
    """Return the numbers of true and of false positives at each threshold, from the highest down."""
    order = np.argsort(-scores)
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    true = np.cumsum(is_positive[order])[last_of_ties]
    return np.append(0, true), np.append(0, last_of_ties + 1 - true)


def _auroc(true: Array, false: Array) -> float:
    return float(np.trapezoid(true, false) / (true[-1] * false[-1]))


def _average_precision(true: Array, false: Array) -> float:
    return float((np.diff(true) * true[1:] / (true + false)[1:]).sum() / true[-1])


def _log_odds(outputs: Outputs) -> Array:
    """Return each class's log-odds. They order cases as probabilities do, but do not round to a tie near 1."""
    logs = log_softmax(outputs)
    is_top = np.arange(logs.shape[1]) == logs.argmax(axis=1)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        rest_of_top = np.logaddexp.reduce(np.where(is_top, -np.inf, logs), axis=1, keepdims=True)
        return np.asarray(np.clip(logs - np.where(is_top, rest_of_top, np.log1p(-np.exp(logs))), -1e300, 1e300))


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
