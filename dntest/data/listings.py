"""Lists of image files and their labels, from a folder or a CSV."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dntest.data.sheets import Sheet, read_sheet
from dntest.errors import DntestError, listing, suggest

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "imagename")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "y")


@dataclass(frozen=True)
class Listing:
    files: list[str]
    labels: list[str | None]
    class_folders: list[str] = field(default_factory=list)
    by_name: bool = False
    """Whether a label such as 7 is sure to be a class's name, and no index."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def visible_files(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        found += [Path(parent, name) for name in sorted(names) if not is_hidden(name)]
    return found


def list_folder(folder: Path) -> Listing:
    """Each subfolder is a class. A folder without subfolders is unlabelled."""
    if not folder.is_dir():
        raise DntestError(f"{folder} is not a folder, nor an .npz, .npy, IDX or CSV file.")
    classes = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and not is_hidden(entry.name))
    images = [file for file in visible_files(folder) if file.suffix.lower() in IMAGE_SUFFIXES]
    if classes and (loose := [file.name for file in images if file.parent == folder]):
        raise DntestError(
            f"{folder} holds both class folders and loose images ({listing(loose, most=3)}). "
            "Move each image into its class, or keep unlabelled images in a folder of their own."
        )
    labels = [file.relative_to(folder).parts[0] if classes else None for file in images]
    return Listing([file.as_posix() for file in images], labels, classes, by_name=bool(classes))


def list_csv(path: Path, file_column: str | None = None, label_column: str | None = None) -> Listing:
    """Files are relative to the CSV, or else to the project's root. An empty label means unlabelled."""
    file_columns = [file_column] if file_column else FILE_COLUMNS
    remedy = "Add one, such as 'file,label', or name the column under `inputs`. For texts, set `data.kind: texts`."
    sheet = read_sheet(path, file_columns, remedy)
    written = sheet.values(*file_columns)
    names = [name.replace("\\", "/") for name in written.values()]
    from_root = names and not (path.parent / names[0]).exists() and Path(names[0]).exists()
    files = [Path(os.path.normpath(name if from_root else path.parent / name)).as_posix() for name in names]
    found = listed_labels(sheet, files, file_columns, label_column)
    if nameless := [line for line, name in written.items() if not name]:
        raise DntestError(f"{path}: no file is named on line {listing(nameless)}. Fill in or delete it.")
    return found


def listed_labels(sheet: Sheet, files: list[str], input_columns: Sequence[str], label_column: str | None) -> Listing:
    path, label_columns = sheet.path, [label_column] if label_column else LABEL_COLUMNS
    if sheet.column(*label_columns) is None:
        if label_column:
            hint = suggest(label_column, sheet.header)
            raise DntestError(f"{path} has no column '{label_column}', which `labels` names. {hint}")
        if others := [name for at, name in enumerate(sheet.header) if name and at != sheet.column(*input_columns)]:
            raise DntestError(
                f"{path}: no column is called 'label'. Name the one that holds the labels, "
                f"as in {{path: {path}, labels: {others[-1]}}}, or add an empty 'label' column."
            )
    is_ours = all(sheet.column(name) is not None for name in ("suite", "source", "version"))
    return Listing(files, [label or None for label in sheet.values(*label_columns).values()], by_name=is_ours)
