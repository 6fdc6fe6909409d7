"""The boxes of one image, as every format's reader gives them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dntest.core.errors import DntestError

MAX_CLASSES = 20_000


class Box(NamedTuple):
    corners: Sequence[float]
    """Left, top, right and bottom."""
    name: str | None
    """The class, or None if the file gives one that it does not declare."""
    crowd: bool = False
    """Whether it covers many objects. Any number of detections inside it count as neither right nor wrong."""
    ignored: bool = False
    """Whether it counts as neither found nor missed, as Pascal VOC's `difficult` objects do."""
    area: float = math.nan
    """The object's own area in pixels, where that is known to be less than its box's."""


class BoxLabels(NamedTuple):
    labels: list[dict[str, Any]]
    """A `box_label` for each image."""
    classes: Mapping[int, str]
    """The classes that the data declares, by their numbers."""


def class_name(written: object) -> str:
    """Return a class's name with plain spaces, since pasted text can hold no-break ones."""
    if written is None or not (name := " ".join(str(written).split())):
        raise DntestError("a class has no name. Give it one.")
    return name


def require_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise DntestError(f"it declares {count:,} classes, and the limit is {MAX_CLASSES:,}.")


def box_label(boxes: Sequence[Box], size: Sequence[float] = (), relative: bool = False) -> dict[str, Any]:
    """Return an image's label as a table stores it.

    `size` is the height and width that the file states. With `relative`, corners are fractions of those.
    """
    corners = [[float(value) for value in box.corners] for box in boxes]
    if any(len(one) != 4 or not all(map(math.isfinite, one)) for one in corners):
        raise DntestError("a box is not four finite numbers.")
    return {
        "boxes": corners,
        "labels": [box.name for box in boxes],
        "crowd": [bool(box.crowd) for box in boxes],
        "ignored": [bool(box.ignored) for box in boxes],
        "areas": [float(box.area) for box in boxes],
        "size": [float(side) for side in size] if all(size) else [],
        "relative": relative,
    }
