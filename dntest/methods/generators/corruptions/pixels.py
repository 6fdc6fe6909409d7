"""The corruptions of a sensor and of storage: noise, exposure and compression."""

from functools import cache, reduce

import cv2
import numpy as np
import scipy

from dntest.core.arrays import Array
from dntest.data.images import to_bytes

QUANTILES = (np.arange(4096) + 0.5) / 4096
"""Noise is looked up in a table of its quantiles, which is several times as fast as sampling it."""


def gaussian_noise(image: Array, random: np.random.Generator, sigma: float) -> Array:
    return np.asarray(image + (sigma * _normal_table()).take(_quantile_draws(image, random)))


def shot_noise(image: Array, random: np.random.Generator, photons: float) -> Array:
    """Count photons, of which a white pixel gets `photons` on average."""
    places = to_bytes(image).astype(np.int32) * len(QUANTILES) + _quantile_draws(image, random)
    return np.asarray(_poisson_table(photons).take(places) / np.float32(photons))


def _quantile_draws(image: Array, random: np.random.Generator) -> Array:
    return random.integers(len(QUANTILES), size=image.shape, dtype=np.uint16)


@cache
def _normal_table() -> Array:
    return np.asarray(scipy.special.ndtri(QUANTILES), dtype=np.float32)


@cache
def _poisson_table(photons: float) -> Array:
    """Return the number of photons at each of 256 levels and each quantile."""
    cumulative = scipy.special.pdtr(np.arange(255), photons * np.linspace(0, 1, 256)[:, None])
    return np.array([np.searchsorted(level, QUANTILES) for level in cumulative], dtype=np.uint8)


def impulse_noise(image: Array, random: np.random.Generator, fraction: float) -> Array:
    """Set a fraction of the values to either end of the range."""
    draws = random.random(image.shape, np.float32)
    return np.where(draws < fraction, draws < fraction / 2, image)


def brightness(image: Array, random: np.random.Generator, amount: float) -> Array:
    """Raise each pixel's value in HSV, which keeps its hue and saturation."""
    value = reduce(np.maximum, np.moveaxis(image, 2, 0))[..., None]
    colour = np.divide(image, value, out=np.ones_like(image), where=value > 0)
    return np.asarray(colour * np.minimum(value + amount, 1))


def contrast(image: Array, random: np.random.Generator, factor: float) -> Array:
    """Shrink each channel toward its mean."""
    return np.asarray(image * factor + (1 - factor) * image.mean(axis=0).mean(axis=0))


def pixelate(image: Array, random: np.random.Generator, factor: float) -> Array:
    """Replace each block by its mean, with `factor` times as many blocks as pixels along each side."""
    for axis, size in enumerate(image.shape[:2]):
        count = max(int(size * factor), 1)
        blocks = (2 * np.arange(size) + 1) * count // (2 * size)
        sizes = np.bincount(blocks).astype(np.float32)
        means = np.add.reduceat(image, np.searchsorted(blocks, np.arange(count)), axis)
        image = (means / sizes.reshape(-1, *[1] * (2 - axis))).take(blocks, axis)
    return image


def jpeg_compression(image: Array, random: np.random.Generator, quality: int) -> Array:
    def stored(pixels: Array) -> Array:
        file = cv2.imencode(".jpg", to_bytes(pixels), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        return np.asarray(cv2.imdecode(file, cv2.IMREAD_UNCHANGED), dtype=np.float32) / 255

    if image.shape[2] == 3:
        return stored(image[..., ::-1])[..., ::-1]
    return np.dstack([stored(channel) for channel in np.moveaxis(image, 2, 0)])
