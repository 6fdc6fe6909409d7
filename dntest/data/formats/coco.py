"""COCO's JSON file of images, categories and boxes."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dntest.core.errors import DntestError, short_message
from dntest.data.formats.boxes import Box, BoxLabels, box_label, class_name, require_class_count
from dntest.data.formats.csv import read_text, require_table_size
from dntest.data.formats.image_folder import FileList, Location, choose_split

ROBOFLOW = "_annotations.coco.json"
USUAL_FIELDS = ("id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "date_captured")
"""The fields of an image that are not metadata."""
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
"""What reading JSON of another shape raises."""


def find(location: Location) -> Path | None:
    """Return the JSON file: the path itself, or the one in a folder that Roboflow exported."""
    path = location.path
    if splits := sorted(file.parent.name for file in path.glob(f"*/{ROBOFLOW}")):
        path /= choose_split(path, splits, location.split, location.role)
    if path.is_dir():
        return path / ROBOFLOW if (path / ROBOFLOW).is_file() and not location.labels else None
    return path if path.suffix.lower() == ".json" and path.is_file() else None


def read(location: Location) -> FileList:
    return list_coco(find(location) or location.path, location.folder)


def list_coco(path: Path, folder: str | None) -> FileList:
    """List the images in the order of their ids, in which pycocotools breaks ties between scores."""
    with _reading(path):
        content = json.loads(read_text(path))
        images = sorted(content["images"], key=lambda image: image["id"])
        names = [image["file_name"].replace("\\", "/") for image in images]
    base = Path(folder or "") if folder or not names else _image_folder(path, names[0])
    files = [Path(os.path.normpath(base / name)).as_posix() for name in names]
    fields = dict.fromkeys(key for one in images for key, value in one.items() if isinstance(value, str | int | float))
    require_table_size(path, len(images), len(fields))
    columns = {
        key: ["" if one.get(key) is None else str(one[key]) for one in images]
        for key in fields
        if key not in USUAL_FIELDS
    }
    read_boxes = partial(_read_boxes, content, images) if "annotations" in content else None
    ids = [str(image["id"]) for image in images]
    return FileList(
        files, [None] * len(files), columns=columns, read_boxes=read_boxes, label_files=[path.as_posix()], ids=ids
    )


@contextmanager
def _reading(subject: object) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        expected = "COCO JSON with `images`, `categories` and `annotations`"
        raise DntestError(f"{subject} is not {expected} ({_problem(error)}). Export it again.") from None


def _problem(error: Exception) -> str:
    return f"a key {error} is missing" if isinstance(error, KeyError) else short_message(error)


def _image_folder(path: Path, first: str) -> Path:
    """Return the folder near the file that holds its first image. `instances_val2017.json` suggests `val2017`."""
    split = path.stem.rpartition("_")[2]
    below = (split, f"images/{split}", "", "images", "data")
    for folder in (Path(top, name) for top in (path.parent, path.parent / "..") for name in below):
        if (folder / first).is_file():
            return folder
    raise DntestError(f"{path}: '{first}' is not near it. Name the images' folder, as in {{path: {path}, folder: F}}.")


def _read_boxes(content: Mapping[str, Any], images: list[dict[str, Any]]) -> BoxLabels:
    with _reading("it"):
        require_class_count(len(content["categories"]))
        classes = dict(sorted((int(one["id"]), class_name(one["name"])) for one in content["categories"]))
        boxes: dict[Any, list[Box]] = {image["id"]: [] for image in images}
        if len(boxes) < len(images):
            raise DntestError("two images have the same `id`, so their boxes cannot be told apart.")
        for number, annotation in enumerate(content["annotations"], start=1):
            try:
                image, box = annotation["image_id"], _box(annotation, classes)
                is_listed = image in boxes
            except MALFORMED as error:
                raise DntestError(f"annotation number {number:,} is no box ({_problem(error)}). Mend it.") from None
            if not is_listed:
                raise DntestError(f"annotation number {number:,} is for image {image!r}, which is not among `images`.")
            boxes[image].append(box)
        labels = [box_label(boxes[one["id"]], (one.get("height", 0), one.get("width", 0))) for one in images]
        # Roboflow lists the parent of all classes as one more class.
        parents = {one.get("supercategory") for one in content["categories"] if one.get("supercategory") != one["name"]}
    used = {name for label in labels for name in label["labels"]}
    return BoxLabels(labels, {number: name for number, name in classes.items() if name in used or name not in parents})


def _box(annotation: Mapping[str, Any], classes: Mapping[int, str]) -> Box:
    left, top, width, height = map(float, annotation["bbox"])
    if not math.isfinite(left + top + width + height):
        raise ValueError("`bbox` is not four finite numbers")
    name, is_crowd = classes.get(int(annotation["category_id"])), bool(int(annotation.get("iscrowd") or 0))
    return Box((left, top, left + width, top + height), name, is_crowd, area=float(annotation.get("area") or math.nan))
