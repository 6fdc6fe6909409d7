"""DeepXplore (Pei et al. 2017): change the prediction and activate an uncovered neuron, under an image constraint.

With reference models, the objective also keeps them on the label. Disagreement alone would not prove the model wrong,
so a case counts only if the model misses the label and at least half of the reference models get it right.

Under `light` there is a single number to search, and its gradient is a poor guide: the pixels' gradients mostly cancel,
and what is left leads to the nearest local optimum. So by default the search tries every step in both directions.
"""

import math
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Inputs, Labels, Outputs, Rows, flatten, per_sample
from dntest.core.config import Fraction, NonNegative, PixelFraction, Steps
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Sources
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.methods.generators.search.neuron_guidance import ErrorCollector, NeuronCoverageTracker, rms_normalize
from dntest.models.model import Model

PATCHES = {"light": 1.0, "occlusion": 10 / 28, "blackout": 6 / 28}


class DeepXplore(OodGuided):
    """Follows gradients that change the prediction and raise neuron coverage. Yields each source's first error."""

    method: Literal["deepxplore"] = "deepxplore"
    needs = ("layers",)
    moves_pixels = False
    strengths = ("steps", "patch", "light_limit")
    finds_only = True

    constraint: Literal["light", "occlusion", "blackout"] = "light"
    """The kind of change that is allowed.

    `light` changes every pixel equally, `occlusion` changes one patch freely, and `blackout` darkens a new small patch
    at each step.
    """
    light_search: Literal["outward", "gradient"] = "outward"
    """How `light` moves.

    `outward` tries ever larger changes, `step_size` apart, brighter and darker in turn. `gradient` adds `step_size`
    times the mean of the normalised gradient, as the authors' code does, and finds far fewer errors.
    """
    light_limit: Fraction = Field(default=0.5, gt=0)
    """How far `outward` goes, as a fraction of the change that would make the whole image white, or black."""
    against: Literal["baseline", "ensemble"] | None = None
    """Reference models that must still get a case right. The baseline's own search runs against the tested model."""
    steps: Steps = 50
    """Maximum gradient steps per source."""
    step_size: PixelFraction = 0.1
    """Size of each step along the normalised gradient, as a fraction of the pixel range."""
    patch: Fraction | None = Field(default=None, gt=0)
    """Size of the patch, as a fraction of each side. By default 10/28 for occlusion, and 6/28 for blackout."""
    place: Literal["corner", "random"] = "corner"
    """Position of the occlusion patch: the top left corner, as in the paper, or random."""
    model_weight: NonNegative = 3.0
    """Weight in the objective of lowering the tested model's score for the label."""
    neuron_weight: NonNegative = 0.5
    """Weight in the objective of activating the chosen neuron."""
    threshold: Fraction = 0.25
    """Activation above which a neuron is covered, after min-max scaling to 0-1 within its layer."""

    def uses(self) -> tuple[str, ...]:
        return (*super().uses(), *([f"uncertainty.{self.against}"] if self.against else []))

    def check(self, model: Model) -> None:
        model.neuron_layers()

    def generate(self, sources: Sources, context: Context) -> Cases:
        task, models = context.task, [context.model, *context.others]
        trackers = [NeuronCoverageTracker(model, sources.inputs, self.threshold) for model in models]
        neuron_weights = [self.neuron_weight * tracker.choose(sources, tracker.hits == 0, 1) for tracker in trackers]
        factors = [self.model_weight, *[-1.0] * len(context.others)]
        searched = ~task.errors(trackers[0].outputs, sources.labels)
        active, cases, collector = np.flatnonzero(searched), sources.inputs.copy(), ErrorCollector(sources)
        occluded = self._patches(sources, np.arange(len(sources)), anywhere=self.place == "random")
        outward = self._light_changes(sources) if (self.constraint, self.light_search) == ("light", "outward") else None

        for turn in range(self.steps + 1):
            if not len(active):
                break
            quantized, labels = context.form.settle(cases[active]), sources.labels[active]
            results = [
                tracker.gradient(active, quantized, partial(_objective, context, labels, factor), weights[active])
                for tracker, weights, factor in zip(trackers, neuron_weights, factors, strict=True)
            ]
            errors, *others = (task.errors(result.outputs, labels) for result in results)
            errors &= 2 * np.sum(others, axis=0) <= len(others)
            accepted = self.passes_filter(errors, quantized, context)
            gradient = np.sum([result.gradient for result in results], axis=0)
            collector.record(active, quantized, errors, accepted, gradient)

            active, quantized, gradient = active[~accepted], quantized[~accepted], gradient[~accepted]
            if outward is not None:
                if turn == outward.shape[1]:
                    break
                cases[active] = sources.inputs[active] + per_sample(outward[active, turn], cases)
                continue
            step = self._constrained(
                rms_normalize(self.guided_gradient(gradient, quantized, context)), sources, active, occluded
            )
            cases[active] = np.clip(cases[active] + self.step_size * step, 0, 1)
        return collector.cases(searched)

    def _light_changes(self, sources: Sources) -> Array:
        """Return the changes of brightness to try on each source, the smallest first, as (n, turns)."""
        turns = np.arange(min(self.steps, 2 * math.ceil(self.light_limit / self.step_size)))
        pixels, changes = flatten(sources.inputs), self.step_size * (turns // 2 + 1) * (-1) ** turns
        darkest, brightest = -pixels.max(axis=1, keepdims=True), 1 - pixels.min(axis=1, keepdims=True)
        return np.asarray(np.clip(changes, self.light_limit * darkest, self.light_limit * brightest))

    def _constrained(self, gradient: Inputs, sources: Sources, rows: Rows, occluded: Inputs) -> Inputs:
        if self.constraint == "light":
            return per_sample(flatten(gradient).mean(axis=1), gradient)
        if self.constraint == "occlusion":
            return gradient * occluded[rows]
        patches = self._patches(sources, rows, anywhere=True)
        return -patches * per_sample(flatten(gradient * patches).sum(axis=1) < 0, patches)

    def _patches(self, sources: Sources, rows: Rows, anywhere: bool) -> Inputs:
        size = np.array(sources.inputs.shape[1:3])
        height, width = np.maximum(1, np.rint(size * (self.patch or PATCHES[self.constraint]))).astype(int)
        patches = np.zeros((len(rows), *size, 1), dtype=np.float32)
        for patch, row in zip(patches, rows, strict=True):
            top, left = sources.random[row].integers(size - (height, width) + 1) if anywhere else (0, 0)
            patch[top : top + height, left : left + width] = 1
        return patches


def _objective(context: Context, labels: Labels, factor: float, outputs: Outputs) -> Outputs:
    return factor * context.task.gradients.undermining(outputs, labels)
