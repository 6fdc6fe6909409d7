"""Import a sheet's labels into the spec's labels file, which no stage writes."""

import re
from pathlib import Path
from typing import NamedTuple

from dntest.comparison.experiment import TESTED
from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, write_text
from dntest.core.yaml import Document, inline_yaml
from dntest.data import label_files
from dntest.data.formats.csv_io import CsvTable, update_csv
from dntest.data.info import DatasetInfo
from dntest.data.label_files import DOUBTED, PREFIX, HumanLabel, LabelFile, case_lines, conflicts, merge_labels
from dntest.evaluation.cases import rows_for_model
from dntest.pipeline.dvc import root_stage
from dntest.pipeline.project import Project
from dntest.spec.loading import read_document
from dntest.tasks.given_structures import structure_cells
from dntest.workflows import label_studio
from dntest.workflows.last_run import LastRun

SAVE = re.compile(r"(?P<sheet>.+-[0-9a-f]{6})-(?P<time>\d{8}T\d{6})\.csv")
"""Matches the name of a file that the labelling page saved."""


class ImportSummary(NamedTuple):
    file: Path
    added: int
    changed: int
    cleared: int
    total: int
    elsewhere: int
    """Number of the sheet's cases that are not in the last run."""
    left_empty: int
    """Number of the sheet's empty rows whose cases have an answer in the labels file."""
    named_in_spec: bool = False
    """Whether this import added the key `labels` to the spec."""


def read_answers(last_run: LastRun, path: Path) -> tuple[LabelFile, list[int]]:
    """Read a sheet, a save of its page, or Label Studio's export. Also return the tasks whose annotations disagree."""
    artifacts = last_run.artifacts
    if not path.exists():
        raise DntestError(f"{path} does not exist. If a browser saved it, look in the folder of your downloads.")
    if path.suffix.lower() == ".json":
        sheet, disputed = label_studio.read_export(path, cells := structure_cells(artifacts.task()))
        return label_files.parse_labels(sheet, artifacts.info.classes, cells.read if cells else None), disputed
    if own := SAVE.fullmatch(path.name):
        saves = filter(None, (SAVE.fullmatch(file.name) for file in path.parent.iterdir()))
        if (latest := max(save[0] for save in saves if save["sheet"] == own["sheet"])) != path.name:
            raise DntestError(
                f"{path.with_name(latest)} is a later save of the same sheet. Import that. If the two are from "
                "different browsers, rename this one first."
            )
    return artifacts.read_labels(path), []


def import_labels(last_run: LastRun, filled: LabelFile, overwrite: bool) -> ImportSummary:
    """Import all of a sheet's labels or, if any is in conflict, none."""
    with locked(_labels_path(last_run.project)):
        summary = _merge_labels(last_run, filled, overwrite)
    return summary._replace(named_in_spec=_name_in_spec(last_run.project, summary.file))


