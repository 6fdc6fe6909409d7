"""The shapes that labelling tools draw on an image, as boxes for a detector and as a mask for a segmenter."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import error_context
from dntest.data.formats.boxes import Box, BoxLabels, box_label
from dntest.data.formats.image_folder import FileList
from dntest.data.formats.images import decode, require_image_shape
from dntest.data.formats.malformed import expecting
from dntest.data.formats.masks import require_class_values

BACKGROUND = re.compile(r"_*(background|bg)_*", re.IGNORECASE)
ELLIPSE_POINTS = 128


class Shape(NamedTuple):
    name: str
    outline: Array
    """The (n, 2) corners of a polygon, in pixels. For a bitmap, its top left corner alone."""
    bitmap: Callable[[], Array] | None = None
    """Decodes the pixels that a brush painted."""
    is_box: bool = False
    group: object = None
    """Outlines that have the same name and group are parts of one object."""


class Drawing(NamedTuple):
    """What is drawn on one image."""

    shapes: Sequence[Shape | None]
    """From the bottom to the top. None stands for a shape without an area or a class, such as a point or a line."""
    size: tuple[int, int] | None = None
    """The height and width that the tool states."""


def polygon(points: Any, degrees: float = 0, pivot: Sequence[float] | None = None) -> Array:
    """Return an outline, turned clockwise about a point, by default its centre."""
    outline = np.array(points, dtype=np.float64)
    if outline.shape[1:] != (2,) or not np.isfinite(outline + degrees).all():
        raise ValueError("a shape's points are not pairs of finite numbers")
    if not degrees:
        return outline
    centre = outline.mean(axis=0) if pivot is None else np.array(pivot)
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray((outline - centre) @ [[cosine, sine], [-sine, cosine]] + centre)


def rectangle(left: float, top: float, right: float, bottom: float) -> Array:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def ellipse(x: float, y: float, across: float, down: float) -> Array:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS, endpoint=False)
    return np.column_stack([x + across * np.cos(angles), y + down * np.sin(angles)])


def with_drawings(found: FileList, drawings: Sequence[Drawing | None], declared: Sequence[str] = ()) -> FileList:
    """Add each image's shapes, if any has some. An image without a drawing is unlabelled."""
    if not (shapes := [shape for drawing in drawings if drawing for shape in drawing.shapes if shape]):
        return found
    names = [*dict.fromkeys([*declared, *sorted(shape.name for shape in shapes)])]
    mask_classes = [*dict.fromkeys([next(filter(BACKGROUND.fullmatch, names), "background"), *names])]
    pairs = list(zip(found.files, drawings, strict=True))

    def read_boxes() -> BoxLabels:
        labels = [drawn_boxes(file, drawing or Drawing([])) for file, drawing in pairs]
        return BoxLabels(labels, dict(enumerate(names)) if declared else {})

    others = [row for row, drawing in enumerate(drawings) if drawing and not all(drawing.shapes)]
    return replace(
        found,
        read_boxes=read_boxes,
        masks=[drawing and partial(drawn_mask, file, drawing, mask_classes) for file, drawing in pairs],
        mask_classes=mask_classes,
        mostly_boxes=2 * sum(shape.is_box for shape in shapes) > len(shapes),
        unlabelled=[row for row, drawing in enumerate(drawings) if drawing is None],
        faults={**found.faults, "other_shapes": others},
    )


def drawn_boxes(file: str, drawing: Drawing) -> dict[str, Any]:
    objects: dict[tuple[str, str], list[Array]] = {}
    for number, shape in enumerate(filter(None, drawing.shapes)):
        outline = shape.outline
        if shape.bitmap and len(painted := _painted(file, shape)):
            outline = np.array([painted.min(axis=0), painted.max(axis=0) + 1])
        part_of = str(number) if shape.group is None or shape.is_box else f"group {shape.group}"
        objects.setdefault((shape.name, part_of), []).append(outline)
    corners = ((name, np.concatenate(parts)) for (name, _), parts in objects.items())
    return box_label([Box([*one.min(axis=0), *one.max(axis=0)], name) for name, one in corners], drawing.size or ())


def drawn_mask(file: str, drawing: Drawing, classes: list[str]) -> Array:
    require_class_values(len(classes))
    with error_context(file):
        height, width = drawing.size or decode(Path(file), apply_exif=True).pixels.shape[:2]
        require_image_shape((max(height, 0), max(width, 0), 1))
    mask = np.zeros((height, width), dtype=np.uint8)
    for shape in filter(None, drawing.shapes):
        pixels = _painted(file, shape) if shape.bitmap else _enclosed(shape.outline, width, height)
        columns, rows = pixels[((pixels >= 0) & (pixels < (width, height))).all(axis=1)].T
        mask[rows, columns] = classes.index(shape.name)
    return mask


def _painted(file: str, shape: Shape) -> Array:
    """Return the (column, row) of each pixel of a bitmap."""
    assert shape.bitmap
    with error_context(file), expecting(f"its shape '{shape.name}'", "a mask"):
        return np.asarray(np.argwhere(shape.bitmap())[:, ::-1] + shape.outline[0].astype(np.intp))


def _enclosed(outline: Array, width: int, height: int) -> Array:
    """Return the (column, row) of each pixel whose centre has an odd number of the outline's edges to its left."""
    (left, top), (right, bottom) = np.rint([outline.min(axis=0) - 1, outline.max(axis=0) + 1]).clip(0, (width, height))
    starts, centres = outline - (left, top), np.arange(bottom - top)[:, None] + 0.5
    ends = np.roll(starts, -1, axis=0)
    rows, edges = np.nonzero((starts[:, 1] <= centres) != (ends[:, 1] <= centres))
    start, step = starts[edges], (ends - starts)[edges]
    across = start[:, 0] + (rows + 0.5 - start[:, 1]) * step[:, 0] / step[:, 1]
    crossings = np.zeros((len(centres), int(right - left) + 1), dtype=bool)
    np.logical_xor.at(crossings, (rows, np.ceil(across - 0.5).clip(0, right - left).astype(np.intp)), True)
    return np.asarray(np.argwhere(np.logical_xor.accumulate(crossings, axis=1))[:, ::-1] + np.array([left, top], int))
