"""Array types, with their shapes and units, and helpers for batches. `n` is the number of cases in a batch."""

import mmap
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.lib import format as npy
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

Inputs: TypeAlias = Array
"""Images are (n, height, width, channels), float32, with pixels in 0-1. Texts are (n,), of `str` objects."""

Outputs: TypeAlias = Array
"""(n, outputs): a classifier's logits, or the plain values of any other model."""

Labels: TypeAlias = Array
"""(n,): class indexes, or target values."""

Scores: TypeAlias = Array
"""(n,): higher is more anomalous for a filter, and ranked earlier for a prioritizer."""

Maps: TypeAlias = Array
"""(n, height, width), or for texts (n, words), in 0-1: higher is more support for the prediction."""

Rows: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

Fitted: TypeAlias = dict[str, Array]
"""A method's fitted state as named arrays, which can be stored without pickling."""


def per_sample(values: Array, like: Array) -> Array:
    """Reshape one value per case so that it broadcasts against the batch `like`."""
    return values.reshape(len(values), *[1] * (like.ndim - 1))


def flatten(batch: Array) -> Array:
    """Reshape a batch to (n, features), even when n is 0."""
    return batch.reshape(len(batch), int(np.prod(batch.shape[1:])))


def are_whole(numbers: Array) -> bool:
    """Return whether every number that is finite is a whole one."""
    return numbers.dtype.kind != "f" or not (numbers[np.isfinite(numbers)] % 1).any()


def batch_rows(count: int, size: int) -> list[Rows]:
    """Split the indexes below `count` into consecutive batches of at most `size`."""
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


def batch_slices(count: int, size: int) -> list[slice]:
    """Return the same batches as `batch_rows`, but as slices, which index without copying."""
    return [slice(start, start + size) for start in range(0, count, size)]


def save_pieces(path: Path, pieces: Iterable[Array]) -> None:
    """Write batches to one new `.npy` file."""
    count = 0
    for piece in pieces:
        append_rows(path, piece, count := count + len(piece))


def append_rows(path: Path, rows: Array, total: int) -> None:
    """Append to an `.npy` file, which then has `total` rows. A memory map would kill the process on a full disk."""
    rows = np.ascontiguousarray(rows)
    with path.open("wb" if total == len(rows) else "r+b") as file:
        # NumPy pads a header, so that its length does not depend on the number of rows.
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(rows) | {"shape": (total, *rows.shape[1:])})
        file.seek(0, os.SEEK_END)
        file.write(rows.tobytes())


class ArrayFile:
    """An `.npy` file that is read by index. Unlike a memory map, it does not keep what was read in memory."""

    def __init__(self, path: Path) -> None:
        self._mapped: Array = np.load(path, mmap_mode="r")
        self.shape, self.dtype = self._mapped.shape, self._mapped.dtype

    def __len__(self) -> int:
        return len(self._mapped)

    def __getitem__(self, rows: Array | slice) -> Array:
        found = np.array(self._mapped[rows])
        release(self._mapped)
        return found


def release(mapped: Array) -> None:
    """Release a memory map's cached pages. Otherwise one pass would leave the whole file in the process's memory."""
    owner: Any = mapped
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and sys.platform != "win32":
        owner.madvise(mmap.MADV_DONTNEED)


def read_rows(mapped: Array, rows: Rows) -> Array:
    """Return some rows of a memory map as float32, without ever holding much of its file."""
    found, order = np.empty((len(rows), *mapped.shape[1:]), dtype=np.float32), np.argsort(rows)
    for part in batch_slices(len(rows), 1000):
        found[order[part]] = mapped[rows[order[part]]]
        release(mapped)
    return found


@np.errstate(invalid="ignore")
def softmax(logits: Array) -> Array:
    """Return the softmax over the last axis, in float64 so that confident cases do not tie."""
    return np.asarray(scipy.special.softmax(logits.astype(np.float64), axis=-1))


@np.errstate(invalid="ignore")
def log_softmax(logits: Array) -> Array:
    return np.asarray(scipy.special.log_softmax(logits.astype(np.float64), axis=-1))


def evenly_spaced(count: int, size: int) -> Rows:
    """Return up to `size` of `count` indexes, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, min(size, count), dtype=np.intp))
