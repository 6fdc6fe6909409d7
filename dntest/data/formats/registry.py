"""The formats of data sets, by the name that `format` takes. Each has one reader, and one test that guesses it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dntest.data.formats import coco, manifest, masks, voc, yolo
from dntest.data.formats.image_folder import FileList, Location, list_folder


class Format(NamedTuple):
    recognises: Callable[[Location], object]
    """Returns something true if a data set that does not state its format seems to have this one."""
    read: Callable[[Location], FileList] | None = None
    """Lists the image files with their labels. A format of arrays has no files to list."""


def _named(pattern: str) -> Callable[[Location], object]:
    return lambda location: re.search(pattern, location.path.name, re.IGNORECASE)


def _read_folder(location: Location) -> FileList:
    return replace(list_folder(location.path), is_export=Path(location.path, "cases.csv").is_file())


FORMATS = {
    "npz": Format(_named(r"\.npz$")),
    "npy": Format(_named(r"\.npy$")),
    "csv": Format(manifest.find, manifest.read),
    "idx": Format(_named(r"(idx\d?(-ubyte)?|-ubyte)(\.gz)?$")),
    "coco": Format(coco.find, coco.read),
    "yolo": Format(yolo.find, yolo.read),
    "voc": Format(voc.recognises, voc.read),
    "masks": Format(masks.recognises, masks.read),
    "folder": Format(lambda location: True, _read_folder),
}
"""In the order in which they are guessed."""


def guess_format(location: Location) -> str:
    return next(name for name, candidate in FORMATS.items() if candidate.recognises(location))
