"""DLFuzz (Guo et al. 2018): raise the runners-up over the answer while exciting chosen neurons, in small steps.

A mutant that covers a new neuron and stays close to its source joins that source's queue.
"""

from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from dntest.core.arrays import Array, Labels, Outputs, flatten
from dntest.core.config import MAX_STEPS, Count, PixelShare, Positive, Repeats, Share, Steps, limit_product
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Sources
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.methods.generators.search.neuron_guidance import ErrorCollector, NeuronCoverageTracker, rms_normalize
from dntest.models.model import Model

RUNNERS_UP = 4
HEAVY_SHARE = 0.1


class DlFuzz(OodGuided):
    """Yields every error that it meets."""

    method: Literal["dlfuzz"] = "dlfuzz"
    needs = ("layers",)
    moves_pixels = False
    strengths = ("steps", "step_size", "rounds")
    finds_only = True

    steps: Steps = 5
    """From each queued input."""
    step_size: PixelShare = 0.02
    """The root mean square of one step."""
    rounds: Repeats = 5
    """The most inputs that a source's queue hands out."""
    neurons: Count = 5
    strategy: Literal["heavy", "often", "rarely", "near"] = "heavy"
    """Among the tenth with the largest weights; those covered most, or least; or those nearest the threshold."""
    threshold: Share = 0.5
    """The level above which a neuron is covered."""
    closeness: Positive = 0.02
    """A mutant is queued only within this share of its source's length. Errors may lie farther."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        limit_product(self, "steps", "rounds", MAX_STEPS)
        return self

    def check(self, model: Model) -> None:
        model.neuron_layers()

    def generate(self, sources: Sources, context: Context) -> Cases:
        neurons, finds = NeuronCoverageTracker(context.model, sources.inputs, self.threshold), ErrorCollector(sources)
        searched = ~context.task.errors(neurons.outputs, sources.labels)
        queues = [[image] if wanted else [] for image, wanted in zip(sources.inputs, searched, strict=True)]
        reach = self.closeness * np.linalg.norm(flatten(sources.inputs), axis=1)

        for _ in range(self.rounds):
            if not len(rows := np.flatnonzero([len(queue) for queue in queues])):
                break
            cases, labels = np.array([queues[row].pop(0) for row in rows]), sources.labels[rows]
            chosen = neurons.choose(sources, self._preference(neurons), self.neurons)[rows] / 2
            for step in range(self.steps + 1):
                seen, covered = context.form.settle(cases), (neurons.hits[rows] > 0).sum(axis=1)
                outputs, _, gradient = neurons.ascend(rows, seen, partial(_objective, context, labels), chosen)
                errors = context.task.errors(outputs, labels) & (step > 0)
                finds.note(rows, seen, errors, self.accepted(errors, seen, context), gradient)

                close = context.form.distance(seen, sources.inputs[rows], "l2") < reach[rows]
                for at in np.flatnonzero(close & ((neurons.hits[rows] > 0).sum(axis=1) > covered)):
                    queues[rows[at]].append(seen[at])
                if step < self.steps:
                    cases = np.clip(cases + self.step_size * rms_normalize(self.steered(gradient, seen, context)), 0, 1)
        return finds.cases(searched)

    def _preference(self, neurons: NeuronCoverageTracker) -> Array:
        preferences: dict[str, Array] = {
            "heavy": neurons.weights >= np.quantile(neurons.weights, 1 - HEAVY_SHARE),
            "often": neurons.hits,
            "rarely": -neurons.hits,
            "near": -np.abs(neurons.levels - self.threshold),
        }
        return preferences[self.strategy]


def _objective(context: Context, labels: Labels, outputs: Outputs) -> Outputs:
    weights, rivals = context.task.undermining(outputs, labels), context.task.runners_up(outputs, labels, RUNNERS_UP)
    if not rivals.shape[1]:
        return weights / 2
    np.put_along_axis(weights, rivals, 0.5, axis=1)
    return weights
