"""A YOLO data set: a file that names the splits and the classes, and a text file of boxes for each image."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, error_context
from dntest.core.yaml import Document
from dntest.data.formats.boxes import Box, BoxLabels, box_label, class_name, require_class_count
from dntest.data.formats.csv_io import first_bytes, read_text
from dntest.data.formats.image_folder import FileList, Location, choose_split, folder_content, is_split, visible_files
from dntest.data.formats.malformed import expecting
from dntest.data.formats.masks import read_mask, require_class_values

USUAL_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
BOX_LINE = re.compile(rb"\W*\d+(\s+[\d.eE+-]+){4}")


def find(location: Location) -> Path | None:
    """Return the file with the classes: a YAML, Darknet's `obj.names`, or a `classes.txt` beside `images`."""
    if not (path := location.path).is_dir():
        is_known = path.suffix.lower() in (".yaml", ".yml", ".names", ".data") and path.is_file()
        names = path.with_suffix(".names") if path.suffix == ".data" else path
        return names if is_known and names.is_file() else None
    if location.labels:
        return None
    has_labels = any(path.glob("labels/")) or any(path.glob("*/labels/"))
    files = [path / name for name in USUAL_NAMES if has_labels or b"masks_dir" in first_bytes(path / name)]
    files += [path / "obj.names", *([path / "classes.txt"] if any(path.glob("labels/**/*.txt")) else [])]
    return next(filter(Path.is_file, files), None)


def _config(path: Path, location: Location) -> Mapping[str, Any]:
    """Return a YAML's content, or its like for a file that only lists the classes."""
    if path.suffix not in (".names", ".txt"):
        expected = "a YOLO data set's YAML is a map with the keys `names`, and `val` or `test`."
        return Document.parse(path.as_posix(), read_text(path), expected).content
    if path.suffix == ".names":
        splits = {
            file.stem: file.name
            for file in sorted(path.parent.glob("[!.]*.txt"))
            if is_split(file.stem, location.split)
        }
    else:
        splits = {
            one.name: f"images/{one.name}"
            for one in sorted(path.parent.glob("images/*/"))
            if is_split(one.name, location.split)
        }
    # CVAT calls the images of a task without subsets `train`.
    if not location.split and (not splits or (path.suffix == ".names" and [*splits] == ["train"])):
        splits = {location.role: splits.get("train", "images")}
    return {"names": [line.strip() for line in read_text(path).strip().splitlines()], **splits}


def read(location: Location) -> FileList:
    """List the images of a split. One without a text file has no object, as it does for Ultralytics."""
    config, split = _config(path := find(location) or location.path, location), location.split
    splits = [key for key, entry in config.items() if isinstance(key, str) and is_split(key, split) and entry]
    entry = config[split := choose_split(path, splits, split, location.role)]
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
    with error_context(path.as_posix()):
        classes = _classes(config)
    files, read = [image.as_posix() for image in images], [file.as_posix() for file in (path, *lists)]
    found = FileList(files, [None] * len(images), label_files=read, skipped=skipped, split=split)
    if config.get("masks_dir"):
        with error_context(path.as_posix()):
            return _with_masks(found, folders, classes, config)
    texts = [_label_file(image, is_darknet=path.suffix == ".names") for image in images]
    return replace(
        found,
        read_boxes=partial(_read_boxes, texts, classes, "kpt_shape" in config),
        label_files=read + [text.as_posix() for text in texts if text.is_file()],
        skipped=skipped + _without_image(folders, set(texts)),
        without_label_file=[file for file, text in zip(files, texts, strict=True) if not text.is_file()],
    )


def _with_masks(
    found: FileList, folders: list[Path], classes: Mapping[int, str], config: Mapping[str, Any]
) -> FileList:
    """Add the masks under `masks_dir`, whose values `label_mapping` turns into the classes' numbers."""
    name, values = str(config["masks_dir"]), np.arange(256, dtype=np.uint8)
    with expecting("`label_mapping`", "a map from the values of the masks to the classes' numbers"):
        for value, number in (config.get("label_mapping") or {}).items():
            values[int(value)] = 255 if number in ("ignore_label", -1) else int(number)
    files = (_label_folder(image.parent, name) / f"{image.stem}.png" for image in map(Path, found.files))
    masks = [
        file.as_posix() if file.is_file() and file.as_posix() != image else None
        for file, image in zip(files, found.files, strict=True)
    ]
    every = {mask.as_posix() for folder in folders for mask in folder_content(_label_folder(folder, name)).images}
    require_class_values(count := max(classes, default=0) + 1)
    return replace(
        found,
        masks=[partial(_mapped, mask, values) if mask else None for mask in masks]
        if config.get("label_mapping")
        else masks,
        mask_classes=[classes.get(number, str(number)) for number in range(count)] if count > 1 else (),
        label_files=found.label_files + list(filter(None, masks)),
        skipped=found.skipped + sorted(every - {*masks, *found.files}),
    )


def _mapped(file: str, values: Array) -> Array:
    with error_context(file):
        return np.asarray(values[read_mask(file)])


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
    """Return an image of a list. CVAT puts `data/` before each, for the folder from which Darknet would read it."""
    beside = (listing.parent / name for name in (line, line.removeprefix("data/")))
    return _tidy(next(filter(Path.exists, beside), Path(line)), listing)


def _tidy(path: Path, like: Path) -> Path:
    """Return a path without `..`, and relative if the file that names it is, so that results hold no absolute one."""
    return Path(os.path.abspath(path) if like.is_absolute() else os.path.relpath(path))  # noqa: PTH100 - Links stay.


def _label_folder(image_folder: Path, name: str = "labels") -> Path:
    parts = list(image_folder.parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = name
    return Path(*parts)


def _label_file(image: Path, is_darknet: bool) -> Path:
    if is_darknet and (beside := image.with_suffix(".txt")).is_file():
        return beside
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
    """Read the boxes. Like Ultralytics, count a line that is repeated once."""
    labels = []
    for text in texts:
        boxes = []
        for number, line in enumerate(read_text(text).splitlines() if text.is_file() else (), start=1):
            if line.strip():
                with error_context(f"{text}:{number}"):
                    boxes.append(_box(line.split()[: 5 if has_keypoints else None], classes))
        with error_context(str(text)):
            labels.append(box_label([*{repr(box): box for box in boxes}.values()], relative=True))
    return BoxLabels(labels, classes)


def _box(fields: list[str], classes: Mapping[int, str]) -> Box:
    """Read a class and a box's centre and size, or a class and a polygon, whose bounding box is taken."""
    if len(fields) == 6 and not fields.pop().isdecimal():  # A whole number there is the id of the object's track.
        raise DntestError("the line has a sixth value that is no track's id. A score there marks a prediction.")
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
