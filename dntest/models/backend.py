"""A model as its framework sees it: fed its own scaling, and giving its own kind of output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message

Head = Literal["softmax", "sigmoid"]

Weigh = Callable[[Array], Array]
"""From a batch's outputs to an objective's gradient with respect to them."""

WeighTraces = Callable[[Array, Array], tuple[Array, Array]]
"""Likewise for its outputs and its traces."""


class Backend(ABC):
    kind: ClassVar[str]
    input_shape: tuple[int | None, ...] = ()
    """Without the batch axis. Empty where it is not known."""

    @abstractmethod
    def forward(self, fed: Array) -> Array: ...

    def expose_logits(self, fed: Array) -> Head | None:
        """Take off a final softmax or sigmoid, if that can be done, and say which it was."""
        return None


class Differentiable(Backend):
    @abstractmethod
    def backward(self, fed: Array, weigh: Weigh) -> tuple[Array, Array]:
        """The outputs, and the objective's gradient with respect to `fed`."""

    @abstractmethod
    def jacobian(self, fed: Array, weigh: Weigh, count: int) -> Array:
        """(n, count, ...): the gradients of so many objectives, whose weights `weigh` stacks likewise."""


class Layered(Differentiable):
    @abstractmethod
    def feature_layer(self, fed: Array, wanted: str | None) -> str:
        """The full name of a layer that gives spatial feature maps: `wanted`, or else the last such."""

    @abstractmethod
    def layer_backward(self, fed: Array, layer: str, weigh: Weigh) -> tuple[Array, Array]:
        """A layer's output, and the objective's gradient with respect to it."""

    @abstractmethod
    def trace_layer(self, fed: Array, wanted: str | None) -> str:
        """The full name of `wanted`, or else of the layer that feeds the last weights."""

    @abstractmethod
    def traces(self, fed: Array, layers: Sequence[str], scaled: bool) -> tuple[Array, Array]:
        """The outputs, and these layers' channels side by side, each averaged over its positions."""

    @abstractmethod
    def neuron_layers(self, fed: Array) -> dict[str, Array]:
        """Where each hidden layer's activation comes out, with the mean incoming weight of each channel."""

    @abstractmethod
    def traces_backward(self, fed: Array, layers: Sequence[str], weigh: WeighTraces) -> tuple[Array, Array, Array]:
        """The outputs, these layers' traces side by side, and the objective's gradient with respect to `fed`."""

    @abstractmethod
    def thinned(self, fed: Array, seed: int) -> Array:
        """The outputs under one draw of the dropout masks, which the whole batch shares."""


class CallableBackend(Backend):
    """Anything that maps a batch to scores: PyTorch, ONNX Runtime, a client of a remote service."""

    kind = "a Python callable"

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self._function = function

    def forward(self, fed: Array) -> Array:
        texts = fed.dtype == object
        try:
            scores = np.asarray(self._function(fed.tolist() if texts else fed.copy()), dtype=np.float32)
        except Exception as error:
            given = f"a list of {len(fed)} strings" if texts else f"a float32 batch of shape {fed.shape}"
            raise DntestError(
                f"the callable failed on {given} ({short_message(error)}). It must take that, and return a NumPy array."
            ) from error
        if scores.shape[:1] != fed.shape[:1]:
            raise DntestError(f"the callable was given {len(fed)} inputs, but returned shape {scores.shape}.")
        return scores
