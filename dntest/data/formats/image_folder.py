"""Lists of image files and their labels, from a folder."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, format_list
from dntest.data.formats.boxes import BoxLabels

if TYPE_CHECKING:
    import pandas as pd

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
DOCUMENT = re.compile(
    r"(readme|licen[cs]e)([.-].*)?|.*\.(cache|csv|db|dvc|html|identifier|ini|json|jsonl|log|md|py|sh|tsv|txt|xml|ya?ml)",
    re.IGNORECASE,
)
"""Matches the names of files that lie among images, and cannot be one."""
SPLIT_NAMES = {
    "train": ("train", "training", "trainval"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing", "val", "valid", "validation"),
}
"""The names of the splits that may serve as each key under `data`, the likeliest first."""
USUAL_SPLITS = {name for names in SPLIT_NAMES.values() for name in names}
LABEL_MAPS = ("labelmap.txt", "label_colors.txt", "class_dict.csv", "label_class_dict.csv")


class Location(NamedTuple):
    """Where a data set lies and which parts of it to read, as the spec's keys of the same names say."""

    path: Path
    inputs: str | None = None
    labels: str | None = None
    folder: str | None = None
    split: str | None = None
    role: str = "test"
    """Its key under `data`, which chooses among its splits unless `split` names one."""
    needs_labels: bool = False
    """Whether a table must have a column for the labels."""
    may_have_masks: bool = True
    """If false, folders that happen to be called `image` and `mask` are classes."""


@dataclass(frozen=True)
class FileList:
    files: list[str]
    labels: list[str | None]
    class_folders: list[str] = field(default_factory=list)
    by_name: bool = False
    """Whether a label such as 7 is known to be a class name, and not an index."""
    has_class_order: bool = False
    """Whether the data numbers its classes, in the order of `class_folders`."""
    unlabelled: Sequence[int] = ()
    """The rows that nobody annotated, in a format where that differs from having no class or no object."""
    faults: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The rows that have each fault of `LABEL_FAULTS` which only the format's reader can see."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The cells of a manifest's other columns, by name."""
    is_export: bool = False
    are_fitted: Sequence[bool] | None = None
    """For an export, whether each image is a generated case that was saved as a model's input."""
    read_boxes: Callable[[], BoxLabels] | None = None
    """Reads each image's boxes, in a format that has them."""
    masks: Sequence[str | Callable[[], Array] | None] | None = None
    """The file of each image's mask, or a function that makes it, in a format that has them."""
    mask_classes: Sequence[str] = ()
    """The class of each value in the masks, if the data names them."""
    label_map: Path | None = None
    """A file near the masks that may give the class of each colour."""
    mostly_boxes: bool = False
    """In a format whose shapes serve as both boxes and masks, whether most were drawn as boxes."""
    label_files: list[str] = field(default_factory=list)
    """The files that hold the boxes or the masks, and those that list the images."""
    skipped: list[str] = field(default_factory=list)
    """Files that may be inputs but have no image's suffix, and label files whose image is missing."""
    without_label_file: list[str] | None = None
    """The images that have no label file, in a format that takes those to show no object."""
    split: str | None = None
    """The split that was chosen, if the data set has several."""
    ids: Sequence[str] | None = None
    """The user's own name for each input, if the data has one besides the input's file."""

    @property
    def has_positions(self) -> bool:
        """Whether the labels are boxes or masks."""
        return bool(self.read_boxes or self.masks)


def with_label_map(found: FileList, folder: Path) -> FileList:
    """Add the label map that lies in a data set's folder, or up to three folders above its masks."""
    first = next((Path(mask) for mask in found.masks or () if isinstance(mask, str)), None)
    files = (top / name for top in ([folder, *first.parents[:3]] if first else ()) for name in LABEL_MAPS)
    if found.is_export or (file := next(filter(Path.is_file, files), None)) is None:
        return found
    return replace(found, label_map=file, label_files=[*found.label_files, file.as_posix()])


