"""Manifests: tables that list inputs with their labels and metadata, as CSV, JSON Lines or Parquet."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dntest.core.errors import DntestError, format_list, short_message, suggest
from dntest.data.formats.csv_io import CsvTable, read_csv, read_text, require_table_size
from dntest.data.formats.headerless import read_headerless
from dntest.data.formats.image_folder import (
    IMAGE_SUFFIXES,
    SPLIT_NAMES,
    USUAL_SPLITS,
    FileList,
    Location,
    choose_split,
    is_hidden,
    with_label_map,
)

if TYPE_CHECKING:
    import pandas as pd

ID_COLUMNS = ("id", "caseid", "sampleid", "exampleid", "rowid", "imageid", "uid", "uuid", "key", "index", "idx")
FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "imagename", "imageid", "id")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "y")
MASK_COLUMNS = ("mask", "maskpath", "maskfile")
SPLIT_COLUMNS = ("split", "subset", "partition", "set")
FENCE = r"(```+|~~~+)\w*"
R_MISSING = "NA"
EXPORT_COLUMNS = ("suite", "source", "version")
"""The columns by which a file that `dntest pin` or `dntest export` wrote is recognised."""
WHOLE_IMAGE = "whole_image"
"""The column that marks the generated cases in such a file which no model has cropped or padded yet."""
ROBOFLOW = "_classes.csv"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")


@dataclass(frozen=True)
class ExportedTable(CsvTable):
    """A table that a format's reader made. An empty label means that nobody gave one, and `[]` means no class."""

    split: str | None = None
    """The split whose rows these are, if the reader has chosen one."""
    classes: Sequence[str] = ()
    """The classes of the labels, in the order in which the data numbers them."""
    disputed: Collection[int] = ()
    """The rows whose annotations disagree."""


def read_manifest(path: Path | CsvTable, input_columns: Sequence[str], remedy: str) -> CsvTable:
    """Read a table of inputs and labels, ignoring a final Markdown fence that pasting from a chat may have left.

    A table that is read already is only checked.
    """
    if isinstance(path, CsvTable):
        if path.rows and path.column(*input_columns) is None:
            raise DntestError(f"{path.path}: no line has a key called '{input_columns[0]}'. {remedy}")
        return path
    if (suffix := path.suffix.lower()) in (*JSON_SUFFIXES, ".parquet"):
        sheet = _read_lines(path) if suffix in JSON_SUFFIXES else as_texts(path, read_parquet(path))
        return read_manifest(sheet, input_columns, remedy)
    if suffix == ".tsv" and (bare := read_headerless(path, input_columns)) and bare.column(*input_columns) is not None:
        return bare
    sheet = read_csv(path, input_columns, remedy)
    rows = list(sheet.rows.items())
    is_fenced = rows and re.fullmatch(FENCE, "".join(rows[-1][1]))
    return replace(sheet, rows=dict(rows[:-1])) if is_fenced else sheet


def read_parquet(path: Path) -> "pd.DataFrame":
    import pandas as pd
    from pyarrow import ArrowException, parquet

    try:
        size = parquet.read_metadata(path)
        require_table_size(path, size.num_rows, size.num_columns)
        table = pd.read_parquet(path)
    except (ArrowException, ValueError) as error:
        raise DntestError(f"{path} is not a Parquet file ({short_message(error)}). Save it again.") from None
    return table.reset_index() if table.index.name else table


def as_texts(path: Path, table: "pd.DataFrame") -> CsvTable:
    rows = json.loads(table.to_json(orient="values", date_format="iso", double_precision=15, default_handler=str))
    return CsvTable(path, [*map(str, table)], {line: [*map(as_cell, row)] for line, row in enumerate(rows, start=1)})


def ids_of(sheet: CsvTable) -> list[str] | None:
    return None if sheet.column(*ID_COLUMNS) is None else list(sheet.values(*ID_COLUMNS).values())


