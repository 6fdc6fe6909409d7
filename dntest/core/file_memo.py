"""Remembering what was computed from each of a data set's files, for as long as the file is untouched.

A file counts as untouched while its size, its inode and both its times stay. No copy or `touch` can restore the time of
its last change. A memo lies in the user's cache folder, holds only hashes and statistics, and may be deleted at will.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from dntest import __version__
from dntest.core.digests import digest_value
from dntest.core.files import write_text

SETTLED_NS = 2_000_000_000
"""A file that changed this recently could change again within the same tick of the clock, and is not remembered."""

Recall = Callable[[str, Callable[[], Any]], Any]
"""Returns what is remembered of a file, or else calls the function, whose result must suit JSON."""


@contextmanager
def file_memo(*purpose: object) -> Iterator[Recall]:
    path = user_cache_path("dntest") / f"{digest_value([__version__, str(Path.cwd()), *purpose])[:32]}.json"
    known, used, settled = {}, {}, time.time_ns() - SETTLED_NS
    with suppress(OSError, ValueError):
        known = json.loads(path.read_bytes())

    def recall(file: str, compute: Callable[[], Any]) -> Any:
        try:
            status = os.stat(file)  # noqa: PTH116
        except (OSError, ValueError):  # Such as an image inside a Parquet file.
            return compute()
        key = f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        value = known[key] if key in known else compute()
        if status.st_ino and max(status.st_ctime_ns, status.st_mtime_ns) < settled:
            used[key] = value
        return value

    yield recall
    if used.keys() != known.keys():
        with suppress(OSError):
            write_text(path, json.dumps(used))
