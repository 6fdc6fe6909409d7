"""From the boxes in a user's files to those of the model's inputs."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError
from dntest.data.formats.boxes import Box, box_label
from dntest.tasks.detection.boxes import Boxes, areas_of

SLACK = 1
"""How many pixels a box may reach outside its image, as rounding and counting from 1 make it."""
EXAMPLE = '{"boxes": [[left, top, right, bottom]], "labels": ["cat"]}'


def read_cell(text: str) -> dict[str, Any]:
    """Read a manifest's cell, as `dntest pin` writes it."""
    try:
        given = json.loads(text)
        count = len(given["boxes"])
        optional = (
            given.get(key, [default] * count) for key, default in (("crowd", 0), ("ignored", 0), ("areas", math.nan))
        )
        return box_label([Box(*one) for one in zip(given["boxes"], map(str, given["labels"]), *optional, strict=True)])
    except (KeyError, TypeError, ValueError):
        raise DntestError(
            f"the label '{text[:60]}' holds no boxes. Give COCO JSON, a YOLO YAML, a VOC folder, "
            f"or cells like {EXAMPLE}."
        ) from None


def in_pixels(stored: Mapping[str, Any], size: Array) -> Array:
    corners = np.array(list(stored["boxes"]), dtype=np.float64).reshape(-1, 4)
    return corners * np.tile(size[::-1], 2) if stored["relative"] else corners


def faults(stored: Mapping[str, Any], size: Array) -> dict[str, bool]:
    corners = in_pixels(stored, size)
    return {
        "empty_boxes": bool((areas_of(corners) <= 0).any()),
        "boxes_outside": bool((corners < -SLACK).any() or (corners > np.tile(size[::-1], 2) + SLACK).any()),
        "unknown_classes": None in stored["labels"],
        "wrong_size": len(stored["size"]) > 0 and list(stored["size"]) != size.tolist(),
    }


def placed(stored: Mapping[str, Any], size: Array, frame: Array, classes: Mapping[str, int]) -> Boxes:
    """Return an image's boxes in the frame of its input. Empty ones, and those of an unknown class, are left out."""
    corners, sides = in_pixels(stored, size), np.tile(frame[2:] - frame[:2], 2)
    labels = np.array([classes.get(name, -1) for name in stored["labels"]], dtype=np.intp)
    stated = np.asarray(stored["areas"], dtype=np.float64)
    boxes = Boxes(
        (corners - np.tile(frame[:2], 2)) / sides,
        labels,
        np.where(np.isnan(stated), areas_of(corners), stated),
        np.asarray(stored["crowd"], dtype=bool),
        np.asarray(stored["ignored"], dtype=bool),
        float(sides[0] * sides[1]),
    ).take((labels >= 0) & (areas_of(corners) > 0))
    # Only a crop cuts boxes. One that its file lets reach outside the image stays so, as it does for pycocotools.
    low, high = np.where(frame[:2] > 0.5, 0, -np.inf), np.where(frame[2:] < size[::-1] - 0.5, 1, np.inf)
    return boxes.within(np.tile(low, 2), np.tile(high, 2))
