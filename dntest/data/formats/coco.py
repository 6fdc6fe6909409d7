"""COCO's JSON file of images, categories and boxes."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dntest.core.errors import DntestError
from dntest.data.formats.boxes import Box, BoxLabels, box_label, class_name, require_class_count
from dntest.data.formats.csv_io import read_text, require_table_size
from dntest.data.formats.image_folder import FileList, Location, choose_split
from dntest.data.formats.malformed import MALFORMED, expecting, problem
from dntest.data.formats.references import find_images

ROBOFLOW = "_annotations.coco.json"
USUAL_FIELDS = ("id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "date_captured")
"""The fields of an image that are not metadata."""
EXPECTED = "COCO JSON with `images`, `categories` and `annotations`"


def find(location: Location) -> Path | None:
    """Return the JSON file: the path itself, or the one in a folder that Roboflow, CVAT or Label Studio exported."""
    path = location.path
    if splits := sorted(file.parent.name for file in path.glob(f"*/{ROBOFLOW}")):
        path /= choose_split(path, splits, location.split, location.role)
    if path.is_dir():
        return None if location.labels else _in_folder(path, location)
    return path if path.suffix.lower() == ".json" and path.is_file() else None


def _in_folder(folder: Path, location: Location) -> Path | None:
    if (folder / ROBOFLOW).is_file():
        return folder / ROBOFLOW
    if (subfolders := {entry.name for entry in folder.glob("[!._]*/")}) == {"images"}:
        return next(folder.glob("result.json"), None)
    files = {file.stem.partition("_")[2]: file for file in sorted(folder.glob("annotations/instances_*.json"))}
    if not files or subfolders - {"images", "annotations"} or any(folder.glob("annotations/**/*.png")):
        return None
    splits, wanted = [*files], location.split or ("default" if [*files] == ["default"] else None)
    return files[choose_split(folder, splits, wanted, location.role)]


def read(location: Location) -> FileList:
    path = find(location) or location.path
    found = list_coco(path, location.folder)
    split = path.parent.name if path.name == ROBOFLOW else path.stem.removeprefix("instances_")
    return replace(found, split=split) if path != location.path and path.parent != location.path else found


def list_coco(path: Path, folder: str | None) -> FileList:
    """List the images in the order of their ids, in which pycocotools breaks ties between scores."""
    with expecting(path, EXPECTED):
        content = json.loads(read_text(path))
        images = sorted(content["images"], key=lambda image: image["id"])
        names = [image["file_name"].replace("\\", "/") for image in images]
    files = find_images(names, path, folder, _usual_folders(path))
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


def _usual_folders(path: Path) -> list[Path]:
    """Return where the images may lie. `instances_val2017.json` suggests `val2017`."""
    splits = (path.stem.rpartition("_")[2], path.stem.removeprefix("instances_"))
    below = (*(name for split in splits for name in (split, f"images/{split}")), "", "images", "data")
    return [Path(top, name) for top in (path.parent, path.parent / "..") for name in below]


def _read_boxes(content: Mapping[str, Any], images: list[dict[str, Any]]) -> BoxLabels:
    with expecting("it", EXPECTED):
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
                raise DntestError(f"annotation number {number:,} is no box ({problem(error)}). Mend it.") from None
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
