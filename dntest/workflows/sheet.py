"""Write the sheets on which a person labels cases, reviews their labels, or marks them valid or invalid."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dntest.comparison.unlabelled import disagreements_of
from dntest.core.errors import DntestError, suggest
from dntest.core.files import atomic_write, write_text
from dntest.data import label_files
from dntest.data.formats.csv_io import write_csv
from dntest.data.label_files import DECIDING, DOUBTED, PREFIX, HumanLabel
from dntest.evaluation import label_sampling
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.label_doubt import LABEL_DOUBT
from dntest.evaluation.prioritizer_metrics import argsort_desc, priorities
from dntest.evaluation.verdict_records import Verdict
from dntest.reports import contact_sheet
from dntest.reports.contact_sheet import Question, SheetTile
from dntest.reports.files import VERDICT
from dntest.tasks.given_structures import structure_cells
from dntest.workflows import label_studio
from dntest.workflows.label import load_label_store
from dntest.workflows.last_run import LastRun

SHEET, DROPPED, PAGE = "sheet.csv", "dropped.csv", "sheet.html"
COLUMNS = ["number", "label", "valid", "hint", "pick", "file", "case", "version"]
BUDGET, MAX_DECIDING, RANDOM = 100, 600, 0.25


class SheetSummary(NamedTuple):
    folder: Path
    picks: pd.DataFrame
    dropped: int
    by: str | None
    """The prioritizer that ranked the picks, `label_doubt` or `deciding`; or None on a sheet of validity marks."""


def write_sheets(
    last_run: LastRun, suite: str, budget: int | None, by: str | None, fraction: float | None, folder: Path | None
) -> SheetSummary:
    project, cases = last_run.project, last_run.suite(suite).drop_duplicates("case")
    # A suite whose cases take their labels from their sources can only be marked valid or not.
    marking = bool(cases["distance"].notna().all())
    if marking and by:
        raise DntestError(f"the cases of '{suite}' have labels, and are picked at random to be marked. Leave out --by.")
    given = load_label_store(last_run).given
    settled = [
        case for case, one in given.items() if marking or one.label is not None or one.valid is False or one.is_unsure
    ]
    cases = cases.assign(seen=cases["case"].isin(settled), file=cases["file"] if last_run.may_name_files else None)
    is_review = by == LABEL_DOUBT and f"priority.{by}" not in cases
    is_review |= by is None and suite == "test" and bool(cases["label"].notna().all())
    if (marking or is_review) and project.spec.task.has_structure:
        raise DntestError("only a class or a number can be reviewed or marked. Name a suite with unlabelled cases.")
    task: Question
    deciding = None if by or fraction is not None else _undecided(last_run, suite, given)
    needed = deciding and deciding.test.forecast(deciding.is_open)
    budget = budget or min(max(BUDGET, 2 * (needed or 0)), MAX_DECIDING)
    if deciding:
        ids = deciding.cases["case"][deciding.is_open][:budget]
        task, by, left_out = "label", DECIDING, cases[:0]
        picks = cases.set_index("case", drop=False).loc[ids].reset_index(drop=True).assign(pick=DECIDING)
    elif marking:
        task, (picks, left_out) = "mark", _to_mark(cases, budget)
    elif is_review:
        task, by, picks, left_out = "review", LABEL_DOUBT, _to_review(cases, suite, budget), cases[:0]
    else:
        task, (by, picks, left_out) = "label", _to_label(cases, budget, by, fraction)
    if picks.empty and left_out.empty:
        raise DntestError(f"'{suite}' has no case left to {task}. Choose another suite.")

    numbered = (Path("labelling", project.name, f"{suite}-{number}") for number in count(1))
    folder = folder or next(path for path in numbered if not path.exists())
    last_run.require_new_folder(folder)
    picks, left_out = picks.assign(number=range(1, len(picks) + 1)), left_out.assign(number=range(1, len(left_out) + 1))
    left_out["number"] = "D" + left_out["number"].astype(str)
    with atomic_write(folder) as draft:
        side = contact_sheet.MAX_DRAWN_SIDE if project.spec.task.has_positions else contact_sheet.MAX_SIDE
        tiles = [
            contact_sheet.tile(one.case, one.original, side)
            for rows in (picks, left_out[:budget])
            for one in last_run.load_cases(rows)
        ]
        write_files(last_run, draft, suite, picks, tiles, task, deciding)
        if len(left_out):
            write_csv(draft / DROPPED, COLUMNS, _rows(left_out))
    return SheetSummary(folder, picks, len(left_out), by)


def write_files(
    last_run: LastRun,
    folder: Path,
    suite: str,
    picks: pd.DataFrame,
    tiles: Sequence[SheetTile],
    question: Question,
    deciding: Disagreements | None = None,
) -> None:
    """Write the picks as a CSV, as Label Studio's tasks and, if each takes a single answer, as a page."""
    info, cells = last_run.artifacts.info, structure_cells(last_run.artifacts.task())
    write_csv(folder / SHEET, COLUMNS, _rows(picks))
    label_studio.write_project(folder, tiles, question, info.class_names, cells)
    if cells is None:
        spec = last_run.project.path.as_posix()
        write_text(folder / PAGE, contact_sheet.page(spec, suite, info.classes, tiles, question, deciding))


def _undecided(last_run: LastRun, suite: str, given: Mapping[str, HumanLabel]) -> Disagreements | None:
    """Return the disagreements of the suite's first gate that the labels so far do not decide."""
    project, artifacts = last_run.project, last_run.artifacts
    verdict = Verdict.read(project.folder / VERDICT)
    experiment = replace(artifacts.labelled_experiment, digests=verdict.inputs)
    waiting = [
        gate for name in verdict.waiting_for_labels if (gate := project.spec.gates.get(name)) and gate.suite == suite
    ]
    if project.spec.task.has_structure:  # Only a run can judge such a label. Until then its case is just not offered.
        given = {case: one._replace(label=None, is_unsure=True) for case, one in given.items()}
    for gate in waiting:
        found = disagreements_of(experiment, artifacts.cases, gate)
        if found and (found := found.with_answers(given)).test.decision is None and found.is_open.any():
            return found
    if waiting:
        raise DntestError(f"no more labels are needed for now. Run `dntest run {project.quoted_path}`.")
    return None


def _to_label(
    cases: pd.DataFrame, budget: int, by: str | None, fraction: float | None
) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """Return the prioritizer, the picks, and the cases that a filter dropped. Without a ranking, all are random."""
    names: list[str] = [column.removeprefix("priority.") for column in cases if column.startswith("priority.")]
    if by is not None and by not in names:
        raise DntestError(f"the last run has no prioritizer called '{by}'. {suggest(by, names)}")
    if not names:
        cases, names, fraction = cases.assign(**{"priority.random": 0.0}), ["random"], 1
    by, done = by or names[0], cases["label"].notna() | cases["seen"]
    kept, dropped = cases[cases["kept"]], cases[~cases["kept"] & ~done]
    order = label_sampling.choose(
        kept["case"].tolist(),
        priorities(kept, by),
        done[kept.index].to_numpy(bool),
        RANDOM if fraction is None else fraction,
    )
    chosen = list(islice(order, budget))
    picks = kept.iloc[[pick.row for pick in chosen]].assign(pick=[pick.kind for pick in chosen])
    return by, picks, dropped.iloc[argsort_desc(priorities(dropped, by))].assign(pick="dropped")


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
