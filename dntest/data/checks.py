"""The built-in checks on the data. Their names hold a colon, so they cannot clash with the user's."""

from collections.abc import Collection, Iterator, Mapping

import pandas as pd

from dntest.core.console import printable
from dntest.core.errors import format_list
from dntest.data.check_config import COLUMNS, MAX_FILES, BuiltInChecks, Check, Severity, Split
from dntest.data.labels import are_names, folded
from dntest.data.metadata import GROUP_VALUE
from dntest.data.scan import DatasetScan

MAX_LEAKED = 0.01
"""The fraction of the test inputs that may also be training inputs before that fails by default."""
MAX_BACKGROUNDS = 0.1
"""The fraction of the images that may lack a label file before that fails by default. Ultralytics advises 0-10%."""

LABEL_FAULTS = {
    "empty_boxes": ("boxes", "no box is empty", "images have a box without width or height, which is left out"),
    "boxes_outside": ("boxes", "every box lies in its image", "images have a box that reaches outside them"),
    "unknown_classes": (
        "annotations",
        "every box has a class that the data declares",
        "images have a box whose class the data does not declare, which is left out",
    ),
    "wrong_size": (
        "annotations",
        "every label is for its image's size",
        "images have a mask, or boxes, for another size. Were they resized, or rotated (see `data.exif`)?",
    ),
    "other_shapes": (
        "annotations",
        "every shape has an area and a class",
        "images have a point, a line, or a shape without exactly one class, which is left out",
    ),
    "disputed": (
        "annotations",
        "no annotations disagree",
        "inputs have annotations that disagree, and so no label. Delete the wrong ones, or mark one as ground truth",
    ),
    "other_palette": (
        "annotations",
        "each value has the same colour in every mask",
        "masks give a value another colour than the others do, so their values may be other classes. Save all masks "
        "with one palette",
    ),
}
"""What a reader or `TargetFormat.faults` may find: each with its key under `data.checks`, and its two messages."""

Checks = Iterator[tuple[str, Check]]


def input_table(scans: Mapping[Split, DatasetScan]) -> pd.DataFrame:
    tables = [
        scan.table.filter([*COLUMNS, *LABEL_FAULTS, GROUP_VALUE]).assign(split=split) for split, scan in scans.items()
    ]
    if any(are_names(table["label"]) for table in tables):
        tables = [table.astype({"label": "string"}) for table in tables]
    table = pd.concat(tables, ignore_index=True)
    hashed = table["hash"].notna()
    table["duplicate"] = hashed & table.duplicated(["split", "hash"])
    table["in_train"] = hashed & table["hash"].isin(table["hash"][table["split"] == "train"])
    groups = table.reindex(columns=[GROUP_VALUE])[GROUP_VALUE]
    table["has_group"] = groups.notna()
    table["group_in_train"] = groups.notna() & groups.isin(groups[table["split"] == "train"])
    return table.filter([*COLUMNS, *LABEL_FAULTS])


def check_splits(scans: Mapping[Split, DatasetScan], table: pd.DataFrame, severity: BuiltInChecks) -> dict[str, Check]:
    """Return the checks on the splits under `data`. `table` is their `input_table`."""
    checks = [
        *check_files(scans.values(), table, severity),
        *_input_checks(scans["test"], table, severity),
        *_leakage_checks(scans, table, severity.leakage),
        *_split_checks(scans, table, severity.classes),
    ]
    return {f"data:{name}": check for name, check in checks}


def check_files(scans: Collection[DatasetScan], table: pd.DataFrame, severity: BuiltInChecks) -> Checks:
    """Yield the checks that every file and label of some data sets was read. `table` has a row for each input."""
    for fault, (key, if_none, if_any) in LABEL_FAULTS.items():
        if fault in table:
            yield (
                fault,
                _count(table["file"][table[fault].fillna(False).astype(bool)], getattr(severity, key), if_none, if_any),
            )
    if skipped := [printable(file) for scan in scans for file in scan.skipped]:
        problem = "files are left out, since they have no image's suffix, or are labels whose image is missing"
        yield "skipped", _count(skipped, severity.skipped, "", f"{problem}. Convert, restore or move them")
    if listed := [scan for scan in scans if scan.without_label_file is not None and scan.table["label"].notna().any()]:
        are_many = any(len(scan.without_label_file or ()) > MAX_BACKGROUNDS * len(scan.table) for scan in listed)
        files = [file for scan in listed for file in scan.without_label_file or ()]
        problem = "images have no label file, and count as showing no object. If that is right, give each an empty file"
        level = severity.label_files or ("fail" if are_many else "warn")
        yield "label_files", _count(files, level, "every image has a label file", problem)


