"""The confusion matrix of the test data, and how each of its cells changed since the baseline."""

from typing import NamedTuple

import pandas as pd

from dntest.evaluation.case_table import CaseTable

MAX_CLASSES = 12


class Cell(NamedTuple):
    prediction: str
    cases: int
    change: int
    shade: str
    """`worse` or `better`, and a strength from 1 to 3; or empty."""


class Matrix(NamedTuple):
    rows: dict[str, list[Cell]]
    """By the true class."""
    classes: int
    """How many classes occur, of which those with the largest changes are shown."""


def confusion_matrix(table: CaseTable) -> Matrix | None:
    if "label_name" not in table.columns:
        return None
    keys = ["label", "label_name", "prediction_name"]

    def counts(model: str) -> pd.Series:
        parts = table.read(["test"], [model], keys, lambda rows: rows.groupby(keys).size().reset_index(name="cases"))
        return parts.groupby(keys)["cases"].sum()

    cells = pd.DataFrame({"now": counts("tested"), "before": counts("baseline")}).fillna(0).astype(int).reset_index()
    if cells.empty:
        return None
    cells["change"] = cells["now"] - cells["before"] if (has_baseline := cells["before"].any()) else 0
    cells["weight"] = cells["change"].abs() if has_baseline else cells["now"]
    wrong = cells[cells["label_name"] != cells["prediction_name"]]
    every = cells.sort_values("label")["label_name"].unique().tolist()
    ranked = wrong.sort_values(["weight", "now"], ascending=False, kind="stable")[keys[1:]].to_numpy().ravel()
    chosen = list(dict.fromkeys([*ranked, *every]))[:MAX_CLASSES]
    names = [name for name in every if name in chosen] + [name for name in chosen if name not in every]
    largest = max(1, wrong["weight"].max() if len(wrong) else 0)
    found = {(row[0], row[1]): row[2:] for row in cells[[*keys[1:], "now", "change", "weight"]].to_numpy().tolist()}

    def cell(label: str, prediction: str) -> Cell:
        now, change, weight = found.get((label, prediction), (0, 0, 0))
        is_better = change > 0 if label == prediction else change < 0
        strength = min(3, int(3 * weight / max(largest, 6) + 0.8)) if has_baseline or label != prediction else 0
        return Cell(prediction, now, change, f"{'better' if is_better else 'worse'}{strength}" if strength else "")

    return Matrix({label: [cell(label, other) for other in names] for label in names if label in every}, len(every))
