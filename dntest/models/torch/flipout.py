"""A posterior over the last linear layer of a PyTorch module. The rest of the module stays as it is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.models.backend import Backend
from dntest.models.layers import INPUT
from dntest.models.tensorflow import start_tensorflow


class LastLayerPosterior:
    def __init__(self, backend: Backend, names: list[str], layer: str, *settings: Any) -> None:
        """`names` are those of the backend's weights, in order, and `settings` those of `Backend.flipout`."""
        start_tensorflow()
        from dntest.models.tensorflow.flipout_head import FlipoutHead

        self._backend, self._layer = backend, layer
        self._weights = dict(zip(names, backend.get_weights(), strict=True))
        self._head = FlipoutHead(self._weights[f"{layer}.weight"].T, self._weights.get(f"{layer}.bias"), *settings)

    def step(self, x: Array, loss_gradient: Callable[[Array], Array]) -> None:
        self._head.step(self._backend.activations(x, [self._layer + INPUT], "mean")[1][0], loss_gradient)

    def sample(self, random: np.random.Generator) -> list[Array]:
        kernel, *bias = self._head.sample(random)
        drawn = {f"{self._layer}.weight": kernel.T} | {f"{self._layer}.bias": one for one in bias}
        return list((self._weights | drawn).values())
