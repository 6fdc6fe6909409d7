"""A YOLO data set: a YAML file that names the splits and the classes, and a text file of boxes for each image."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dntest.core.errors import DntestError, error_context, short_message
from dntest.data.formats.boxes import Box, BoxLabels, box_label
from dntest.data.formats.csv import read_text
from dntest.data.formats.image_folder import FileList, choose_split, images_in

USUAL_NAMES = ("data.yaml", "dataset.yaml", "data.yml")


def list_yolo(path: Path, split: str | None, role: str) -> FileList:
    """List the images of a split. One without a text file has no object, as it does for Ultralytics."""
    try:
        config = dict(YAML(typ="safe").load(read_text(path)))
    except (YAMLError, TypeError, ValueError) as error:
        raise DntestError(f"{path} is not a YOLO data set's YAML ({short_message(error)}).") from None
    splits = [key for key in ("train", "val", "valid", "test") if config.get(key)]
    entry = config[choose_split(path, splits, split, role)]
    lists, images = [], []
    for place in (_locate(path, config, str(one)) for one in (entry if isinstance(entry, list) else [entry])):
        if place.is_dir():
            images += images_in(place)
        else:
            lists.append(place)
            lines = filter(None, map(str.strip, read_text(place).splitlines()))
            images += [_listed_image(place, line.replace("\\", "/")) for line in lines]
    texts = [_label_file(image) for image in images]
    read = partial(_read_boxes, texts, _classes(path, config), "kpt_shape" in config)
    found = [one.as_posix() for one in (path, *lists, *filter(Path.is_file, texts))]
    return FileList([one.as_posix() for one in images], [None] * len(images), read_boxes=read, label_files=found)


def _locate(path: Path, config: Mapping[str, Any], entry: str) -> Path:
    """Return a split's folder or list. The key `path` is often from another machine, and Roboflow adds a `../`."""
    entry, root = entry.replace("\\", "/"), str(config.get("path") or "")
    places = (
        path.parent / root / entry,
        path.parent / entry,
        path.parent / entry.removeprefix("../"),
        Path(root, entry),
    )
    if found := next(filter(Path.exists, places), None):
        return _tidy(found, path)
    raise DntestError(f"{path}: '{entry}' does not exist, beside this file or under its `path`.")


def _listed_image(listing: Path, line: str) -> Path:
    beside = listing.parent / line
    return _tidy(beside if beside.exists() else Path(line), listing)


def _tidy(path: Path, like: Path) -> Path:
    """Return a path without `..`, and relative if the file that names it is, so that results hold no absolute one."""
    return Path(os.path.abspath(path) if like.is_absolute() else os.path.relpath(path))  # noqa: PTH100 - Links stay.


def _label_file(image: Path) -> Path:
    folders = list(image.parent.parts)
    if "images" in folders:
        folders[-1 - folders[::-1].index("images")] = "labels"
    whole = Path(*folders, f"{image.name}.txt")
    return whole if whole.is_file() else Path(*folders, f"{image.stem}.txt")


def _classes(path: Path, config: Mapping[str, Any]) -> dict[int, str]:
    try:
        names = config.get("names") or list(range(config["nc"]))
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        return dict(sorted((int(number), str(name).strip()) for number, name in numbered))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise DntestError(f"{path} needs `names`: a list of the classes, or a map from their numbers.") from None


def _read_boxes(texts: list[Path], classes: Mapping[int, str], has_keypoints: bool) -> BoxLabels:
    labels = []
    for text in texts:
        boxes = []
        for number, line in enumerate(read_text(text).splitlines() if text.is_file() else (), start=1):
            if line.strip():
                with error_context(f"{text}:{number}"):
                    boxes.append(_box(line.split()[: 5 if has_keypoints else None], classes))
        with error_context(str(text)):
            labels.append(box_label(boxes, relative=True))
    return BoxLabels(labels, classes)


def _box(fields: list[str], classes: Mapping[int, str]) -> Box:
    """Read a class and a box's centre and size, or a class and a polygon, whose bounding box is taken."""
    try:
        label, *values = map(float, fields)
        if len(values) >= 6 and len(values) % 2 == 0:
            corners = [pick(values[axis::2]) for pick in (min, max) for axis in (0, 1)]
        else:
            x, y, width, height = values
            corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    except ValueError:
        raise DntestError("a line must be a class's number, then a box's centre, width and height.") from None
    if max(values) > 2:
        raise DntestError(f"{max(values):g} is not a fraction of the image's side. YOLO's boxes are not in pixels.")
    return Box(corners, classes.get(int(label)) if label.is_integer() else None)
