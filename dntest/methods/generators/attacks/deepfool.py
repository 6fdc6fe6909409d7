"""DeepFool (Moosavi-Dezfooli et al. 2016): treat the model as linear, step to the nearest boundary, and repeat.

We look at the rounded image, so that a find survives storage. A step leaves out the pixels that the range would
clip, and stops short of a boundary that is far off. That reaches the paper's distances in half the steps.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Inputs, Labels, Mask, flatten
from dntest.core.config import NonNegative, Size, Steps
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, MinimizationAttack, Sources

NEAR = 2.0
"""The gap in logits that one step closes in full."""
NUDGE = 1e-4
"""Added to each step's length, so that a case on the boundary leaves it."""


class DeepFoolResult(NamedTuple):
    inputs: Inputs
    stuck: Mask


def deepfool(starts: Inputs, labels: Labels, context: Context, settings: "DeepFool") -> DeepFoolResult:
    """Each input stops once it has left its label's class."""
    origin, seen = flatten(starts), starts.copy()
    total, stuck = np.zeros_like(origin), np.zeros(len(starts), dtype=bool)
    outputs = context.model.predict(starts)
    classes = np.arange(outputs.shape[1])
    rivals = np.argsort(np.where(classes == labels[:, None], np.inf, -outputs), axis=1)
    rivals = rivals[:, : min(settings.candidates, len(classes)) - 1]
    active = np.arange(len(starts))
    for _ in range(settings.steps):
        going_on = ~context.task.errors(outputs, labels[active])
        if not len(active := active[going_on]):
            break
        leads = (classes == rivals[active, :, None]).astype(np.float32) - (classes == labels[active, None, None])
        gaps = -np.einsum("nrc,nc->nr", leads, outputs[going_on])
        gaps[gaps > NEAR] *= settings.stride
        step = _nearest_step(flatten(seen[active]), context.model.jacobian(seen[active], leads), gaps)
        stuck[active] = ~step.any(axis=1)
        total[active] += step
        active = active[~stuck[active]]
        seen[active] = context.form.settle(
            (origin[active] + (1 + settings.overshoot) * total[active]).reshape(seen[active].shape)
        )
        outputs = context.model.predict(seen[active])
    return DeepFoolResult(seen, stuck)


def _nearest_step(points: Array, gradients: Array, gaps: Array) -> Array:
    """`gradients` and `gaps` have an entry for each rival."""
    normals = gradients.reshape(*gaps.shape, -1)
    lowest, highest = np.where(points > 0, -np.inf, np.float32(0)), np.where(points < 1, np.inf, np.float32(0))
    np.clip(normals, lowest[:, None], highest[:, None], out=normals)
    lengths = np.sqrt(np.einsum("nrv,nrv->nr", normals, normals))
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.nan_to_num(gaps / lengths, nan=np.inf, posinf=np.inf)
        nearest = np.arange(len(gaps)), distances.argmin(axis=1)
        step = ((distances[nearest] + NUDGE) / lengths[nearest])[:, None] * normals[nearest]
    return np.where(np.isfinite(distances[nearest])[:, None], step, 0)


class DeepFool(MinimizationAttack):
    """Looks for the nearest error, in Euclidean distance. It is faster than `carlini_wagner`, and less exact."""

    method: Literal["deepfool"] = "deepfool"
    needs = ("gradients", "classes")
    moves_pixels = False
    strengths = ("epsilon", "steps")

    epsilon: Size | None = None
    """The Euclidean distance beyond which a find does not count. Turning one pixel black to white is 1."""
    steps: Steps = 50
    """The most for one source."""
    stride: float = Field(default=0.7, gt=0, le=1)
    """The share of the way to a far boundary that one step takes. Whole steps are quicker, and end farther away."""
    overshoot: NonNegative = 0.02
    """The share by which the whole way is lengthened, to land beyond the boundary."""
    candidates: int = Field(default=10, ge=2, le=100_000)
    """How many of the likeliest classes are considered, the label included."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        cases, stuck = deepfool(sources.inputs, sources.labels, context, self)
        too_far = context.form.distance(cases, sources.inputs, "l2") > (self.epsilon or np.inf)
        cases[too_far] = sources.inputs[too_far]
        return Cases(cases, zero_gradient=stuck)
