"""Anomaly scores that learn next to nothing. A filter has to beat them to be worth its training."""

import numpy as np

from dntest.core.arrays import flatten


def brightness(images):
    return flatten(images).mean(axis=1)


def grey_pixels(images):
    """Return the share of values that are neither near black nor near white."""
    return flatten((images > 0.1) & (images < 0.9)).mean(axis=1)


def smoothness(images):
    """Return the mean absolute difference between neighbouring pixels, negated."""
    return -sum(flatten(np.abs(np.diff(images, axis=axis))).mean(axis=1) for axis in (1, 2))
