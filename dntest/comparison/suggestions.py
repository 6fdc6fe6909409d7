"""The gates and slicers that suit some test data, where the user has chosen none. `init` writes these down."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison.experiment import Predictions
from dntest.comparison.first_gates import MIN_DROP, Outcomes, first_gates, positive_class, slice_gate
from dntest.comparison.metric_gates import Statistics, metric_gates
from dntest.core.arrays import Array, Mask, batch_rows
from dntest.data.info import DatasetInfo
from dntest.data.metadata import GROUP, metadata_columns
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.slicers.base import MIN_SIZE, SliceData
from dntest.methods.slicers.column import Column
from dntest.tasks import Classification, Regression, Task
from dntest.tasks.annotations import AnnotationTask

MIN_CASES_TO_SLICE = 100

Written = dict[str, dict[str, Any]]
"""A section of a spec, as it is written."""


def groups_of(suite: Suite) -> Array:
    return np.asarray(suite.table[GROUP].factorize()[0])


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
    groups = groups_of(suites["test"].suite.labelled())
    if not len(groups):
        return {}
    if isinstance(task, AnnotationTask | Regression):
        statistics = {name: statistics_of(task, predictions) for name, predictions in suites.items()}
        metric = "mae" if isinstance(task, Regression) else task.case_metric
        limits: Mapping[str, Any] = statistics["test"].limits(metric)
        gates: Written = {"clean": {"suite": "test", "metric": metric, **limits}} if limits else {}
        gates = gates if isinstance(task, Regression) else metric_gates(statistics, task, info.class_names)
    else:
        metric, outcomes = "accuracy", _outcomes(task, suites)
        gates = first_gates(outcomes, len(info.classes or ()) if isinstance(task, Classification) else 0)
        limits = gates.get("clean", {})
    if slicers and (anywhere := slice_gate(limits, slicers, groups, metric)):
        gates["anywhere"] = anywhere | ({"max_drop": limits["max_drop"]} if isinstance(task, Regression) else {})
    return gates


def with_a_comparison(gates: Written, task: Task) -> Written:
    """Add a `max_drop` where the cases are too few to size one. The verdict then says so, and is no pass by default."""
    if any("max_drop" in gate for gate in gates.values()):
        return gates
    clean = gates.get("clean", {"suite": "test", "metric": task.main_metric})
    return gates | {"clean": clean | {"max_drop": MIN_DROP}}


def statistics_of(task: Task, predictions: Predictions) -> Statistics:
    """Return the statistics of each of the task's metrics, on the labelled cases."""
    suite, metrics = predictions.suite, task.define_metrics()
    known = np.flatnonzero(suite.table["label"].notna())
    batches = [known[rows] for rows in batch_rows(len(known), predictions.batch_size)]
    functions = {metric.statistics for metric in metrics.values() if metric.statistics}
    computed = {
        function: np.concatenate([function(predictions.outputs[rows], suite.labels[rows]) for rows in batches])
        for function in functions
    }
    rows = {name: computed[metric.statistics] for name, metric in metrics.items() if metric.statistics}
    return Statistics(metrics, rows, groups_of(suite.labelled()))


def are_right(task: Task, predictions: Predictions) -> Mask:
    """Return for each labelled case whether the model is right."""
    known, labels = np.flatnonzero(predictions.suite.table["label"].notna()), predictions.suite.labels
    batches = (known[rows] for rows in batch_rows(len(known), predictions.batch_size))
    return ~np.concatenate([task.errors(predictions.outputs[rows], labels[rows]) for rows in batches])


def _outcomes(task: Task, suites: Mapping[str, Predictions]) -> dict[str, Outcomes]:
    right = {name: are_right(task, predictions) for name, predictions in suites.items()}
    right_sources = dict(zip(suites["test"].suite.labelled().ids, right["test"], strict=True))
    outcomes = {}
    for name, suite in ((name, predictions.suite.labelled()) for name, predictions in suites.items()):
        robust = right[name] if name == "test" else right[name] & [right_sources[source] for source in suite.ids]
        outcomes[name] = Outcomes(task.target_format.strata(suite.labels), right[name], robust, groups_of(suite))
    return outcomes
