"""Label Studio's exports as JSON, JSON-MIN or CSV: tasks that each hold an image or a text, and their annotations."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from dntest.core.errors import DntestError, error_context, format_list, suggest
from dntest.data.formats.csv_io import CsvTable, column_key, first_bytes, read_text, require_table_size
from dntest.data.formats.image_folder import IMAGE_SUFFIXES, FileList, Location
from dntest.data.formats.label_studio_tasks import Annotation, answers, read_task
from dntest.data.formats.malformed import expecting
from dntest.data.formats.manifest import (
    FILE_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    ExportedTable,
    as_cell,
    listed_labels,
    read_manifest,
    rows_of_split,
)
from dntest.data.formats.references import find_images
from dntest.data.formats.shapes import with_drawings
from dntest.data.formats.texts import TEXT_COLUMNS

BOOKKEEPING = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
"""The columns that JSON-MIN and CSV add to a task's data and an annotation's answers."""
USUAL_CONTROLS = (*LABEL_COLUMNS, "choice", "sentiment")
WHOLE_TASKS = re.compile(rb'"(annotations|completions)"\s*:\s*\[')


def recognises(location: Location) -> bool:
    if (suffix := location.path.suffix.lower()) not in (".json", ".csv", ".tsv"):
        return False
    text = first_bytes(location.path)
    if suffix == ".json":
        text = location.path.read_bytes() if text.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[") else b""
    is_flat = all(re.search(key, text, re.IGNORECASE) for key in (rb"annotation.?id", rb"lead.?time"))
    return is_flat or (suffix == ".json" and bool(WHOLE_TASKS.search(text)) and b'"data"' in text)


def table(location: Location) -> ExportedTable:
    return _read(location)[0]


def read(location: Location) -> FileList:
    every, annotations = _read(location)
    sheet, split = rows_of_split(every, location.split, location.role)
    columns = [location.inputs] if location.inputs else _image_columns(sheet)
    if len(columns) != 1 or sheet.column(*columns) is None:
        raise DntestError(
            f"{sheet.path}: name the key of a task's data that holds its image under `inputs`. For texts, set "
            "`data.kind: texts`."
        )
    names = [_path_of(url) for url in sheet.values(*columns).values()]
    files = find_images(names, sheet.path, location.folder, [sheet.path.parent])
    found = listed_labels(sheet, files, columns, location.labels, needs_labels=False)
    drawings = [annotation.drawing if (annotation := annotations[row]) else None for row in sheet.rows]
    return with_drawings(replace(found, split=split, label_files=[sheet.path.as_posix()]), drawings)


def _image_columns(sheet: CsvTable) -> list[str]:
    first = dict(zip(sheet.header, next(iter(sheet.rows.values()), ()), strict=False))
    names = [name for name, cell in first.items() if _path_of(cell).lower().endswith(IMAGE_SUFFIXES)]
    return ["image"] if "image" in first else names


def _path_of(url: str) -> str:
    """Return the path in a URL, which for a file in local or cloud storage is the value of `d`."""
    if not re.match(r"/data/|\w{2,}://[^\[\]]*$", url):
        return url
    parts = urlsplit(url)
    return unquote(parts.query[2:] if parts.query.startswith("d=") else parts.path).lstrip("/")


def _read(location: Location) -> tuple[ExportedTable, dict[int, Annotation | None]]:
    """Return a row for each task, with its data, its id and its choices, and each row's annotation."""
    path, control = location.path, location.labels
    text = read_text(path) if path.suffix.lower() == ".json" else ""
    with error_context(str(path)), expecting("it", "an export of Label Studio"):
        tasks = json.loads(text) if text else []
        if not any(isinstance(task.get("data"), dict) for task in tasks):
            tasks = _from_flat(read_manifest(path, ["annotation_id"], "Export it as JSON."), location)
        annotations = {row: read_task(task, control) for row, task in enumerate(tasks, start=1)}
        data = [task["data"] for task in tasks]
    answered = [one for one in annotations.values() if one]
    controls = sorted({name for one in answered for name in one.choices})
    if len(controls) > 1 and not any(one.drawing.shapes for one in answered):
        raise DntestError(f"{path} has the choices {format_list(controls)}. Name the labels' one under `labels`.")

    label, keys = control or "label", list(dict.fromkeys(key for one in data for key in one))
    require_table_size(path, len(tasks), len(keys))
    # A task's data may have been imported with labels or ids, which are not those of the export.
    header = [f"data {key}" if column_key(key) in ("id", column_key(label)) else key for key in keys]
    rows = {
        row: [
            *(as_cell(task["data"].get(key)) for key in keys),
            as_cell(task.get("id", row)),
            as_cell(one.choices.get(controls[0], [])) if one and len(controls) == 1 else "",
        ]
        for task, (row, one) in zip(tasks, annotations.items(), strict=True)
    }
    disputed = {row for task, (row, one) in zip(tasks, annotations.items(), strict=True) if not one and answers(task)}
    return ExportedTable(path, [*header, "id", label], rows, disputed=disputed), annotations


def _from_flat(sheet: CsvTable, location: Location) -> list[dict[str, Any]]:
    """Return whole tasks from JSON-MIN or CSV, which have a row for each annotation."""
    own = [name for name in sheet.header if name and column_key(name) not in map(column_key, BOOKKEEPING)]
    columns = {name: sheet.values(name) for name in own}
    controls, ids, tasks = _controls(sheet, columns, location), sheet.values("id"), dict[str, Any]()
    if nameless := [line for line, cell in ids.items() if not cell]:
        raise DntestError(f"no task's `id` is given on line {format_list(nameless)}. Fill in or delete it.")
    drawn = {name for name in controls if any('"original_width"' in cell for cell in columns[name].values())}
    for line, annotation_id in sheet.values("annotation_id").items():
        data = {name: cells[line] for name, cells in columns.items() if name not in controls}
        task = tasks.setdefault(ids[line], {"id": ids[line], "data": data, "annotations": []})
        values = [(name, value) for name in controls for value in _values(columns[name][line], name in drawn)]
        if annotation_id or values:
            task["annotations"].append({"result": [{**one, "from_name": name, "value": one} for name, one in values]})
    return list(tasks.values())


def _controls(sheet: CsvTable, columns: Mapping[str, Mapping[int, str]], location: Location) -> Sequence[str]:
    """Return the columns that hold answers. Those of single choices look just like those of a task's data."""
    if location.labels:
        if (index := sheet.column(location.labels)) is None:
            raise DntestError(f"no column is called '{location.labels}'. {suggest(location.labels, columns)}")
        return [sheet.header[index]]
    answer = re.compile(r'"(original_width|choices)"\s*:')
    if structured := [name for name, cells in columns.items() if any(map(answer.search, cells.values()))]:
        return structured
    inputs = [*filter(None, [location.inputs]), *_image_columns(sheet), *FILE_COLUMNS, *TEXT_COLUMNS, *SPLIT_COLUMNS]
    others = [name for name in columns if column_key(name) not in map(column_key, inputs)]
    if len(others := [name for name in others if column_key(name) in map(column_key, USUAL_CONTROLS)] or others) > 1:
        raise DntestError(f"any of {format_list(others)} may hold the labels. Name the right one under `labels`.")
    return others


def _values(cell: str, are_regions: bool) -> list[dict[str, Any]]:
    if not (cell and (are_regions or re.match(r'\[?\s*\{\s*"|\[\s*\]$', cell))):
        return [{"choices": [cell]}] if cell else []
    return found if isinstance(found := json.loads(cell), list) else [found]
