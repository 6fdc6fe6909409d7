"""Converting inputs to what a network takes, and gradients in the other direction."""

import math

import numpy as np

from dntest.core.arrays import Array, Inputs
from dntest.core.errors import DntestError
from dntest.models.config import Scaling

Shape = tuple[int | None, ...]


def channels_first(input_shape: Shape) -> bool:
    return len(input_shape) == 3 and input_shape[0] in (1, 3) and input_shape[2] not in (1, 2, 3, 4)


def image_shape(input_shape: Shape) -> Shape:
    """Return the height, width and channels that a network expects, with None for any that it leaves open."""
    if len(input_shape) == 2:
        return (*input_shape, 1)
    if len(input_shape) != 3:
        return None, None, None
    return (*input_shape[1:], input_shape[0]) if channels_first(input_shape) else input_shape


class TextPreprocessor:
    def __init__(self, input_shape: Shape) -> None:
        self._shape = (1,) * len(input_shape)

    def feed(self, inputs: Inputs) -> Array:
        return inputs.reshape(len(inputs), *self._shape)

    def pull(self, gradient: Array) -> Inputs:
        raise DntestError("a text has no gradient.")


class ImagePreprocessor:
    def __init__(self, scaling: Scaling, shape: tuple[int, ...], input_shape: Shape) -> None:
        if len(input_shape) == 1:
            fits = input_shape[0] in (None, math.prod(shape))
        else:
            fits = all(side in (None, ours) for side, ours in zip(image_shape(input_shape), shape, strict=True))
        if not fits:
            raise DntestError(
                f"the model takes inputs of shape {input_shape}, but would be fed {shape}. "
                "Check that it belongs with the test data, and state its own `size: [height, width]`."
            )
        for name, values in (("mean", scaling.mean), ("std", scaling.std)):
            if len(values) not in (1, shape[2]):
                raise DntestError(f"`pixels.{name}` has {len(values)} values, for {shape[2]} channels.")
        std = np.array(scaling.std)
        # Expanded to the image's shape, since NumPy broadcasts slowly along a short last axis.
        self._factor, self._offset = (
            np.broadcast_to(one, shape).astype(np.float32) for one in (255 / std, -np.array(scaling.mean) / std)
        )
        self._scales = bool((self._factor != 1).any() or self._offset.any())
        self._channels = slice(None, None, -1 if scaling.order == "bgr" else 1)
        self._shape = shape
        self._transposed = channels_first(input_shape)
        self._fed_shape = {1: (math.prod(shape),), 2: shape[:2]}.get(len(input_shape), shape)

    def feed(self, inputs: Inputs) -> Array:
        fed: Array = np.asarray(inputs, dtype=np.float32)[..., self._channels]
        if self._scales:
            fed = fed * self._factor
            fed += self._offset
        return fed.transpose(0, 3, 1, 2) if self._transposed else fed.reshape(len(fed), *self._fed_shape)

    def pull(self, gradient: Array) -> Inputs:
        if self._transposed:
            gradient = gradient.transpose(0, 2, 3, 1)
        gradient = gradient.reshape(len(gradient), *self._shape)
        return (gradient * self._factor if self._scales else gradient)[..., self._channels]
