"""Select cases from the table of cases, for reports and for the steps that inspect errors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Mask
from dntest.core.seeding import hash_uniform
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.error_kinds import MISSED, MISTAKES
from dntest.evaluation.prioritizer_metrics import argsort_desc
from dntest.evaluation.verdict_records import ClassChange

MAX_BROKEN = 12
MAX_CLASSES = 5
FEW_CASES = 10
MAX_PAIRS = 3
PAIR_CASES = 3
NONE = pd.DataFrame(columns=["suite", "position"])
JUDGED = ("suite", "case", "kept", "error")
"""The columns that every choice among the errors reads."""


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

    `error` is true for a newly broken case, and false for a newly fixed one. Where a case can have several mistakes,
    one that both models get wrong is broken if it has more of them, and fixed if it has fewer. `added` says how many.
    """
    columns = ["suite", "position", "case", "prediction", "confidence", "error", MISTAKES, MISSED]
    baseline = rows_for_model(cases, "baseline").filter(columns)
    both = rows_for_model(cases, "tested").merge(baseline, on=["suite", "position", "case"], suffixes=("", "_baseline"))
    broken, fixed = newly_broken_and_fixed(
        both, both.filter(like="_baseline").rename(columns=lambda name: name.removesuffix("_baseline"))
    )
    if MISTAKES in both:
        both["added"] = both[MISTAKES] - both[f"{MISTAKES}_baseline"]
    return both.assign(error=broken)[both["kept"].to_numpy(dtype=bool) & (broken | fixed)]


def newly_broken_and_fixed(tested: pd.DataFrame, baseline: pd.DataFrame) -> tuple[Mask, Mask]:
    """Return which cases got worse and which got better, from both models' rows on the same cases.

    A case that misses more than it did is never fixed, however many other mistakes it has shed.
    """
    now, before = (one["error"].fillna(False).to_numpy(dtype=bool) for one in (tested, baseline))
    added, missed = ((tested[one] - baseline[one]).to_numpy() if one in tested else 0 for one in (MISTAKES, MISSED))
    return now & (~before | (added > 0)), before & (~now | (added < 0)) & (missed <= 0)


def changes_on(table: CaseTable, suite: str, filters: list[str] | None = None) -> pd.DataFrame:
    """Return the `changes` of a suite. With `filters`, only those decide which cases are kept."""
    columns = [
        *JUDGED,
        "model",
        "prediction",
        "confidence",
        MISTAKES,
        MISSED,
        *(f"filter.{name}.kept" for name in filters or ()),
    ]
    cases = table.read([suite], ("tested", "baseline"), columns)
    return changes(cases if filters is None else cases.assign(kept=kept_by(cases, filters)))


def top_errors(table: CaseTable, by: str, count: int) -> pd.DataFrame:
    """Return the kept errors that rank highest by a column, from each suite in turn."""
    return interleave_suites(table.read(columns=[*JUDGED, by], select=kept_errors), by).head(count)


def newly_broken(table: CaseTable) -> pd.DataFrame:
    """Return the errors that the baseline gets right and about which the tested model is most confident.

    Where a case can have several mistakes, they are those that gained most.
    """
    broken = [kept_errors(changes_on(table, suite)) for suite in table.suites("baseline")]
    by = "added" if MISTAKES in table.columns else "confidence"
    return interleave_suites(pd.concat(broken, ignore_index=True), by).head(MAX_BROKEN) if broken else NONE


def worst_classes(table: CaseTable, suites: list[str]) -> list[ClassChange]:
    """Return the classes whose accuracy fell most, on suites that both models share."""
    keys = ["suite", "label_name", "model"]

    def counted(rows: pd.DataFrame) -> pd.DataFrame:
        judged = rows[rows["kept"] & rows["error"].notna()].astype({"error": float})
        return judged.groupby(keys)["error"].agg(["sum", "size"]).reset_index()

    counts = table.read(suites, ("tested", "baseline"), [*keys, "kept", "error"], counted).groupby(keys).sum()
    if counts.empty:
        return []
    accuracy, sizes = 1 - (counts["sum"] / counts["size"]).unstack(), counts["size"].unstack()
    drops = accuracy["baseline"] - accuracy["tested"]
    return [
        ClassChange(
            suite=key[0],
            name=key[1],
            cases=sizes["tested"][key],
            taken_for=_taken_for(table, *key),
            **accuracy.loc[key],
        )
        for key in drops[drops > 0].nlargest(MAX_CLASSES).index
    ]


def _taken_for(table: CaseTable, suite: str, label: str) -> str | None:
    """Return the prediction that most of a class's errors share, if there is one."""
    columns = ["kept", "error", "label_name", "prediction_name"]
    errors = table.read(
        [suite], columns=columns, select=lambda rows: kept_errors(rows[rows["label_name"].isin([label])])
    )
    counts = errors["prediction_name"].value_counts()
    return str(counts.index[0]) if len(counts) and counts.iloc[0] > max(2, counts.sum() / 2) else None


def worst_structure_classes(metrics: Mapping[str, Any], metric: str) -> list[ClassChange]:
    """Return the classes whose value of a metric fell most, from the content of `metrics.json`."""
    found = [
        ClassChange(suite=suite, name=name, cases=own["cases"], tested=own[metric], baseline=before[metric])
        for suite in metrics["changes"]
        for name, own in metrics.get("classes", {}).get(suite, {}).items()
        if (before := metrics["baseline"].get("classes", {}).get(suite, {}).get(name)) and before[metric] > own[metric]
    ]
    # A class of one or two cases can lose everything by chance, and must not crowd out the others.
    return sorted(found, key=lambda one: (one.tested - one.baseline) * one.cases / (one.cases + FEW_CASES))[
        :MAX_CLASSES
    ]


class Confusion(NamedTuple):
    label: str
    prediction: str
    errors: int
    rows: dict[str, pd.DataFrame]
    """A few examples each: the `wrong` cases, and correct cases of the `label` and of the `prediction` class."""


def confusions(table: CaseTable) -> list[Confusion]:
    """Return the most frequent pairs of true and predicted class among the errors."""
    if "label_name" not in table.columns:
        return []

    def first_right(rows: pd.DataFrame) -> pd.DataFrame:
        right = rows[rows["kept"] & ~rows["error"].fillna(True)]
        return right.drop_duplicates("case").groupby("label_name").head(PAIR_CASES)

    columns = [*JUDGED, "label_name", "prediction_name", "confidence"]
    errors, right = (table.read(columns=columns, select=one) for one in (kept_errors, first_right))
    errors, right = errors.drop_duplicates("case"), right.drop_duplicates("case")
    counts = errors.groupby(["label_name", "prediction_name"]).size().sort_values(ascending=False, kind="stable")
    found = []
    for (label, prediction), count in counts.head(MAX_PAIRS).items():
        wrong = errors[(errors["label_name"] == label) & (errors["prediction_name"] == prediction)]
        rows = {"wrong": interleave_suites(wrong, "confidence").head(PAIR_CASES)}
        for side, name in (("label", label), ("prediction", prediction)):
            rows[side] = right[right["label_name"] == name].head(PAIR_CASES)
        found.append(Confusion(label, prediction, count, rows))
    return found
