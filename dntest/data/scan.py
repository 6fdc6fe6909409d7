"""Scanning a user's data set once, to build a table with a row of statistics for each input."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, batch_rows
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context, format_list
from dntest.core.file_memo import Recall, file_memo
from dntest.core.records import FrozenModel
from dntest.data import metadata
from dntest.data.config import Dataset, ReadOptions
from dntest.data.formats.arrays import npz_array, npz_columns, open_array
from dntest.data.formats.csv_io import column_key
from dntest.data.formats.image_folder import FileList
from dntest.data.formats.label_tables import list_labels
from dntest.data.formats.manifest import with_one_label
from dntest.data.formats.references import ELSEWHERE
from dntest.data.formats.registry import FORMATS, exported_table
from dntest.data.formats.texts import list_texts
from dntest.data.frames import FITTED
from dntest.data.images import content_id, is_eight_bit
from dntest.data.joining import ID
from dntest.data.modality import digest
from dntest.data.privacy import columns_in_file_names
from dntest.data.readers import ArrayReader, FileReader, Reader, open_arrays, scaled, value_range
from dntest.data.suite import STRUCTURED_LABEL
from dntest.data.targets import ReadsTargets
from dntest.data.texts import WORD, TextModality, normalize_text

STATISTICS = {
    "row": "int64",
    "readable": "bool",
    "finite": "bool",
    "turned": "bool",
    "eight_bit": "bool",
    "height": "Int64",
    "width": "Int64",
    "channels": "Int64",
    "brightness": "float64",
    "contrast": "float64",
    "hash": "string",
    "words": "Int64",
}
ROWS_AT_ONCE = 5000
SCANNERS = min(8, os.cpu_count() or 1)


class DatasetSource(FrozenModel):
    """The location and properties of a user's data set, which is read in place and never copied."""

    dataset: Dataset
    split: str
    reading: ReadOptions
    class_folders: list[str]
    """The classes that the data declares, as its folders or in a file of boxes. For masks, that of each value."""
    has_class_order: bool = False
    """Whether the data numbers its classes, in that order."""
    is_export: bool = False
    """Whether `dntest pin` or `dntest export` wrote it."""
    in_file_names: Sequence[str] = ()
    """The columns whose values can be read from the paths of the files."""
    size: tuple[int, int] | None = None
    """Height and width, if all the inputs share them."""
    channels: int
    eight_bit: bool

    @property
    def in_files(self) -> bool:
        return self.reading.kind == "images" and not self.dataset.array_format


@dataclass(frozen=True)
class DatasetScan:
    origin: DatasetSource
    table: pd.DataFrame
    """The columns `file`, `label`, `STATISTICS` and the metadata, and `text` for texts.

    For arrays, `file` is `path[row]`.
    """
    columns: Sequence[str] = ()
    """The names of the data's other columns, whether or not they are kept as metadata."""
    skipped: Sequence[str] = ()
    """Files that may be inputs but have no image's suffix, and label files whose image is missing."""
    without_label_file: Sequence[str] | None = None
    """The images that have no label file, in a format that takes those to show no object."""

    @property
    def usable(self) -> pd.DataFrame:
        return self.table[self.table["readable"] & self.table["finite"]]

    @property
    def left_out(self) -> pd.DataFrame:
        return self.table.drop(self.usable.index)


def scan_dataset(
    dataset: Dataset, split: str, reading: ReadOptions, task: ReadsTargets, needs_labels: bool = True
) -> DatasetScan:
    """Scan a data set. With `needs_labels`, a manifest that has other columns must have one for the labels."""
    reading = reading.model_copy(update={"range": dataset.range or reading.range})
    read = _read_arrays if dataset.array_format and reading.kind != "texts" else _read_listed
    inputs = read(dataset, split, reading, task, needs_labels)
    scan = _assemble(dataset, split, inputs, task, needs_labels)
    if reading.exif is None and (scan.table["turned"] & scan.table.get("wrong_size", False)).any():
        # The labels state the size of the stored picture, so their tool did not turn it.
        return scan_dataset(dataset, split, reading.model_copy(update={"exif": "ignore"}), task, needs_labels)
    return scan


