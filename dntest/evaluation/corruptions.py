"""A model's accuracy on a suite of corruptions, by kind and severity."""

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
    table.insert(0, 0, 1 - results.sources["error"].mean())
    if len(table) > 1:
        table = pd.concat([table.mean(skipna=False).to_frame(MEAN).T, table])
    return {kind: {str(severity): one for severity, one in row.dropna().items()} for kind, row in table.iterrows()}
