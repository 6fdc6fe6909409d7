"""What DeepXplore and DLFuzz share: choosing neurons to activate, and collecting the errors found.

The papers keep one coverage table for all sources. Here each source has its own, so that no case depends on the
sources that came before it.
"""

from collections.abc import Callable

import numpy as np

from dntest.core.arrays import Array, Inputs, Mask, Outputs, Rows, flatten, per_sample
from dntest.methods.generators.base import Cases, Sources
from dntest.models.model import ActivationGradient, Model


class NeuronCoverageTracker:
    """Counts, for each source, how often its search has activated each hidden unit or channel of a model."""

    def __init__(self, model: Model, sources: Inputs, threshold: float) -> None:
        self._model, self._threshold = model, threshold
        self._layers = model.neuron_layers()
        self.weights = np.concatenate(list(self._layers.values()))
        """Each neuron's mean incoming weight."""
        self.hits = np.zeros((len(sources), len(self.weights)), dtype=np.int32)
        self.activations = np.zeros(self.hits.shape, dtype=np.float32)
        """The activations at the latest step, min-max scaled to 0-1 within each layer."""
        self.outputs = self.gradient(np.arange(len(sources)), sources, np.zeros_like, self.activations).outputs

    def gradient(
        self, rows: Rows, inputs: Inputs, objective: Callable[[Outputs], Outputs], chosen: Array
    ) -> ActivationGradient:
        """Return the gradient of `objective` plus the activations weighted by `chosen`, and update the coverage."""
        found = self._model.trace_gradient(inputs, list(self._layers), lambda outputs, _: (objective(outputs), chosen))
        ends = np.cumsum([len(weights) for weights in self._layers.values()])
        shifted = [layer - layer.min(axis=1, keepdims=True) for layer in np.split(found.traces, ends[:-1], axis=1)]
        self.activations[rows] = np.hstack([layer / (layer.max(axis=1, keepdims=True) + 1e-12) for layer in shifted])
        self.hits[rows] += self.activations[rows] > self._threshold
        return found

    def choose(self, sources: Sources, preference: Array, count: int) -> Array:
        """Return a 0/1 mask of each source's `count` most preferred neurons. Ties are broken at random."""
        chosen = np.zeros(self.hits.shape, dtype=np.float32)
        for row, wanted, random in zip(chosen, np.broadcast_to(preference, chosen.shape), sources.random, strict=True):
            row[np.lexsort((random.random(len(row)), wanted))[-count:]] = 1
        return chosen


def rms_normalize(gradient: Inputs) -> Inputs:
    """Scale each input's gradient to a root mean square of one."""
    gradient = np.nan_to_num(gradient)
    return np.asarray(gradient / per_sample(np.sqrt(np.square(flatten(gradient)).mean(axis=1)) + 1e-5, gradient))


class ErrorCollector:
    def __init__(self, sources: Sources) -> None:
        self._inputs, self._rows = [sources.inputs[:0]], [np.empty(0, dtype=np.intp)]
        self._moved, self._rejected = np.zeros((2, len(sources)), dtype=bool)

    def record(self, rows: Rows, inputs: Inputs, errors: Mask, accepted: Mask, gradient: Inputs) -> None:
        self._inputs.append(inputs[accepted])
        self._rows.append(rows[accepted])
        self._rejected[rows] |= errors & ~accepted
        self._moved[rows] |= flatten(np.nan_to_num(gradient)).any(axis=1)

    def cases(self, searched: Mask) -> Cases:
        inputs, rows = np.concatenate(self._inputs), np.concatenate(self._rows)
        return Cases(inputs, rows, zero_gradient=searched & ~self._moved, rejected=self._rejected)
