"""The labelling loop: a sheet goes out, and its labels come back into a file that no stage owns."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dntest.data import label_files
from dntest.data.label_files import PREFIX, Given, LabelFile, conflicts, merged, read_labels
from dntest.data.sheets import Sheet, write_sheet
from dntest.errors import DntestError, listing, suggest
from dntest.evaluation import sampling
from dntest.evaluation.ranking import priorities, ranked
from dntest.evaluation.selection import of_model
from dntest.pipeline import attachment
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.stages import inline_yaml
from dntest.pipeline.stored import Stored
from dntest.records import staged, write_text
from dntest.reports import contact
from dntest.spec.document import Document

SHEET, DROPPED, PAGE = "sheet.csv", "dropped.csv", "sheet.html"
COLUMNS = ["number", "label", "valid", "prediction", "hint", "pick", "file", "case", "version"]


class Written(NamedTuple):
    folder: Path
    picks: pd.DataFrame
    dropped: int
    by: str | None
    """None on a sheet for validity marks alone."""


class Taken(NamedTuple):
    file: Path
    added: int
    changed: int
    total: int
    elsewhere: int
    """How many of the sheet's cases the last run does not have."""
    named_in_spec: bool
    """Whether the spec was given its `labels` just now."""


def write_sheets(stored: Stored, suite: str, budget: int, by: str | None, share: float, folder: Path | None) -> Written:
    project, cases = stored.project, stored.suite(suite).drop_duplicates("case")
    cases = cases.assign(seen=cases["case"].isin(_lasting(stored).given))
    # A suite whose cases take their labels from their sources can only be marked valid or not.
    marking = bool(cases["distance"].notna().all())
    by = None if marking else _prioritizer(cases, by)
    picks, apart = _to_mark(cases, budget) if by is None else _to_label(cases, budget, by, share)
    if picks.empty and apart.empty:
        raise DntestError(f"'{suite}' has no case left to {'mark' if marking else 'label'}. Choose another suite.")

    numbered = (Path("labelling", project.name, f"{suite}-{number}") for number in count(1))
    folder = folder or next(path for path in numbered if not path.exists())
    stored.require_new_folder(folder)
    picks, apart = picks.assign(number=range(1, len(picks) + 1)), apart.assign(number=range(1, len(apart) + 1))
    apart["number"] = "D" + apart["number"].astype(str)
    with staged(folder) as draft:
        write_sheet(draft / SHEET, COLUMNS, _rows(picks))
        if len(apart):
            write_sheet(draft / DROPPED, COLUMNS, _rows(apart))
        shown, aside = [
            [contact.tile(one.case, one.inputs[0]) for one in stored.fetch(rows)] for rows in (picks, apart[:budget])
        ]
        write_text(
            draft / PAGE, contact.page(suite, stored.workspace.layout.classes, shown, aside, len(apart), marking)
        )
    return Written(folder, picks, len(apart), by)


def _prioritizer(cases: pd.DataFrame, by: str | None) -> str:
    names: list[str] = [column.removeprefix("priority.") for column in cases if column.startswith("priority.")]
    if not names:
        raise DntestError("the last run ranked nothing. Add `doubt: {method: dissent}` under `prioritizers`.")
    if by is not None and by not in names:
        raise DntestError(f"the last run has no prioritizer called '{by}'. {suggest(by, names)}")
    return by or names[0]


