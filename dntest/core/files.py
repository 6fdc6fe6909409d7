"""Safe file changes: atomic, under a lock, following symlinks and keeping permissions."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dntest.core.console import log

MAX_LINKS = 40
DVC_OBJECT = re.compile(r"/[0-9a-f]{2}/[0-9a-f]{30}$")
"""Matches the end of the path of an object in DVC's cache."""


def resolve_path(path: Path) -> Path:
    """Return the absolute path that a path leads to, following links except one into DVC's cache.

    With `cache.type symlink`, equal files share one object of the cache, which must never be written to.
    """
    for _ in range(MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name) if path.name != ".." else Path(os.path.realpath(path))
        if not path.is_symlink() or DVC_OBJECT.search((target := path.parent / path.readlink()).as_posix()):
            break
        path = target
    return path


def overlap(first: Path, second: Path) -> bool:
    """Return whether two paths resolve to the same place, or one lies inside the other."""
    first, second = resolve_path(first), resolve_path(second)
    return first.is_relative_to(second) or second.is_relative_to(first)


@contextmanager
def locked(path: Path, waiting: str = "") -> Iterator[None]:
    """Keep other dntest processes from changing `path`. Hold this from reading a file until it is written again.

    The system frees the lock of a process that is killed.
    """
    real = resolve_path(path)
    real.parent.mkdir(parents=True, exist_ok=True)
    lock_file = real.with_name(f".{real.name}.lock")
    lock = FileLock(lock_file, is_singleton=True)  # So that one process can take it twice.
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log(f"{waiting or f'Another dntest command is changing {path}'}. Waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows cannot delete an open file.
                lock_file.unlink()
        lock.release()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which is renamed to `path` only if the block succeeds.

    A file replaces a file. A folder replaces only an empty folder.
    """
    real = resolve_path(path)
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{real.name}.{os.getpid()}.draft")
    try:
        yield draft
        if real.exists():
            _copy_permissions(real, draft)
        if draft.is_dir() and real.is_dir():
            real.rmdir()
        elif draft.is_file():
            with draft.open("rb+") as written:  # Otherwise a power cut could leave an empty file.
                os.fsync(written.fileno())
        draft.replace(real)
    finally:
        remove(draft)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(text.encode(errors="surrogateescape"))


def rewrite_text(path: Path, text: str) -> None:
    """Write a user's file, and keep the line endings and the byte order mark that it has."""
    stored = path.read_bytes() if path.exists() else b""
    start = "\ufeff" if stored.startswith("\ufeff".encode()) else ""
    write_text(path, start + (text.replace("\n", "\r\n") if b"\r\n" in stored else text))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    with suppress(PermissionError, AttributeError):  # Changing the owner may need root, and Windows has no owners.
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    is_link = old.is_symlink() or status.st_nlink > 1  # DVC makes the files that it links read-only.
    new.chmod(stat.S_IMODE(status.st_mode) | (stat.S_IWUSR if is_link else 0))
