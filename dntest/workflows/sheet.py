"""Write the sheets on which a person labels cases, reviews their labels, or marks them valid or invalid."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dntest.core.errors import DntestError, suggest
from dntest.core.files import atomic_write, write_text
from dntest.data import label_files
from dntest.data.formats.csv import write_csv
from dntest.data.label_files import DOUBTED, PREFIX
from dntest.evaluation import label_sampling
from dntest.evaluation.label_doubt import LABEL_DOUBT
from dntest.evaluation.ranking import argsort_desc, priorities
from dntest.reports import contact_sheet
from dntest.workflows.label import load_label_store
from dntest.workflows.last_run import LastRun

SHEET, DROPPED, PAGE = "sheet.csv", "dropped.csv", "sheet.html"
COLUMNS = ["number", "label", "valid", "hint", "pick", "file", "case", "version"]


class SheetSummary(NamedTuple):
    folder: Path
    picks: pd.DataFrame
    dropped: int
    by: str | None
    """The prioritizer that ranked the picks, or `label_doubt`, or None on a sheet that only asks for validity marks."""


def write_sheets(
    last_run: LastRun, suite: str, budget: int, by: str | None, fraction: float, folder: Path | None
) -> SheetSummary:
    project, cases = last_run.project, last_run.suite(suite).drop_duplicates("case")
    # A suite whose cases take their labels from their sources can only be marked valid or not.
    marking = bool(cases["distance"].notna().all())
    if marking and by:
        raise DntestError(f"the cases of '{suite}' have labels, and are picked at random to be marked. Leave out --by.")
    given = load_label_store(last_run).given
    settled = [case for case, one in given.items() if marking or one.label is not None or one.valid is False]
    cases = cases.assign(seen=cases["case"].isin(settled), file=cases["file"] if last_run.may_name_files else None)
    is_review = by == LABEL_DOUBT and f"priority.{by}" not in cases
    if marking:
        task, (picks, left_out) = "mark", _to_mark(cases, budget)
    elif is_review or (by is None and suite == "test" and cases["label"].notna().all()):
        task, by, picks, left_out = "review", LABEL_DOUBT, _to_review(cases, suite, budget), cases[:0]
    else:
        by = _prioritizer(cases, by)
        task, (picks, left_out) = "label", _to_label(cases, budget, by, fraction)
    if picks.empty and left_out.empty:
        raise DntestError(f"'{suite}' has no case left to {task}. Choose another suite.")

    numbered = (Path("labelling", project.name, f"{suite}-{number}") for number in count(1))
    folder = folder or next(path for path in numbered if not path.exists())
    last_run.require_new_folder(folder)
    picks, left_out = picks.assign(number=range(1, len(picks) + 1)), left_out.assign(number=range(1, len(left_out) + 1))
    left_out["number"] = "D" + left_out["number"].astype(str)
    with atomic_write(folder) as draft:
        write_csv(draft / SHEET, COLUMNS, _rows(picks))
        if len(left_out):
            write_csv(draft / DROPPED, COLUMNS, _rows(left_out))
        shown, left_out_tiles = [
            [contact_sheet.tile(one.case, one.inputs[0]) for one in last_run.load_cases(rows)]
            for rows in (picks, left_out[:budget])
        ]
        write_text(
            draft / PAGE,
            contact_sheet.page(
                project.path.as_posix(),
                suite,
                last_run.artifacts.info.classes,
                shown,
                left_out_tiles,
                len(left_out),
                task,
            ),
        )
    return SheetSummary(folder, picks, len(left_out), by)


def _prioritizer(cases: pd.DataFrame, by: str | None) -> str:
    names: list[str] = [column.removeprefix("priority.") for column in cases if column.startswith("priority.")]
    if not names:
        raise DntestError("the last run ranked nothing. Add `doubt: {method: dissent}` under `prioritizers`.")
    if by is not None and by not in names:
        raise DntestError(f"the last run has no prioritizer called '{by}'. {suggest(by, names)}")
    return by or names[0]


def _to_label(cases: pd.DataFrame, budget: int, by: str, fraction: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    done = cases["label"].notna() | cases["seen"]
    kept, dropped = cases[cases["kept"]], cases[~cases["kept"] & ~done]
    order = label_sampling.choose(
        kept["case"].tolist(), priorities(kept, by), done[kept.index].to_numpy(bool), fraction
    )
    chosen = list(islice(order, budget))
    picks = kept.iloc[[pick.row for pick in chosen]].assign(pick=[pick.kind for pick in chosen])
    return picks, dropped.iloc[argsort_desc(priorities(dropped, by))].assign(pick="dropped")


def _to_review(cases: pd.DataFrame, suite: str, budget: int) -> pd.DataFrame:
    """Pick the test cases whose given labels are doubted most."""
    if suite != "test" or LABEL_DOUBT not in cases:
        raise DntestError(f"only the suite 'test' has `{LABEL_DOUBT}`, after a run of this version of dntest.")
    return cases[~cases["seen"]].dropna(subset=LABEL_DOUBT).nlargest(budget, LABEL_DOUBT).assign(pick=DOUBTED)


def _to_mark(cases: pd.DataFrame, budget: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pick cases at random, kept and dropped alike, so that no filter biases the sample on which it is evaluated."""
    left = cases[~cases["seen"]]
    return left.iloc[label_sampling.hash_order(left["case"].tolist())[:budget]].assign(pick="marking"), left[:0]


def _rows(cases: pd.DataFrame) -> Iterator[list[object]]:
    for _, case in cases.iterrows():
        # There is no prediction, since a person who saw it would label in the model's favour.
        shown = [None if pd.isna(cell) else cell for cell in (case.get("hint"), case["pick"], case["file"])]
        yield [case["number"], None, None, *shown, PREFIX + case["case"], label_files.VERSION]
