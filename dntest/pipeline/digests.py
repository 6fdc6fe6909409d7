"""SHA-256 digests of files. They depend on content alone, never on timestamps."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dntest.core.digests import digest_value
from dntest.data.config import Dataset
from dntest.data.formats.image_folder import list_folder, visible_files
from dntest.data.modality import Kind
from dntest.pipeline.file_reads import unwatched


def digest_files(paths: Sequence[Path], files_in: Callable[[Path], Iterable[Path]] = visible_files) -> str:
    """Return one digest for these paths; for a single file, its `sha256sum`. `files_in` lists a folder's files."""
    digests = [digest_folder(path, files_in(path)) if path.is_dir() else _digest_file(path) for path in paths]
    return digests[0] if len(digests) == 1 else digest_value(digests)


def digest_folder(folder: Path, files: Iterable[Path]) -> str:
    return digest_value({file.relative_to(folder).as_posix(): _digest_file(file) for file in files})


def digest_dataset(dataset: Dataset, kind: Kind, role: str = "test") -> str:
    """Return the digest of just what is read, so that a stray `Thumbs.db` changes nothing."""
    path = Path(dataset.path)
    if kind == "images" and (listed := dataset.listed_files(role)) is not None:
        below: dict[Path, list[Path]] = {root: [] for root in dataset.files(kind, role)}
        for file in listed:
            next(below[root] for root in (file, *file.parents) if root in below).append(file)
        return digest_files(list(below), below.__getitem__)
    if kind == "images" and path.is_dir():
        found = list_folder(path)
        empty_classes = set(found.class_folders) - set(found.labels)
        return digest_folder(path, [*map(Path, found.files + found.skipped), *(path / name for name in empty_classes)])
    return digest_files(dataset.files(kind))


def _digest_file(path: Path) -> str:
    if not path.is_file():  # Such as a broken link. The code that reads it reports the error.
        return "unreadable"
    with unwatched(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
