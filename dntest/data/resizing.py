"""Resizing an image to the very pixels that Keras' loader gives, or Pillow as torchvision and timm call it."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from dntest.core.arrays import Array

Interpolation = Literal["bilinear", "nearest", "area", "bicubic"]
Aspect = Literal["stretch", "crop", "pad", "letterbox"]
Loader = Literal["keras", "pillow"]
Exif = Literal["ignore", "apply"]
Frame = tuple[float, float, float, float]
"""The left, top, right and bottom of a model's input, in the pixels of the image that it was made from."""

PADDING = {"pad": 0, "letterbox": 114 / 255}
"""The colour around a padded image: TensorFlow's black, or YOLO's grey."""
OPENCV_FLAGS = {"bilinear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST_EXACT, "area": cv2.INTER_AREA}
PILLOW_FILTERS = {"bilinear": "BILINEAR", "nearest": "NEAREST", "area": "BOX", "bicubic": "BICUBIC"}


class Window(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int

    @property
    def pixels(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.rows), slice(self.left, self.left + self.columns)


def fit_image(
    image: Array, height: int, width: int, method: str, aspect: Aspect, loader: Loader, crop_fraction: float
) -> Array:
    """Return an image in 0-1 at this size. `crop_fraction` is how much of its shorter side a crop keeps."""
    resize = resized if loader == "keras" else _resized_by_pillow
    kept, (top, left, rows, columns) = _windows(image.shape[:2], height, width, aspect, loader, crop_fraction)
    image = resize(image[kept.pixels], rows, columns, method)
    if aspect in PADDING:
        margins = ((top, height - rows - top), (left, width - columns - left), (0, 0))
        return np.pad(image, margins, constant_values=PADDING[aspect])
    return image[Window(-top, -left, height, width).pixels]


def frame_of(
    old: Sequence[int], height: int, width: int, aspect: Aspect, loader: Loader, crop_fraction: float
) -> Frame:
    """Return the frame of what `fit_image` makes of an image of size `old`."""
    kept, placed = _windows(old, height, width, aspect, loader, crop_fraction)
    down, across = kept.rows / placed.rows, kept.columns / placed.columns
    left, top = kept.left - placed.left * across, kept.top - placed.top * down
    return left, top, left + width * across, top + height * down


def _windows(
    old: Sequence[int], height: int, width: int, aspect: Aspect, loader: Loader, crop_fraction: float
) -> tuple[Window, Window]:
    """Return the part of the image that is resized, and where that then lies in the result."""
    whole = Window(0, 0, *old)
    if aspect == "pad":
        # In single precision, as TensorFlow computes it: a side can come out one pixel shorter than in double.
        sides, target = np.array(old, np.float32), np.array([height, width], np.float32)
        inner = sides / (sides / target).max()
        return whole, Window(*map(int, np.maximum((target - inner) // 2, 0)), *map(int, np.maximum(inner, 1)))
    if aspect == "letterbox":
        rows, columns = (max(1, round(side * min(height / old[0], width / old[1]))) for side in old)
        return whole, Window((height - rows) // 2, (width - columns) // 2, rows, columns)
    if aspect == "crop" and loader == "keras":  # Keras crops, and then resizes.
        largest = min(old[0], old[1] * height // width), min(old[1], old[0] * width // height)
        rows, columns = (max(1, int(side * crop_fraction)) for side in largest)
        return Window((old[0] - rows) // 2, (old[1] - columns) // 2, rows, columns), Window(0, 0, height, width)
    if aspect == "crop":  # torchvision resizes, and then crops.
        rows, columns = math.floor(height / crop_fraction), math.floor(width / crop_fraction)
        rows, columns = max(rows, columns * old[0] // old[1]), max(columns, rows * old[1] // old[0])
        return whole, Window(-round((rows - height) / 2), -round((columns - width) / 2), rows, columns)
    return whole, Window(0, 0, height, width)


def resized(image: Array, height: int, width: int, method: str = "bilinear") -> Array:
    """Resize a (height, width, channels) image as `tf.image.resize` does, which lets bicubic overshoot 0-1."""
    if image.shape[:2] == (height, width):
        return image
    if method == "bicubic":
        return _cubic(_cubic(image, height, axis=0), width, axis=1)
    result = image
    # OpenCV averages areas only if both sides shrink or both grow, so each side takes a turn.
    for size in [(image.shape[1], height)] * (method == "area") + [(width, height)]:
        result = cv2.resize(result, size, interpolation=OPENCV_FLAGS[method])
    return np.clip(result, image.min(), image.max()).reshape(height, width, -1)


def _cubic(image: Array, size: int, axis: int) -> Array:
    """Resize along one axis with Keys' kernel (a = -0.5). OpenCV's has a = -0.75, and repeats the edge."""
    old = image.shape[axis]
    centres = (np.arange(size, dtype=np.float32) + 0.5) * (np.float32(old) / size) - 0.5
    centres = np.rint(centres.astype(np.float64) * 1024) / 1024  # TensorFlow looks its weights up in a table.
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gaps = np.abs(taps - centres[:, None])
    weights = np.where(gaps <= 1, (1.5 * gaps - 2.5) * gaps**2 + 1, ((2.5 - 0.5 * gaps) * gaps - 4) * gaps + 2)
    weights *= (taps >= 0) & (taps < old)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    gathered = np.moveaxis(image, axis, 0)[taps.clip(0, old - 1)]
    return np.asarray(np.moveaxis(np.einsum("st,stac->sac", weights, gathered), 0, axis))


def _resized_by_pillow(image: Array, height: int, width: int, method: str) -> Array:
    """Resize with Pillow, which smooths an image as it shrinks it, and rounds an 8-bit one after each direction."""
    if image.shape[:2] == (height, width):
        return np.asarray(image.clip(0, 1), dtype=np.float32)
    levels = np.rint(image * 255)
    scale, stored = (255, levels.astype(np.uint8)) if np.abs(levels - image * 255).max() < 2e-3 else (1, image)
    planes = (Image.fromarray(stored[..., channel]) for channel in range(image.shape[2]))
    resample = Image.Resampling[PILLOW_FILTERS[method]]
    result = np.dstack([np.asarray(plane.resize((width, height), resample)) for plane in planes])
    return np.asarray(np.clip(result / np.float32(scale), 0, 1), dtype=np.float32)
