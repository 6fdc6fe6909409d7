"""CVAT's own XML "for images": the shapes and the tags of each image of a job, a task or a project."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, error_context
from dntest.data.formats.boxes import class_name
from dntest.data.formats.csv_io import CsvTable
from dntest.data.formats.image_folder import FileList, Location
from dntest.data.formats.images import require_image_shape
from dntest.data.formats.malformed import expecting
from dntest.data.formats.manifest import as_cell, rows_of_split
from dntest.data.formats.references import find_images
from dntest.data.formats.shapes import Drawing, Shape, ellipse, polygon, rectangle, with_drawings
from dntest.data.formats.voc import parse_xml

COLUMNS = ["subset", "task_id"]
"""The attributes of an image in a project's export that become metadata."""


def find(location: Location) -> Path | None:
    """Return the XML file: the path itself, or the one in an unpacked export."""
    path = location.path / "annotations.xml" if location.path.is_dir() else location.path
    return path if path.suffix.lower() == ".xml" and path.is_file() else None


def read(location: Location) -> FileList:
    if not (path := find(location) or location.path).is_file():
        raise DntestError(f"{path} has no file annotations.xml. Give the path of CVAT's XML file.")
    with error_context(str(path)), expecting("it", "CVAT's XML for images"):
        root = parse_xml(path)
        if not (images := root.findall("image")) or root.find("track") is not None:
            raise DntestError("it does not list images with their shapes. Export it from CVAT as 'CVAT for images'.")
        rows = {row: [image.get(key, "") for key in COLUMNS] for row, image in enumerate(images)}
        table, split = rows_of_split(CsvTable(location.path, COLUMNS, rows), location.split, location.role)
        images = [images[row] for row in table.rows]
        names, drawings = [image.attrib["name"] for image in images], list(map(_drawing, images))
        tags = [sorted({class_name(tag.get("label")) for tag in image.findall("tag")}) for image in images]
        labels = (label for label in root.iterfind("meta/*/labels/label") if label.findtext("type") != "tag")
        declared = [class_name(label.findtext("name")) for label in labels if not label.findtext("parent")]

    columns = {key: cells for key in COLUMNS if any(cells := list(table.values(key).values()))}
    subsets, files = columns.get("subset", [""] * len(names)), dict[int, str]()
    for subset in set(subsets):  # A project has a folder for each, and their names may repeat.
        own = [row for row in range(len(names)) if subsets[row] == subset]
        folder = location.folder
        folder = f"{folder}/{subset}" if folder and subset and Path(folder, subset).is_dir() else folder
        usual = [path.parent / name for name in (f"images/{subset}", "images", subset, "")]
        files.update(zip(own, find_images([names[row] for row in own], path, folder, usual), strict=True))
    found = FileList(
        [files[row] for row in range(len(names))],
        [*map(as_cell, tags)] if any(tags) else [None] * len(names),
        columns=columns,
        label_files=[path.as_posix()],
        split=split,
        ids=names,
    )
    return with_drawings(found, drawings, declared)


def _drawing(image: Element) -> Drawing:
    shapes = [one for one in image if one.tag != "tag" and one.get("outside") != "1"]
    shapes.sort(key=lambda one: float(one.get("z_order", 0)))
    return Drawing(list(map(_shape, shapes)), (int(float(image.attrib["height"])), int(float(image.attrib["width"]))))


def _shape(element: Element) -> Shape | None:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    name, group, degrees = class_name(element.get("label")), element.get("group_id"), float(element.get("rotation", 0))
    match element.tag:
        case "box":
            return Shape(name, polygon(rectangle(*numbers("xtl", "ytl", "xbr", "ybr")), degrees), is_box=True)
        case "ellipse":
            return Shape(name, polygon(ellipse(*numbers("cx", "cy", "rx", "ry")), degrees), group=group)
        case "polygon":
            return Shape(name, polygon([one.split(",") for one in element.attrib["points"].split(";")]), group=group)
        case "mask":
            bitmap = partial(_bitmap, element.attrib["rle"], *map(int, numbers("height", "width")))
            return Shape(name, polygon([numbers("left", "top")]), bitmap, group=group)
    return None


def _bitmap(runs: str, height: int, width: int) -> Array:
    """Decode the lengths of runs that are empty and painted in turn, row by row."""
    require_image_shape((height, width, 1))
    if sum(lengths := [int(length) for length in runs.split(",")]) != height * width:
        raise ValueError("its runs do not add up to its size")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)
