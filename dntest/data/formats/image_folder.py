"""Lists of image files and their labels, from a folder."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from dntest.core.errors import DntestError, format_list

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


@dataclass(frozen=True)
class FileList:
    files: list[str]
    labels: list[str | None]
    class_folders: list[str] = field(default_factory=list)
    by_name: bool = False
    """Whether a label such as 7 is known to be a class name, and not an index."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The cells of a manifest's other columns, by name."""
    is_export: bool = False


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