def rows_of_split(sheet: CsvTable, split: str | None, role: str) -> tuple[CsvTable, str | None]:
    """Return one split's rows and its name, if a column sorts the rows into splits. Otherwise return all the rows."""
    if isinstance(sheet, ExportedTable) and sheet.split:
        return sheet, sheet.split
    cells = {line: cell.lower() for line, cell in sheet.values(*SPLIT_COLUMNS).items()}
    splits = sorted(set(cells.values()) - {""})
    is_all_training = role == "test" and splits and set(splits) <= set(SPLIT_NAMES["train"])
    if not (split or is_all_training or (len(splits) > 1 and USUAL_SPLITS.intersection(splits))):
        return sheet, None
    if not split and (unusual := [name for name in splits if name not in USUAL_SPLITS]):
        raise DntestError(
            f"{sheet.path}: the rows of the split '{unusual[0][:40]}' may belong to the {role} data or not. Rename it, "
            f"or name the one split to read, as in {{path: {sheet.path}, split: {SPLIT_NAMES[role][0]}}}."
        )
    if splits and (blank := [line for line, cell in cells.items() if not cell]):
        raise DntestError(f"{sheet.path}: no split is named on line {format_list(blank)}. Fill in or delete it.")
    chosen = choose_split(sheet.path, splits, split, role)
    return replace(sheet, rows={line: row for line, row in sheet.rows.items() if cells[line] == chosen}), chosen


def find(location: Location) -> Path | None:
    """Return the table that lists a data set's inputs, if it has one."""
    return location.path if location.path.suffix.lower() in TABLE_SUFFIXES else _folder_manifest(location.path)


def read(location: Location) -> FileList:
    path, inputs, labels, folder, split, role, needs_labels, _ = location
    manifest = find(location) or path
    return list_manifest(manifest, inputs, labels, folder, needs_labels and manifest == path, split, role)


def lists_images(location: Location) -> bool:
    """Return whether the first row of a table names an image file that exists."""
    with suppress(DntestError):
        columns, path = [location.inputs] if location.inputs else FILE_COLUMNS, find(location) or location.path
        names = [name.replace("\\", "/") for name in read_manifest(path, columns, "").values(*columns).values()][:1]
        files = map(Path, _locate(list(filter(None, names)), path, location.folder))
        return any(file.suffix.lower() in IMAGE_SUFFIXES and file.is_file() for file in files)
    return False


def _folder_manifest(folder: Path) -> Path | None:
    """Return the manifest of a Hugging Face or Roboflow folder. Class folders come first, and have none."""
    manifests = [file for name in ("metadata.csv", "metadata.jsonl", ROBOFLOW) if (file := folder / name).is_file()]
    if not manifests or sum(entry.is_dir() and not is_hidden(entry.name) for entry in folder.iterdir()) > 1:
        return None
    return manifests[0] if re.match(r".*file_?name", read_text(manifests[0])) else None


def list_manifest(
    table: Path | CsvTable,
    file_column: str | None = None,
    label_column: str | None = None,
    folder: str | None = None,
    needs_labels: bool = True,
    split: str | None = None,
    role: str = "test",
) -> FileList:
    """List the images that a manifest names. With `needs_labels`, it must have a column for the labels."""
    file_columns = [file_column] if file_column else FILE_COLUMNS
    remedy = "Add one, such as 'file,label', or name the column under `inputs`. For texts, set `data.kind: texts`."
    sheet, split = rows_of_split(read_manifest(table, file_columns, remedy), split, role)
    path, written = sheet.path, sheet.values(*file_columns)
    if nameless := [line for line, name in written.items() if not name]:
        raise DntestError(f"{path}: no file is named on line {format_list(nameless)}. Fill in or delete it.")
    files = _locate([name.replace("\\", "/") for name in written.values()], path, folder)
    found = replace(listed_labels(sheet, files, file_columns, label_column, needs_labels), split=split)
    has_labels = label_column or sheet.column(*LABEL_COLUMNS) is not None
    return _with_masks(found, path, found.labels if has_labels else list(sheet.values(*MASK_COLUMNS).values()))


def _with_masks(found: FileList, manifest: Path, cells: Sequence[str | None]) -> FileList:
    """Add the masks, if these cells name image files. They lie relative to the manifest, or to the project's root."""
    names = [cell.replace("\\", "/") if cell else None for cell in cells]
    if not any(names) or not all(name.lower().endswith(IMAGE_SUFFIXES) for name in names if name):
        return found
    base = manifest.parent if (manifest.parent / next(filter(None, names))).exists() else Path()
    masks = [name and Path(os.path.normpath(base / name)).as_posix() for name in names]
    columns = {name: own for name, own in found.columns.items() if own != cells}
    found = replace(found, masks=masks, columns=columns, label_files=list(filter(None, masks)))
    return with_label_map(found, manifest.parent)


