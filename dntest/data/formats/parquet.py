"""Parquet as Hugging Face stores it: shards of splits, labels that are numbered in the schema, and images inside."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, error_context, format_list
from dntest.data.formats import manifest
from dntest.data.formats.csv_io import CsvTable, column_key, require_table_size
from dntest.data.formats.image_folder import FileList, Location, choose_split, is_hidden
from dntest.data.formats.malformed import expecting
from dntest.data.formats.manifest import LABEL_COLUMNS, MASK_COLUMNS, ExportedTable
from dntest.data.formats.masks import read_mask
from dntest.data.formats.parquet_images import image_source, open_parquet

SHARD = re.compile(r"(?:(?P<split>.+?)-)?\d{4,}(?:-of-(?P<count>\d+)(?:-\w+)?)?\.parquet")
"""Matches `test-00000-of-00002.parquet`, and `0000.parquet` in a folder that is named after the split."""
MASK_KEYS = {*map(column_key, (*LABEL_COLUMNS, *MASK_COLUMNS, "annotation", "segmentation"))}


def recognises(location: Location) -> bool:
    if (path := location.path).suffix.lower() != ".parquet" or not path.is_file():
        return bool(_shards_in(path))
    with open_parquet(path) as file:
        return bool(_image_columns(file.schema_arrow) or _class_names(path, file.schema_arrow))


def _shards_in(folder: Path) -> dict[Path, re.Match[str]]:
    files = (file for pattern in ("*.parquet", "*/*.parquet") for file in folder.glob(pattern))
    visible = (file for file in sorted(files) if not any(map(is_hidden, file.relative_to(folder).parts)))
    return {file: match for file in visible if (match := SHARD.fullmatch(file.name))}


def _shards(location: Location) -> tuple[list[Path], str | None]:
    """Return the files of one split, and its name."""
    if not (path := location.path).is_dir():
        return [path], None
    shards = _shards_in(path)
    splits = {file: match["split"] or file.parent.name for file, match in shards.items()}
    split = choose_split(path, sorted(set(splits.values())), location.split, location.role)
    files = [file for file in shards if splits[file] == split]
    if len(folders := sorted({file.parent for file in files})) > 1:
        raise DntestError(f"{format_list(folders)} all have a split '{split}'. Give the path of one of them.")
    if counts := {int(shards[file]["count"] or len(files)) for file in files} - {len(files)}:
        raise DntestError(
            f"{path}: the split '{split}' has {len(files)} files, but their names count {min(counts)}. Download the "
            "missing ones, or remove the stale ones."
        )
    return files, split


def table(location: Location) -> ExportedTable:
    return _read(location)[0]


def read(location: Location) -> FileList:
    sheet, images = _read(location)
    inputs, labels, folder = location.inputs, location.labels, location.folder
    shards = [file.as_posix() for file in _shards(location)[0]]
    if not images:
        found = manifest.list_manifest(
            sheet, inputs, labels, folder, location.needs_labels, location.split, location.role
        )
        return replace(found, label_files=[*shards, *found.label_files])
    mask = next((name for name in images if (name == labels if labels else column_key(name) in MASK_KEYS)), None)
    if len(columns := [name for name in images if name != mask and inputs in (None, name)]) != 1:
        raise DntestError(f"{sheet.path} has images in {format_list(images)}. Name the inputs' column under `inputs`.")
    rows, split = manifest.rows_of_split(sheet, location.split, location.role)
    files = list(rows.values(*columns).values())
    found = manifest.listed_labels(rows, files, columns, mask or labels, location.needs_labels)
    is_nameless = all(file.rpartition("/")[2].isdecimal() for file in files)
    ids = found.ids or ([*map(str, range(len(files)))] if is_nameless else None)
    masks = [partial(_mask, cell) if cell else None for cell in found.labels] if mask else None
    metadata = {name: cells for name, cells in found.columns.items() if name not in images}
    shards += filter(None, found.labels) if mask else ()
    return replace(found, columns=metadata, masks=masks, label_files=shards, split=split, ids=ids)


def _mask(place: str) -> Array:
    with error_context(place):
        return read_mask(source if isinstance(source := image_source(place), bytes) else place)


def _read(location: Location) -> tuple[ExportedTable, list[str]]:
    """Return the table of a split, and the names of its columns of images."""
    files, split = _shards(location)
    shards = [_read_shard(file) for file in files]
    first, images, classes = shards[0]
    if others := [sheet.path for sheet, *_ in shards if sheet.header != first.header]:
        raise DntestError(f"{others[0]} has other columns than {first.path}. Download them again.")
    header, label = first.header, first.column(*filter(None, [location.labels]), *LABEL_COLUMNS)
    if label is None and len(classes) == 1:
        ((name, own),) = classes.items()
        header[label := header.index(name)], classes = "label", {"label": own}
    rows = dict(enumerate((row for sheet, *_ in shards for row in sheet.rows.values()), start=1))
    names = () if label is None else classes.get(header[label], ())
    return ExportedTable(location.path, header, rows, split=split, classes=names), images


def _read_shard(path: Path) -> tuple[CsvTable, list[str], dict[str, list[str]]]:
    """Return a file's table, with a place for each image and a name for each label, without reading any image."""
    with open_parquet(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        require_table_size(path, count, len(schema))
        images, classes = _image_columns(schema), _class_names(path, schema)
        plain = file.read([name for name in schema.names if name not in images])
        cells = {name: [_named(path, one, names) for one in plain[name].to_pylist()] for name, names in classes.items()}
        cells |= {name: _places(path, file, name) for name in images}
        frame = plain.to_pandas(ignore_metadata=True).reindex(range(count)).assign(**cells)
    return manifest.as_texts(path, frame), images, classes


def _image_columns(schema: Any) -> list[str]:
    from pyarrow import types

    return [one.name for one in schema if types.is_struct(one.type) and {*one.type.names} == {"bytes", "path"}]


def _places(path: Path, file: Any, column: str) -> list[str]:
    """Return `file/column/row/name` for each image that lies inside, and the path of each that does not."""
    index = [file.schema.column(one).path for one in range(len(file.schema))].index(f"{column}.bytes")
    chunks = (file.metadata.row_group(group).column(index) for group in range(file.num_row_groups))
    are_outside = all(chunk.statistics and chunk.statistics.null_count == chunk.num_values for chunk in chunks)

    def place(row: int, name: str) -> str:
        if are_outside:
            return Path(os.path.normpath(path.parent / name) if (path.parent / name).exists() else name).as_posix()
        return f"{path.as_posix()}/{column}/{row}/{name.rpartition('/')[2]}".removesuffix("/")

    cells = enumerate(file.read([f"{column}.path"])[column].to_pylist())
    return [place(row, (cell["path"] or "").replace("\\", "/")) if cell else "" for row, cell in cells]


def _class_names(path: Path, schema: Any) -> dict[str, list[str]]:
    """Return the names of each column that is a `ClassLabel`, or a list of them."""

    def names(feature: Any) -> Sequence[str]:
        feature = feature[0] if isinstance(feature, list) else feature
        feature = feature.get("feature", feature)
        return feature["names"] if isinstance(feature, Mapping) and feature.get("_type") == "ClassLabel" else ()

    with expecting(f"the metadata of {path}", "Hugging Face's"):
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
        found = {column: names(feature) for column, feature in features.items() if column in schema.names}
        return {column: [manifest.as_cell(name) for name in own] for column, own in found.items() if own}


def _named(path: Path, label: Any, names: Sequence[str]) -> Any:
    if isinstance(label, list):
        return None if -1 in label else [_named(path, one, names) for one in label]
    if label in (None, -1):
        return None
    if label not in range(len(names)):
        raise DntestError(f"{path} has the label {label!r}, but its schema names {len(names)} classes. Save it again.")
    return names[int(label)]
