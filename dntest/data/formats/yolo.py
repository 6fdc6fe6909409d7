"""A YOLO data set: a YAML file that names the splits and the classes, and a text file of boxes for each image."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dntest.core.errors import DntestError, error_context
from dntest.core.yaml import Document
from dntest.data.formats.boxes import Box, BoxLabels, box_label, class_name, require_class_count
from dntest.data.formats.csv import read_text
from dntest.data.formats.image_folder import FileList, Location, choose_split, folder_content, is_split, visible_files

USUAL_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
BOX_LINE = re.compile(rb"\W*\d+(\s+[\d.eE+-]+){4}")


def find(location: Location) -> Path | None:
    """Return the YAML file: the path itself, or the one in a folder that has `labels`."""
    if (path := location.path).is_dir():
        has_labels = not location.labels and (any(path.glob("labels/")) or any(path.glob("*/labels/")))
        return next((path / name for name in USUAL_NAMES if has_labels and (path / name).is_file()), None)
    return path if path.suffix.lower() in (".yaml", ".yml") and path.is_file() else None


def read(location: Location) -> FileList:
    """List the images of a split. One without a text file has no object, as it does for Ultralytics."""
    path, split, role = find(location) or location.path, location.split, location.role
    expected = "a YOLO data set's YAML is a map with the keys `names`, and `val` or `test`."
    config = Document.parse(path.as_posix(), read_text(path), expected).content
    splits = [key for key, entry in config.items() if isinstance(key, str) and is_split(key, split) and entry]
    entry = config[split := choose_split(path, splits, split, role)]
    lists, folders, images, skipped = [], [], [], []
    for place in (_locate(path, config, str(one)) for one in (entry if isinstance(entry, list) else [entry])):
        if place.is_dir():
            content = folder_content(place)
            folders.append(place)
            images += content.images
            skipped += content.skipped
        else:
            lists.append(place)
            lines = filter(None, map(str.strip, read_text(place).splitlines()))
            images += [_listed_image(place, line.replace("\\", "/")) for line in lines]
    texts = [_label_file(image) for image in images]
    with error_context(path.as_posix()):
        classes = _classes(config)
    return FileList(
        [image.as_posix() for image in images],
        [None] * len(images),
        read_boxes=partial(_read_boxes, texts, classes, "kpt_shape" in config),
        label_files=[file.as_posix() for file in (path, *lists, *filter(Path.is_file, texts))],
        skipped=skipped + _without_image(folders, set(texts)),
        without_label_file=[image.as_posix() for image, text in zip(images, texts, strict=True) if not text.is_file()],
        split=split,
    )


def _without_image(image_folders: list[Path], used: set[Path]) -> list[str]:
    """Return the files of boxes that belong to none of the images in these folders."""
    files = (file for folder in image_folders for file in visible_files(_label_folder(folder)))
    unused = (file for file in files if file.suffix.lower() == ".txt" and file not in used and file.is_file())
    return [file.as_posix() for file in unused if BOX_LINE.match(file.read_bytes())]


def _locate(path: Path, config: Mapping[str, Any], entry: str) -> Path:
    """Return a split's folder or list. The key `path` is often from another machine, and Roboflow adds a `../`."""
    entry, root = entry.replace("\\", "/"), str(config.get("path") or "")
    places = (
        path.parent / root / entry,
        *([Path(root, entry)] if root else []),
        path.parent / entry,
        path.parent / entry.removeprefix("../"),
        Path(entry),
    )
    if found := next(filter(os.path.exists, places), None):
        return _tidy(found, path)
    raise DntestError(f"{path}: '{entry[:200]}' does not exist, beside this file or under its `path`.")


def _listed_image(listing: Path, line: str) -> Path:
    beside = listing.parent / line
    return _tidy(beside if beside.exists() else Path(line), listing)


def _tidy(path: Path, like: Path) -> Path:
    """Return a path without `..`, and relative if the file that names it is, so that results hold no absolute one."""
    return Path(os.path.abspath(path) if like.is_absolute() else os.path.relpath(path))  # noqa: PTH100 - Links stay.


def _label_folder(image_folder: Path) -> Path:
    parts = list(image_folder.parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _label_file(image: Path) -> Path:
    folder = _label_folder(image.parent)
    return whole if (whole := folder / f"{image.name}.txt").is_file() else folder / f"{image.stem}.txt"


def _classes(config: Mapping[str, Any]) -> dict[int, str]:
    try:
        require_class_count(len(config["names"]) if config.get("names") else config["nc"])
        names = config.get("names") or list(range(config["nc"]))
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        classes = dict(sorted((int(number), class_name(name)) for number, name in numbered))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise DntestError("it needs `names`: a list of the classes, or a map from their numbers.") from None
    if repeated := [name for name, count in Counter(classes.values()).items() if count > 1]:
        raise DntestError(f"`names` has '{repeated[0]}' twice. Give each class a name of its own.")
    return classes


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
