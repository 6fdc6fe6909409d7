"""Choose the first gates for a task, from one model's predictions. The seed model sizes their limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dntest.comparison.experiment import Predictions
from dntest.core.arrays import Array, Labels, Mask, batch_rows
from dntest.data.metadata import GROUP
from dntest.data.suite import Suite
from dntest.evaluation.limits import Sizing
from dntest.evaluation.metrics import METRICS
from dntest.tasks import Classification, Task
from dntest.tasks.metrics import Metric, Statistics, mean

MIN_MEAN_CLASS_SIZE = 20
RARE = 0.5
"""A class is rare if it has less than this fraction of the cases that it would have in a balanced set."""
KNOWN_VALUE, KNOWN_CASES = 0.3, 10
"""A class gets a floor if it reaches this value, on this many cases. The floor is a third of the lowest such value."""

Written = dict[str, dict[str, Any]]
"""A section of a spec, as it is written."""


def groups_of(suite: Suite) -> Array:
    return np.asarray(suite.table[GROUP].factorize()[0])


def rare_classes(labels: Labels, classes: int) -> list[int]:
    """Return the rare classes. There are none to guard if a class is absent, or if all are small."""
    counts = np.bincount(labels, minlength=classes)
    can_tell = classes > 1 and counts.all() and (classes == 2 or counts.mean() >= MIN_MEAN_CLASS_SIZE)
    return np.flatnonzero(counts < RARE * counts.mean()).tolist() if can_tell else []


def positive_class(labels: Labels, classes: int) -> int | None:
    """Return the rare class of a model with two classes, if it has one."""
    return next(iter(rare_classes(labels, classes)), None) if classes == 2 else None


def are_right(task: Task, predictions: Predictions) -> Mask:
    """Return for each labelled case whether the model is right."""
    return np.asarray(~_on_labelled_cases(task.errors, predictions))


def _on_labelled_cases(function: Statistics, predictions: Predictions) -> Array:
    known, labels = np.flatnonzero(predictions.suite.table["label"].notna()), predictions.suite.labels
    batches = (known[rows] for rows in batch_rows(len(known), predictions.batch_size))
    return np.concatenate([function(predictions.outputs[rows], labels[rows]) for rows in batches])


class Sizings:
    """One model's `Sizing` for each metric of one suite."""

    def __init__(self, task: Task, predictions: Predictions, is_test_data: bool) -> None:
        self.task, self.predictions, self.metrics = task, predictions, task.define_metrics()
        self._suite, self._is_test_data, self._statistics = (
            predictions.suite.labelled(),
            is_test_data,
            dict[Statistics, Array](),
        )

    def of(self, name: str) -> Sizing:
        metric = self.metrics[name]
        assert metric.statistics is not None
        if metric.statistics not in self._statistics:  # Several metrics share one function.
            self._statistics[metric.statistics] = _on_labelled_cases(metric.statistics, self.predictions)
        return self._sizing(metric, self._statistics[metric.statistics])

    def of_answers(self, right: Mask) -> Sizing:
        return self._sizing(METRICS["accuracy"], right[:, None])

    def _sizing(self, metric: Metric, values: Array) -> Sizing:
        labels = self._suite.table["label"].to_numpy(dtype=float)
        rows = labels == metric.label if metric.label is not None and metric.reduce is mean else slice(None)
        columns = values[rows].astype(float), labels[rows], groups_of(self._suite)[rows]
        return Sizing.of(metric, *columns, self.task.has_classes, self._is_test_data)


def classifier_gates(task: Task, suites: Mapping[str, Predictions], classes: int) -> Written:
    """Return a gate on each suite, and with rare classes, another on its recall."""
    test, gates = suites["test"].suite.labelled(), {}
    right_sources = dict(zip(test.ids, are_right(task, suites["test"]), strict=True))
    has_rare_classes = isinstance(task, Classification) and rare_classes(test.labels, classes)
    for suite, predictions in suites.items():
        name, metric = ("clean", "accuracy") if suite == "test" else (suite, "robustness")
        sizings, right = Sizings(task, predictions, suite == "test"), are_right(task, predictions)
        if suite != "test":
            right &= [right_sources[source] for source in predictions.suite.labelled().table["source"]]
        limits = (sizing := sizings.of_answers(right)).limits()
        if task.has_classes and "max_drop" in limits and not (has_rare_classes and classes == 2):
            limits["class_max_drop"] = max(limits["max_drop"], sizing.class_limit())
        gates[name] = {"suite": suite, "metric": metric, **limits}
        if has_rare_classes:
            gates[f"{name}_recall"] = {"suite": suite, "metric": "recall", **sizings.of("recall").limits()}
    return {name: gate for name, gate in gates.items() if gate.keys() & {"min", "max_drop"}}


def annotation_gates(test: Sizings, generated: Mapping[str, Predictions], classes: Sequence[str]) -> Written:
    """Return a gate on each suite, and one on each part of the test data with a metric, such as `map_small`."""
    task, main = test.task, test.task.main_metric

    def with_classes(metric: str, limits: dict[str, Any]) -> dict[str, Any]:
        return limits | {"class_max_drop": max(limits["max_drop"], test.of(metric).class_limit())}

    limits = test.of(main).limits()
    limits = with_classes(main, limits) if "max_drop" in limits else limits | _class_floor(test.of(main), classes)
    gates = {"clean": {"suite": "test", "metric": main, **limits}} if limits else {}
    for suite, predictions in generated.items():
        if limits := Sizings(task, predictions, is_test_data=False).of(main).limits():
            gates[suite] = {"suite": suite, "metric": main, **limits}
    # The main metric ranks by score, and so cannot see that scores have slipped below the threshold. And a mean over
    # classes is blind to predictions of a class that the labels lack.
    others = {"shipped": "f1", "pooled": "micro_f1"} if task.decision_settings else {}
    others |= {name.removeprefix(f"{main}_"): name for name in test.metrics if name.startswith(f"{main}_")}
    for name, metric in others.items():
        if drop := test.of(metric).limits().get("max_drop"):
            limits = with_classes(metric, {"max_drop": drop}) if name == "shipped" else {"max_drop": drop}
            gates[name] = {"suite": "test", "metric": metric, **limits}
    return gates


def _class_floor(sizing: Sizing, classes: Sequence[str]) -> dict[str, Any]:
    """Return `class_min`, for the classes that the model knows well."""
    pairs = sizing.pairs
    assert pairs.metric.support
    sizes = (pairs.metric.support(pairs.baseline.values) > 0).sum(axis=0)
    values = zip(pairs.labels.tolist(), pairs.class_values(pairs.baseline), strict=True)
    known = {classes[label]: value for label, value in values if sizes[label] >= KNOWN_CASES and value >= KNOWN_VALUE}
    floor = {"class_min": math.floor(100 * min(known.values()) / 3) / 100} if known else {}
    return floor | ({"classes": [*known]} if 0 < len(known) < len(classes) else {})


def slice_limits(right: Array, groups: Array) -> dict[str, float]:
    """Return `min` and `max_drop` for the accuracy on a slice, which a seed moves as it does a class."""
    sizing = Sizing.of(METRICS["accuracy"], right[:, None].astype(float), np.zeros(len(right)), groups)
    return replace(sizing, pairs=replace(sizing.pairs, is_one_class=True)).limits()
