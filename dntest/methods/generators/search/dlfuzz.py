"""DLFuzz (Guo et al. 2018): take small steps that raise the runner-up classes and activate chosen neurons.

A mutant that covers a new neuron and stays close to its source joins that source's queue.
"""

from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from dntest.core.arrays import Array, Labels, Outputs, flatten
from dntest.core.config import MAX_STEPS, Count, Fraction, PixelFraction, Positive, Repeats, Steps, limit_product
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Sources
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.methods.generators.search.neuron_guidance import ErrorCollector, NeuronCoverageTracker, rms_normalize
from dntest.models.model import Model

RUNNERS_UP = 4
HEAVY_FRACTION = 0.1


class DlFuzz(OodGuided):
    """Follows gradients that raise the runner-up classes and chosen neurons. Yields every error that it finds."""

    method: Literal["dlfuzz"] = "dlfuzz"
    needs = ("layers",)
    moves_pixels = False
    strengths = ("steps", "step_size", "rounds")
    finds_only = True

    steps: Steps = 5
    """Number of gradient steps from each queued input."""
    step_size: PixelFraction = 0.02
    """Root mean square of one step, as a fraction of the pixel range."""
    rounds: Repeats = 5
    """Maximum number of inputs taken from each source's queue."""
    neurons: Count = 5
    """Number of neurons to activate in each round."""
    strategy: Literal["heavy", "often", "rarely", "near"] = "heavy"
    """How the neurons are chosen.

    `heavy` picks among the 10% with the largest weights, `often` and `rarely` pick those covered most and least often,
    and `near` picks those nearest the threshold.
    """
    threshold: Fraction = 0.5
    """Activation above which a neuron is covered, after min-max scaling to 0-1 within its layer."""
    closeness: Positive = 0.02
    """Maximum L2 distance of a queued mutant from its source, relative to the source's norm. Errors may lie farther."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        limit_product(self, "steps", "rounds", MAX_STEPS)
        return self

    def check(self, model: Model) -> None:
        model.neuron_layers()

    def generate(self, sources: Sources, context: Context) -> Cases:
        neurons = NeuronCoverageTracker(context.model, sources.inputs, self.threshold)
        collector = ErrorCollector(sources)
        searched = ~context.task.errors(neurons.outputs, sources.labels)
        queues = [[image] if wanted else [] for image, wanted in zip(sources.inputs, searched, strict=True)]
        max_distance = self.closeness * np.linalg.norm(flatten(sources.inputs), axis=1)

        for _ in range(self.rounds):
            if not len(rows := np.flatnonzero([len(queue) for queue in queues])):
                break
            cases, labels = np.array([queues[row].pop(0) for row in rows]), sources.labels[rows]
            chosen = neurons.choose(sources, self._preference(neurons), self.neurons)[rows] / 2
            for step in range(self.steps + 1):
                quantized, covered = context.form.settle(cases), (neurons.hits[rows] > 0).sum(axis=1)
                outputs, _, gradient = neurons.gradient(rows, quantized, partial(_objective, context, labels), chosen)
                errors = context.task.errors(outputs, labels) & (step > 0)
                collector.record(rows, quantized, errors, self.passes_filter(errors, quantized, context), gradient)

                close = context.form.distance(quantized, sources.inputs[rows], "l2") < max_distance[rows]
                for i in np.flatnonzero(close & ((neurons.hits[rows] > 0).sum(axis=1) > covered)):
                    queues[rows[i]].append(quantized[i])
                if step < self.steps:
                    cases = np.clip(
                        cases + self.step_size * rms_normalize(self.guided_gradient(gradient, quantized, context)), 0, 1
                    )
        return collector.cases(searched)

    def _preference(self, neurons: NeuronCoverageTracker) -> Array:
        preferences: dict[str, Array] = {
            "heavy": neurons.weights >= np.quantile(neurons.weights, 1 - HEAVY_FRACTION),
            "often": neurons.hits,
            "rarely": -neurons.hits,
            "near": -np.abs(neurons.activations - self.threshold),
        }
        return preferences[self.strategy]


def _objective(context: Context, labels: Labels, outputs: Outputs) -> Outputs:
    weights = context.task.gradients.undermining(outputs, labels)
    runners_up = context.task.gradients.runners_up(outputs, labels, RUNNERS_UP)
    if not runners_up.shape[1]:
        return weights / 2
    np.put_along_axis(weights, runners_up, 0.5, axis=1)
    return weights
