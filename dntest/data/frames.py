"""Where a model's input lies in each of the user's images, so that boxes, masks and maps can follow the resizing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError
from dntest.data.images import ImageModality

if TYPE_CHECKING:
    import pandas as pd

FRAME = "frame"
"""The column of a suite that holds each case's frame, or for a generated case its source's."""
SIZE_COLUMNS = ["height", "width"]
"""The size of each of the user's images before any resizing, or for a generated case its source's."""
FITTED = "is_fitted"
"""The column that marks the images which were saved as a model's input, and so must not be cropped or padded again."""
INTERPOLATIONS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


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
    classes: Sequence[str] = ()
    """The classes that the data declares."""
    reduce_labels: bool = False
    """Whether the model's own files say that its masks count from 1."""


def whole_frames(sizes: Array) -> Array:
    return np.hstack([np.zeros(sizes.shape), sizes[:, ::-1]])


def frames_of(cases: "pd.DataFrame", form: ImageModality, exact: bool = False) -> Array:
    """Return the frame of each case's input. An unknown one raises if `exact`, and is otherwise the whole image."""
    sizes = cases[SIZE_COLUMNS].to_numpy(dtype=int)
    frames = whole_frames(sizes)
    rows = np.flatnonzero(~cases[FITTED].to_numpy(dtype=bool)) if FITTED in cases else np.arange(len(cases))
    distinct, index = np.unique(sizes[rows], axis=0, return_inverse=True)
    known = [form.frame(height, width) for height, width in distinct.tolist()]
    if exact and None in known:
        raise DntestError(
            f"{form.own_transform.name} does more than resize, crop, pad and scale an image, so boxes and masks cannot "
            "follow it. Move its other steps, such as a flip, a mirrored border or a gamma, into the model."
        )
    wholes = whole_frames(distinct).tolist()
    frames[rows] = np.reshape([frame or whole for frame, whole in zip(known, wholes, strict=True)], (-1, 4))[index]
    return frames


def reframed(
    image: Array, own: Array, wanted: Array, size: tuple[int, ...], method: str, outside: float | None = None
) -> Array:
    """Return a picture of the frame `wanted` at this size, from one of the frame `own`.

    What the picture does not show gets the value `outside`, or by default that of its nearest edge.
    """
    sides, new_sides = np.array(image.shape[1::-1]), np.array(size[1::-1])
    pixel = (own[2:] - own[:2]) / sides
    scale, start = (wanted[2:] - wanted[:2]) / new_sides / pixel, (wanted[:2] - own[:2]) / pixel
    matrix = np.column_stack([np.diag(scale), start + scale / 2 - 0.5])  # OpenCV counts from a pixel's middle.
    flags = INTERPOLATIONS[method] | cv2.WARP_INVERSE_MAP
    result = cv2.warpAffine(np.array(image), matrix, new_sides.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    if outside is not None:
        across, down = (start[axis] + scale[axis] * (np.arange(new_sides[axis]) + 0.5) for axis in (0, 1))
        result[(down < 0) | (down > sides[1])] = result[:, (across < 0) | (across > sides[0])] = outside
    return result.reshape(*size[:2], *image.shape[2:])
