"""Where a model's input lies in each of the user's images, so that boxes and masks can follow the resizing."""

from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array
from dntest.data.images import ImageModality
from dntest.data.resizing import frame_of

FRAME = "frame"
"""The column of a suite that holds each case's frame, or for a generated case its source's."""


class Placement(NamedTuple):
    """How a data set's images became the model's inputs."""

    files: list[str]
    sizes: Array
    """The height and width of each image."""
    frames: Array
    """The left, top, right and bottom of the input, in each image's pixels. A padded input reaches beyond the image."""
    shape: tuple[int, int]
    """The height and width of the inputs."""
    is_export: bool = False


def frames_of(sizes: Array, form: ImageModality, is_export: bool) -> Array:
    height, width, _ = form.shape

    def frame(rows: int, columns: int) -> tuple[float, ...]:
        aspect = "stretch" if is_export and (rows, columns) == (height, width) else form.aspect
        return frame_of((rows, columns), height, width, aspect, form.loader, form.crop_fraction)

    distinct, index = np.unique(sizes, axis=0, return_inverse=True)
    return np.array([frame(*size) for size in distinct.tolist()], dtype=np.float64).reshape(-1, 4)[index]
