"""The annotation of one task in Label Studio's JSON."""

import io
import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from dntest.core.arrays import Array
from dntest.data.formats.boxes import class_name
from dntest.data.formats.images import require_image_shape
from dntest.data.formats.shapes import Drawing, Shape, ellipse, polygon, rectangle

Json = Mapping[str, Any]
GEOMETRY = ("x", "y", "points", "rle", "vertices", "imageDataURL")
"""The keys of a value that place it on an image."""


class Annotation(NamedTuple):
    choices: Mapping[str, list[str]]
    """The chosen classes, by the name of their `Choices` tag."""
    drawing: Drawing


def answers(task: Json) -> list[Json]:
    """Return the annotations that count: those marked as ground truth, or else all that are not cancelled."""
    given = [one for one in task.get("annotations", task.get("completions")) or () if not _is_set(one, "was_cancelled")]
    return [one for one in given if _is_set(one, "ground_truth")] or given


def _is_set(annotation: Json, key: str) -> bool:
    return str(annotation.get(key)).lower() in ("true", "1")


def read_task(task: Json, control: str | None = None) -> Annotation | None:
    """Return a task's annotation, or None if it has no `answers` or they disagree. Predictions are never read.

    With `control`, only the results of the tag with that name count. JSON of another structure raises `MALFORMED`.
    """
    results = [
        [result for result in one["result"] if "value" in result and control in (None, result.get("from_name"))]
        for one in answers(task)
    ]
    if not results or (len(results) > 1 and len(set(map(_meaning, results))) > 1):
        return None
    choices, regions, size = {}, dict[object, Shape | None](), None
    for number, result in enumerate(results[0]):
        if _is_region(value := result["value"]):
            size = int(float(result["original_height"])), int(float(result["original_width"]))
            # A region has a result for each tag that describes it, and only one of those has its class.
            region = result.get("id") or json.dumps([value.get(key) for key in GEOMETRY])
            shape = _shape(value, *size)
            regions[(region, number) if shape and regions.get(region) else region] = shape or regions.get(region)
        elif "choices" in value:
            choices[normalize("NFC", result["from_name"])] = sorted(map(class_name, value["choices"]))
    return Annotation(choices, Drawing(list(regions.values()), size))


def _is_region(value: Json) -> bool:
    return any(key in value for key in GEOMETRY)


def _meaning(results: Sequence[Json]) -> tuple[str, ...]:
    """Return what is equal for two annotations that agree. Comments and ratings do not count."""
    values = (one["value"] for one in results if _is_region(one["value"]))
    choices = ([one["from_name"], *sorted(one["value"]["choices"])] for one in results if "choices" in one["value"])
    return tuple(sorted(json.dumps(one, sort_keys=True) for one in (*values, *choices)))


def _shape(value: Json, height: int, width: int) -> Shape | None:
    """Return a region with an area and one class. Its coordinates are in percent of the image's sides."""

    def pixels(across: str, down: str) -> Array:
        return np.array([float(value[across]) * width / 100, float(value[down]) * height / 100])

    names = [name for key, names in value.items() if key.endswith("labels") for name in names]
    if len(names) != 1:
        return None
    name, degrees = class_name(names[0]), float(value.get("rotation") or 0)
    if "rle" in value:
        return Shape(name, np.zeros((1, 2)), partial(_brush, value["rle"], height, width))
    if "points" in value:
        return Shape(name, polygon(value["points"]) * (width, height) / 100)
    if "radiusX" in value:
        return Shape(name, polygon(ellipse(*pixels("x", "y"), *pixels("radiusX", "radiusY")), degrees))
    if "height" not in value:
        return None
    corner = pixels("x", "y")
    outline = polygon(rectangle(*corner, *corner + pixels("width", "height")), degrees, pivot=corner.tolist())
    return Shape(name, outline, is_box=True)


def _brush(packed: Sequence[int], height: int, width: int) -> Array:
    """Decode an RGBA image from a stream of bits, and return where it is more than half as opaque as it gets.

    After a header, each run says whether it repeats one value, which of four widths its length has, and that length.
    """
    require_image_shape((height, width, 1))
    bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(packed)))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    if take(32) != (total := 4 * height * width):
        raise ValueError("it has another size than its image")
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values = bytearray()
    while len(values) < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        values += bytes([take(value_bits)]) * length if repeats else bytes(take(value_bits) for _ in range(length))
    alpha = np.frombuffer(values, dtype=np.uint8)[3:total:4].reshape(height, width)
    return np.asarray(alpha > alpha.max() / 2)
