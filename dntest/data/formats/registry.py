"""The formats of data sets, by the name that `format` takes. Each has one reader, and one test that guesses it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dntest.data.formats import coco, cvat, doccano, label_studio, labelme, manifest, masks, parquet, voc, yolo
from dntest.data.formats.csv_io import CsvTable
from dntest.data.formats.image_folder import FileList, Location, list_folder


class Format(NamedTuple):
    recognises: Callable[[Location], object]
    """Returns something true if a data set that does not state its format seems to have this one."""
    read: Callable[[Location], FileList] | None = None
    """Lists the image files with their labels. A format of arrays has no files to list."""
    table: Callable[[Location], CsvTable] | None = None
    """Returns an export as a plain table, from which texts, or labels without their inputs, are read."""


def _named(pattern: str) -> Callable[[Location], object]:
    return lambda location: re.search(pattern, location.path.name, re.IGNORECASE)


def _read_folder(location: Location) -> FileList:
    return replace(list_folder(location.path), is_export=Path(location.path, "cases.csv").is_file())


FORMATS = {
    "npz": Format(_named(r"\.npz$")),
    "npy": Format(_named(r"\.npy$")),
    "parquet": Format(parquet.recognises, parquet.read, parquet.table),
    "label_studio": Format(label_studio.recognises, label_studio.read, label_studio.table),
    "doccano": Format(doccano.recognises, manifest.read, doccano.table),
    "csv": Format(manifest.find, manifest.read),
    "idx": Format(_named(r"(idx\d?(-ubyte)?|-ubyte)(\.gz)?$")),
    "coco": Format(coco.find, coco.read),
    "yolo": Format(yolo.find, yolo.read),
    "voc": Format(voc.recognises, voc.read),
    "masks": Format(masks.recognises, masks.read),
    "cvat": Format(cvat.find, cvat.read),
    "labelme": Format(labelme.recognises, labelme.read),
    "folder": Format(lambda location: True, _read_folder),
}
"""In the order in which they are guessed."""


def exported_table(location: Location, data_format: str) -> CsvTable | None:
    read = FORMATS[data_format].table
    return read(location) if read else None


def guess_format(location: Location) -> str:
    return next(name for name, candidate in FORMATS.items() if candidate.recognises(location))
