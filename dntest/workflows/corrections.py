"""Reviewing training rows: a sheet of those behind a cause or the audit, and the list of corrections that results.

The user's data is never edited.
"""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

import pandas as pd

from dntest.core.errors import DntestError
from dntest.core.files import atomic_write
from dntest.data.formats.csv_io import write_csv
from dntest.data.label_files import TRAINING, HumanLabel
from dntest.evaluation.causes.records import REMOVED, Causes
from dntest.pipeline import graph
from dntest.pipeline.project import Project
from dntest.pipeline.steps.causes import ROWS
from dntest.reports import contact_sheet
from dntest.reports.files import CAUSES
from dntest.workflows.last_run import LastRun
from dntest.workflows.sheet import write_files

REMOVED_ROWS = "removed.csv"


def rows_behind(project: Project, cause: int | None) -> pd.DataFrame:
    """Return the training rows of the cause with this number, or without one, those whose labels the audit doubts."""
    remedy = f"Run `dntest run {project.quoted_path}`, or `dvc pull`."
    if not project.spec.searches_training_data:
        raise DntestError("the spec needs `data.train` and a `baseline` for that.")
    found = Causes.read(project.folder / CAUSES, remedy)
    if found.training_data is None:
        raise DntestError(f"the last run did not compare the training data: {found.missing or 'it had no baseline'}.")
    if cause is None and not found.wrong_labels:
        raise DntestError("the audit of the last run found no wrong labels.")
    if cause is not None and not (cause <= len(found.causes) and found.causes[cause - 1].rows):
        listed = "".join(f"\n  {number}. {one.name}" for number, one in enumerate(found.causes, start=1) if one.rows)
        raise DntestError(
            f"no cause with the number {cause} has training rows." + f" These have:{listed}" * bool(listed)
        )
    rows = pd.read_parquet(project.stage_folder(graph.TRAINING_DATA) / ROWS)
    return rows[rows["finding"] == ("audit" if cause is None else found.causes[cause - 1].name)]


def write_review(last_run: LastRun, rows: pd.DataFrame, budget: int, folder: Path | None) -> Path:
    """Write a sheet of the first rows, or for rows that were removed a list of them all. Return its folder."""
    project, artifacts = last_run.project, last_run.artifacts
    folder = folder or _unused(project, "training-{}")
    last_run.require_new_folder(folder)
    with atomic_write(folder) as draft:
        if (rows["kind"] == REMOVED).all():
            write_csv(draft / REMOVED_ROWS, ["file", "label"], rows[["file", "label"]].fillna("").to_numpy())
            return folder
        picks = rows.drop_duplicates("id").head(budget).rename(columns={"id": "case"})
        picks = picks.assign(
            number=range(1, len(picks) + 1), pick=TRAINING, file=picks["file"] if last_run.may_name_files else None
        )
        train = artifacts.split("train")
        if any(pick["case"] not in train.possible_ids(pick["row"]) for _, pick in picks.iterrows()):
            raise DntestError(
                f"the training data has changed since the last run. Run `dntest run {project.quoted_path}`."
            )
        tiles = [contact_sheet.tile(pick, train.original(pick["row"])) for _, pick in picks.iterrows()]
        write_files(last_run, draft, "training", picks.assign(hint=picks["label"]), tiles, "review")
    return folder


def write_corrections(last_run: LastRun, given: Mapping[str, HumanLabel]) -> tuple[Path | None, int]:
    """List the training rows that a sheet relabels or marks invalid. Return the file and their number."""
    info, train = last_run.artifacts.info, last_run.artifacts.split("train").table
    if gone := given.keys() - set(train["case"]):
        raise DntestError(f"{len(gone):,} of the sheet's rows are no longer in the training data. Make a new sheet.")

    def name(label: float) -> str:
        return "" if pd.isna(label) else info.name(label) if info.classes else repr(float(label))

    rows = []
    for case, file, label in train.loc[train["case"].isin(given), ["case", "file", "label"]].itertuples(index=False):
        if given[case].valid is False:
            rows.append([file, "", name(label), "remove"])
        elif isinstance(new := given[case].label, int | float) and name(new) != name(label):
            rows.append([file, name(new), name(label), "relabel"])
    if not rows:
        return None, 0
    write_csv(
        path := _unused(last_run.project, "training-corrections-{}.csv"), ["file", "label", "old_label", "action"], rows
    )
    return path, len(rows)


def _unused(project: Project, pattern: str) -> Path:
    paths = (Path("labelling", project.name, pattern.format(number)) for number in count(1))
    return next(path for path in paths if not path.exists())
