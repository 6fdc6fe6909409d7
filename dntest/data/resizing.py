"""Resizing an image to the very pixels that Keras' loader gives, or Pillow as torchvision and timm call it."""

import math
from typing import Literal

import cv2
import numpy as np
from PIL import Image

from dntest.core.arrays import Array

Interpolation = Literal["bilinear", "nearest", "area", "bicubic"]
Aspect = Literal["stretch", "crop", "pad"]
Loader = Literal["keras", "pillow"]

OPENCV_FLAGS = {"bilinear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST_EXACT, "area": cv2.INTER_AREA}
PILLOW_FILTERS = {"bilinear": "BILINEAR", "nearest": "NEAREST", "area": "BOX", "bicubic": "BICUBIC"}


def fit_image(
    image: Array, height: int, width: int, method: str, aspect: Aspect, loader: Loader, crop_fraction: float
) -> Array:
    """Return an image in 0-1 at this size. `crop_fraction` is how much of its shorter side a crop keeps."""
    resize = resized if loader == "keras" else _resized_by_pillow
    old = image.shape[:2]
    if aspect == "pad":
        # In single precision, as TensorFlow computes it: a side can come out one pixel shorter than in double.
        sides, target = np.array(old, np.float32), np.array([height, width], np.float32)
        inner = sides / (sides / target).max()
        (top, left), (rows, columns) = (
            np.maximum((target - inner) // 2, 0).astype(int),
            np.maximum(inner.astype(int), 1),
        )
        margins = ((top, height - rows - top), (left, width - columns - left), (0, 0))
        return np.pad(resize(image, rows, columns, method), margins)
    if aspect == "crop" and loader == "keras":  # Keras crops, and then resizes.
        largest = min(old[0], old[1] * height // width), min(old[1], old[0] * width // height)
        rows, columns = (max(1, int(side * crop_fraction)) for side in largest)
        top, left = (old[0] - rows) // 2, (old[1] - columns) // 2
        image = image[top : top + rows, left : left + columns]
    elif aspect == "crop":  # torchvision resizes, and then crops.
        rows, columns = math.floor(height / crop_fraction), math.floor(width / crop_fraction)
        rows, columns = max(rows, columns * old[0] // old[1]), max(columns, rows * old[1] // old[0])
        top, left = round((rows - height) / 2), round((columns - width) / 2)
        return resize(image, rows, columns, method)[top : top + height, left : left + width]
    return resize(image, height, width, method)


def resized(image: Array, height: int, width: int, method: str = "bilinear") -> Array:
    """Resize a (height, width, channels) image as `tf.image.resize` does. Bicubic overshoot is clipped to 0-1."""
    if image.shape[:2] == (height, width):
        return image
    if method == "bicubic":
        return np.asarray(np.clip(_cubic(_cubic(image, height, axis=0), width, axis=1), 0, 1))
    result = image
    # OpenCV averages areas only if both sides shrink or both grow, so each side takes a turn.
    for size in [(image.shape[1], height)] * (method == "area") + [(width, height)]:
        result = cv2.resize(result, size, interpolation=OPENCV_FLAGS[method])
    return np.clip(result, image.min(), image.max()).reshape(height, width, -1)


def _cubic(image: Array, size: int, axis: int) -> Array:
    """Resize along one axis with Keys' kernel (a = -0.5). OpenCV's has a = -0.75, and repeats the edge."""
    old = image.shape[axis]
    centres = (np.arange(size) + 0.5) * old / size - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gaps = np.abs(taps - centres[:, None])
    weights = np.where(gaps <= 1, (1.5 * gaps - 2.5) * gaps**2 + 1, ((2.5 - 0.5 * gaps) * gaps - 4) * gaps + 2)
    weights *= (taps >= 0) & (taps < old)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    gathered = np.moveaxis(image, axis, 0)[taps.clip(0, old - 1)]
    return np.asarray(np.moveaxis(np.einsum("st,stac->sac", weights, gathered), 0, axis))


def _resized_by_pillow(image: Array, height: int, width: int, method: str) -> Array:
    """Resize with Pillow, which smooths an image as it shrinks it, and rounds an 8-bit one after each direction."""
    levels = np.rint(image * 255)
    scale, stored = (255, levels.astype(np.uint8)) if np.allclose(levels, image * 255, atol=1e-3) else (1, image)
    planes = (Image.fromarray(stored[..., channel]) for channel in range(image.shape[2]))
    resample = Image.Resampling[PILLOW_FILTERS[method]]
    result = np.dstack([np.asarray(plane.resize((width, height), resample)) for plane in planes])
    return np.asarray(np.clip(result / np.float32(scale), 0, 1), dtype=np.float32)
