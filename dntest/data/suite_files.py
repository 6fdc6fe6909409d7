"""Suites on disk: a table with a row for each case, and inputs that are read a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Inputs, Rows, append_rows
from dntest.core.errors import DntestError, error_context
from dntest.core.records import VersionedRecord
from dntest.data.frames import FITTED, FRAME, SIZE_COLUMNS, Placement, frames_of, whole_frames
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.joining import ID
from dntest.data.labels import are_in_place, are_names, encode
from dntest.data.metadata import GROUP, GROUP_VALUE, group_ids, metadata_of
from dntest.data.modality import Modality, digest
from dntest.data.no_inputs import NoInputs, refuse
from dntest.data.readers import ArrayReader, FileReader, open_arrays
from dntest.data.scan import DatasetScan, DatasetSource
from dntest.data.suite import LABEL_CONTENT, LABEL_HASH, STRUCTURED_LABEL, Suite, read_pieces
from dntest.data.targets import ReadsTargets

SHARD_BYTES = 64 * 2**20
READING_COLUMNS = ["row", "input", "turned", FITTED, *SIZE_COLUMNS]
"""The columns of a suite that serve only to read its inputs."""


class SuiteRecord(VersionedRecord):
    origin: DatasetSource | None = None
    """The source of a user's data set. It is None for generated inputs, which are stored in shards beside the table."""
    shard_starts: Sequence[int] = ()


def suite_table(found: DatasetScan) -> pd.DataFrame:
    """Return the table of cases for a scanned data set, in which each input is its own source."""
    usable = found.usable
    table = usable.filter(["hash", "label", STRUCTURED_LABEL, "row", "file", "text"]).rename(columns={"hash": "case"})
    table = table if "text" in table else table.join(usable.filter([*SIZE_COLUMNS, "turned", FITTED]))
    if STRUCTURED_LABEL in table:
        table[LABEL_HASH] = [digest(repr(label).encode()) for label in table[STRUCTURED_LABEL]]
        table[LABEL_CONTENT] = [digest(repr(_content(label)).encode()) for label in table[STRUCTURED_LABEL]]
    if found.origin.reading.kind == "none" and ID in usable:
        table[ID] = usable[ID]
    groups = pd.array(group_ids(usable["hash"], usable.get(GROUP_VALUE)), dtype="string")
    table = table.assign(source=table["case"], input=table["row"], **{GROUP: groups})
    return table.join(metadata_of(usable)).reset_index(drop=True)


def _content(label: Any) -> Any:
    """Return a structured label without what does not change its meaning: the order of its parts, or its file."""
    if isinstance(label, list) and all(isinstance(part, str) for part in label):
        return sorted(label)
    if isinstance(label, dict) and label.keys() >= {"boxes", "labels", "crowd", "ignored"}:
        return sorted(map(repr, zip(label["boxes"], label["labels"], label["crowd"], label["ignored"], strict=True)))
    return label["hash"] if isinstance(label, dict) and label.keys() >= {"hash", "source"} else label


def input_names(found: DatasetScan) -> pd.DataFrame:
    """Return the names by which predictions may refer to each input, usable or not."""
    names, origin = found.table.filter([ID]), found.origin
    if origin.reading.kind == "none" and ID in names:  # Its ids may be the paths of files that are elsewhere.
        return names.assign(file=found.table["file"] if origin.dataset.format_as() != "csv" else names[ID])
    return names.assign(file=found.table["file"]) if origin.in_files else names


def save_scan(found: DatasetScan, folder: Path) -> None:
    SuiteRecord(origin=found.origin).write(folder / "suite.json")
    suite_table(found).to_parquet(folder / "cases.parquet", index=False)
    left_out_table(found).to_parquet(folder / "left_out.parquet", index=False)
    input_names(found).assign(row=found.table["row"]).to_parquet(folder / "names.parquet", index=False)


def left_out_table(found: DatasetScan) -> pd.DataFrame:
    return found.left_out[["file"]].join(metadata_of(found.left_out))


def read_scan(folder: Path) -> tuple[DatasetSource, pd.DataFrame]:
    """Return the source and the table that `save_scan` stored, with the labels still as the user wrote them."""
    origin = SuiteRecord.read(folder / "suite.json").origin
    assert origin is not None
    return origin, read_table(folder)


def open_suite(folder: Path, info: DatasetInfo, task: ReadsTargets | None = None) -> Suite:
    record = SuiteRecord.read(folder / "suite.json")
    table = read_table(folder)
    if record.origin is not None:
        return open_dataset(record.origin, table, info, task)
    if not isinstance(form := info.form, ImageModality):
        return text_suite(table, form)

    def read_shard(number: int, rows: Rows) -> Inputs:
        with _stage_file(_shard_path(folder, number)) as path:
            return form.unpack(np.load(path, mmap_mode="r")[rows])

    return Suite(table, form, lambda rows: read_pieces(read_shard, record.shard_starts, rows, form))