def _count(files: Collection[str], severity: Severity, if_none: str, if_any: str) -> Check:
    """Return a check that no file offends. `if_any` follows the number of those that do."""
    if not len(files):
        return Check(verdict="pass", reason=if_none, observed=0)
    return Check(verdict=severity, reason=f"{len(files)} {if_any}", observed=len(files), files=[*files][:MAX_FILES])


def _input_checks(test: DatasetScan, table: pd.DataFrame, severity: BuiltInChecks) -> Checks:
    files, is_test, reading = table["file"], table["split"] == "test", test.origin.reading
    if reading.kind == "images":
        problem = "inputs hold NaN or infinity, and were left out"
        yield "finite", _count(files[~table["finite"]], severity.finite, "no input holds NaN or infinity", problem)
    problem = "inputs repeat an earlier one of their split"
    yield (
        "duplicates",
        _count(files[table["duplicate"]], severity.duplicates, "no input stands twice in a split", problem),
    )
    problem = "test inputs have no label, and count in no accuracy"
    yield "labelled", _count(files[is_test & table["label"].isna()], "warn", "every test input has a label", problem)
    if column := reading.group_by:
        problem = f"test inputs have no value for {column}, and count as independent of all others"
        yield (
            "groups",
            _count(files[is_test & ~table["has_group"]], "warn", f"every test input has a value for {column}", problem),
        )
    if reading.unreadable == "skip":  # Otherwise the scan has stopped at such an input.
        what = "empty texts" if reading.kind == "texts" else "unreadable files"
        yield "readable", _count(files[~table["readable"]], "warn", f"there are no {what}", f"{what} were skipped")
    if reading.exif == "ignore":
        problem = "files ask to be rotated, which is ignored, as Keras and torchvision do; see `data.exif`"
        yield "exif", _count(files[table["turned"]], "warn", "no file asks to be rotated", problem)


def _leakage_checks(scans: Mapping[Split, DatasetScan], table: pd.DataFrame, stated: Severity | None) -> Checks:
    if "train" not in scans:
        return
    test = table[table["split"] == "test"]
    severity = stated or ("fail" if test["in_train"].mean() > MAX_LEAKED else "warn")
    problem = (
        "test inputs are also in the training data, where a model that memorises hides its drop. Remove them there"
    )
    yield "leakage", _count(test["file"][test["in_train"]], severity, "no test input is in the training data", problem)
    if not (column := scans["test"].origin.reading.group_by):
        return
    if GROUP_VALUE not in scans["train"].table:
        reason = f"the training data has no column {column}, so a group that lies in both splits would go unseen"
        yield "group_leakage", Check(verdict="warn", reason=reason)
        return
    apart = f"no {column} is in both the training and the test data"
    problem = f"test inputs share their {column} with the training data, which is a leak that flatters the model"
    leaked = test["file"][test["group_in_train"]]
    yield "group_leakage", _count(leaked, stated or "warn", apart, f"{problem}. Split the data by {column}")


def _split_checks(scans: Mapping[Split, DatasetScan], table: pd.DataFrame, severity: Severity) -> Checks:
    """Yield the checks that no split is empty, or lacks a class that a folder or another split has."""
    folders = {name for scan in scans.values() for name in scan.origin.class_folders if are_names(table["label"])}
    classes = {*table["label"].dropna(), *folders}
    for split in scans:
        labels = table["label"][table["split"] == split]
        if split != "test":  # Without test inputs, the run has stopped.
            verdict, state = ("pass", "has inputs") if len(labels) else ("fail", "is empty")
            yield f"{split}_size", Check(verdict=verdict, reason=f"the {split} split {state}", observed=len(labels))
        if labels.isna().all() or pd.api.types.is_float_dtype(labels) or not (folders or len(scans) > 1):
            continue
        # Cat and cat may be one class. The preflight, which knows the model, decides that.
        spellings = {folded(str(label)) for label in labels.dropna().unique()}
        if missing := sorted(label for label in classes if folded(str(label)) not in spellings):
            reason = f"the {split} split has no input of class {format_list(missing)}"
            yield (
                f"{split}_classes",
                Check(verdict=severity, reason=f"{reason}; `data.checks.classes: warn` allows that"),
            )
        else:
            yield f"{split}_classes", Check(verdict="pass", reason=f"the {split} split has every class")
