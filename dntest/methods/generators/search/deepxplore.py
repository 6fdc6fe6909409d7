"""DeepXplore (Pei et al. 2017): turn the model from its answer and excite a new neuron, by one kind of change.

With other models it also keeps them to the answer. Their disagreeing would not prove the model wrong, so a find
must be an error by the label, on which most of the others are right.
"""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Inputs, Labels, Outputs, Rows, flatten, per_sample
from dntest.core.config import NonNegative, PixelShare, Share, Steps
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Sources
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.methods.generators.search.neuron_guidance import ErrorCollector, NeuronCoverageTracker, rms_normalize
from dntest.models.model import Model

PATCHES = {"light": 1.0, "occlusion": 10 / 28, "blackout": 6 / 28}


class DeepXplore(OodGuided):
    """Yields each source's first error."""

    method: Literal["deepxplore"] = "deepxplore"
    needs = ("layers",)
    moves_pixels = False
    strengths = ("steps", "patch")
    finds_only = True

    constraint: Literal["light", "occlusion", "blackout"] = "light"
    """Change every pixel alike; or those of one patch freely; or darken a new small patch at each step."""
    against: Literal["baseline", "ensemble"] | None = None
    """Search for inputs that these still get right. The baseline's own search runs against the tested model."""
    steps: Steps = 50
    step_size: PixelShare = 0.1
    patch: Share | None = Field(default=None, gt=0)
    """As a share of each side. By default 10/28 for occlusion, and 6/28 for blackout."""
    place: Literal["corner", "random"] = "corner"
    """Of an occlusion: the top left, as in the paper, or anywhere."""
    model_weight: NonNegative = 3.0
    neuron_weight: NonNegative = 0.5
    threshold: Share = 0.25
    """The level above which a neuron is covered."""

    def uses(self) -> tuple[str, ...]:
        return (*super().uses(), *([f"uncertainty.{self.against}"] if self.against else []))

    def check(self, model: Model) -> None:
        model.neuron_layers()

    def generate(self, sources: Sources, context: Context) -> Cases:
        task, models = context.task, [context.model, *context.others]
        neurons = [NeuronCoverageTracker(model, sources.inputs, self.threshold) for model in models]
        chosen = [self.neuron_weight * own.choose(sources, own.hits == 0, 1) for own in neurons]
        factors = [self.model_weight, *[-1.0] * len(context.others)]
        searched = ~task.errors(neurons[0].outputs, sources.labels)
        active, cases, finds = np.flatnonzero(searched), sources.inputs.copy(), ErrorCollector(sources)
        occluded = self._patches(sources, np.arange(len(sources)), anywhere=self.place == "random")

        for _ in range(self.steps + 1):
            if not len(active):
                break
            seen, labels = context.form.settle(cases[active]), sources.labels[active]
            looks = [
                own.ascend(active, seen, partial(_objective, context, labels, factor), picked[active])
                for own, picked, factor in zip(neurons, chosen, factors, strict=True)
            ]
            errors, *others = (task.errors(look.outputs, labels) for look in looks)
            errors &= 2 * np.sum(others, axis=0) <= len(others)
            accepted = self.accepted(errors, seen, context)
            gradient = np.sum([look.gradient for look in looks], axis=0)
            finds.note(active, seen, errors, accepted, gradient)

            active, seen, gradient = active[~accepted], seen[~accepted], gradient[~accepted]
            step = self._constrained(rms_normalize(self.steered(gradient, seen, context)), sources, active, occluded)
            cases[active] = np.clip(cases[active] + self.step_size * step, 0, 1)
        return finds.cases(searched)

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
    return factor * context.task.undermining(outputs, labels)
