"""Masks: images in which each pixel's value is its class. They lie in a folder beside that of their images."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.data.formats import voc
from dntest.data.formats.image_folder import (
    FileList,
    Location,
    choose_split,
    folder_content,
    images_in,
    is_split,
    with_label_map,
)
from dntest.data.formats.images import FORMATS, require_image_shape

IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "gt")
ROBOFLOW_CLASSES = "_classes.csv"
NAME_ENDINGS = ("", "_mask", "_label", "_seg", "_L")
"""What a mask's name may add to its image's."""


def recognises(location: Location) -> bool:
    folder, is_asked_for = location.path, location.may_have_masks or location.labels or location.split
    lacks_masks = (folder / voc.IMAGES).is_dir() and not (location.labels or (folder / voc.MASKS).is_dir())
    return bool(is_asked_for and folder.is_dir() and not lacks_masks and _list(location))


def read(location: Location) -> FileList:
    if found := _list(location):
        return with_label_map(found, location.path)
    raise DntestError(
        f"{location.path} has no folders called `images` and `masks`. Name that of the masks under `labels`."
    )


def _list(location: Location) -> FileList | None:
    """List a folder's images with their masks, or return None if it has none."""
    folder, masks, split, role = location.path, location.labels, location.split, location.role
    if (folder / voc.IMAGES).is_dir():
        listed = voc.split_images(folder, "Segmentation", split, role)
        found = _paired(listed.images, folder / voc.IMAGES, _named(folder, masks or voc.MASKS), listed.lists)
        return replace(found, skipped=listed.skipped + found.skipped * (not listed.lists), split=listed.split)
    top, chosen = folder, None
    if splits := [name for name in _splits(folder, split) if _has_images(folder / name)]:
        top = folder / (chosen := choose_split(folder, splits, split, role))
    if (top / ROBOFLOW_CLASSES).is_file() and (beside := set(top.glob("*_mask.png"))):
        images, skipped = folder_content(top)
        found = _paired([image for image in images if image not in beside], top, top, [])
        return replace(found, skipped=skipped + found.skipped, split=chosen)
    own = _subfolder(top, IMAGE_FOLDERS)
    if masks and own is None and not any(map(Path.is_dir, (top / masks, Path(masks)))):
        return None
    other = _named(top, masks) if masks else _subfolder(top, MASK_FOLDERS)
    if other is None or (own is None and not masks):
        return None
    own = own or top
    if splits := [name for name in _splits(own, split) if (other / name).is_dir()]:
        chosen = choose_split(folder, splits, split, role)
        own, other = own / chosen, other / chosen
    images, skipped = folder_content(own)
    found = _paired([image for image in images if not image.is_relative_to(other)], own, other, [])
    # A folder of masks that lies elsewhere may serve other data sets too.
    found = replace(found, skipped=skipped + found.skipped * other.is_relative_to(top), split=chosen)
    if masks or split or top != folder:
        return found if masks or any(found.masks or ()) else None
    # For a classifier these are class folders, and it reads them all.
    return replace(found, label_files=[one.as_posix() for one in images_in(top)]) if any(found.masks or ()) else None


def _has_images(folder: Path) -> bool:
    return bool(_subfolder(folder, IMAGE_FOLDERS)) or (folder / ROBOFLOW_CLASSES).is_file()


def _splits(folder: Path, split: str | None) -> list[str]:
    return sorted(entry.name for entry in folder.glob("*/") if is_split(entry.name, split))


def _subfolder(folder: Path, names: tuple[str, ...]) -> Path | None:
    found = {entry.name.lower(): entry for entry in folder.glob("*/")}
    return next((found[name] for name in names if name in found), None)


def _named(folder: Path, masks: str) -> Path:
    if found := next(filter(Path.is_dir, (folder / masks, Path(masks))), None):
        return found
    raise DntestError(f"{folder}: there is no folder of masks called '{masks}'.")


def _paired(images: list[Path], image_folder: Path, mask_folder: Path, lists: list[Path]) -> FileList:
    by_name = {
        mask.relative_to(mask_folder).with_suffix("").as_posix(): mask.as_posix() for mask in images_in(mask_folder)
    }
    endings = NAME_ENDINGS[1:] if image_folder == mask_folder else NAME_ENDINGS
    names = (image.relative_to(image_folder).with_suffix("").as_posix() for image in images)
    masks = [next((by_name[name + end] for end in endings if name + end in by_name), None) for name in names]
    read = [*(one.as_posix() for one in lists), *filter(None, masks)]
    files = [image.as_posix() for image in images]
    without_image = sorted(set(by_name.values()) - {*masks, *files})
    return FileList(files, [None] * len(images), masks=masks, label_files=read, skipped=without_image)


def read_mask(source: str | bytes) -> Array:
    """Return the (height, width) values of a mask's file or content. Those of a palette image are its indexes."""
    with _opened(source) as image:
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    if values.ndim == 3 and np.ptp(values, axis=2).any():
        raise DntestError(
            "the mask holds colours, which do not say what class they are. Save class numbers instead, or put a "
            "labelmap.txt with lines like 'road:128,64,128' beside the folder of the masks."
        )
    return as_mask(values[..., 0] if values.ndim == 3 else values)


def read_colours(file: str) -> Array:
    with _opened(file) as image:
        return np.asarray(image.convert("RGB"))


@contextmanager
def _opened(source: str | bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
            require_image_shape((image.height, image.width, 1))
            if image.format == "JPEG":
                raise DntestError("JPEG changes values at every edge, so it cannot hold classes. Save masks as PNG.")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DntestError(f"the mask cannot be read ({short_message(error)}).") from None


def require_class_values(count: int) -> None:
    if count > 255:
        raise DntestError(f"a mask may have up to 255 classes, and the data names {count:,}.")


def palette_of(source: str | bytes) -> Array | None:
    """Return the (values, 3) colours of a palette image, or None for any other mask."""
    if isinstance(source, bytes):
        return None
    with Image.open(source, formats=FORMATS) as image:
        return np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None


def as_mask(values: Array) -> Array:
    """Return class numbers as bytes. PyTorch's -1 and -100 for an ignored pixel become 255, as 65535 does."""
    if values.dtype == np.uint8:
        return values
    values = np.where(np.isin(values, (-1, -100, 65535)), 255, values.astype(np.float64))
    if len(other := values[(values % 1 != 0) | (values < 0) | (values > 255)]):
        raise DntestError(f"a mask's values are class numbers from 0 to 255, but this has {other[0]:g}.")
    return values.astype(np.uint8)


def encode_mask(mask: Array) -> bytes:
    Image.fromarray(mask).save(content := io.BytesIO(), "png")
    return content.getvalue()