def _to_label(cases: pd.DataFrame, budget: int, by: str, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    done = cases["label"].notna() | cases["seen"]
    kept, dropped = cases[cases["kept"]], cases[~cases["kept"] & ~done]
    order = sampling.choose(kept["case"].tolist(), priorities(kept, by), done[kept.index].to_numpy(bool), share)
    chosen = list(islice(order, budget))
    picks = kept.iloc[[pick.row for pick in chosen]].assign(pick=[pick.kind for pick in chosen])
    return picks, dropped.iloc[ranked(priorities(dropped, by))].assign(pick="dropped")


def _to_mark(cases: pd.DataFrame, budget: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """At random, kept and dropped alike, so that no filter has a say in the sample that judges it."""
    left = cases[~cases["seen"]]
    return left.iloc[sampling.by_lot(left["case"].tolist())[:budget]].assign(pick="marking"), left[:0]


def _rows(cases: pd.DataFrame) -> Iterator[list[object]]:
    for _, case in cases.iterrows():
        prediction = case.get("prediction_name", case["prediction"])
        row = (
            case["number"],
            None,
            None,
            prediction,
            case.get("hint"),
            case["pick"],
            case["file"],
            PREFIX + case["case"],
        )
        yield [*(None if pd.isna(cell) else cell for cell in row), label_files.VERSION]


def take_labels(stored: Stored, path: Path, overwrite: bool) -> Taken:
    """Takes all of a sheet's labels, or none."""
    project, layout = stored.project, stored.workspace.layout
    new, (sheet, old) = read_labels(path, layout.classes).given, _lasting(stored)
    if not new:
        raise DntestError(f"{path} holds no label. Fill in its column 'label' or 'valid', and save it as CSV.")
    cases = of_model(stored.cases, TESTED)
    own = cases[cases["label"].notna() & cases["case"].isin(new) & cases.reindex(columns=["pick"])["pick"].isna()]
    faults = [
        f"{path}:{new[case].line}: the data itself labels this case '{layout.name(label)}'. Correct it there; "
        "or if a generator changed its class, write no under `valid`."
        for case, label in zip(own["case"], own["label"], strict=True)
        if new[case].label not in (None, label)
    ]

    def cells(given: Given) -> dict[str, str]:
        label = "" if given.label is None else layout.name(given.label) if layout.classes else repr(given.label)
        return {"label": label, "valid": {None: "", True: "yes", False: "no"}[given.valid]}

    def said(given: Given) -> str:
        return ", ".join(f"{column} '{text}'" for column, text in cells(given).items() if text)

    faults += [
        f"{path}:{given.line}: {said(given)} conflicts with {said(old[case])} at {sheet.path}:{old[case].line}. "
        "If the sheet is right, add --overwrite."
        for case, given in new.items()
        if case in old and conflicts(old[case], given) and not overwrite
    ]
    if faults:
        raise DntestError(listing(faults, most=50, separator="\n"))

    sheet = sheet.widened(label_files.COLUMNS)
    rows = dict(sheet.rows)
    changed = [both for case in new if case in old and (both := merged(old[case], new[case])) != old[case]]
    for given in changed:
        rows[given.line] = sheet.row(cells(given), rows[given.line])
    added = [
        sheet.row({"case": PREFIX + case, **cells(given), "pick": given.pick, "version": label_files.VERSION})
        for case, given in new.items()
        if case not in old
    ]
    spec_text = None if project.spec.labels else _with_labels_key(project, sheet.path)
    if added or changed:
        write_sheet(sheet.path, sheet.header, [*rows.values(), *added])
    if spec_text:
        write_text(project.path, spec_text)
        attachment.refresh(Project.open(project.path, import_plugins=True))
    elsewhere = len(new.keys() - set(cases["case"]))
    return Taken(sheet.path, len(added), len(changed), len(old) + len(added), elsewhere, bool(spec_text))


def _lasting(stored: Stored) -> LabelFile:
    project = stored.project
    path = Path(project.spec.labels or f"labels/{project.name}.csv")
    if path.resolve().is_relative_to(project.folder.resolve()):
        raise DntestError(f"labels: {project.folder} belongs to the stages, which rewrite it. Name another file.")
    if not path.exists():
        return LabelFile(Sheet(path, label_files.COLUMNS, {}), {})
    return read_labels(path, stored.workspace.layout.classes)


def _with_labels_key(project: Project, labels: Path) -> str:
    """The spec names the file, so that a reviewer sees it, and so that renaming the spec loses nothing."""
    text, line = project.path.read_bytes().decode(), f"labels: {inline_yaml(labels.as_posix())}"
    newline = "\r\n" if "\r\n" in text else "\n"
    extended = text.rstrip("\r\n") + 2 * newline + line + newline
    try:
        sound = Document.parse("", extended).content == project.document.content | {"labels": labels.as_posix()}
    except DntestError:
        sound = False
    if not sound:
        raise DntestError(f"add `{line}` to {project.path}, and run this again.")
    return extended
