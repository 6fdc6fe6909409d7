"""Select cases from the table of cases, for reports and for the steps that inspect errors."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Mask
from dntest.core.seeding import hash_uniform
from dntest.evaluation.ranking import argsort_desc
from dntest.evaluation.verdict import ClassChange

MAX_BROKEN = 12
MAX_CLASSES = 5
MAX_PAIRS = 3
PAIR_CASES = 3


def rows_for_model(cases: pd.DataFrame, model: str) -> pd.DataFrame:
    """Return one model's rows, with each case's `position` in its suite."""
    rows = cases[cases["model"] == model]
    return rows.assign(position=rows.groupby("suite").cumcount()).reset_index(drop=True)


def kept_by(cases: pd.DataFrame, filters: list[str]) -> Mask:
    return np.asarray(cases[[f"filter.{name}.kept" for name in filters]].all(axis=1), dtype=bool)


def errors_of(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that are errors, without duplicates within a suite."""
    return cases[cases["error"].fillna(False)].drop_duplicates(["suite", "case"])


def generated_only(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the cases that are typical of their generator.

    This drops unchanged sources, and witnesses: errors that a search stores only so that they count against robustness.
    """
    witness = cases.reindex(columns=["witness"])["witness"].astype("boolean").fillna(False)
    return cases[(cases["distance"] != 0) & ~witness]


def stable_shuffle(cases: pd.DataFrame, *keys: object) -> pd.DataFrame:
    """Shuffle cases into an order that depends only on their content and on `keys`."""
    return cases.iloc[np.argsort(hash_uniform(cases["case"], *keys), kind="stable")]


def kept_errors(cases: pd.DataFrame) -> pd.DataFrame:
    return cases[cases["kept"] & cases["error"].fillna(False)]


def interleave_suites(cases: pd.DataFrame, by: str) -> pd.DataFrame:
    """Order cases round-robin over suites, each by descending `by`, so that no suite crowds out the others."""
    ordered = cases.iloc[argsort_desc(cases[by].to_numpy(dtype=float))].drop_duplicates("case")
    turn = ordered.groupby("suite").cumcount()
    return ordered.assign(turn=turn).rename_axis("row").sort_values(["turn", "row"]).drop(columns="turn")


def changes(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the kept cases that both models saw and only one got right. Baseline columns end in `_baseline`.

    `error` is true for a newly broken case, and false for a newly fixed one.
    """
    baseline = rows_for_model(cases, "baseline")[["suite", "position", "case", "prediction", "confidence", "error"]]
    both = rows_for_model(cases, "tested").merge(baseline, on=["suite", "position", "case"], suffixes=("", "_baseline"))
    return both[both["kept"] & (both["error"] != both["error_baseline"]).fillna(False)]


def newly_broken(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the errors that the baseline gets right and about which the tested model is most confident."""
    return interleave_suites(kept_errors(changes(cases)), "confidence").head(MAX_BROKEN)


def worst_classes(cases: pd.DataFrame, suites: list[str]) -> list[ClassChange]:
    """Return the classes whose accuracy fell most, on suites that both models share."""
    judged = cases[cases["suite"].isin(suites) & cases["kept"] & cases["error"].notna()]
    errors = judged.astype({"error": float}).groupby(["suite", "label_name", "model"])["error"]
    accuracy, sizes = 1 - errors.mean().unstack(), errors.size().unstack()
    drops = accuracy["baseline"] - accuracy["tested"]
    return [
        ClassChange(suite=key[0], name=key[1], cases=sizes["tested"][key], **accuracy.loc[key])
        for key in drops[drops > 0].nlargest(MAX_CLASSES).index
    ]


class Confusion(NamedTuple):
    label: str
    prediction: str
    errors: int
    rows: dict[str, pd.DataFrame]
    """A few examples each: the `wrong` cases, and correct cases of the `label` and of the `prediction` class."""


def confusions(tested: pd.DataFrame) -> list[Confusion]:
    """Return the most frequent pairs of true and predicted class among the errors."""
    if "label_name" not in tested:
        return []
    judged = tested[tested["kept"] & tested["error"].notna()].drop_duplicates("case")
    errors, right = judged[judged["error"]], judged[~judged["error"]]
    counts = errors.groupby(["label_name", "prediction_name"]).size().sort_values(ascending=False, kind="stable")
    found = []
    for (label, prediction), count in counts.head(MAX_PAIRS).items():
        wrong = errors[(errors["label_name"] == label) & (errors["prediction_name"] == prediction)]
        rows = {"wrong": interleave_suites(wrong, "confidence").head(PAIR_CASES)}
        for side, name in (("label", label), ("prediction", prediction)):
            rows[side] = right[right["label_name"] == name].head(PAIR_CASES)
        found.append(Confusion(label, prediction, count, rows))
    return found
