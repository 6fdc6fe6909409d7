"""The table of cases as gates read it, and as they would if the doubted or the corrected test labels were otherwise."""

from collections.abc import Iterator

import pandas as pd

from dntest.evaluation.label_doubt import doubted
from dntest.evaluation.label_sampling import randomly_labelled

AS_LABELLED, WITHOUT_DOUBTED, WITHOUT_CORRECTIONS = "as labelled", "without doubted", "without corrections"
UNCORRECTED = "uncorrected_"
"""The prefix of the columns that hold a corrected case's `label`, `error` and `correctness` under the data's label."""
CORRECTED_COLUMNS = ("label", "error", "correctness")


def corrected(cases: pd.DataFrame) -> pd.Series:
    """Return the rows of the test cases whose label a person has corrected."""
    return cases.reindex(columns=[f"{UNCORRECTED}label"]).notna().all(axis=1) & (cases["suite"] == "test")


def label_views(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each view that differs from the first, by name."""
    cases = randomly_labelled(table)
    yield AS_LABELLED, cases
    if (rows := doubted(cases)).any():
        yield WITHOUT_DOUBTED, cases.assign(**{name: cases[name].mask(rows) for name in CORRECTED_COLUMNS})
    if (rows := corrected(cases)).any():
        given = {name: cases[name].mask(rows, cases[UNCORRECTED + name]) for name in CORRECTED_COLUMNS}
        yield WITHOUT_CORRECTIONS, cases.assign(**given)
