"""The corruptions that blur or displace. Lengths are in pixels, whatever the image's size."""

import math
from typing import Any

import cv2
import numpy as np

from dntest.core.arrays import Array


def gaussian_blur(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE).reshape(image.shape)


def defocus_blur(image: Array, random: np.random.Generator, radius: int, softness: float) -> Array:
    """Average over a disk, whose edge is softened by a Gaussian."""
    offsets = np.arange(-radius - 1, radius + 2)
    disk = gaussian_blur((np.hypot.outer(offsets, offsets) <= radius).astype(np.float32), softness)
    return cv2.filter2D(image, -1, disk / disk.sum())


def glass_blur(image: Array, random: np.random.Generator, sigma: float, reach: int, rounds: int) -> Array:
    """Blur, replace each pixel by a random neighbour some times over, and blur again."""
    height, width, channels = image.shape
    pixels, places = gaussian_blur(image, sigma).reshape(-1, channels), np.arange(height * width)
    inner = places.reshape(height, width)[reach + 1 :, reach + 1 :][
        : max(height - 2 * reach, 0), : max(width - 2 * reach, 0)
    ]
    for _ in range(rounds):
        down, right = random.integers(-reach, reach, (2, *inner.shape))
        origins = places.copy()
        origins[inner] += down * width + right
        # The benchmark goes backwards through the image in place, so a later neighbour has been replaced already.
        chained = np.flatnonzero(origins > places)
        links = origins[chained]
        while len(chained):
            origins[chained] = following = np.take(origins, links)
            chained, links = chained[following > links], following[following > links]
        pixels = pixels.take(origins, axis=0)
    return gaussian_blur(pixels.reshape(image.shape), sigma)


def streak(image: Array, length: int, sigma: float, degrees: float) -> Array:
    """Average along a line that starts at each pixel, with weights that fall as half a Gaussian."""
    steps, angle = np.arange(length), math.radians(degrees)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    downs, rights = (np.rint(steps * part).astype(int) + length for part in (math.sin(angle), math.cos(angle)))
    padded = cv2.copyMakeBorder(image, length, length, length, length, cv2.BORDER_REPLICATE)
    total = np.zeros_like(padded[: image.shape[0], : image.shape[1]])
    for weight, down, right in zip(weights / weights.sum(), downs, rights, strict=True):
        cv2.scaleAdd(padded[down : down + image.shape[0], right : right + image.shape[1]], weight, total, total)
    return total.reshape(image.shape)


def motion_blur(image: Array, random: np.random.Generator, length: int, sigma: float) -> Array:
    return streak(image, length, sigma, random.uniform(-45, 45))


def zoom_blur(image: Array, random: np.random.Generator, step: float, count: int) -> Array:
    """Average the image and `count` enlargements about its centre, by 1, 1 + `step` and so on."""
    size, total = np.array(image.shape[1::-1]), image.copy()
    options: dict[str, Any] = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    for factor in 1 + step * np.arange(count):
        # The benchmark enlarges a crop of whole pixels.
        crop = np.ceil(size / factor)
        scales = (crop - 1) / np.maximum(np.rint(crop * factor) - 1, 1)
        zoom = np.column_stack([np.diag(scales), (size - crop) // 2])
        total += cv2.warpAffine(image, zoom, size.tolist(), **options).reshape(image.shape)
    return total / (count + 1)


def elastic_transform(image: Array, random: np.random.Generator, strength: float) -> Array:
    """Displace the pixels by a smooth random field. Its grain and its size follow the image's."""
    height, width = image.shape[:2]
    noise = (2 * random.random((height, width, 2), np.float32) - 1) * (strength * height)
    field = cv2.GaussianBlur(noise, (0, 0), width / 100, sigmaY=height / 100, borderType=cv2.BORDER_REFLECT)
    field[..., 0] += np.arange(width)
    field[..., 1] += np.arange(height)[:, None]
    return cv2.remap(image, field[..., 0], field[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
