"""LabelMe's format: a JSON file of shapes and flags for each image."""

import base64
import json
import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, error_context
from dntest.data.formats.boxes import class_name
from dntest.data.formats.csv_io import first_bytes, read_text
from dntest.data.formats.image_folder import FileList, Location, choose_split, folder_content, is_split, visible_files
from dntest.data.formats.malformed import expecting
from dntest.data.formats.manifest import as_cell
from dntest.data.formats.masks import read_mask
from dntest.data.formats.shapes import Drawing, Shape, ellipse, polygon, rectangle, with_drawings

PROBED_FILES = 5


def recognises(location: Location) -> bool:
    """Return whether a folder has LabelMe's files. For a classifier, subfolders that have them are classes."""
    patterns = ["*.json", "*/*.json"] if location.may_have_masks or location.split else ["*.json"]
    files = (file for pattern in patterns for file in sorted(location.path.glob(pattern))[:PROBED_FILES])
    return any(map(_has_shapes, files))


def _has_shapes(file: Path) -> bool:
    return b'"shapes"' in first_bytes(file)


def read(location: Location) -> FileList:
    """List a folder's images. LabelMe saves no file for one that nobody worked on, so that is unlabelled."""
    folder, split = location.path, None
    if splits := sorted(entry.name for entry in folder.glob("*/") if is_split(entry.name, location.split)):
        folder /= (split := choose_split(folder, splits, location.split, location.role))
    images, skipped = folder_content(folder)
    by_stem, known = {image.with_suffix(""): image for image in images}, set(images)
    files = (file for file in visible_files(folder) if file.suffix.lower() == ".json")
    sources, drawings, flags = dict[Path, Path](), dict[Path, Drawing](), dict[Path, list[str]]()
    for file in (file for file in files if file.with_suffix("") in by_stem or _has_shapes(file)):
        text = read_text(file)
        with error_context(str(file)), expecting("it", "LabelMe's JSON with `shapes`"):
            content = json.loads(text)
            stated = Path(os.path.normpath(file.parent / (content.get("imagePath") or "").replace("\\", "/")))
            # Files that were renamed still state their old name.
            image = (
                stated if stated in known and stated.stem == file.stem else by_stem.get(file.with_suffix(""), stated)
            )
            if image not in known:
                skipped.append(file.as_posix())
                continue
            if sources.setdefault(image, file) != file:
                raise DntestError(f"it describes {image}, and so does {sources[image]}. Remove one of them.")
            size = [int(float(content.get(key) or 0)) for key in ("imageHeight", "imageWidth")]
            drawings[image] = Drawing([*map(_shape, content["shapes"])], (size[0], size[1]) if all(size) else None)
            flags[image] = sorted(class_name(name) for name, on in (content.get("flags") or {}).items() if on is True)
    has_flags = any(flags.values())
    found = FileList(
        [image.as_posix() for image in images],
        [as_cell(flags[image]) if has_flags and image in flags else None for image in images],
        label_files=[file.as_posix() for file in sources.values()],
        skipped=skipped,
        split=split,
        ids=[image.relative_to(folder).as_posix() for image in images],
        unlabelled=[row for row, image in enumerate(images) if image not in drawings],
    )
    return with_drawings(found, [drawings.get(image) for image in images])


def _shape(shape: Mapping[str, Any]) -> Shape | None:
    name, points, group = class_name(shape["label"]), polygon(shape["points"]), shape.get("group_id")
    match shape.get("shape_type") or "polygon":
        case "rectangle":
            return Shape(name, rectangle(*points.min(axis=0), *points.max(axis=0)), is_box=True)
        case "circle":
            radius = math.dist(*points)
            return Shape(name, ellipse(points[0, 0], points[0, 1], radius, radius), group=group)
        case "polygon" | "rotation" | "oriented_rectangle":
            return Shape(name, points, group=group)
        case "mask":
            return Shape(name, points[:1], partial(_bitmap, shape["mask"]), group=group)
    return None


def _bitmap(encoded: str) -> Array:
    return read_mask(base64.b64decode(encoded))