def scan_arrays(
    inputs: Array | None, labels: pd.Series, columns: Mapping[str, list[str]], reading: ReadOptions, task: ReadsTargets
) -> DatasetScan:
    """Scan test data that is in memory: images, texts or no inputs, with the targets that the task has read."""
    dataset, rows = Dataset(path="labels", format="npy"), [f"row {row}" for row in range(len(labels))]
    if inputs is None:
        table = _without_inputs(rows, labels)
    elif reading.kind == "texts":
        table = _measure_texts([normalize_text(text) or " " for text in inputs], rows, skip_empty=True)
    else:
        table = _measure_images(ArrayReader(inputs, "inputs", reading), rows, dataset, reading, skip_unreadable=False)
    return _assemble(
        dataset, "test", _Inputs(FileList(rows, [], columns=dict(columns)), table, labels, reading), task, True
    )


def _assemble(dataset: Dataset, split: str, inputs: "_Inputs", task: ReadsTargets, needs_labels: bool) -> DatasetScan:
    reading, is_array = inputs.reading, bool(dataset.array_format)
    found, table, labels, columns = inputs.found, inputs.table, inputs.labels, dict(inputs.found.columns)
    if dataset.split and not found.split:
        raise DntestError(f"{dataset.path} has no splits, so all of it would be read. Remove `split`.")

    table.insert(0, "file", pd.Series(found.files, dtype="string"))
    for fault, rows in found.faults.items():
        table[fault] = table.index.isin(rows)
    if labels.dtype == object:
        labels = labels.where(~labels.index.isin(found.unlabelled), None)
        table[STRUCTURED_LABEL], known = labels, labels.dropna()
        labels = pd.Series(task.target_format.summarise(known.to_numpy()), known.index, "Float64").reindex(labels.index)
        table = table.join(_label_faults(table, task))
    table.insert(1, "label", labels)
    if found.are_fitted is not None and reading.kind == "images":
        table[FITTED] = list(found.are_fitted)
    if found.ids is not None:
        table[ID] = pd.Series(found.ids, dtype="string")

    from_pattern = {}
    if reading.file_pattern and not (is_array or found.is_export):
        columns |= (from_pattern := metadata.from_file_names(found.files, reading.file_pattern, needs_labels))
    if found.is_export and metadata.GROUP in columns:
        table[metadata.GROUP_VALUE] = metadata.group_values(columns.pop(metadata.GROUP))
    with error_context(dataset.path):
        table = table.join(metadata.metadata_table(columns, reading.metadata))
    if reading.group_by and column_key(reading.group_by) in map(column_key, columns):
        table[metadata.GROUP_VALUE] = metadata.group_values(columns[metadata.find_column(reading.group_by, [*columns])])

    usable = table[table["readable"] & table["finite"]]
    sizes = usable[["height", "width"]].dropna().drop_duplicates()
    has_files = reading.kind != "texts" and not is_array
    origin = DatasetSource(
        dataset=dataset,
        split=split,
        reading=inputs.reading,
        class_folders=found.class_folders,
        has_class_order=found.has_class_order,
        is_export=found.is_export,
        in_file_names=sorted({*from_pattern, *columns_in_file_names(found.files, columns)}) if has_files else (),
        size=tuple(sizes.iloc[0]) if len(sizes) == 1 else None,
        channels=max(usable["channels"].dropna(), default=1),
        eight_bit=bool(usable["eight_bit"].all()),
    )
    return DatasetScan(origin, table.drop(columns="eight_bit"), [*columns], found.skipped, found.without_label_file)


class _Inputs(NamedTuple):
    found: FileList
    """The inputs' locations, their columns of metadata, and the declared classes."""
    table: pd.DataFrame
    """The `STATISTICS` of each input."""
    labels: pd.Series
    reading: ReadOptions
    """The options, with the `exif` that suits the format."""


def _named_columns(reading: ReadOptions) -> list[str]:
    return [*(reading.metadata or ()), *(reading.show or ()), *filter(None, [reading.group_by])]


