"""Import a sheet's labels into the spec's labels file, which no stage writes."""

from pathlib import Path
from typing import NamedTuple

from dntest.comparison.experiment import TESTED
from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, write_text
from dntest.core.yaml import Document
from dntest.data import label_files
from dntest.data.formats.csv import CsvTable, update_csv
from dntest.data.label_files import (
    DOUBTED,
    PREFIX,
    HumanLabel,
    LabelFile,
    case_lines,
    conflicts,
    merge_labels,
    read_labels,
)
from dntest.evaluation.cases import rows_for_model
from dntest.pipeline.dvc import root_stage
from dntest.pipeline.dvc.stages import inline_yaml
from dntest.pipeline.project import Project
from dntest.spec.loading import read_document
from dntest.workflows.last_run import LastRun


class ImportSummary(NamedTuple):
    file: Path
    added: int
    changed: int
    total: int
    elsewhere: int
    """Number of the sheet's cases that are not in the last run."""
    named_in_spec: bool = False
    """Whether this import added the key `labels` to the spec."""


def import_labels(last_run: LastRun, path: Path, overwrite: bool) -> ImportSummary:
    """Import all of a sheet's labels or, if any is in conflict, none."""
    with locked(_labels_path(last_run.project)):
        summary = _merge_labels(last_run, path, overwrite)
    return summary._replace(named_in_spec=_name_in_spec(last_run.project, summary.file))


def _merge_labels(last_run: LastRun, path: Path, overwrite: bool) -> ImportSummary:
    project, info = last_run.project, last_run.artifacts.info
    new, (sheet, old) = read_labels(path, info.classes).given, load_label_store(last_run)
    if not new:
        raise DntestError(f"{path} holds no label. Fill in its column 'label' or 'valid', and save it as CSV.")
    cases = rows_for_model(last_run.cases, TESTED)
    own = cases[cases["label"].notna() & cases["case"].isin(new) & cases.reindex(columns=["pick"])["pick"].isna()]
    problems = [
        f"{path}:{new[case].line}: the data itself labels this case '{info.name(label)}'. Correct it there, or on a "
        "sheet of `--by label_doubt`; or if a generator changed its class, write no under `valid`."
        for case, label in zip(own["case"], own["label"], strict=True)
        if new[case].label not in (None, label) and new[case].pick != DOUBTED
    ]

    def cells(given: HumanLabel) -> dict[str, str]:
        label = "" if given.label is None else info.name(given.label) if info.classes else repr(given.label)
        return {"label": label, "valid": {None: "", True: "yes", False: "no"}[given.valid]}

    def show(given: HumanLabel) -> str:
        return ", ".join(f"{column} '{text}'" for column, text in cells(given).items() if text)

    problems += [
        f"{path}:{given.line}: {show(given)} conflicts with {show(old[case])} at {sheet.path}:{old[case].line}. "
        "If the sheet is right, add --overwrite."
        for case, given in new.items()
        if case in old and conflicts(old[case], given) and not overwrite
    ]
    if problems:
        raise DntestError(format_list(problems, limit=50, separator="\n"))

    changed = {case: both for case in new if case in old and (both := merge_labels(old[case], new[case])) != old[case]}
    added = [
        {"case": PREFIX + case, **cells(given), "pick": given.pick, "version": label_files.VERSION}
        for case, given in new.items()
        if case not in old
    ]
    _with_labels_key(project.path, sheet.path)  # A spec that cannot be edited is found before anything is written.
    if added or changed:
        corrections = {
            line: cells(changed[case]) | ({"pick": DOUBTED} if changed[case].pick == DOUBTED else {})
            for line, case in case_lines(sheet, changed).items()
        }
        update_csv(sheet, corrections, added, label_files.COLUMNS)
    elsewhere = len(new.keys() - set(cases["case"]))
    return ImportSummary(sheet.path, len(added), len(changed), len(old) + len(added), elsewhere)


def load_label_store(last_run: LastRun) -> LabelFile:
    path = _labels_path(last_run.project)
    if last_run.project.spec.labels:
        last_run.project.require_files(["labels"])
    if not path.exists():
        return LabelFile(CsvTable(path, label_files.COLUMNS, {}), {})
    return read_labels(path, last_run.artifacts.info.classes)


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
