"""What the networks that dntest trains for itself have in common. Importing this imports TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dntest.arrays import Array, Fitted, Inputs, Scores
from dntest.models.runtime import tf


def working_size(shape: Sequence[int], side: int, multiple: int = 1) -> list[int]:
    """The height and width of an image that is shrunk, if need be, to this longest side."""
    shrink = min(1.0, side / max(shape[:2]))
    return [multiple * max(1, round(length * shrink / multiple)) for length in shape[:2]]


def shrunk(inputs: Any, size: list[int]) -> Any:
    # Resizing by area has no gradient.
    return inputs if list(inputs.shape[1:3]) == size else tf.image.resize(inputs, size, antialias=True)


def compiled(function: Callable[..., Any], *shapes: Sequence[int]) -> Any:
    """For float32 batches of any size."""
    return tf.function(function, input_signature=[tf.TensorSpec((None, *shape), tf.float32) for shape in shapes])


def descend(optimizer: Any, tape: Any, loss: Any, weights: Sequence[Any]) -> None:
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def stored_weights(network: Any) -> Fitted:
    return {f"weights_{at}": weights for at, weights in enumerate(network.get_weights())}


def restore_weights(network: Any, fitted: Fitted) -> None:
    count = sum(name.startswith("weights_") for name in fitted)
    network.set_weights([fitted[f"weights_{at}"] for at in range(count)])


class Scorer:
    """A function from a batch of images to a score for each, and its gradient."""

    def __init__(self, score: Callable[[Any], Any], shape: Sequence[int]) -> None:
        def differentiate(inputs: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                scores = score(inputs)
            return tape.gradient(scores, inputs)

        self._score, self._gradient = compiled(score, shape), compiled(differentiate, shape)

    def score(self, inputs: Inputs) -> Scores:
        return np.asarray(self._score(inputs)) if len(inputs) else np.empty(0)

    def gradient(self, inputs: Inputs) -> Array:
        return np.asarray(self._gradient(inputs)) if len(inputs) else inputs
