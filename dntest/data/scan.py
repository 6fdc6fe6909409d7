"""Scanning a user's data set once, to build a table with a row of statistics for each input."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context, format_list
from dntest.core.records import FrozenModel
from dntest.data import metadata
from dntest.data.config import Dataset, ReadOptions
from dntest.data.formats.arrays import npz_columns
from dntest.data.formats.csv import column_key
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.formats.texts import list_texts
from dntest.data.images import content_id, is_eight_bit
from dntest.data.privacy import columns_in_file_names
from dntest.data.readers import ArrayReader, FileReader, Reader, scaled, value_range
from dntest.data.suite import STRUCTURED_LABEL
from dntest.data.texts import WORD, TextModality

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


class DatasetSource(FrozenModel):
    """The location and properties of a user's data set, which is read in place and never copied."""

    dataset: Dataset
    split: str
    reading: ReadOptions
    class_folders: list[str]
    """The classes that the data declares, as its folders or in a file of boxes."""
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
        return self.reading.kind == "images" and self.dataset.kind in ("folder", "csv")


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


class ReadsTargets(Protocol):
    """The part of `Task` that a scan uses."""

    def meets(self, needs: Collection[str]) -> bool: ...
    def read_targets(self, stored: Array | Sequence[str | None], are_names: bool = False) -> pd.Series: ...
    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets: ...
    def summarise_targets(self, targets: Array) -> Array: ...
    def label_faults(self, targets: Array, sizes: Array) -> Mapping[str, Mask]: ...


def scan_dataset(
    dataset: Dataset, split: str, reading: ReadOptions, task: ReadsTargets, needs_labels: bool = True
) -> DatasetScan:
    """Scan a data set. With `needs_labels`, a manifest that has other columns must have one for the labels."""
    reading = reading.model_copy(update={"range": dataset.range or reading.range})
    is_array = reading.kind == "images" and dataset.kind not in ("folder", "csv")
    inputs = (_read_arrays if is_array else _read_listed)(dataset, split, reading, task, needs_labels)
    found, table, labels, columns = inputs.found, inputs.table, inputs.labels, dict(inputs.found.columns)
    if dataset.split and not found.split:
        raise DntestError(f"{dataset.path} has no splits, so all of it would be read. Remove `split`.")

    table.insert(0, "file", pd.Series(found.files, dtype="string"))
    if labels.dtype == object:
        table[STRUCTURED_LABEL], known = labels, labels.dropna()
        labels = pd.Series(task.summarise_targets(known.to_numpy()), known.index, "Float64").reindex(labels.index)
        table = table.join(_label_faults(table, task))
    table.insert(1, "label", labels)
    if reading.exif is None and (table["turned"] & table.get("wrong_size", False)).any():
        # The labels state the size of the stored picture, so their tool did not turn it.
        return scan_dataset(dataset, split, reading.model_copy(update={"exif": "ignore"}), task, needs_labels)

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
    has_files = reading.kind == "images" and not is_array
    origin = DatasetSource(
        dataset=dataset,
        split=split,
        reading=inputs.reading,
        class_folders=found.class_folders,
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
    needs_column, skips = needs_labels and task.meets(["scalars"]), reading.unreadable == "skip"
    if reading.kind == "texts":
        path, is_table = Path(dataset.path), dataset.kind == "csv"
        found, texts = list_texts(path, dataset.inputs, dataset.labels, is_table, needs_column, dataset.split, split)
    else:
        found = dataset.list_images(needs_column, split, with_masks=not task.meets(["scalars"]))
    with error_context(dataset.path):
        labels, classes, used = task.read_listed(found, _named_columns(reading), needs_labels)
    columns = {name: cells for name, cells in found.columns.items() if name not in used}
    if reading.kind == "texts":
        table = _measure_texts(texts, found.files, skips)
    else:
        is_drawn_upright = found.has_positions or not task.meets(["no positions"])
        reading = reading.model_copy(update={"exif": reading.exif or ("apply" if is_drawn_upright else "ignore")})
        table = _measure_images(FileReader(found.files, reading), found.files, dataset, None, skips)
    return _Inputs(replace(found, columns=columns, class_folders=classes), table, labels, reading)


def _read_arrays(dataset: Dataset, split: str, reading: ReadOptions, task: ReadsTargets, needs_labels: bool) -> _Inputs:
    arrays = ArrayReader(dataset, split, reading)
    files = [f"{dataset.path}[{row}]" for row in range(len(arrays.inputs))]
    stored = np.full(len(files), np.nan) if arrays.labels is None else arrays.labels
    with error_context(dataset.path):
        if np.shape(stored)[:1] != (len(files),):
            raise DntestError(f"there are {len(files)} inputs, but the labels have shape {np.shape(stored)}.")
        labels = task.read_targets(np.asarray(stored))
    columns = (
        npz_columns(Path(dataset.path), _named_columns(reading), split, len(files)) if dataset.kind == "npz" else {}
    )
    table = _measure_images(arrays, files, dataset, reading, skip_unreadable=False)
    return _Inputs(FileList(files, [], columns=columns), table, labels, reading)


def _label_faults(table: pd.DataFrame, task: ReadsTargets) -> pd.DataFrame:
    """Return a column for each fault that the task looks for in a structured label."""
    known = table[table[STRUCTURED_LABEL].notna() & table["height"].notna()]
    faults = task.label_faults(known[STRUCTURED_LABEL].to_numpy(), known[["height", "width"]].to_numpy(dtype=int))
    return pd.DataFrame(faults, known.index, dtype=bool).reindex(table.index, fill_value=False)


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
    for row, file in enumerate(track(files, f"Reading {dataset.path}")):
        if len(rows) == ROWS_AT_ONCE:  # A tuple takes several times the memory of a table's row.
            tables.append(_statistics_table(rows))
            rows = []
        try:
            stored, turned, _ = reader.stored(row)
        except DntestError as error:
            unreadable.append(f"{file}: {error}")
            rows.append((row, False, True, False, True, *[None] * 7))
            continue
        image = scaled(stored, reading)
        low, high = float(stored.min()), float(stored.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            rows.append((row, True, False, turned, True, *image.shape, *[None] * 4))
            continue
        black, white = value_range(stored.dtype, reading)
        slack = 1e-4 * (white - black)
        in_range &= black - slack <= low and high <= white + slack
        lowest, highest = min(lowest, low), max(highest, high)
        eight_bit = (stored.dtype.kind in "iu" and (black, white) == (0, 255)) or is_eight_bit(image)
        statistics = (image.mean(), image.std(), content_id(image, eight_bit), None)
        rows.append((row, True, True, turned, eight_bit, *image.shape, *statistics))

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


def _statistics_table(rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(STATISTICS)).astype(STATISTICS)
