"""What the metadata in an export of Ultralytics says about how to feed and read it."""

import ast
import json
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dntest.core.errors import DntestError
from dntest.data.formats.malformed import MALFORMED
from dntest.data.resizing import Loader
from dntest.models.backend import Published

BOX_TASKS = ("detect", "segment", "pose")
"""The tasks whose boxes are judged. The masks and the keypoints that come with those are not."""
MAX_METADATA_BYTES = 10_000_000


class Export(NamedTuple):
    published: Published
    layout: Mapping[str, str]
    loader: Loader | None
    batch_size: int | None = None
    """The only batch size that the graph is right for, even if it accepts others."""
    has_masks: bool = False
    """Whether a second output holds the masks' prototypes."""


def read_export(metadata: Mapping[str, Any]) -> Export:
    """Read metadata whose values may be Python literals in strings. Any other tool's says nothing."""

    def literal(key: str, default: Any = None) -> Any:
        return ast.literal_eval(value) if isinstance(value := metadata.get(key, default), str) else value

    try:
        task, names, options = metadata["task"], dict(literal("names")), dict(literal("args", {}))
        classes = [str(names[index]) for index in sorted(names, key=int)]
        size = {"size": [int(literal("imgsz")[axis]) for axis in (0, 1)]} if "imgsz" in metadata else {}
        batch_size = int(literal("batch", 1)) if options.get("nms") else None
        is_final = options.get("nms") or literal("end2end")
    except MALFORMED:
        return Export(Published(), {}, None)
    if task == "classify":
        return Export(Published(classes=classes, resizing={**size, "aspect": "crop"}), {}, "pillow")
    if task not in (*BOX_TASKS, "semantic"):
        what = "rotated boxes ('obb')" if task == "obb" else f"the task '{task}'"
        raise DntestError(
            f"this export of Ultralytics is for {what}, which dntest cannot judge. It judges classes, upright boxes "
            "and semantic masks. Name a function under `load` that gives one of those."
        )
    # Before the key `head` was written, only the description named the architecture.
    is_detr = re.match(r"(?i)(Ultralytics \S*)?rt-?detr", str(metadata.get("head") or metadata.get("description")))
    layout = {"boxes": "centres"} if is_detr else {"rows": "final"} if is_final else {}
    if task in ("segment", "pose"):
        layout.setdefault("rows", "yolov8")
    resizing = {**size, "aspect": "stretch" if is_detr else "letterbox"}
    published = Published(classes=classes, resizing=resizing, task="detection" if task in BOX_TASKS else None)
    # It resizes with OpenCV, which like Keras does not smooth.
    return Export(published, layout, "keras", batch_size, has_masks=task == "segment")


def appended_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata in the ZIP archive at the end of a TFLite file: JSON, or in older exports a Python dict."""
    with suppress(zipfile.BadZipFile, *MALFORMED), zipfile.ZipFile(path) as archive:
        is_json = "metadata.json" in archive.namelist()
        with archive.open("metadata.json" if is_json else archive.namelist()[0]) as file:
            text = file.read(MAX_METADATA_BYTES).decode()
        return dict(json.loads(text) if is_json else ast.literal_eval(text))
    return {}
