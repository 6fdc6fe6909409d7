"""A model's accuracy, or its task's main metric, on a suite of corruptions, by kind and severity."""

import pandas as pd

from dntest.evaluation.suite_results import SuiteResults

MEAN = "mean"
"""The name under which the mean over kinds stands beside the kinds."""


def accuracy_by_severity(results: SuiteResults) -> dict[str, dict[str, float]]:
    """Return the accuracy on the kept cases, by kind and then severity. Severity 0 is that on their sources.

    The mean over kinds comes first. It lacks a severity at which the filters dropped every case of some kind.
    """
    assert results.sources is not None
    cases = results.cases.assign(right=results.statistics("accuracy").values[:, 0]).astype({"severity": int})
    table = cases.groupby(["kind", "severity"])["right"].mean().unstack().loc[cases["kind"].unique()]
    return _with_mean(table, 1 - results.sources["error"].mean())


def metric_by_severity(results: SuiteResults, test: SuiteResults, name: str) -> dict[str, dict[str, float]]:
    """As `accuracy_by_severity`, for one of the task's metrics. `test` holds the sources."""
    assert results.sources is not None
    metric, cases, clean = results.metrics[name], results.cases.astype({"severity": int}), test.statistics(name)
    values = results.statistics(name).values
    found = {key: metric.value(values[rows]) for key, rows in cases.groupby(["kind", "severity"]).indices.items()}
    table = pd.Series(found, dtype=float).unstack().loc[cases["kind"].unique()]
    return _with_mean(table, metric.value(clean.values[pd.Index(clean.sources).isin(results.sources["source"])]))


def _with_mean(table: pd.DataFrame, clean: float | None) -> dict[str, dict[str, float]]:
    table.insert(0, 0, pd.Series(clean, table.index, float))
    if len(table) > 1:
        table = pd.concat([table.mean(skipna=False).to_frame(MEAN).T, table])
    return {kind: {str(severity): one for severity, one in row.dropna().items()} for kind, row in table.iterrows()}