def open_dataset(
    origin: DatasetSource,
    table: pd.DataFrame,
    info: DatasetInfo,
    task: ReadsTargets | None = None,
    images: Array | None = None,
) -> Suite:
    """Return a user's data set as a suite. Without the task, structured labels stay as they were stored.

    `images` are those of a data set that is in memory.
    """
    if isinstance(info.form, ImageModality):
        table = _as_decoded(table, origin, info.form)
    with error_context(origin.dataset.path):
        table = table.assign(label=encode(_as_model_names(table["label"], origin, info), info.classes, info.by_index))
        if task and STRUCTURED_LABEL in table:
            table = _with_placed_targets(table, info, origin, task)
    if isinstance(form := info.form, NoInputs):
        return Suite(table, form, refuse)
    if not isinstance(form, ImageModality):
        return text_suite(table, form)
    if origin.in_files:
        files = FileReader(table["file"].tolist(), origin.reading, table[FITTED].to_numpy())
        table = table.assign(row=np.arange(len(table)))
        return Suite(
            table, form, partial(files.read, form=form), partial(files.original, form=form), files.possible_ids
        )

    @cache  # Opening may unpack a file.
    def arrays() -> ArrayReader:
        inputs = open_arrays(origin.dataset, origin.split)[0] if images is None else images
        return ArrayReader(inputs, origin.dataset.path, origin.reading)

    return Suite(table, form, lambda rows: arrays().read(rows, form), lambda row: arrays().original(row, form))


def _as_model_names(labels: pd.Series, origin: DatasetSource, info: DatasetInfo) -> pd.Series:
    """Return numbered classes under the model's names, if that has others for the same places."""
    declared, classes = origin.class_folders, info.classes or ()
    if (
        origin.has_class_order
        and are_names(labels)
        and len(declared) == len(classes)
        and are_in_place(declared, classes)
    ):
        return labels.map(dict(zip(declared, classes, strict=True))).astype("string")
    return labels


def _as_decoded(table: pd.DataFrame, origin: DatasetSource, form: ImageModality) -> pd.DataFrame:
    """Return the table with each image's size as this model decodes it, and with the column `FITTED`."""
    if form.exif and origin.in_files and (form.exif == "apply") != (origin.reading.exif == "apply"):
        table, turned = table.copy(), table["turned"].to_numpy()
        table.loc[turned, SIZE_COLUMNS] = table.loc[turned, SIZE_COLUMNS[::-1]].to_numpy()
    has_input_size = (table[SIZE_COLUMNS].to_numpy(dtype=int) == form.shape[:2]).all(axis=1)
    return table.assign(**{FITTED: table.get(FITTED, False) | (has_input_size & origin.is_export)})


def _with_placed_targets(
    table: pd.DataFrame, info: DatasetInfo, origin: DatasetSource, task: ReadsTargets
) -> pd.DataFrame:
    form = info.form
    sizes, frames, shape = np.zeros((len(table), 2), dtype=int), np.zeros((len(table), 4)), (0, 0)
    if isinstance(form, ImageModality):
        sizes, shape = table[SIZE_COLUMNS].to_numpy(dtype=int), form.shape[:2]
        frames = frames_of(table, form, exact=True) if task.has_positions else whole_frames(sizes)
    elif isinstance(form, NoInputs):  # Boxes in an image of unknown size stay in pixels.
        sizes, shape = table[SIZE_COLUMNS].fillna(1).to_numpy(dtype=int), form.size
        frames = whole_frames(sizes)
    known, targets = table["label"].notna().to_numpy(), np.full(len(table), None)
    files, declared = table["file"][known].tolist(), origin.class_folders
    placement = Placement(files, sizes[known], frames[known], shape, origin.is_export, declared, info.reduce_labels)
    targets[known] = task.target_format.place(table[STRUCTURED_LABEL].to_numpy()[known], placement)
    table = table.assign(**{STRUCTURED_LABEL: pd.Series(targets, table.index, object), FRAME: list(frames)})
    table.loc[known, "label"] = task.target_format.summarise(targets[known])
    return table


def text_suite(table: pd.DataFrame, form: Modality) -> Suite:
    texts = table["text"].to_numpy(dtype=object)
    return Suite(table.assign(row=np.arange(len(table))), form, texts.__getitem__)


class ShardWriter:
    """Stores generated inputs as they come."""

    def __init__(self, folder: Path, form: Modality, stores_pixels: bool = True) -> None:
        self._folder = folder
        self._stores_pixels = stores_pixels
        self._form = form
        self._starts: list[int] = []
        self._written = 0
        self._tables: list[pd.DataFrame] = []

    def add(self, settled: Inputs, table: pd.DataFrame) -> None:
        if not isinstance(self._form, ImageModality):
            table = table.assign(text=pd.array(settled, dtype="string"))
        elif len(settled) and self._stores_pixels:
            self._append(self._form.pack(settled))
        if len(settled) or not self._tables:
            self._tables.append(table.assign(case=pd.array(self._form.ids(settled), dtype="string")))

    def finish(self) -> None:
        table = pd.concat(self._tables, ignore_index=True)
        SuiteRecord(shard_starts=self._starts).write(self._folder / "suite.json")
        table.assign(row=np.arange(len(table))).to_parquet(self._folder / "cases.parquet", index=False)

    def _append(self, packed: Array) -> None:
        if not self._starts or (self._written - self._starts[-1]) * packed[0].nbytes >= SHARD_BYTES:
            self._starts.append(self._written)
        self._written += len(packed)
        append_rows(_shard_path(self._folder, len(self._starts) - 1), packed, self._written - self._starts[-1])


@contextmanager
def _stage_file(path: Path) -> Iterator[Path]:
    """Turn a failure to read a stage's file, as after an interrupted copy, into an error that names the file."""
    try:
        yield path
    except (OSError, ValueError, EOFError, IndexError) as error:
        raise DntestError(f"{path} is missing or damaged. Run `dntest run` again, or `dvc pull`.") from error


def read_table(folder: Path) -> pd.DataFrame:
    with _stage_file(folder / "cases.parquet") as path:
        return pd.read_parquet(path)


def _shard_path(folder: Path, number: int) -> Path:
    return folder / f"inputs-{number:05}.npy"
