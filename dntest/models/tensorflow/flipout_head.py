"""Flipout for another framework's model: a Bayesian last layer, trained on the features that the model gives."""

from collections.abc import Callable

import keras
import numpy as np

from dntest.core.arrays import Array
from dntest.models.tensorflow.keras_backend import KerasBackend


class FlipoutHead:
    """A Gaussian posterior over one dense layer, whose `kernel` has the shape (features, outputs)."""

    def __init__(
        self, kernel: Array, bias: Array | None, scale: float, seed: int, learning_rate: float, data_size: int
    ) -> None:
        dense = keras.layers.Dense(kernel.shape[1], use_bias=bias is not None)
        head = keras.Sequential([keras.Input(kernel.shape[:1]), dense])
        head.set_weights([kernel] if bias is None else [kernel, bias])
        self._posterior = KerasBackend(head).flipout(scale, seed, learning_rate, data_size)

    def step(self, features: Array, loss_gradient: Callable[[Array], Array]) -> None:
        self._posterior.step(features, loss_gradient)

    def sample(self, random: np.random.Generator) -> list[Array]:
        """Return one draw of the kernel, and the bias if there is one."""
        return self._posterior.sample(random)