def _merge_labels(last_run: LastRun, filled: LabelFile, overwrite: bool) -> ImportSummary:
    project, info, path = last_run.project, last_run.artifacts.info, filled.sheet.path
    sheet, old, _ = load_label_store(last_run)
    if not (filled.given or filled.cleared):
        remedy = "Fill in its column 'label' or 'valid', and save it as CSV."
        if path.suffix.lower() == ".json":
            remedy = "Annotate its tasks in Label Studio, with one ground truth where people disagree, and export them."
        raise DntestError(f"{path} holds no label. {remedy}")
    new = filled.given | {case: row for case, row in filled.cleared.items() if case in old}
    cases = rows_for_model(last_run.cases, TESTED)
    own = cases[cases["label"].notna() & cases["case"].isin(new) & cases.reindex(columns=["pick"])["pick"].isna()]
    problems = [
        f"{path}:{new[case].line}: the data itself labels this case"
        + (
            ". Correct it there."
            if project.spec.task.has_structure
            else f" '{info.name(label)}'. Correct it there, or on a sheet of `--by label_doubt`; or if a generator "
            "changed its class, write no under `valid`."
        )
        for case, label in zip(own["case"], own["label"], strict=True)
        if new[case].label not in (None, label) and new[case].pick != DOUBTED
    ]

    def show(given: HumanLabel) -> str:
        cells = [f"{column} '{text[:80]}'" for column, text in _cells(given, info).items() if text]
        return ", ".join(cells) or "a cleared answer"

    problems += [
        f"{path}:{given.line}: {show(given)} conflicts with {show(old[case])} at {sheet.path}:{old[case].line}. "
        "If the sheet is right, add --overwrite."
        for case, given in new.items()
        if case in old and _takes_back(old[case], given) and not overwrite
    ]
    if problems:
        raise DntestError(format_list(problems, limit=50, separator="\n"))

    def updated(stored: HumanLabel, given: HumanLabel) -> HumanLabel:
        both = merge_labels(stored, given)
        return given._replace(line=both.line, pick=both.pick) if overwrite else both

    changed = {case: row for case in new if case in old and (row := updated(old[case], new[case])) != old[case]}
    added = {case: given for case, given in new.items() if case not in old}
    _with_labels_key(project.path, sheet.path)  # A spec that cannot be edited is found before anything is written.
    if added or changed:
        rows: dict[str, dict[str, object]] = {
            case: {**_cells(given, info), "pick": given.pick, "version": label_files.VERSION}
            for case, given in added.items()
        }
        for case, given in changed.items():
            rows[case] = {**_cells(given, info), **({"pick": DOUBTED} if given.pick == DOUBTED else {})}
        lines = case_lines(sheet, rows)  # A case that was cleared has kept its line, with the user's own columns.
        unlisted = rows.keys() - lines.values()
        appended = [{"case": PREFIX + case, **row} for case, row in rows.items() if case in unlisted]
        update_csv(sheet, {line: rows[case] for line, case in lines.items()}, appended, label_files.COLUMNS)
    cleared = len(new) - len(filled.given)
    return ImportSummary(
        sheet.path,
        len(added),
        len(changed) - cleared,
        cleared,
        total=len(old) + len(added) - cleared,
        elsewhere=len(filled.given.keys() - set(cases["case"])),
        left_empty=len({*case_lines(filled.sheet, old).values()} - new.keys()),
    )


def _takes_back(stored: HumanLabel, given: HumanLabel) -> bool:
    """Return whether a row says otherwise than the stored one, and does not just add to it."""
    if given.label is None and given.valid is None:
        return not (given.is_unsure and stored.is_unsure)
    return conflicts(stored, given) or (stored.valid is False and given.valid is None)


def _cells(given: HumanLabel, info: DatasetInfo) -> dict[str, str]:
    label = given.label
    if label is not None and not isinstance(label, str):
        label = info.name(label) if info.classes else repr(label)
    valid = {None: label_files.UNSURE * given.is_unsure, True: "yes", False: "no"}[given.valid]
    return {"label": label or "", "valid": valid}


def load_label_store(last_run: LastRun) -> LabelFile:
    path = _labels_path(last_run.project)
    if last_run.project.spec.labels:
        last_run.project.require_files(["labels"])
    if not path.exists():
        return LabelFile(CsvTable(path, label_files.COLUMNS, {}), {}, {})
    return last_run.artifacts.read_labels(path)


def _labels_path(project: Project) -> Path:
    path = Path(project.spec.labels or f"labels/{project.name}.csv")
    if path.resolve().is_relative_to(project.folder.resolve()):
        raise DntestError(f"labels: {project.folder} belongs to the stages, which rewrite it. Name another file.")
    return path


def _name_in_spec(project: Project, labels: Path) -> bool:
    """Add `labels` to the spec if it lacks that key, and return whether it was added.

    With the file named in the spec, a reviewer sees it, and renaming the spec loses no labels.
    """
    with locked(project.path):
        if text := _with_labels_key(project.path, labels):
            write_text(project.path, text)
            root_stage.refresh(Project.open(project.path, import_plugins=True))
    return text is not None


def _with_labels_key(spec: Path, labels: Path) -> str | None:
    """Return the spec's text with the key `labels` added, or None if it has that key by now."""
    if (document := read_document(spec)).get("labels"):
        return None
    text, line = spec.read_bytes().decode(), f"labels: {inline_yaml(labels.as_posix())}"
    newline = "\r\n" if "\r\n" in text else "\n"
    extended = text.rstrip("\r\n") + 2 * newline + line + newline
    try:
        is_intact = Document.parse("", extended).content == document.content | {"labels": labels.as_posix()}
    except DntestError:
        is_intact = False
    if not is_intact:
        raise DntestError(f"add `{line}` to {spec}, and run this again.")
    return extended
