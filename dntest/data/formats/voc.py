"""A Pascal VOC folder: an XML file of boxes for each image, and lists of the images in each split."""

from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from dntest.core.errors import DntestError, error_context, format_list, short_message
from dntest.data.formats.boxes import Box, BoxLabels, box_label
from dntest.data.formats.csv import read_text
from dntest.data.formats.image_folder import SPLIT_NAMES, FileList, choose_split, images_in, is_hidden

IMAGES, BOXES, MASKS = "JPEGImages", "Annotations", "SegmentationClass"


def is_voc(folder: Path) -> bool:
    """Return whether a folder has VOC's layout, Kaggle's `images` and `annotations`, or images beside XML files."""
    if (folder / IMAGES).is_dir():
        return any((folder / name).is_dir() for name in (BOXES, MASKS))
    images, boxes = _folders(folder)
    files = (images / f"{one.stem}{end}" for one in boxes.glob("*.xml") for end in (".jpg", ".jpeg", ".png", ".JPG"))
    return any(map(Path.is_file, files))


def _folders(folder: Path) -> tuple[Path, Path]:
    """Return the folder of the images, and that of their boxes."""
    pairs = ((folder / images, folder / boxes) for images in (IMAGES, "images") for boxes in (BOXES, "annotations"))
    return next((pair for pair in pairs if all(map(Path.is_dir, pair))), (folder, folder))


def list_voc(folder: Path, split: str | None, role: str) -> FileList:
    boxes = _folders(folder)[1]
    every = sorted(file for file in boxes.glob("*.xml") if not is_hidden(file.name))
    images, lists = split_images(folder, "Main", split, role)
    annotations = [boxes / f"{image.stem}.xml" for image in images]
    return FileList(
        [image.as_posix() for image in images],
        [None] * len(images),
        read_boxes=partial(_read_boxes, annotations, every),
        label_files=[file.as_posix() for file in (*lists, *every)],
    )


def split_images(folder: Path, challenge: str, split: str | None, role: str) -> tuple[list[Path], list[Path]]:
    """Return a split's images, and the file under `ImageSets` that lists them. Without one, all images count."""
    images, sets = (
        images_in(folder / IMAGES if (folder / IMAGES).is_dir() else _folders(folder)[0]),
        folder / "ImageSets" / challenge,
    )
    usual = {name for names in SPLIT_NAMES.values() for name in names}
    splits = sorted(file.stem for file in sets.glob("*.txt") if file.stem in {*usual, split})
    if not (splits or split):
        return images, []
    listing = sets / f"{choose_split(folder, splits, split, role)}.txt"
    by_name = {name: image for image in images for name in (image.stem, image.name)}
    names = list(filter(None, map(str.strip, read_text(listing).splitlines())))
    if missing := [name for name in names if name not in by_name]:
        raise DntestError(f"{listing} lists {format_list(missing, limit=3)}, which {folder} has no image of.")
    return [by_name[name] for name in names], [listing]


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
            root = ElementTree.parse(path).getroot()
            boxes = [
                Box(
                    [float(one.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")],
                    one.findtext("name", "").strip() or None,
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