def _read_listed(dataset: Dataset, split: str, reading: ReadOptions, task: ReadsTargets, needs_labels: bool) -> _Inputs:
    needs_column, skips = needs_labels and not task.has_structure, reading.unreadable == "skip"
    data_format = dataset.format_as(split, may_have_masks=task.has_structure)
    location, is_table = dataset.location(split, needs_labels=needs_column), data_format == "csv"
    if reading.kind == "texts":
        path, exported = Path(dataset.path), exported_table(location, data_format)
        found, texts = list_texts(
            path, dataset.inputs, dataset.labels, is_table, needs_column, dataset.split, split, exported
        )
    elif reading.kind == "none" and (is_table or (FORMATS[data_format].table and not task.has_positions)):
        found = list_labels(location, data_format)
    else:
        if reading.kind == "none":
            dataset = dataset.model_copy(update={"folder": ELSEWHERE})
        found = dataset.list_images(needs_column, split, with_masks=task.has_structure)
    found = found if task.has_structure else with_one_label(found)
    with error_context(dataset.path):
        labels, classes, used = task.target_format.read_listed(found, _named_columns(reading), needs_labels)
    columns = {name: cells for name, cells in found.columns.items() if name not in used}
    if reading.kind == "texts":
        table = _measure_texts(texts, found.files, skips)
    elif reading.kind == "none":
        has_ids = found.ids is not None and len(set(found.ids)) == len(found.ids)
        table = _without_inputs(found.ids if found.ids and has_ids else [*map(str, range(len(labels)))], labels)
    else:
        is_drawn_upright = found.has_positions or task.has_positions
        reading = reading.model_copy(update={"exif": reading.exif or ("apply" if is_drawn_upright else "ignore")})
        table = _measure_images(FileReader(found.files, reading), found.files, dataset, None, skips)
    return _Inputs(replace(found, columns=columns, class_folders=classes), table, labels, reading)


def _read_arrays(dataset: Dataset, split: str, reading: ReadOptions, task: ReadsTargets, needs_labels: bool) -> _Inputs:
    path, is_archive = Path(dataset.path), dataset.array_format == "npz"
    if reading.kind != "none":
        inputs, stored = open_arrays(dataset, split)
        count = len((arrays := ArrayReader(inputs, dataset.path, reading)).inputs)
    else:
        stored = (
            npz_array(path, dataset.labels, "labels", split) if is_archive else open_array(dataset.labels_file or path)
        )
        count = 0 if stored is None else len(np.atleast_1d(stored))
    files = [f"{dataset.path}[{row}]" for row in range(count)]
    stored = np.full(count, np.nan) if stored is None else stored
    with error_context(dataset.path):
        if np.shape(stored)[:1] != (len(files),):
            raise DntestError(f"there are {len(files)} inputs, but the labels have shape {np.shape(stored)}.")
        labels = task.target_format.read(np.asarray(stored))
    columns = npz_columns(path, _named_columns(reading), split, count) if is_archive else {}
    if reading.kind == "none":
        table = _without_inputs([*map(str, range(count))], labels)
    else:
        table = _measure_images(arrays, files, dataset, reading, skip_unreadable=False)
    return _Inputs(FileList(files, [], columns=columns), table, labels, reading)


def _label_faults(table: pd.DataFrame, task: ReadsTargets) -> pd.DataFrame:
    """Return a column for each fault that the task looks for in a structured label."""
    known = table[table[STRUCTURED_LABEL].notna() & table["height"].notna()]
    faults = task.target_format.faults(
        known[STRUCTURED_LABEL].to_numpy(), known[["height", "width"]].to_numpy(dtype=int)
    )
    return pd.DataFrame(faults, known.index, dtype=bool).reindex(table.index, fill_value=False)


def _without_inputs(names: Sequence[str], labels: pd.Series) -> pd.DataFrame:
    """Return the statistics of inputs that are known only by name. Boxes and masks state their image's size."""
    sizes = {row: label["size"] for row, label in enumerate(labels) if isinstance(label, Mapping) and label.get("size")}
    table = pd.DataFrame({"row": range(len(names)), "hash": [digest(name.encode()) for name in names]})
    table = table.join(pd.DataFrame.from_dict(sizes, "index", columns=["height", "width"]))
    table = table.assign(readable=True, finite=True, turned=False, eight_bit=True)
    return table.reindex(columns=list(STATISTICS)).astype(STATISTICS)


