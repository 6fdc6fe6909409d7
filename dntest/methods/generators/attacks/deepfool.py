"""DeepFool (Moosavi-Dezfooli et al. 2016): treat the model as linear, step to the nearest boundary, and repeat.

We evaluate the rounded image, so that an error survives storage. A step leaves out the pixels that the range would
clip, and stops short of a boundary that is far off. That reaches the paper's distances in half the steps.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Inputs, Labels, Mask, flatten
from dntest.core.config import NonNegative, Size, Steps
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, MinimizationAttack, Sources

NEAR_GAP = 2.0
"""The largest logit gap that one step closes in full. A larger gap is scaled by `stride`."""
EXTRA_STEP = 1e-4
"""Added to each step's length, so that a case on the boundary leaves it."""


class DeepFoolResult(NamedTuple):
    inputs: Inputs
    stuck: Mask


def deepfool(starts: Inputs, labels: Labels, context: Context, settings: "DeepFool") -> DeepFoolResult:
    """Run DeepFool on a batch. Each input stops as soon as the model misclassifies it."""
    origin, current = flatten(starts), starts.copy()
    total, stuck = np.zeros_like(origin), np.zeros(len(starts), dtype=bool)
    outputs = context.model.predict(starts)
    classes = np.arange(outputs.shape[1])
    runners_up = context.task.gradients.runners_up(outputs, labels, settings.candidates - 1)
    active = np.arange(len(starts))
    for _ in range(settings.steps):
        correct = ~context.task.errors(outputs, labels[active])
        if not len(active := active[correct]):
            break
        weights = (classes == runners_up[active, :, None]).astype(np.float32) - (classes == labels[active, None, None])
        gaps = -np.einsum("nrc,nc->nr", weights, context.task.decision_scores(outputs[correct]))
        gaps[gaps > NEAR_GAP] *= settings.stride
        step = _nearest_step(flatten(current[active]), context.model.jacobian(current[active], weights), gaps)
        stuck[active] = ~step.any(axis=1)
        total[active] += step
        active = active[~stuck[active]]
        current[active] = context.form.settle(
            (origin[active] + (1 + settings.overshoot) * total[active]).reshape(current[active].shape)
        )
        outputs = context.model.predict(current[active])
    return DeepFoolResult(current, stuck)


def _nearest_step(points: Array, gradients: Array, gaps: Array) -> Array:
    """Return the step to the nearest linearised boundary. `gradients` and `gaps` have an entry per candidate class."""
    normals = gradients.reshape(*gaps.shape, -1)
    lowest, highest = np.where(points > 0, -np.inf, np.float32(0)), np.where(points < 1, np.inf, np.float32(0))
    np.clip(normals, lowest[:, None], highest[:, None], out=normals)
    lengths = np.sqrt(np.einsum("nrv,nrv->nr", normals, normals))
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.nan_to_num(gaps / lengths, nan=np.inf, posinf=np.inf)
        nearest = np.arange(len(gaps)), distances.argmin(axis=1)
        step = ((distances[nearest] + EXTRA_STEP) / lengths[nearest])[:, None] * normals[nearest]
    return np.where(np.isfinite(distances[nearest])[:, None], step, 0)


class DeepFool(MinimizationAttack):
    """Looks for the nearest error, in Euclidean distance. It is faster than `carlini_wagner`, and less exact."""

    method: Literal["deepfool"] = "deepfool"
    needs = ("gradients", "classes")
    moves_pixels = False
    strengths = ("epsilon", "steps")

    epsilon: Size | None = None
    """Maximum L2 distance at which an adversarial example counts. Turning one pixel from black to white is 1."""
    steps: Steps = 50
    """Maximum iterations per input."""
    stride: float = Field(default=0.7, gt=0, le=1)
    """Fraction of the distance to a far boundary that one step covers. Full steps are faster, but end farther away."""
    overshoot: NonNegative = 0.02
    """Fraction by which the total perturbation is enlarged, so that it crosses the boundary."""
    candidates: int = Field(default=10, ge=2, le=100_000)
    """Number of top-scoring classes to consider, including the true class."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        cases, stuck = deepfool(sources.inputs, sources.labels, context, self)
        too_far = context.form.distance(cases, sources.inputs, "l2") > (self.epsilon or np.inf)
        cases[too_far] = sources.inputs[too_far]
        return Cases(cases, zero_gradient=stuck)
