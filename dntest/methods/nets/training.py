"""What the networks that dntest trains for itself have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dntest.core.arrays import Array, Inputs, Scores
from dntest.models.tensorflow.function import pad_single


def working_size(shape: Sequence[int], side: int, multiple: int = 1) -> list[int]:
    """Return the height and width of an image after downscaling, if needed, so that its longer side is `side`."""
    shrink = min(1.0, side / max(shape[:2]))
    return [multiple * max(1, round(length * shrink / multiple)) for length in shape[:2]]


def resize(inputs: Any, size: list[int]) -> Any:
    # Resizing by area has no gradient.
    return inputs if list(inputs.shape[1:3]) == size else tf.image.resize(inputs, size, antialias=True)


def tf_function(function: Callable[..., Any], *inputs: Any) -> Any:
    """Compile a function. Each of `inputs` is a `TensorSpec`, or the shape of one case in a float32 batch.

    AutoGraph is off: it takes seconds, and our own networks never branch on a tensor.
    """
    specs = [one if isinstance(one, tf.TensorSpec) else tf.TensorSpec((None, *one), tf.float32) for one in inputs]
    return tf.function(function, input_signature=specs, autograph=False)


class OptimizerStep:
    """An optimizer and the weights that it moves."""

    def __init__(self, optimizer: Any, *networks: Any) -> None:
        self._optimizer, self._weights = optimizer, [one for network in networks for one in network.trainable_weights]
        optimizer.build(self._weights)  # A step that makes variables is compiled twice.

    def gradients(self, tape: Any, loss: Any) -> Any:
        return tape.gradient(loss, self._weights)

    def apply(self, gradients: Any) -> None:
        self._optimizer.apply_gradients(zip(gradients, self._weights, strict=True))

    def step(self, tape: Any, loss: Any) -> None:
        self.apply(self.gradients(tape, loss))


class Scorer:
    """A function from a batch of images to a score for each, and its gradient."""

    def __init__(self, score: Callable[[Any], Any], shape: Sequence[int]) -> None:
        def differentiate(inputs: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                scores = score(inputs)
            return tape.gradient(scores, inputs)

        self._score, self._gradient = tf_function(score, shape), tf_function(differentiate, shape)

    def score(self, inputs: Inputs) -> Scores:
        return np.asarray(self._score(pad_single(inputs)))[: len(inputs)] if len(inputs) else np.empty(0)

    def gradient(self, inputs: Inputs) -> Array:
        return np.asarray(self._gradient(pad_single(inputs)))[: len(inputs)] if len(inputs) else inputs
