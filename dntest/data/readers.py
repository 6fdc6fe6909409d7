"""Reading images by row, from arrays or from files, as pixels in 0-1."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.metadata import version
from itertools import product, repeat
from pathlib import Path
from typing import get_args

import numpy as np

from dntest.core.arrays import Array, Inputs, Mask, Rows, release
from dntest.core.errors import DntestError
from dntest.data.config import Dataset, ReadOptions
from dntest.data.formats.arrays import open_array, open_npz
from dntest.data.formats.images import Decoded, decode, require_image_shape
from dntest.data.formats.parquet_images import image_source
from dntest.data.images import ImageModality, content_id
from dntest.data.resizing import Loader

RELEASE_EVERY_ROWS = 256
MAX_RESIDENT_BYTES = 64 * 2**20
"""Arrays up to this size stay in memory, since training reads them repeatedly. Larger ones are released."""


class Reader(ABC):
    settings: Sequence[object] = ()
    """What `stored` depends on, besides the files."""

    @abstractmethod
    def stored(self, row: int) -> Decoded:
        """Return one image at its original size, with the pixel values as stored."""

    @abstractmethod
    def original(self, row: int, form: ImageModality) -> Array:
        """Return one image at its original size, scaled to 0-1, and decoded as it is for the model."""

    @abstractmethod
    def read(self, rows: Rows, form: ImageModality) -> Inputs: ...


class ArrayReader(Reader):
    def __init__(self, inputs: Array, name: str, reading: ReadOptions) -> None:
        self._reading = reading
        self.inputs = _as_images(inputs, name, reading.size)

    def stored(self, row: int) -> Decoded:
        if row % RELEASE_EVERY_ROWS == 0:
            release(self.inputs)
        return Decoded(np.asarray(self.inputs[row]), turned=False)

    def original(self, row: int, form: ImageModality) -> Array:
        return scaled(self.stored(row).pixels, self._reading)

    def read(self, rows: Rows, form: ImageModality) -> Inputs:
        batch = scaled(np.asarray(self.inputs[rows]), self._reading)
        if self.inputs.nbytes > MAX_RESIDENT_BYTES:
            release(self.inputs)
        return batch if form.keeps(batch.shape[1:]) else form.batch(batch, repeat(False))


def open_arrays(dataset: Dataset, split: str) -> tuple[Array, Array | None]:
    """Return the inputs and the labels of a data set of arrays."""
    if dataset.array_format == "npz":
        return open_npz(Path(dataset.path), dataset.inputs, dataset.labels, split)
    return open_array(Path(dataset.path)), open_array(dataset.labels_file) if dataset.labels_file else None


class FileReader(Reader):
    def __init__(self, files: Sequence[str], reading: ReadOptions, are_fitted: Mask | None = None) -> None:
        self._files = files
        self._are_fitted = np.zeros(len(files), dtype=bool) if are_fitted is None else are_fitted
        self._applies_exif = reading.exif == "apply"
        self._stated_loader = reading.loader or "keras"
        self.settings = self._applies_exif, self._stated_loader, *map(version, ("pillow", "simplejpeg"))

    def stored(self, row: int) -> Decoded:
        """Decode without regard to the model's framework, so that case ids stay when a model is converted."""
        return decode(image_source(self._files[row]), self._applies_exif, loader=self._stated_loader)

    def original(self, row: int, form: ImageModality) -> Array:
        return self._decode(row, form, grey=False)

    def possible_ids(self, row: int) -> set[str]:
        """Return the id that one image gets under each setting of `data.loader` and `data.exif`."""
        images = [self.stored(row)]
        for loader, applies_exif in product(get_args(Loader), (False, True) if images[0].turned else (False,)):
            if images[0].turned or (images[0].is_jpeg and loader != self._stated_loader):
                images.append(decode(image_source(self._files[row]), applies_exif, loader=loader))
        return {content_id(scaled(image.pixels, None)) for image in images}

    def read(self, rows: Rows, form: ImageModality) -> Inputs:
        return form.batch((self._decode(int(row), form, form.takes_grey) for row in rows), self._are_fitted[rows])

    def _decode(self, row: int, form: ImageModality, grey: bool) -> Array:
        applies_exif = form.exif == "apply" if form.exif else self._applies_exif
        return scaled(decode(image_source(self._files[row]), applies_exif, grey, form.loader).pixels, None)


def value_range(dtype: np.dtype[np.generic], reading: ReadOptions | None) -> tuple[float, float]:
    """Return the stored values of black and white. `data.range` applies only to arrays, not to image files."""
    if reading and reading.range:
        return reading.range[0], reading.range[1]
    if dtype.kind in "fb":
        return 0, 1
    return 0, 65535 if dtype.kind == "u" and dtype.itemsize == 2 else 255


def scaled(stored: Array, reading: ReadOptions | None) -> Array:
    black, white = value_range(stored.dtype, reading)
    return (stored.astype(np.float32) - np.float32(black)) / np.float32(white - black)


def _as_images(inputs: Array, path: str, size: list[int] | None) -> Array:
    if inputs.dtype.kind not in "buif":
        raise DntestError(f"{path}: the inputs must be numbers, but are of type {inputs.dtype}.")
    if inputs.ndim == 2 and size and inputs.shape[1] % math.prod(size) == 0:
        inputs = inputs.reshape(len(inputs), *size, inputs.shape[1] // math.prod(size))
    if inputs.ndim == 3:
        inputs = inputs[..., None]
    if inputs.ndim != 4:
        raise DntestError(
            f"{path}: the inputs have shape {inputs.shape}, but images are (n, height, width) or "
            "(n, height, width, channels). For flattened images, set `data.size: [height, width]`."
        )
    if inputs.shape[1] in (1, 3) and inputs.shape[3] > 4:
        inputs = inputs.transpose(0, 2, 3, 1)
    try:
        require_image_shape(inputs.shape[1:])
    except DntestError as error:
        raise DntestError(f"{path}: images of shape {inputs.shape[1:]} are {error}. Save the array again.") from None
    return inputs
