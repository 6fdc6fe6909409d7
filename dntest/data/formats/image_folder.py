"""Lists of image files and their labels, from a folder or a CSV."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.formats.csv import CsvTable, read_csv, read_text

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "imagefile", "imagename")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "y")
R_MISSING = "NA"
EXPORT_COLUMNS = ("suite", "source", "version")
"""The columns by which a file that `dntest pin` or `dntest export` wrote is recognised."""


@dataclass(frozen=True)
class FileList:
    files: list[str]
    labels: list[str | None]
    class_folders: list[str] = field(default_factory=list)
    by_name: bool = False
    """Whether a label such as 7 is known to be a class name, and not an index."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The cells of a manifest's other columns, by name."""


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
        raise DntestError(f"{folder} is not a folder, nor an .npz, .npy, IDX or CSV file.")
    classes = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and _should_enter(entry, folder, set()))
    images = [file for file in visible_files(folder) if file.suffix.lower() in IMAGE_SUFFIXES]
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
    return FileList([file.as_posix() for file in images], labels, classes, by_name=bool(classes))


def read_manifest(path: Path, input_columns: Sequence[str], remedy: str) -> CsvTable:
    """Read a CSV of inputs and labels, ignoring a final Markdown fence that pasting from a chat may have left."""
    sheet = read_csv(path, input_columns, remedy)
    rows = list(sheet.rows.items())
    is_fenced = rows and re.fullmatch("```+|~~~+", "".join(rows[-1][1]))
    return replace(sheet, rows=dict(rows[:-1])) if is_fenced else sheet


def list_csv(path: Path, file_column: str | None = None, label_column: str | None = None) -> FileList:
    """List the images that a CSV names, relative to the CSV or else to the project's root. Labels may be empty."""
    file_columns = [file_column] if file_column else FILE_COLUMNS
    remedy = "Add one, such as 'file,label', or name the column under `inputs`. For texts, set `data.kind: texts`."
    sheet = read_manifest(path, file_columns, remedy)
    written = sheet.values(*file_columns)
    names = [name.replace("\\", "/") for name in written.values()]
    from_root = names and not (path.parent / names[0]).exists() and Path(names[0]).exists()
    files = [Path(os.path.normpath(name if from_root else path.parent / name)).as_posix() for name in names]
    found = listed_labels(sheet, files, file_columns, label_column)
    if nameless := [line for line, name in written.items() if not name]:
        raise DntestError(f"{path}: no file is named on line {format_list(nameless)}. Fill in or delete it.")
    return found


def listed_labels(
    sheet: CsvTable, files: list[str], input_columns: Sequence[str], label_column: str | None
) -> FileList:
    path, label_columns = sheet.path, [label_column] if label_column else LABEL_COLUMNS
    if sheet.column(*label_columns) is None:
        if label_column:
            hint = suggest(label_column, sheet.header)
            raise DntestError(f"{path} has no column '{label_column}', which `labels` names. {hint}")
        if others := [name for i, name in enumerate(sheet.header) if name and i != sheet.column(*input_columns)]:
            raise DntestError(
                f"{path}: no column is called 'label'. Name the one that holds the labels, "
                f"as in {{path: {path}, labels: {others[-1]}}}, or add an empty 'label' column."
            )
    is_export = all(sheet.column(name) is not None for name in EXPORT_COLUMNS)
    labels = list(sheet.values(*label_columns).values())
    missing = ("", R_MISSING) if not is_export and _na_means_missing(path, set(labels)) else ("",)
    read = {sheet.column(*input_columns), sheet.column(*label_columns)}
    read |= {sheet.column(name) for name in (*EXPORT_COLUMNS, "prediction") if is_export}
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(sheet.header):
        if name and index not in read:
            unique = f"{name} ({index + 1})" if name in columns else name
            columns[unique] = [row[index] for row in sheet.rows.values()]
    known = [None if label in missing else label for label in labels]
    return FileList(files, known, by_name=is_export, columns=columns)


def _na_means_missing(path: Path, labels: set[str]) -> bool:
    """Return whether NA means a missing label, as in R: unquoted, among numbers or quoted names.

    Otherwise it may be the name of a class.
    """
    if R_MISSING not in labels:
        return False
    text = read_text(path)
    names = (label for label in labels - {"", R_MISSING} if not re.fullmatch(r"[+-]?\d[\d.,]*([eE][+-]?\d+)?", label))
    return f'"{R_MISSING}"' not in text and all(f'"{name}"' in text for name in names)