def _locate(names: list[str], manifest: Path, folder: str | None) -> list[str]:
    """Return the path of each listed image. Its name may lack the suffix, and the folder, as Kaggle writes it."""
    if not names:
        return []
    images: dict[Path, dict[str, list[Path]]] = {}

    def found_in(base: Path, name: str) -> Sequence[str | Path]:
        if os.path.isfile(path := os.path.join(base, name)):  # noqa: PTH113, PTH118 (pathlib takes 5 times as long)
            return [path]
        if (file := base / name).parent not in images:
            images[file.parent] = defaultdict(list)
            for one in sorted(file.parent.iterdir()) if file.parent.is_dir() else ():
                images[file.parent][one.stem] += [one] * (one.suffix.lower() in IMAGE_SUFFIXES)
        return images[file.parent].get(file.name, [])

    bases = [Path(folder)] if folder else [base for base in (manifest.parent, Path()) if found_in(base, names[0])][:1]
    if not bases:
        beside = (entry for entry in sorted(manifest.parent.iterdir()) if entry.is_dir() and not is_hidden(entry.name))
        bases = [base for base in beside if found_in(base, names[0])] or [manifest.parent]
    if len(bases) > 1:
        example = f"{{path: {manifest}, folder: {bases[0]}}}"
        raise DntestError(
            f"{manifest}: {format_list(bases)} all hold '{names[0]}'. Name the right one, as in {example}."
        )
    files = [found_in(bases[0], name) or [bases[0] / name] for name in names]
    if several := next((found for found in files if len(found) > 1), None):
        raise DntestError(f"{manifest}: one row could mean any of {format_list(several)}. Write the file's suffix.")
    return [os.path.normpath(found[0]).replace(os.sep, "/") for found in files]


def _one_hot_labels(sheet: CsvTable, columns: list[int], needs_labels: bool) -> list[str | None] | None:
    """Return the labels of a table with a 0/1 column for each class, as Roboflow writes it, or else None."""
    if len(columns) < 2 or {row[index] for row in sheet.rows.values() for index in columns} != {"0", "1"}:
        return None
    marked = {line: [sheet.header[index] for index in columns if row[index] == "1"] for line, row in sheet.rows.items()}
    if several := [line for line, names in marked.items() if len(names) > 1]:
        if not needs_labels:
            return None
        raise DntestError(
            f"{sheet.path}:{several[0]}: several classes are marked. For multi-label data, set `task: multilabel`. "
            "If these columns are not classes, add a column called 'label'."
        )
    return [names[0] if names and names[0].lower() != "unlabeled" else None for names in marked.values()]


def listed_labels(
    sheet: CsvTable, files: list[str], input_columns: Sequence[str], label_column: str | None, needs_labels: bool
) -> FileList:
    path, label_columns = sheet.path, [label_column] if label_column else LABEL_COLUMNS
    if sheet.column(*label_columns) is None:
        if label_column:
            hint = suggest(label_column, sheet.header)
            raise DntestError(f"{path} has no column '{label_column}', which `labels` names. {hint}")
        others = [index for index, name in enumerate(sheet.header) if name and index != sheet.column(*input_columns)]
        # Where labels are optional, such columns are as likely to be flags, unless the file has Roboflow's name.
        if (needs_labels or path.name == ROBOFLOW) and (
            one_hot := _one_hot_labels(sheet, others, needs_labels)
        ) is not None:
            names = [sheet.header[index] for index in others if sheet.header[index].lower() != "unlabeled"]
            return FileList(files, one_hot, names, by_name=True, ids=ids_of(sheet))
        if others and needs_labels:
            choices = format_list([sheet.header[index] for index in others])
            raise DntestError(
                f"{path}: no column is called 'label'. If one of its others ({choices}) holds "
                f"the labels, name it, as in {{path: {path}, labels: COLUMN}}. Otherwise add an empty 'label' column."
            )
    is_export = all(sheet.column(name) is not None for name in EXPORT_COLUMNS)
    labels = list(sheet.values(*label_columns).values())
    missing = (
        ("", R_MISSING)
        if not (is_export or isinstance(sheet, ExportedTable)) and _na_means_missing(path, set(labels))
        else ("",)
    )
    read = {sheet.column(*input_columns), sheet.column(*label_columns)}
    read |= {sheet.column(name) for name in (*EXPORT_COLUMNS, "prediction", WHOLE_IMAGE) if is_export}
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(sheet.header):
        if name and index not in read:
            unique = f"{name} ({index + 1})" if name in columns else name
            columns[unique] = [row[index] for row in sheet.rows.values()]
    known = [None if label in missing else label for label in labels]
    found = FileList(files, known, by_name=is_export, columns=columns, is_export=is_export, ids=ids_of(sheet))
    if isinstance(sheet, ExportedTable):
        disputed = [row for row, line in enumerate(sheet.rows) if line in sheet.disputed]
        return replace(
            found,
            class_folders=list(sheet.classes),
            by_name=bool(sheet.classes),
            has_class_order=bool(sheet.classes),
            unlabelled=[row for row, label in enumerate(known) if label is None] if any(known) else (),
            faults={"disputed": disputed} if disputed else {},
        )
    if not is_export:
        return found
    rows = zip(files, sheet.values("source").values(), sheet.values(WHOLE_IMAGE).values(), strict=True)
    return replace(
        found, are_fitted=[source not in ("", Path(file).stem) and not whole for file, source, whole in rows]
    )


