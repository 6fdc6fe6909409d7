"""A model's accuracy, or its task's main metric, on a suite of corruptions, by kind and severity."""

import pandas as pd

from dntest.evaluation.suite_results import SuiteResults

MEAN = "mean"
"""The name under which the mean over kinds stands beside the kinds."""


def by_severity(results: SuiteResults, test: SuiteResults, name: str) -> dict[str, dict[str, float]]:
    """Return a metric on the kept cases, by kind and then severity. Severity 0 is that on their sources, in `test`.

    The mean over kinds comes first. It lacks a severity at which the filters dropped every case of some kind.
    """
    assert results.sources is not None
    metric, cases, on_test = results.metrics[name], results.cases.astype({"severity": int}), test.statistics(name)
    values = results.statistics(name).values
    found = {key: metric.value(values[rows]) for key, rows in cases.groupby(["kind", "severity"]).indices.items()}
    table = pd.Series(found, dtype=float).unstack().loc[cases["kind"].unique()]
    clean = metric.value(on_test.values[pd.Index(on_test.sources).isin(results.sources["source"])])
    if name == "accuracy":  # That is known of sources from the training data too.
        clean = 1 - results.sources["error"].mean()
    table.insert(0, 0, pd.Series(clean, table.index, float))
    if len(table) > 1:
        table = pd.concat([table.mean(skipna=False).to_frame(MEAN).T, table])
    return {kind: {str(severity): one for severity, one in row.dropna().items()} for kind, row in table.iterrows()}
