"""Snow, frost and fog. The benchmark overlays photographs of frost, and here the frost is drawn."""

import math
from functools import cache

import cv2
import numpy as np

from dntest.core.arrays import Array
from dntest.core.seeding import rng_for
from dntest.data.images import LUMA
from dntest.methods.generators.corruptions.blurs import streak

PANE_SIDE = 512
PANES = (
    ((0.30, 0.58, 0.65), 0.055, 0.055),
    ((0.79, 0.81, 0.84), 0.07, 0.065),
    ((0.79, 0.81, 0.84), 0.07, 0.065),
    ((0.54, 0.60, 0.65), 0.105, 0.08),
    ((0.44, 0.48, 0.53), 0.14, 0.13),
    ((0.28, 0.37, 0.41), 0.135, 0.125),
)
"""Each frosted pane's mean colour, and the standard deviations of its crystals and of its glaze.

The colours are those of the benchmark's photographs. The crystals are as strong as it takes to cost as much accuracy.
"""


def snow(
    image: Array,
    random: np.random.Generator,
    mean: float,
    size: float,
    cut: float,
    length: int,
    sigma: float,
    kept: float,
) -> Array:
    """Whiten all but `kept` of the image, and add falling flakes: noise that is enlarged by `size`, above `cut`."""
    height, width = image.shape[:2]
    noise = mean + 0.3 * random.standard_normal((math.ceil(height / size) + 1, math.ceil(width / size) + 1), np.float32)
    flakes = cv2.resize(noise, None, fx=size, fy=size)[:height, :width]
    flakes = streak(np.minimum(flakes, 1) * (flakes >= cut), length, sigma, random.uniform(-135, -45))
    whitened = np.maximum(image, 1.5 * _grey(image) + 0.5)
    return np.asarray(kept * image + (1 - kept) * whitened + (flakes + flakes[::-1, ::-1])[..., None])


def frost(image: Array, random: np.random.Generator, kept: float, weight: float) -> Array:
    """Blend the image with a random part of one of a few frosted panes."""
    pane = _frosted_pane(int(random.integers(len(PANES))))
    for axis, size in enumerate(image.shape[:2]):
        pane = pane.take(random.integers(PANE_SIDE) + np.arange(size), axis, mode="wrap")
    return np.asarray(kept * image + weight * (pane if image.shape[2] == 3 else _grey(pane)))


def fog(image: Array, random: np.random.Generator, weight: float, decay: float) -> Array:
    """Add a cloud, and scale the sum back to the image's brightest value."""
    (height, width), brightest = image.shape[:2], image.max()
    cloud = plasma(random, max(height, width), decay)[:height, :width, None]
    return np.asarray((image + weight * cloud) * (brightest / (brightest + weight)))


def plasma(random: np.random.Generator, side: int, decay: float) -> Array:
    """Return a square cloud in 0-1 that tiles, by the diamond-square algorithm. Its side is the next power of two.

    At each finer scale the noise is `decay` squared times as faint.
    """
    corners, amplitude = np.zeros((1, 1), dtype=np.float32), 1.0
    while (size := len(corners)) < max(side, 2):
        noise = amplitude * (2 * random.random((3, size, size), np.float32) - 1)
        after, before = np.arange(1 - size, 1), np.arange(-1, size - 1)
        across, down = corners + corners[:, after], corners + corners[after]
        centres = (across + across[after]) / 4 + noise[0]
        finer = np.empty((2 * size, 2 * size), dtype=np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = corners, centres
        finer[::2, 1::2] = (across + centres + centres[before]) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + centres[:, before]) / 4 + noise[2]
        corners, amplitude = finer, amplitude / decay**2
    return np.asarray((corners - corners.min()) / np.ptp(corners))


@cache
def _frosted_pane(number: int) -> Array:
    """Return an RGB pattern that tiles: feathers of ice, on an uneven glaze."""
    random, (colour, *deviations) = rng_for("frost", number), PANES[number]
    layers = _feathers(random), plasma(random, PANE_SIDE, 1.2)
    pattern = sum(size * (layer - layer.mean()) / layer.std() for size, layer in zip(deviations, layers, strict=True))
    return np.asarray(np.clip(colour + np.expand_dims(pattern, 2), 0, 1), dtype=np.float32)


def _feathers(random: np.random.Generator, count: int = 700, barbs: int = 14) -> Array:
    """Draw straight stems, each with barbs at 60 degrees that shorten toward its tip. Points are complex numbers."""
    canvas = np.zeros((2 * PANE_SIDE, 2 * PANE_SIDE), dtype=np.uint8)
    for shade in np.sort(random.integers(60, 256, count)):
        root = complex(*random.uniform(0.5, 1.5, 2)) * PANE_SIDE
        stem = random.uniform(15, 80) * np.exp(2j * np.pi * random.random())
        along, turns = random.random(barbs), np.exp(1j * np.pi / 3 * random.choice([-1, 1], barbs))
        starts = root + stem * np.append(along, 0)
        ends = starts + stem * np.append(0.4 * (1 - along) * turns, 1)
        lines = np.column_stack([starts.real, starts.imag, ends.real, ends.imag]).reshape(-1, 2, 2)
        cv2.polylines(canvas, list(lines.astype(np.int32)), False, int(shade), 1, cv2.LINE_AA)
    folded = canvas.reshape(2, PANE_SIDE, 2, PANE_SIDE).max(axis=(0, 2))
    return np.asarray(folded, dtype=np.float32)


def _grey(image: Array) -> Array:
    return (image @ LUMA)[..., None] if image.shape[2] == 3 else image.mean(axis=2, keepdims=True)
