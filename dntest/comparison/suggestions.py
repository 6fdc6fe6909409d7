"""The gates and slicers that suit some test data, where the user has chosen none. `init` writes these down."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison.experiment import Predictions
from dntest.comparison.first_gates import Sizings, Written, annotation_gates, classifier_gates, positive_class
from dntest.data.info import DatasetInfo
from dntest.data.metadata import GROUP, metadata_columns
from dntest.data.suite import Suite
from dntest.evaluation.limits import MIN_DROP
from dntest.methods.context import Context
from dntest.methods.slicers.base import MIN_SIZE, SliceData
from dntest.methods.slicers.column import Column
from dntest.spec.schema import SLICE_MAX_DROP
from dntest.tasks import Classification, Regression, Task
from dntest.tasks.annotations import AnnotationTask

MIN_CASES_TO_SLICE = 100


def suggest_task_settings(task: Task, test: Suite, classes: Sequence[str]) -> dict[str, Any]:
    """Return the rare one of a classifier's two classes as `positive`, so that a gate can guard its recall."""
    if not isinstance(task, Classification) or task.positive is not None:
        return {}
    positive = positive_class(test.labelled().labels, len(classes))
    return {} if positive is None else {"positive": classes[positive]}


def suggest_slicers(test: Suite, task: Task, has_embedding: bool) -> Written:
    """Return the slicers that have something to propose on this test data."""
    table = test.labelled().table.drop_duplicates("case")
    if len(table) < MIN_CASES_TO_SLICE:
        return {}
    data = SliceData(np.zeros(len(table)), metadata_columns(table), table[[]], np.empty((len(table), 0)))
    groups = pd.factorize(table[GROUP])[0]
    by_column = Column(pairs=False).slices(data, Context(task, test.form, 0)) if len(data.metadata.columns) else ()
    has_columns = any(MIN_SIZE <= len(found.rows) < len(table) and np.ptp(groups[found.rows]) for found in by_column)
    usable = {"columns": has_columns, "looks": test.form.kind != "none", "similar": has_embedding}
    methods = {"columns": "column", "looks": "properties", "similar": "embedding"}
    return {name: {"method": method} for name, method in methods.items() if usable[name]}


def suggest_gates(task: Task, info: DatasetInfo, suites: Mapping[str, Predictions], slicers: Sequence[str]) -> Written:
    """Return gates with limits that these suites can resolve, from the predictions of the model to compare with.

    A suite other than `test` must have one case for each of its sources.
    """
    if not len(suites["test"].suite.labelled()):
        return {}
    test, metric = Sizings(task, suites["test"], is_test_data=True), "accuracy"
    if isinstance(task, AnnotationTask):
        generated = {name: predictions for name, predictions in suites.items() if name != "test"}
        gates, metric = annotation_gates(test, generated, info.class_names), task.case_metric
        limits: Mapping[str, Any] = test.of(metric).limits()
    elif isinstance(task, Regression):
        limits = test.of(metric := "mae").limits()
        gates = {"clean": {"suite": "test", "metric": metric, **limits}} if limits else {}
    else:
        gates = classifier_gates(task, suites, len(info.classes or ()))
        limits = gates.get("clean", {})
    if slicers and "max_drop" in limits:
        drop = limits["max_drop"] if isinstance(task, Regression) else max(SLICE_MAX_DROP, limits["max_drop"])
        gates["anywhere"] = {"suite": "test", "metric": metric, "slices": [*slicers], "max_drop": drop}
    return gates


def with_a_comparison(gates: Written, task: Task) -> Written:
    """Add a `max_drop` where the cases are too few to size one. The verdict then says so, and is no pass by default."""
    if any("max_drop" in gate for gate in gates.values()):
        return gates
    clean = gates.get("clean", {"suite": "test", "metric": task.main_metric})
    return gates | {"clean": clean | {"max_drop": MIN_DROP}}
