"""Arrays in `.npz`, `.npy` and IDX files, mapped from disk and never read whole."""

import errno
import gzip
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, format_list, short_message, suggest

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
USUAL_KEYS = {
    "inputs": ("x", "images", "image", "inputs", "data"),
    "labels": ("y", "labels", "label", "targets", "target"),
}
SPLIT_NAMES = {"train": ("train",), "validation": ("val", "valid", "validation")}


def open_npz(path: Path, inputs: str | None, labels: str | None, split: str) -> tuple[Array, Array | None]:
    """Return the inputs and the labels under these keys. Without keys, `split` chooses `x_train` or `x_test`."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        inputs = _key(keys, inputs, "inputs", split)
        labels = _key(keys, labels, "labels", split)
        if inputs is None:
            raise DntestError(
                f"no array is called 'x' or 'x_{split}'; there are {format_list(keys)}. "
                f"Name the right ones, as in {{path: {path}, inputs: KEY, labels: KEY}}."
            )
        return _open_member(archive, inputs), _open_member(archive, labels) if labels else None


def npz_array(path: Path, key: str | None, role: str, split: str) -> Array | None:
    """Return the `inputs` or the `labels` alone, or None if the file has none."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        key = _key([name.removesuffix(".npy") for name in archive.namelist()], key, role, split)
        return _open_member(archive, key) if key else None


def npz_columns(path: Path, names: Sequence[str], split: str, count: int) -> dict[str, list[str]]:
    """Return those of the named arrays that exist, as texts. For the test split, `site` also finds `site_test`."""
    columns = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        for name in names:
            if key := _usual_key(keys, [name.lower()], split):
                if (values := _open_member(archive, key)).shape not in ((count,), (count, 1)):
                    raise DntestError(f"'{key}' has shape {values.shape}, but must have one value for each input.")
                columns[name] = [one.decode() if isinstance(one, bytes) else str(one) for one in values.ravel()]
    return columns


def _key(keys: list[str], chosen: str | None, role: str, split: str) -> str | None:
    if chosen is not None:
        if chosen not in keys:
            raise DntestError(f"no array is called '{chosen}'. {suggest(chosen, keys)}")
        return chosen
    return _usual_key(keys, USUAL_KEYS[role], split)


def _usual_key(keys: list[str], stems: Sequence[str], split: str) -> str | None:
    by_lower_case, splits = {key.lower(): key for key in keys}, SPLIT_NAMES.get(split, ("test",))
    wanted = [name for stem in stems for one in splits for name in (f"{stem}_{one}", f"{one}_{stem}")]
    return next((by_lower_case[name] for name in [*wanted, *stems] if name in by_lower_case), None)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DntestError as error:
        raise DntestError(f"{path}: {error}") from None
    except Exception as error:  # A damaged archive or header raises a dozen kinds, from the tokenizer's to zlib's.
        raise DntestError(f"cannot read {path} as arrays ({short_message(error)}). Save it again.") from None


def open_array(path: Path) -> Array:
    with _reading(path):
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as packed, _unpacked(packed) as file:
                return _map_idx(file)
        with path.open("rb") as file:
            return _map_npy(file) if path.suffix.lower() == ".npy" else _map_idx(file)


def _open_member(archive: zipfile.ZipFile, key: str) -> Array:
    with archive.open(f"{key}.npy") as packed, _unpacked(packed) as file:
        return _map_npy(file)


@contextmanager
def _unpacked(packed: Any) -> Iterator[IO[bytes]]:
    """Decompress to an anonymous temporary file, which lasts for as long as something maps it."""
    with scratch_file() as file:
        shutil.copyfileobj(packed, file)
        file.seek(0)
        yield file


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        remedy = "Free some space there, or name another folder in TMPDIR."
        raise DntestError(f"there is no room to unpack it in {tempfile.gettempdir()}. {remedy}") from None


def _map_npy(file: IO[bytes]) -> Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise DntestError("it holds pickled Python objects, which are never loaded. Save numbers or strings.")
    return _map(file, dtype, shape, "F" if fortran_order else "C")


def _map_idx(file: IO[bytes]) -> Array:
    zero, code, rank = struct.unpack(">HBB", file.read(4))
    if zero or code not in IDX_TYPES:
        raise DntestError("it does not start as an IDX file does. Is it compressed, but not called .gz?")
    return _map(file, np.dtype(IDX_TYPES[code]), struct.unpack(f">{rank}I", file.read(4 * rank)), "C")


def _map(file: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...], order: Literal["C", "F"]) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.memmap(file, dtype, "r", offset=file.tell(), shape=shape, order=order)
