"""Choose the first gates, with limits that a test set of this size can resolve.

There is only one model to go by. A harmless retrain is assumed to differ from it on a number of cases that follows from
its error rate (Jiang et al. 2022). The constants come from Fashion-MNIST, CIFAR-10 and a rare digit.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Labels, Mask
from dntest.evaluation.gate_config import ALPHA
from dntest.evaluation.intervals import TangoInterval, design_effect
from dntest.spec.schema import SLICE_MAX_DROP

FLIPS = 0.75
"""The fraction of cases on which a retrain differs, as a multiple of e(1 - e) for an error rate e. It was about 0.5."""
GENERATED_SHIFT, CLASS_SHIFT = 0.06, 0.2
"""Standard deviations of what a seed really changes in a generated suite and in a class, as multiples of e(1 - e)."""
DEVIATIONS = 2.3
"""How unlucky a harmless retrain may be and still pass, in standard deviations."""
MIN_DROP, MAX_DROP, MIN_FLOOR_MARGIN = 0.01, 0.5, 0.03
MIN_MEAN_CLASS_SIZE = 20
MIN_GROUPS_TO_SLICE = 10
RARE = 0.5
"""A class is rare if it has less than this fraction of the cases that it would have in a balanced set."""


class Outcomes(NamedTuple):
    """One model's results on the cases of one suite."""

    labels: Labels
    right: Mask
    robust: Mask
    """Whether the model is right on both the case and its source."""
    groups: Array


def rare_classes(labels: Labels, classes: int) -> list[int]:
    """Return the rare classes. There are none to guard if a class is absent, or if all are small."""
    counts = np.bincount(labels, minlength=classes)
    can_tell = classes > 1 and counts.all() and (classes == 2 or counts.mean() >= MIN_MEAN_CLASS_SIZE)
    return np.flatnonzero(counts < RARE * counts.mean()).tolist() if can_tell else []


def positive_class(labels: Labels, classes: int) -> int | None:
    """Return the rare class of a model with two classes, if it has one."""
    return next(iter(rare_classes(labels, classes)), None) if classes == 2 else None


def first_gates(suites: Mapping[str, Outcomes], classes: int) -> dict[str, dict[str, Any]]:
    """Return the gates as a spec writes them: one on each suite, and with rare classes, another on its recall."""
    test, gates = suites["test"].labels, {}
    positive = positive_class(test, classes)
    for suite, outcomes in suites.items():
        name, metric, shift = ("clean", "accuracy", 0) if suite == "test" else (suite, "robustness", GENERATED_SHIFT)
        everyone = np.zeros_like(outcomes.labels)
        limits = _limits(outcomes.robust, everyone, outcomes.groups, shift)
        if positive is None and "max_drop" in limits:
            limits["class_max_drop"] = max(limits["max_drop"], _class_limit(outcomes))
        gates[name] = {"suite": suite, "metric": metric, **limits}
        if rare_classes(test, classes):
            rows = slice(None) if positive is None else outcomes.labels == positive
            own_shift = CLASS_SHIFT / (math.sqrt(classes) if positive is None else 1)
            limits = _limits(outcomes.right[rows], outcomes.labels[rows], outcomes.groups[rows], own_shift)
            gates[f"{name}_recall"] = {"suite": suite, "metric": "recall", **limits}
    return {name: gate for name, gate in gates.items() if gate.keys() & {"min", "max_drop"}}


def slice_gate(
    clean: Mapping[str, Any], slicers: Sequence[str], groups: Array, metric: str = "accuracy"
) -> dict[str, Any]:
    """Return a gate on the slices of the test data, given the gate on all of it. It is empty if it could not fail."""
    if "max_drop" not in clean or len(np.unique(groups)) < MIN_GROUPS_TO_SLICE:
        return {}
    return {
        "suite": "test",
        "metric": metric,
        "slices": [*slicers],
        "max_drop": max(SLICE_MAX_DROP, clean["max_drop"]),
    }


def slice_limits(right: Mask, groups: Array) -> dict[str, float]:
    """Return `min` and `max_drop` for the accuracy on a slice, which a seed moves as it does a class."""
    return _limits(right, np.zeros(len(right), dtype=np.intp), groups, CLASS_SHIFT)


def _limits(right: Mask, strata: Array, groups: Array, shift: float) -> dict[str, float]:
    """Return `min` and `max_drop` for the mean over the strata of the fraction that is right.

    A limit that next to nothing could fail is left out.
    """
    sizes, hits = (np.bincount(np.unique(strata, return_inverse=True)[1], weights) for weights in (None, right))
    variances = _variance(hits, sizes)
    # As many equally weighted cases would give the same standard error.
    cases = len(sizes) ** 2 / (1 / sizes).sum()
    flips = FLIPS * np.average(variances, weights=1 / sizes)
    repeats = design_effect(math.sqrt(FLIPS) * right, groups)
    unlucky = DEVIATIONS * math.sqrt(flips * repeats / cases + (shift * variances.mean()) ** 2)
    fixed = max(0, flips - unlucky) / 2
    broken = min(1, fixed + unlucky)
    upper = TangoInterval(broken * cases, fixed * cases, cases, design_effect=repeats).bounds(ALPHA)[1]
    # The bootstrap of a mean over classes allows for one more group in the smallest.
    upper += 0 if len(sizes) == 1 else 2 * repeats / (len(sizes) * sizes.min())
    value, max_drop = float((hits / sizes).mean()), round_up(upper)
    limits = {"max_drop": max_drop} if max_drop < min(MAX_DROP, value) else {}
    # Without an interval to go by, the floor allows for what a retrain changes on these very cases.
    margin = max_drop if limits else 3 * math.sqrt(variances.mean() / cases)
    floor = math.floor(100 * (value - max(MIN_FLOOR_MARGIN, margin))) / 100
    return ({"min": floor} if floor > 0 else {}) | limits


def _class_limit(outcomes: Outcomes) -> float:
    """Return a drop that the seed seldom causes in any class. The gate's intervals allow for the number of cases."""
    sizes, hits = (np.bincount(outcomes.labels, weights) for weights in (None, outcomes.robust))
    return round_up(3 * CLASS_SHIFT * _variance(hits[sizes > 0], sizes[sizes > 0]).max())


def _variance(hits: Array, sizes: Array) -> Array:
    """Return e(1 - e), with one more hit and miss, so that a few cases without an error do not make it zero."""
    rates = (hits + 1) / (sizes + 2)
    return np.asarray(rates * (1 - rates))


def round_up(drop: float) -> float:
    """Round to a tenth of a point, or from 5 points on to a whole one."""
    steps = 1000 if drop < 0.05 else 100
    return min(1.0, math.ceil(steps * max(drop, MIN_DROP)) / steps)
