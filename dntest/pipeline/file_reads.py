"""Record which of the project's files user code opens, since a spec cannot name them all.

This rests on Python's audit events, so it misses a file that only a compiled library opens.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from dntest.core import user_code
from dntest.data.formats.image_folder import is_hidden

_listeners: list[Callable[[str, bool], None]] = []


@contextmanager
def files_read(ignored: Iterable[Path] = ()) -> Iterator[set[Path]]:
    """Yield a set that, after the block, holds the files that were read, and that the block did not make itself.

    Left out are hidden files, libraries, all that lies outside the repository, and the `ignored` files and folders.
    """
    _install_hook()
    root, skipped = os.path.join(user_code.repository_root(), ""), set(map(os.path.abspath, ignored))  # noqa: PTH118
    is_written: dict[str, bool] = {}
    started = time.time_ns()

    def listen(path: str, writes: bool) -> None:
        if path.startswith(root) and not user_code.is_library(path) and skipped.isdisjoint(_with_parents(path)):
            # A subprocess may have made it, as when a loader unpacks an archive.
            is_written[path] = writes or is_written.get(path, _changed_since(path, started))

    found: set[Path] = set()
    _listeners.append(listen)
    try:
        yield found
    finally:
        _listeners.remove(listen)
    for path in (path for path, written in is_written.items() if not written):
        if Path(path).is_file() and not any(map(is_hidden, Path(path).relative_to(root).parts)):
            found.add(Path(os.path.relpath(path)))


@contextmanager
def unwatched() -> Iterator[None]:
    """Pause the recording, for files that dntest opens for its own purposes and on which no result depends."""
    paused, _listeners[:] = _listeners[:], []
    try:
        yield
    finally:
        _listeners[:] = paused


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)  # A hook cannot be removed again.


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _listeners or isinstance(arguments[0], int):
        return
    path, writes = os.path.abspath(os.fsdecode(arguments[0])), arguments[2] & (os.O_WRONLY | os.O_CREAT)  # noqa: PTH100
    if path.endswith(f".{sys.implementation.cache_tag}.pyc") and "__pycache__" in path:
        path, writes = source_from_cache(path), False
    for listen in _listeners:
        listen(path, bool(writes))


def _changed_since(path: str, nanoseconds: int) -> bool:
    return Path(path).exists() and Path(path).stat().st_ctime_ns > nanoseconds


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(os.sep)[0]
