"""Lists of image files and their labels, from a folder or a CSV."""

import csv
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dntest.errors import DntestError, listing, suggest

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "imagename")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "y")
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Listing:
    files: list[str]
    labels: list[str | None]
    class_folders: list[str] = field(default_factory=list)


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
    return Listing([file.as_posix() for file in images], labels, classes)


def list_csv(path: Path, file_column: str | None = None, label_column: str | None = None) -> Listing:
    """Files are relative to the CSV, or else to the project's root. An empty label means unlabelled."""
    header, rows = read_table(path, [file_column] if file_column else FILE_COLUMNS)
    file_at = _column(path, header, file_column, FILE_COLUMNS, "inputs")
    label_at = _column(path, header, label_column, LABEL_COLUMNS, "labels")
    assert file_at is not None  # The header was found by this column.
    others = [at for at, name in enumerate(header) if name and at != file_at]
    if label_at is None and others:
        raise DntestError(
            f"{path}: no column is called 'label'. Name the one that holds the labels, "
            f"as in {{path: {path}, labels: {header[others[-1]]}}}, or add an empty 'label' column."
        )
    if nameless := [line for line, row in rows.items() if not row[file_at]]:
        raise DntestError(f"{path}: no file is named on line {listing(nameless)}. Fill in or delete it.")
    names = [row[file_at].replace("\\", "/") for row in rows.values()]
    from_root = names and not (path.parent / names[0]).exists() and Path(names[0]).exists()
    files = [Path(os.path.normpath(name if from_root else path.parent / name)).as_posix() for name in names]
    return Listing(files, [None if label_at is None else row[label_at] or None for row in rows.values()])


def read_table(path: Path, known_columns: Sequence[str]) -> tuple[list[str], dict[int, list[str]]]:
    """The header, which is the first row that has a known column, and the rows below it by line number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DntestError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    known = {_plain(name) for name in known_columns}
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines[:100]):
        for separator in SEPARATORS:
            if known.intersection(map(_plain, _rows(path, [line], separator, strict=False).get(1, []))):
                below = _rows(path, ["\n"] * start + lines[start:], separator, strict=True)
                header = below.pop(start + 1)
                return header, _fit_to_header(path, header, below)
    raise DntestError(
        f"{path}: found no header row with a column called '{known_columns[0]}'. "
        "Add one, such as 'file,label', or name the column under `inputs`."
    )


def _rows(path: Path, lines: list[str], separator: str, strict: bool) -> dict[int, list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DntestError(f"{path}:{reader.line_num}: {error}. Check the quotation marks.") from None
    return {line: cells for line, cells in numbered if any(cells)}


def _fit_to_header(path: Path, header: list[str], rows: dict[int, list[str]]) -> dict[int, list[str]]:
    width = max(at for at, name in enumerate(header) if name) + 1
    for line, row in rows.items():
        if any(row[width:]):
            raise DntestError(
                f"{path}:{line}: the row has more cells than the header. "
                "Put quotation marks around a value that holds the separator."
            )
    return {line: row + [""] * (width - len(row)) for line, row in rows.items() if row != header}


def _column(path: Path, header: list[str], chosen: str | None, usual: Sequence[str], key: str) -> int | None:
    for wanted in [chosen] if chosen else usual:
        found = [at for at, name in enumerate(header) if _plain(name) == _plain(wanted)]
        if len(found) > 1:
            raise DntestError(f"{path}: {len(found)} columns are called '{wanted}'. Rename all but one.")
        if found:
            return found[0]
    if chosen:
        raise DntestError(f"{path} has no column '{chosen}', which `{key}` names. {suggest(chosen, header)}")
    return None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower().removesuffix("s")
