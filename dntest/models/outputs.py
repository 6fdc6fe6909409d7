"""Converting a backend's raw outputs to a task's outputs, and gradients in the other direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from dntest.core.arrays import Array, Outputs, flatten
from dntest.core.errors import DntestError
from dntest.models.backend import Backend, Head
from dntest.models.config import ModelSettings, OutputKind


@dataclass(frozen=True)
class OutputAdapter:
    """Converts raw outputs to a task's outputs. This base class changes no values."""

    flattens: bool = True
    """Whether each input's outputs are flattened to one row."""
    kind: OutputKind | None = None
    """Whether a classifier's backend returns logits or probabilities."""
    head: Head | None = None
    """The activation that was removed from the end of a classifier."""

    is_dense: ClassVar[bool] = False
    """Whether the model answers for each place in the image, so that its last layers hold answers, not features."""

    def class_count(self, raw: Array) -> int | None:
        """Return the number of classes that the raw outputs of one input show, or None if they do not."""
        return self.read(raw).size

    def read(self, raw: Array) -> Outputs:
        return flatten(raw) if self.flattens else raw

    def pull(self, raw: Array, cotangent: Outputs) -> Array:
        """Backpropagate a gradient with respect to the outputs to the backend's raw outputs."""
        return cotangent.reshape(raw.shape).astype(np.float32)

    def reordered(self, own: Sequence[str], wanted: Sequence[str]) -> "OutputAdapter":
        """Return an adapter that puts the model's `own` classes into the `wanted` order."""
        return self


class OutputFormat(Protocol):
    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter: ...


class ReadsOutputs(Protocol):
    """The part of `Task` that a model uses."""

    @property
    def output_format(self) -> OutputFormat: ...


def probe_outputs(backend: Backend, x: Array) -> Array:
    """Return the raw outputs on those of a few real inputs for which they are finite. Raise if there are none."""
    raw = backend.forward(x)
    if not raw.size:
        raise DntestError(f"the model gives no outputs, but shape {raw.shape}. It must score each input.")
    if not (is_finite := np.isfinite(flatten(raw)).all(axis=1)).any():
        raise DntestError("the model gives NaN or infinity on the test data. Did its training diverge?")
    return raw if is_finite.all() else raw[is_finite]


def sums_to_one(scores: Array, step: float) -> bool:
    """Return whether scores sum to one along the last axis, but for rounding each to a multiple of `step`."""
    return np.allclose(scores.sum(axis=-1), 1, atol=0.02 + step * scores.shape[-1] / 2)


def remove_head(backend: Backend, x: Array, by_class: Callable[[Array], Array] = flatten) -> Head | None:
    """Remove a final softmax or sigmoid, and return which it was. `by_class` puts the outputs' classes last.

    A softmax along another axis changes the predictions, so removing it would judge a model that is never served.
    """
    if type(backend).expose_logits is Backend.expose_logits:
        return None
    served = probe_outputs(backend, x)
    if (head := backend.expose_logits(x)) == "softmax":
        scores = by_class(served)
        if (
            not any(sums_to_one(one, backend.output_step) for one in (scores, np.exp(scores.clip(max=1))))
            or scores.shape[-1] == 1
        ):
            raise DntestError(
                "its final softmax does not run over two or more classes, so its probabilities mean nothing. "
                "Mend the softmax's axis, or leave the softmax out."
            )
    return head