def with_one_label(found: FileList) -> FileList:
    """Return the list for a task with one label each. Labelling tools write that as a list, beside any shapes."""
    if found.read_boxes and any(found.labels):
        found = replace(found, read_boxes=None, masks=None)
    cells = dict.fromkeys(filter(None, found.labels))
    if found.is_export or not all(cell.startswith("[") for cell in cells) or cells.keys() & {*found.class_folders}:
        return found
    try:
        lists = {cell: json.loads(cell) for cell in cells}
    except (ValueError, RecursionError):
        return found
    if several := [cell for cell, names in lists.items() if len(names) > 1]:
        if not isinstance(lists[several[0]][0], str):  # A range such as [0, 10] is a class's name.
            return found
        place = found.files[found.labels.index(several[0])]
        raise DntestError(f"{place} has several classes: {several[0][:80]}. Keep one, or set `task: multilabel`.")
    return replace(found, labels=[as_cell(lists[cell][0]) if cell and lists[cell] else None for cell in found.labels])


def _na_means_missing(path: Path, labels: set[str]) -> bool:
    """Return whether NA means a missing label, as in R: unquoted, among numbers or quoted names.

    Otherwise it may be the name of a class.
    """
    if R_MISSING not in labels or path.suffix.lower() == ".parquet":
        return False
    text = read_text(path)
    names = (label for label in labels - {"", R_MISSING} if not re.fullmatch(r"[+-]?\d[\d.,]*([eE][+-]?\d+)?", label))
    return f'"{R_MISSING}"' not in text and all(f'"{name}"' in text for name in names)


def _read_lines(path: Path) -> CsvTable:
    """Read JSON Lines, or one JSON array of objects, as a table with a row for each object."""
    lines = {number: line.strip() for number, line in enumerate(read_text(path).split("\n"), start=1)}
    lines = {number: line for number, line in lines.items() if line and not re.fullmatch(FENCE, line)}
    objects: dict[int, dict[str, str]] = {}
    number, is_array = next(iter(lines), 1), next(iter(lines.values()), "").startswith("[")
    try:
        entries: dict[int, Any] = dict(enumerate(json.loads("".join(lines.values())), start=1)) if is_array else lines
        for number, entry in entries.items():
            objects[number] = {key: as_cell(value) for key, value in (entry if is_array else json.loads(entry)).items()}
    except (ValueError, AttributeError, RecursionError):
        example = '{"text": "...", "label": "..."}'
        raise DntestError(f"{path}:{number}: each line must be one JSON object, such as {example}.") from None
    header = list(dict.fromkeys(key for found in objects.values() for key in found))
    require_table_size(path, len(objects), len(header))
    return CsvTable(path, header, {line: [found.get(key, "") for key in header] for line, found in objects.items()})


def as_cell(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode().strip()  # A lone surrogate cannot be stored as UTF-8.