class ListedTargets(NamedTuple):
    """What a task reads from a `FileList`."""

    targets: "pd.Series"
    classes: list[str]
    """The classes that the data declares, in its order."""
    columns: Sequence[str] = ()
    """The columns that hold labels, and so are not metadata."""


def choose_split(path: Path, splits: Sequence[str], wanted: str | None, role: str) -> str:
    """Return the split that a data set's `split` names, or else the one that suits its key under `data`."""
    for name in [wanted] if wanted else SPLIT_NAMES[role]:
        if found := [split for split in splits if split.lower() == name.lower()]:
            return name if name in found else found[0]
    others = (
        f"Name one of {format_list(splits)}, as in {{path: {path}, split: {splits[0]}}}." if splits else "It has none."
    )
    raise DntestError(f"{path} has no split called '{wanted or role}'. {others}")


def is_split(name: str, wanted: str | None) -> bool:
    """Return whether a folder, file or key has the name of a split: a usual one, or the one that the spec asks for."""
    return name.lower() in {*USUAL_SPLITS, (wanted or "test").lower()}


class FolderContent(NamedTuple):
    images: list[Path]
    skipped: list[str]
    """The other files, except documents and those named after an image, such as its annotation or its backup."""


def folder_content(folder: Path) -> FolderContent:
    files = visible_files(folder)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    others = [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES and not DOCUMENT.fullmatch(file.name)]
    known = {name for image in images for name in (image, image.with_suffix(""))} if others else set()
    return FolderContent(images, [file.as_posix() for file in others if file.with_suffix("") not in known])


def images_in(folder: Path) -> list[Path]:
    return folder_content(folder).images


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def visible_files(folder: Path) -> list[Path]:
    """Return the files below a folder, sorted, following symlinks.

    Hidden entries, pipes, sockets, devices and links that loop back to a folder above them are left out. A link that
    leads nowhere is listed, so that whoever reads the files can name it.
    """
    found: list[Path] = []
    followed: set[Path] = set()
    for top, folders, names in os.walk(folder, followlinks=True):
        parent = Path(top)
        folders[:] = [name for name in sorted(folders) if _should_enter(parent / name, folder, followed)]
        files = (parent / name for name in sorted(names) if not is_hidden(name))
        found += [file for file in files if file.is_file() or not file.exists()]
    return found


def _should_enter(path: Path, top: Path, followed: set[Path]) -> bool:
    """Return whether a walk from `top` should enter this folder. Each link is followed once, to bound the work."""
    if is_hidden(path.name) or not path.is_symlink():
        return not is_hidden(path.name)
    link, target = path.parent.resolve() / path.name, path.resolve()
    walked = (above for above in path.parents if above.is_relative_to(top))
    if link in followed or any(above.resolve().is_relative_to(target) for above in walked):
        return False
    followed.add(link)
    return True


def list_folder(folder: Path) -> FileList:
    """List the images in a folder, with each subfolder as a class. Without subfolders, they are unlabelled."""
    if not folder.is_dir():
        raise DntestError(f"{folder} is not a folder, nor an .npz, .npy, IDX, CSV, Parquet, JSON, XML or YAML file.")
    classes = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and _should_enter(entry, folder, set()))
    images, skipped = folder_content(folder)
    paths = [*(folder / name for name in classes), *images]
    if garbled := [os.fsencode(path) for path in paths if re.search(r"[\ud800-\udfff]", str(path))]:
        shown = format_list([name.decode(errors="backslashreplace") for name in garbled], limit=3)
        raise DntestError(f"{shown}: the name is not UTF-8, so no result can hold it. Rename it.")
    if classes and (loose := [file.name for file in images if file.parent == folder]):
        raise DntestError(
            f"{folder} holds both class folders and loose images ({format_list(loose, limit=3)}). "
            "Move each image into its class, or keep unlabelled images in a folder of their own."
        )
    labels = [file.relative_to(folder).parts[0] if classes else None for file in images]
    return FileList([file.as_posix() for file in images], labels, classes, by_name=bool(classes), skipped=skipped)
