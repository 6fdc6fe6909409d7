"""Carlini and Wagner's L2 attack (2017): minimise squared distance + c * (the label's logit margin), searching over c.

We evaluate the model on the rounded image, so that an adversarial example survives storage. Where the attack fails,
the case is the unchanged source.
"""

from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Inputs, Labels, Mask, Outputs, Scores, flatten, per_sample
from dntest.core.config import MAX_STEPS, NonNegative, Positive, Size, Steps, limit_product
from dntest.methods.context import Context
from dntest.methods.generators.attacks.targeted import TargetedAttack, build_cases
from dntest.methods.generators.base import Cases, MinimizationAttack, Sources
from dntest.methods.generators.ood_guidance import OodGuided
from dntest.tasks.classification import one_hot

INSIDE_TANH = 0.999999


class CarliniWagner(OodGuided, TargetedAttack, MinimizationAttack):
    """Looks for the nearest error, in Euclidean distance."""

    method: Literal["carlini_wagner"] = "carlini_wagner"
    needs = ("gradients", "classes")
    strengths = ("epsilon", "steps", "searches")

    epsilon: Size | None = None
    """Maximum L2 distance at which an adversarial example counts. Turning one pixel from black to white is 1."""
    steps: Steps = 100
    """Number of optimisation steps for each value of the trade-off constant c."""
    searches: int = Field(default=5, ge=1, le=100)
    """Number of values of c to try. It grows tenfold until the attack succeeds, and is then bisected."""
    constant: Positive = 1.0
    """Initial value of c, the weight of the misclassification loss against the squared distance."""
    learning_rate: Positive = 0.1
    """Learning rate of the Adam optimiser."""
    confidence: NonNegative = 0.0
    """Logit margin by which a wrong class must win."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        limit_product(self, "steps", "searches", MAX_STEPS)
        return self

    def generate(self, sources: Sources, context: Context) -> Cases:
        best, nearest = sources.inputs.copy(), np.full(len(sources), np.inf)
        constant, targets = np.full(len(sources), self.constant), self.target_classes(sources, context)
        lower, upper = np.zeros(len(sources)), np.full(len(sources), np.inf)
        moved, rejected = np.zeros((2, len(sources)), dtype=bool)
        for _ in range(self.searches):
            found, distance, had_gradient, refused = self._optimise(sources, targets, constant, context)
            better = distance < nearest
            best[better], nearest[better] = found[better], distance[better]
            moved, rejected = moved | had_gradient, rejected | refused
            succeeded = np.isfinite(distance)
            upper, lower = np.where(succeeded, constant, upper), np.where(succeeded, lower, constant)
            constant = np.where(np.isfinite(upper), (lower + upper) / 2, constant * 10)
        too_far = nearest > (self.epsilon or np.inf)
        best[too_far] = sources.inputs[too_far]
        return build_cases(best, ~moved & np.isinf(nearest), rejected, targets, sources, context)

    def _optimise(
        self, sources: Sources, targets: Labels | None, constant: Array, context: Context
    ) -> tuple[Inputs, Scores, Mask, Mask]:
        """Run the attack with one value of c per source.

        Return for each source the nearest adversarial example, its distance, whether any gradient was nonzero, and
        whether the guide rejected an example.
        """
        origin = sources.inputs
        best, nearest = origin.copy(), np.full(len(origin), np.inf)
        had_gradient, refused = np.zeros((2, len(origin)), dtype=bool)
        tanh_space = np.arctanh((2 * origin - 1) * INSIDE_TANH)
        weight = per_sample(constant.astype(np.float32), origin)
        adam = _Adam(self.learning_rate, tanh_space)
        hinge = partial(self._hinge_gradient, labels=sources.labels, targets=targets, context=context)
        for _ in range(self.steps):
            squashed = np.tanh(tanh_space)
            images = squashed / 2
            images += 0.5
            quantized = context.form.settle(images)
            outputs, gradient = context.model.gradient(quantized, hinge)
            had_gradient |= flatten(gradient).any(axis=1)

            distance = context.form.distance(quantized, origin, "l2")
            nearer = self._succeeds(outputs, sources.labels, targets, context) & (distance < nearest)
            better = self.passes_filter(nearer, quantized, context)
            refused |= nearer & ~better & (distance <= (self.epsilon or np.inf))
            best[better], nearest[better] = quantized[better], distance[better]

            # In place, since these passes cost about as much as the model's.
            ascent = np.subtract(origin, images, out=images)
            ascent *= 2
            ascent -= weight * gradient
            squashed *= squashed
            slope = np.subtract(1, squashed, out=squashed)
            slope *= self.guided_gradient(ascent, quantized, context)
            tanh_space += adam.step(slope)
        return best, nearest, had_gradient, refused

    def _succeeds(self, outputs: Outputs, labels: Labels, targets: Labels | None, context: Context) -> Mask:
        """Return where the attack succeeds by a logit margin of at least `confidence`."""
        if targets is None:
            return context.task.errors(outputs + self.confidence * one_hot(labels, outputs), labels)
        return np.asarray(context.task.predictions(outputs - self.confidence * one_hot(targets, outputs)) == targets)

    def _hinge_gradient(self, outputs: Outputs, labels: Labels, targets: Labels | None, context: Context) -> Outputs:
        goals, sign = (labels, 1) if targets is None else (targets, -1)
        margin_gradient = one_hot(goals, outputs) - one_hot(
            context.task.gradients.runners_up(outputs, goals, 1)[:, 0], outputs
        )
        return np.asarray(sign * margin_gradient * ~self._succeeds(outputs, labels, targets, context)[:, None])


class _Adam:
    def __init__(self, rate: float, like: Array) -> None:
        self._rate = rate
        self._mean, self._square = np.zeros_like(like), np.zeros_like(like)
        self._steps = 0

    def step(self, gradient: Array) -> Array:
        """Return Adam's update, overwriting `gradient`. The update does not depend on the gradient's scale."""
        self._steps += 1
        self._mean *= 0.9
        self._mean += gradient
        gradient *= gradient
        self._square *= 0.999
        self._square += gradient
        # The averages' own factors, and their corrections for the first steps, all go into the rate.
        rms_scale = (0.001 / (1 - 0.999**self._steps)) ** 0.5
        step: Array = np.sqrt(self._square, out=gradient)
        step += 2e-8 / rms_scale
        np.divide(self._mean, step, out=step)
        step *= self._rate * 0.1 / (1 - 0.9**self._steps) / rms_scale
        return step
