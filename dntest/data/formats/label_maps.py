"""Masks of colours, and the label maps that say which class each colour is."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, error_context
from dntest.data.formats.boxes import class_name
from dntest.data.formats.csv_io import read_csv, read_text
from dntest.data.formats.image_folder import FileList
from dntest.data.formats.masks import palette_of, read_colours, read_mask, require_class_values

COLOUR = r"(?P<r>\d+)[\s,]+(?P<g>\d+)[\s,]+(?P<b>\d+)"
LINES = (rf"(?P<name>.+?)\s*[:,\s]\s*{COLOUR}\s*(:.*)?", rf"{COLOUR}[\s,]+(?P<name>.+)")
"""CVAT's `name:r,g,b:parts:actions`, and CamVid's `r g b name`."""
NUMBER = r"\+?\d+(\.\d*)?([eE]\+?\d+)?"
UNKNOWN = 255

Colours = Mapping[tuple[int, ...], str]


def with_colours(found: FileList) -> FileList:
    """Return the list with its masks read by its label map. Masks of plain numbers stay as they are."""
    if found.label_map is None:
        return found
    files = [mask for mask in found.masks or () if isinstance(mask, str)]
    try:
        colours = read_label_map(found.label_map)
    except DntestError:
        if any(_is_painted(file, {}) for file in files):
            raise
        return found
    places, names = {colour: index for index, colour in enumerate(colours)}, list(colours.values())
    if not any(_is_painted(file, places) for file in files):
        palette = palette_of(files[0])
        return replace(found, mask_classes=names) if palette is not None and tuple(palette[0]) in colours else found
    by_colour = np.full(2**24, UNKNOWN, dtype=np.uint8)
    by_colour[_packed(np.array(list(colours)))] = np.arange(len(colours))
    masks = [partial(_classes, str(mask), by_colour, found.label_map) if mask else None for mask in found.masks or ()]
    return replace(found, masks=masks, mask_classes=names)


def read_label_map(path: Path) -> Colours:
    """Return the class of each colour, in the file's order."""
    if path.suffix == ".csv":
        sheet = read_csv(path, ["r", "red"], "Its columns are name, r, g and b.")
        keys = (("name", "class", "classname", "label", "category"), ("r", "red"), ("g", "green"), ("b", "blue"))
        columns = [sheet.values(*names) for names in keys]
        rows = {line: [column[line] for column in columns] for line in sheet.rows}
    else:
        lines = enumerate(map(str.strip, read_text(path).splitlines()), start=1)
        rows = {number: _fields(line) for number, line in lines if line and not line.startswith("#")}
    colours: dict[tuple[int, ...], str] = {}
    for line, (name, *levels) in rows.items():
        if not (name and all(re.fullmatch(NUMBER, level) and float(level) in range(256) for level in levels)):
            raise DntestError(f"{path}:{line}: a line must be a class's name, and its red, green and blue in 0-255.")
        if (other := colours.get(colour := tuple(int(float(level)) for level in levels))) is not None:
            raise DntestError(f"{path}:{line}: '{name}' has the colour of '{other}'. Give each class its own.")
        colours[colour] = class_name(name)
    if len(set(colours.values())) < max(1, len(colours)):
        raise DntestError(f"{path} must list each class once, with one colour.")
    require_class_values(len(colours))
    return colours


def _fields(line: str) -> list[str]:
    match = next(filter(None, (re.fullmatch(pattern, line[:500]) for pattern in LINES)), None)
    return [match[key] for key in ("name", "r", "g", "b")] if match else [""]


def _is_painted(file: str, places: Mapping[tuple[int, ...], int]) -> bool:
    """Return whether a mask's classes lie in its colours. Black and white alone are the background and one class."""
    try:
        values = np.flatnonzero(np.bincount(read_mask(file).ravel())).tolist()
    except DntestError:
        return True
    if (palette := palette_of(file)) is None:
        return any(places.get((value,) * 3, value) != value for value in values if 0 < value < 255)
    return any(places.get(tuple(palette[value]), value) != value for value in values if value < len(palette))


def _classes(file: str, by_colour: Array, label_map: Path) -> Array:
    with error_context(file):
        mask: Array = by_colour[_packed(colours := read_colours(file))]
        if len(unknown := colours[mask == UNKNOWN]):
            raise DntestError(
                f"the mask has the colour {','.join(map(str, unknown[0]))}, which {label_map} does not list. Add it "
                "there. If the mask was resized or smoothed, export it again."
            )
    return mask


def _packed(colours: Array) -> Array:
    return np.asarray(colours.astype(np.int32) @ np.array([2**16, 2**8, 1], dtype=np.int32))
