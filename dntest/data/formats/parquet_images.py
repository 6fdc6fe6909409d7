"""Reading by row the images that lie inside a Parquet file. Each has a place like `test.parquet/image/7/cat.jpg`."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from dntest.core.arrays import Array, release
from dntest.core.errors import DntestError, short_message
from dntest.data.formats.arrays import scratch_file

PLACE = re.compile(r"(?P<file>.+\.parquet)/(?P<column>[^/]+)/(?P<row>\d+)(/[^/]+)?", re.IGNORECASE)
ROWS_AT_ONCE, BUFFER_BYTES = 16, 2**20
UNPACKED_GROUPS = 100
"""How many row groups stay unpacked. Each holds a file descriptor."""
_UNPACKING = threading.Lock()


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (ArrowException, OSError, UnicodeError) as error:
        raise DntestError(f"{path} is not a Parquet file ({short_message(error)}). Save it again.") from None


def image_source(place: str) -> Path | bytes:
    """Return the content of an image that lies inside a Parquet file, and the path of any other."""
    if not ((match := PLACE.fullmatch(place)) and (path := Path(match["file"])).is_file()):
        return Path(place)
    row, status = int(match["row"]), path.stat()
    version = status.st_ino, status.st_mtime_ns, status.st_size
    with _UNPACKING:
        starts = _group_starts(path, version)
        group = bisect_right(starts, row) - 1
        content, offsets = _unpacked_group(path, version, match["column"], group)
    image = content[offsets[row - starts[group]] : offsets[row - starts[group] + 1]].tobytes()
    release(content)
    return image


@lru_cache(maxsize=4096)
def _group_starts(path: Path, version: object) -> list[int]:
    with open_parquet(path) as file:
        return [0, *accumulate(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))]


@lru_cache(maxsize=UNPACKED_GROUPS)
def _unpacked_group(path: Path, version: object, column: str, group: int) -> tuple[Array, list[int]]:
    """Copy a row group's images to a temporary file, since Parquet can read a group only from its start."""
    offsets = [1]
    with open_parquet(path) as file, scratch_file() as scratch:
        scratch.write(b"\0")  # An empty file cannot be mapped.
        for batch in file.iter_batches(ROWS_AT_ONCE, [group], [f"{column}.bytes"], use_threads=False):
            for cell in batch.column(0).to_pylist():
                offsets.append(offsets[-1] + scratch.write((cell and cell["bytes"]) or b""))
        scratch.flush()
        return np.memmap(scratch, np.uint8, "r"), offsets
