"""What a framework must provide to run its models. All that goes in and comes out is NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Protocol

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.data.resizing import Loader
from dntest.data.texts import split_pair
from dntest.models.detections import MAX_DETECTIONS, are_detections, pack_detections
from dntest.models.layers import Layer

Head = Literal["softmax", "sigmoid"]

Pooling = Literal["mean", "scaled", "none"]
"""How activations are pooled: `mean` per channel, `scaled` for that after min-max scaling the layer, or `none`."""

CotangentFn = Callable[..., Sequence[Array]]
"""Maps a batch's outputs and pooled activations to an objective's gradient with respect to each of them."""

TrainStep = Callable[[Array, Callable[[Array], Array]], None]
"""Updates the weights on one batch, given a function from its outputs to the loss's gradient with respect to them."""

Capability = Literal["activations", "gradients", "dropout", "training", "flipout"]
PROVIDED_BY: dict[Capability, tuple[str, ...]] = {
    "activations": ("activations", "layers"),
    "gradients": ("vjp",),
    "dropout": ("sample_dropout",),
    "training": ("start_training", "reset", "get_weights", "set_weights", "save"),
    "flipout": ("flipout",),
}
"""The methods that a backend must override to have each capability."""


class Vjp(NamedTuple):
    outputs: Array
    activations: Sequence[Array]
    gradient: Array


class Published(NamedTuple):
    """What a model's own files say about how to feed and read it. Whatever a spec states comes first."""

    pixels: Mapping[str, Any] | None = None
    """As a spec's `pixels` would give it."""
    classes: Sequence[str] = ()
    resizing: Mapping[str, Any] = MappingProxyType({})
    """Values for the keys of a model that say how images are resized, such as `size` and `aspect`."""
    task: str | None = None
    """The task that the model was made for, if that is not classification."""
    reduce_labels: bool = False
    """Whether it was trained on masks that count from 1, with 0 for unlabelled pixels."""


class Posterior(Protocol):
    """A distribution over a model's weights."""

    @property
    def step(self) -> TrainStep: ...

    def sample(self, random: np.random.Generator) -> list[Array]:
        """Return one draw of all the weights, for `Backend.set_weights`."""


class Backend(ABC):
    """One loaded model. `x` is a batch that is already scaled and shaped as the model takes it.

    Only `forward` is required. Each group of methods below it adds a capability, which enables the dntest methods
    that need it.
    """

    kind: ClassVar[str] = "this model"
    """How error messages refer to this kind of model."""
    input_shape: tuple[int | None, ...] = ()
    """The shape of one input. It is empty if the model does not state it."""
    published = Published()
    loader: Loader | None = None
    """The decoding and resizing that the model's framework trains with, if that is known."""
    max_detections = MAX_DETECTIONS
    """How many of a detector's detections are kept for an image."""
    output_step: float = 0
    """The distance between two neighbouring output values, if they are quantised."""
    layout: Mapping[str, str] = MappingProxyType({})
    """What a detector's own file says about its raw output, as a spec's `layout` would give it."""
    takes_pairs: ClassVar[bool] = False
    """Whether it hands the two texts of a pair to the model separately."""
    device: str | None = None
    """The value of a spec's `device` that it obeys."""
    reopen: Callable[[], "Backend"]
    """Loads the same model again. Whoever loads a backend sets this."""

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """Return the outputs, in inference mode."""

    def expose_logits(self, x: Array) -> Head | None:
        """Remove a final softmax, log-softmax or sigmoid if that can be done, and return which it was."""
        return None

    def has(self, capability: Capability) -> bool:
        return all(getattr(type(self), name) is not getattr(Backend, name) for name in PROVIDED_BY[capability])

    def require(self, capability: Capability) -> None:
        """Raise `DntestError` unless this particular model has the capability."""
        if not self.has(capability):
            self._refuse(capability)

    def layers(self, x: Array) -> list[Layer]:
        """Return every call of a layer that gives one tensor, in the order in which the calls finish."""
        self._refuse("activations")

    def activations(self, x: Array, layers: Sequence[str], pooling: Pooling) -> tuple[Array, Sequence[Array]]:
        """Return the outputs and these layers' activations, with the channels last, from one pass."""
        self._refuse("activations")

    def vjp(self, x: Array, cotangent: CotangentFn, layers: Sequence[str] = (), wrt: str | None = None) -> Vjp:
        """Return the outputs, the layers' mean activations and an objective's gradient for `x`, from one pass.

        With `wrt`, the gradient is for that layer's output instead, which is appended to the activations unpooled.
        """
        self._refuse("gradients")

    def jacobian(self, x: Array, cotangents: Callable[[Array], Array], count: int) -> Array:
        """Return the gradients of `count` objectives as (n, count, ...). `cotangents` stacks theirs in the same way."""

        def gradient(index: int) -> Array:
            return Vjp(*self.vjp(x, lambda outputs: [cotangents(outputs)[:, index]])).gradient

        return np.stack([gradient(index) for index in range(count)], axis=1)

    def sample_dropout(self, x: Array, seed: int) -> Array:
        """Return the outputs under one draw of the dropout masks, which the whole batch shares."""
        self._refuse("dropout")

    def clone(self, seed: int | None = None) -> "Backend":
        """Return a freshly loaded copy. `seed` fixes what its dropout and augmentation layers draw in training."""
        copy = self.reopen()
        copy.reopen = self.reopen
        return copy

    def start_training(self, learning_rate: float) -> TrainStep:
        """Return a training step that updates this model's weights with Adam."""
        self._refuse("training")

    def reset(self, random: np.random.Generator) -> None:
        """Initialise the trainable layers again. Frozen ones, such as a pretrained base, keep their weights."""
        self._refuse("training")

    def get_weights(self) -> list[Array]:
        self._refuse("training")

    def set_weights(self, weights: list[Array]) -> None:
        self._refuse("training")

    def save(self, stem: Path) -> None:
        """Write the model to this path, with the suffix of its own format."""
        self._refuse("training")

    def flipout(self, scale: float, seed: int, learning_rate: float, data_size: int) -> Posterior:
        """Return a Gaussian posterior around the current weights, with `scale` as its initial standard deviation."""
        self._refuse("flipout")

    def _refuse(self, capability: Capability) -> NoReturn:
        raise DntestError(f"needs {capability}, which {self.kind} does not give.")


class CallableBackend(Backend):
    """Any function from a batch to scores or detections, such as the client of a remote service."""

    kind = "a Python callable"
    takes_pairs = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def forward(self, x: Array) -> Array:
        texts = x.dtype == object
        try:
            returned = self._function(list(map(split_pair, x)) if texts else x.copy())
            returned = pack_detections(returned, self.max_detections) if are_detections(returned) else returned
            scores = np.asarray(returned, dtype=np.float32)
        except DntestError:
            raise
        except Exception as error:
            items = "pairs of strings" if texts and isinstance(split_pair(x[0]), tuple) else "strings"
            given = f"a list of {len(x)} {items}" if texts else f"a float32 batch of shape {x.shape}"
            raise DntestError(
                f"the callable failed on {given} ({short_message(error)}). It must take that, and return a NumPy array."
            ) from error
        if scores.shape[:1] != x.shape[:1]:
            raise DntestError(f"the callable was given {len(x)} inputs, but returned shape {scores.shape}.")
        return scores
