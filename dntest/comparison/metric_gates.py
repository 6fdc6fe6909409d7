"""Choose the first gates on a metric such as mAP, with limits that a test set of this size can resolve."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from dntest.comparison.first_gates import DEVIATIONS, GENERATED_SHIFT, MAX_DROP, round_up
from dntest.core.arrays import Array
from dntest.evaluation.gate_config import ALPHA
from dntest.evaluation.intervals import BootstrapInterval, resampled
from dntest.tasks import Task
from dntest.tasks.metrics import Metric

PAIRED = 0.6
"""The standard error of the difference between two retrains, as a fraction of that of one model's value."""
MIN_FLOOR_MARGIN, MIN_CLASS_DROP = 0.05, 0.1
KNOWN_VALUE, KNOWN_CASES = 0.3, 10
"""A class gets a floor if it reaches this value, on this many cases. The floor is a third of the lowest such value."""


class Statistics(NamedTuple):
    """One model's results on the cases of one suite."""

    metrics: Mapping[str, Metric]
    rows: Mapping[str, Array]
    groups: Array

    def value(self, name: str) -> float | None:
        return self.metrics[name].value(self.rows[name])

    def limits(self, name: str) -> dict[str, float]:
        """Return `min` and `max_drop`. A limit that next to nothing could fail is left out."""
        metric, rows, value = self.metrics[name], self.rows[name], self.value(name) or 0

        def unlucky(groups: Array) -> tuple[float, float]:
            # How alike two retrains' errors are is measured for fractions only. Any others count as independent.
            noise = (
                (PAIRED if metric.is_fraction else math.sqrt(2)) * float(np.nanstd(resampled(metric, rows, groups)))
                if value
                else math.inf
            )
            return noise, DEVIATIONS * math.hypot(noise, GENERATED_SHIFT * value * (1 - value) * metric.is_fraction)

        noise, by_seed = unlucky(self.groups)
        least = BootstrapInterval(metric, rows, rows, self.groups).bounds(ALPHA)[1] if value else math.inf
        drop = by_seed + math.hypot(least, float(ndtri(1 - ALPHA)) * noise)
        if not metric.is_fraction:  # An error in the labels' unit, such as a regression's.
            return {"max_drop": float(f"{drop:.2g}")} if math.isfinite(drop) else {}
        limits = {"max_drop": round_up(drop)} if drop < min(MAX_DROP, value) else {}
        # Without an interval to go by, the floor allows for what a retrain changes on these very cases.
        margin = limits["max_drop"] if limits else 1.5 * unlucky(np.arange(len(rows)))[1]
        floor = value - max(MIN_FLOOR_MARGIN, margin)
        return ({"min": math.floor(100 * floor) / 100} if floor >= 0.01 else {}) | limits

    def class_floor(self, name: str, classes: Sequence[str]) -> dict[str, Any]:
        """Return `class_min`, for the classes that the model knows well."""
        metric, rows = self.metrics[name], self.rows[name]
        assert metric.support and metric.of_class
        common = np.flatnonzero((metric.support(rows) > 0).sum(axis=0) >= KNOWN_CASES)
        values = {classes[label]: metric.of_class(label).value(rows) or 0 for label in common.tolist()}
        known = {one: value for one, value in values.items() if value >= KNOWN_VALUE}
        floor = {"class_min": math.floor(100 * min(known.values()) / 3) / 100} if known else {}
        return floor | ({"classes": [*known]} if 0 < len(known) < len(classes) else {})


def metric_gates(suites: Mapping[str, Statistics], task: Task, classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return a gate on each suite, and one on each part of the test data with a metric, such as `map_small`."""
    gates: dict[str, dict[str, Any]] = {}
    main = task.main_metric
    for suite, found in suites.items():
        limits: dict[str, Any] = found.limits(main)
        if suite == "test" and "max_drop" in limits:
            limits["class_max_drop"] = max(limits["max_drop"], MIN_CLASS_DROP)
        elif suite == "test":
            limits |= found.class_floor(main, classes)
        if limits:
            gates["clean" if suite == "test" else suite] = {"suite": suite, "metric": main, **limits}
    # The main metric ranks by score, and so cannot see that scores have slipped below the threshold.
    if task.decision_settings and (drop := suites["test"].limits("f1").get("max_drop")):
        gates["shipped"] = {
            "suite": "test",
            "metric": "f1",
            "max_drop": drop,
            "class_max_drop": max(drop, MIN_CLASS_DROP),
        }
    # A mean over classes is blind to predictions of a class that the labels lack.
    if task.decision_settings and (drop := suites["test"].limits("micro_f1").get("max_drop")):
        gates["pooled"] = {"suite": "test", "metric": "micro_f1", "max_drop": drop}
    for name in (name for name in suites["test"].metrics if name.startswith(f"{main}_")):
        if drop := suites["test"].limits(name).get("max_drop"):
            gates[name.removeprefix(f"{main}_")] = {"suite": "test", "metric": name, "max_drop": drop}
    return gates
