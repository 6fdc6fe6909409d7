"""How a task's outputs are read from a model or a file, stored, and compared with another model's."""

from collections.abc import Sequence

import numpy as np

from dntest.core.arrays import Array, Outputs, softmax
from dntest.core.errors import DntestError
from dntest.data.suite import Suite
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks.logits import LogitAdapter


class OutputFormat:
    """The outputs are plain numbers."""

    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        """Return the adapter from a backend's raw outputs to the task's. `x` is a few real inputs."""
        return OutputAdapter(flattens=True)

    def holds_scores(self, given: Array) -> bool:
        """Return whether stored predictions are outputs, which the adapter reads, and not final answers."""
        return given.dtype.kind in "biuf"

    def read_answers(self, answers: Array, own: Sequence[str], tested: Sequence[str], cases: Suite) -> Outputs:
        """Return the outputs that would give these final answers, by a model whose classes are `own`."""
        raise DntestError(f"the predictions must be numbers, but one is {str(answers[0])[:40]!r}.")

    def pack(self, outputs: Outputs) -> Array:
        """Return outputs as they are stored. Every method that judges or compares outputs must take both forms."""
        return outputs

    def comparable(self, outputs: Outputs) -> Outputs:
        """Return outputs on a scale that all models share."""
        return outputs

    def summarise(self, outputs: Outputs) -> Array:
        """Return numbers that rounding hardly changes, by which two passes over the same inputs are compared."""
        return outputs

    def centred(self, outputs: Outputs) -> Outputs:
        """Return outputs without the part that changes no prediction."""
        return outputs

    def shift(self, outputs: Outputs, down: float, right: float) -> Outputs:
        """Return the outputs as they would be if the image were shifted by these fractions of its sides."""
        return outputs

    def reframed(self, outputs: Outputs, own: Array, frames: Array, size: tuple[int, ...]) -> Outputs:
        """Return packed outputs with their positions moved from each input's `own` frame to another, of this size.

        A frame is the left, top, right and bottom of an input, in the pixels of the image that it was made from.
        """
        return outputs

    def aligned(self, outputs: Outputs, references: Outputs) -> Outputs:
        """Return the outputs on changed inputs, ordered so that the `focus` of `references` applies to them."""
        return outputs


class StructuredOutputs(OutputFormat):
    """The outputs keep the shape that the model gives them."""

    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return OutputAdapter(flattens=False)


class Logits(OutputFormat):
    """The outputs are a classifier's logits."""

    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return LogitAdapter.detect(backend, x, settings.outputs)

    def comparable(self, outputs: Outputs) -> Outputs:
        return softmax(outputs)

    def centred(self, outputs: Outputs) -> Outputs:
        return np.asarray(outputs - outputs.mean(axis=-1, keepdims=True))