def _measure_texts(texts: list[str], locations: list[str], skip_empty: bool) -> pd.DataFrame:
    if not skip_empty and (empty := [location for location, text in zip(locations, texts, strict=True) if not text]):
        raise DntestError(f"{format_list(empty)}: the text is empty. Remove the row, or set `data.unreadable: skip`.")
    identify = TextModality().identify
    rows = [
        (row, bool(text), True, False, True, *[None] * 5, identify(text) if text else None, len(WORD.findall(text)))
        for row, text in enumerate(texts)
    ]
    return _statistics_table(rows).assign(text=pd.array(texts, dtype="string"))


def _measure_images(
    reader: Reader, files: list[str], dataset: Dataset, reading: ReadOptions | None, skip_unreadable: bool
) -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = []
    tables, unreadable = [], []
    lowest, highest, in_range, black, white = np.inf, -np.inf, True, 0.0, 1.0
    with file_memo("scans", dataset.path, dataset.split, reader.settings) as recall:
        for row, found in enumerate(
            track(_measured(reader, files, reading, recall), f"Reading {dataset.path}", len(files))
        ):
            if len(rows) == ROWS_AT_ONCE:  # A tuple takes several times the memory of a table's row.
                tables.append(_statistics_table(rows))
                rows = []
            if isinstance(found, DntestError):
                unreadable.append(f"{files[row]}: {found}")
                rows.append((row, False, True, False, True, *[None] * 7))
                continue
            low, high, black, white, *statistics = found
            rows.append((row, True, *statistics, None))
            if math.isfinite(low) and math.isfinite(high):
                in_range &= black - (slack := 1e-4 * (white - black)) <= low and high <= white + slack
                lowest, highest = min(lowest, low), max(highest, high)

    if unreadable and not skip_unreadable:
        raise DntestError(
            f"{len(unreadable)} of {len(files)} files cannot be read. Fix or remove them, or set "
            "`data.unreadable: skip`.\n  " + format_list(unreadable, limit=200, separator="\n  ")
        )
    if not in_range:
        remedy = "0-255" if lowest >= 0 and highest <= 255 else "[black, white]"
        raise DntestError(
            f"{dataset.path}: pixels should lie in {black:g} to {white:g}, but run from {lowest:g} to "
            f"{highest:g}. Give the range that they are stored in, as `data.range: {remedy}`."
        )
    if reading and not dataset.range and lowest < highest <= black + (white - black) / 250:
        raise DntestError(
            f"{dataset.path}: pixels run from {lowest:g} to {highest:g}, which on {black:g} to {white:g} is all black. "
            f"Give the range that they are stored in, as in {{path: {dataset.path}, range: 0-1}}."
        )
    return pd.concat([*tables, _statistics_table(rows)], ignore_index=True)


def _measured(
    reader: Reader, files: list[str], reading: ReadOptions | None, recall: Recall
) -> Iterator[Sequence[Any] | DntestError]:
    """Yield each image's `_statistics`, or why it cannot be read. Files are decoded on every core, and only once."""

    def measure(row: int) -> Sequence[Any] | DntestError:
        try:
            own = partial(_statistics, reader, row, reading)
            return recall(files[row], own) if isinstance(reader, FileReader) else own()
        except DntestError as error:
            return error

    # Decoding changes the filters of warnings for a moment, which several threads can leave in disorder.
    with warnings.catch_warnings(), ThreadPoolExecutor(SCANNERS if isinstance(reader, FileReader) else 1) as pool:
        for rows in pool.map(lambda own: [*map(measure, own.tolist())], batch_rows(len(files), 32)):
            yield from rows


def _statistics(reader: Reader, row: int, reading: ReadOptions | None) -> list[Any]:
    """Return an image's lowest and highest value, those of black and white, and its `STATISTICS` up to its hash."""
    stored, turned, _ = reader.stored(row)
    image, ends = (
        scaled(stored, reading),
        [float(stored.min()), float(stored.max()), *value_range(stored.dtype, reading)],
    )
    if not np.isfinite(ends).all():
        return [*ends, False, turned, True, *image.shape, None, None, None]
    eight_bit = bool((stored.dtype.kind in "iu" and ends[2:] == [0, 255]) or is_eight_bit(image))
    return [
        *ends,
        True,
        turned,
        eight_bit,
        *image.shape,
        float(image.mean()),
        float(image.std()),
        content_id(image, eight_bit),
    ]


def _statistics_table(rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(STATISTICS)).astype(STATISTICS)
