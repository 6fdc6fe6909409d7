"""A Pascal VOC folder: an XML file of boxes for each image, and lists of the images in each split."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from dntest.core.errors import DntestError, error_context, format_list, short_message
from dntest.data.formats.boxes import Box, BoxLabels, box_label, class_name
from dntest.data.formats.csv_io import read_text
from dntest.data.formats.image_folder import (
    FileList,
    Location,
    choose_split,
    folder_content,
    is_hidden,
    is_split,
    visible_files,
)

IMAGES, BOXES, MASKS = "JPEGImages", "Annotations", "SegmentationClass"


def recognises(location: Location) -> bool:
    """Return whether a folder has VOC's layout, Kaggle's `images` and `annotations`, or images beside XML files."""
    folder = location.path
    if location.labels or ((folder / MASKS).is_dir() and not (folder / BOXES).is_dir()):
        return False
    if (folder / IMAGES).is_dir():
        return (folder / BOXES).is_dir()
    images, boxes = _folders(folder)
    files = (images / f"{one.stem}{end}" for one in boxes.glob("*.xml") for end in (".jpg", ".jpeg", ".png", ".JPG"))
    return any(map(Path.is_file, files))


def _folders(folder: Path) -> tuple[Path, Path]:
    """Return the folder of the images, and that of their boxes."""
    pairs = ((folder / images, folder / boxes) for images in (IMAGES, "images") for boxes in (BOXES, "annotations"))
    return next((pair for pair in pairs if all(map(Path.is_dir, pair))), (folder, folder))


def read(location: Location) -> FileList:
    folder, split, role = location.path, location.split, location.role
    images, boxes = _folders(folder)
    flat = sorted(file for file in boxes.glob("*.xml") if not is_hidden(file.name))
    # CVAT keeps the subfolders from which the images were uploaded.
    every = flat or [file for file in visible_files(boxes) if file.suffix == ".xml"]
    found = split_images(folder, "Main", split, role)
    annotations = [
        boxes / (Path(one.name) if flat else one.relative_to(images)).with_suffix(".xml") for one in found.images
    ]
    # A list names the split's images, and then the other files belong to other splits.
    without_image = [] if found.lists else sorted(set(every) - set(annotations))
    return FileList(
        [image.as_posix() for image in found.images],
        [None] * len(found.images),
        read_boxes=partial(_read_boxes, annotations, every),
        label_files=[file.as_posix() for file in (*found.lists, *every)],
        skipped=found.skipped + [file.as_posix() for file in without_image],
        split=found.split,
    )


class SplitImages(NamedTuple):
    images: list[Path]
    lists: list[Path]
    """The file under `ImageSets` that lists them, if there is one."""
    skipped: list[str]
    split: str | None = None


def split_images(folder: Path, challenge: str, split: str | None, role: str) -> SplitImages:
    """Return a split's images. Unless the folder has lists of several splits, or of a usual one, all images count."""
    images, skipped = folder_content(top := folder / IMAGES if (folder / IMAGES).is_dir() else _folders(folder)[0])
    lists = {file.stem: file for file in sorted((folder / "ImageSets" / challenge).glob("[!.]*.txt"))}
    # CVAT adds a list for each class and split, such as `cat_default.txt`.
    splits = [name for name in lists if is_split(name, split) or name.rpartition("_")[2] not in lists.keys() - {name}]
    if not (split or len(splits) > 1 or any(is_split(name, split) for name in splits)):
        return SplitImages(images, [], skipped)
    listing = lists[split := choose_split(folder, splits, split, role)]
    by_name = {name: image for image in images for name in (image.stem, image.name)}
    by_name |= {image.relative_to(top).with_suffix("").as_posix(): image for image in images}
    names = list(filter(None, (line.strip().strip('"') for line in read_text(listing).splitlines())))
    if missing := [name for name in names if name not in by_name]:
        raise DntestError(f"{listing} lists {format_list(missing, limit=3)}, which {folder} has no image of.")
    return SplitImages([by_name[name] for name in names], [listing], [], split)


def _read_boxes(annotations: list[Path], every: list[Path]) -> BoxLabels:
    """Read the boxes. No file declares the classes, so they are those that occur in any split, sorted."""
    labels = {file: _read_file(file) for file in every}
    if missing := [file for file in annotations if file not in labels]:
        raise DntestError(f"{format_list(missing, limit=3)}: no such file. An image with no object needs one too.")
    classes = sorted({name for label in labels.values() for name in label["labels"] if name})
    return BoxLabels([labels[file] for file in annotations], dict(enumerate(classes)))


def _read_file(path: Path) -> dict[str, Any]:
    with error_context(str(path)):
        try:
            root = parse_xml(path)
            boxes = [
                Box(
                    [float(one.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")],
                    class_name(name) if (name := one.findtext("name", "").strip()) else None,
                    ignored=one.findtext("difficult", "").strip().lower() in ("1", "true"),
                )
                for one in root.findall("object")
            ]
            size = [float(root.findtext(f"size/{side}") or 0) for side in ("height", "width")]
        except (ElementTree.ParseError, ValueError) as error:
            raise DntestError(
                f"this is not Pascal VOC's XML with a `bndbox` for each object ({short_message(error)})."
            ) from None
        return box_label(boxes, size)


def parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except (LookupError, ValueError):  # An encoding that is unknown, or has several bytes for a character.
        raise DntestError('its first line names an encoding that cannot be read. Save it as "UTF-8".') from None
