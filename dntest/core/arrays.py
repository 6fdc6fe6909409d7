"""Shapes and units, stated once. `n` is the number of cases in a batch."""

from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

Inputs: TypeAlias = Array
"""Images are (n, height, width, channels), float32, with pixels in 0-1. Texts are (n,), of `str` objects."""

Outputs: TypeAlias = Array
"""(n, outputs): a classifier's logits, or the plain values of any other model."""

Labels: TypeAlias = Array
"""(n,): class indexes, or target values."""

Scores: TypeAlias = Array
"""(n,): higher is stranger for a filter, and sooner for a prioritizer."""

Maps: TypeAlias = Array
"""(n, height, width), or for texts (n, words), in 0-1: higher is more support for the prediction."""

Rows: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

Fitted: TypeAlias = dict[str, Array]
"""What a method has learnt, in a form that can be stored without pickling."""


def per_sample(values: Array, like: Array) -> Array:
    """One value for each case, shaped to broadcast over that case's entries in `like`."""
    return values.reshape(len(values), *[1] * (like.ndim - 1))


def flatten(batch: Array) -> Array:
    """(n, everything else), also when n is 0."""
    return batch.reshape(len(batch), int(np.prod(batch.shape[1:])))


def batch_rows(count: int, size: int) -> list[Rows]:
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


def batch_slices(count: int, size: int) -> list[slice]:
    """As `batch_rows`, for views."""
    return [slice(start, start + size) for start in range(0, count, size)]


def softmax(logits: Array) -> Array:
    """Over the last axis, in float64, so that confident cases do not tie."""
    return np.asarray(scipy.special.softmax(logits.astype(np.float64), axis=-1))


def log_softmax(logits: Array) -> Array:
    return np.asarray(scipy.special.log_softmax(logits.astype(np.float64), axis=-1))
