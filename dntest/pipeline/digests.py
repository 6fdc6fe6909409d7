"""SHA-256 digests of files. They depend on content alone."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from dntest.core.digests import digest_value
from dntest.core.file_memo import file_memo
from dntest.data.config import Dataset
from dntest.data.formats.image_folder import list_folder, visible_files
from dntest.data.modality import Kind
from dntest.pipeline.file_reads import unwatched


def digest_files(paths: Sequence[Path]) -> str:
    """Return one digest for these paths; for a single file, its `sha256sum`."""
    return _digest_paths(paths, visible_files, _digest_file)


def digest_dataset(dataset: Dataset, kind: Kind, role: str = "test") -> str:
    """Return the digest of just what is read, so that a stray `Thumbs.db` changes nothing."""
    path, files_in = Path(dataset.path), dict[Path, list[Path]]()
    if kind == "images" and (listed := dataset.listed_files(role)) is not None:
        files_in = {root: [] for root in dataset.files(kind, role, listed)}
        root_of = cache(lambda folder: next(root for root in (folder, *folder.parents) if root in files_in))
        for file in listed:
            files_in[file if file in files_in else root_of(file.parent)].append(file)
    elif kind == "images" and path.is_dir():
        found = list_folder(path)
        empty_classes = set(found.class_folders) - set(found.labels)
        files_in[path] = [*map(Path, found.files + found.skipped), *(path / name for name in empty_classes)]
    with unwatched(), file_memo("digests", dataset.path, dataset.split, role) as recall:
        return _digest_paths(
            [*files_in] or dataset.files(kind),
            files_in.__getitem__ if files_in else visible_files,
            lambda file: recall(str(file), lambda: _digest_file(file)),
        )


def _digest_paths(
    paths: Sequence[Path], files_in: Callable[[Path], Iterable[Path]], digest: Callable[[Path], str]
) -> str:
    def of_folder(folder: Path) -> str:
        return digest_value({"/".join(file.parts[len(folder.parts) :]): digest(file) for file in files_in(folder)})

    digests = [of_folder(path) if path.is_dir() else digest(path) for path in paths]
    return digests[0] if len(digests) == 1 else digest_value(digests)


def _digest_file(path: Path) -> str:
    if not path.is_file():  # Such as a broken link. The code that reads it reports the error.
        return "unreadable"
    with unwatched(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
