"""Carlini and Wagner's L2 attack (2017): minimise squared distance + c * (the label's lead), searching over c.

We evaluate the model on the rounded image, so that a find survives storage. A source with no find is its
own case.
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
    """The Euclidean distance beyond which a find does not count. Turning one pixel black to white is 1."""
    steps: Steps = 100
    """For each value of c."""
    searches: int = Field(default=5, ge=1, le=100)
    """How many values of c are tried: ten times larger until one succeeds, and then by bisection."""
    constant: Positive = 1.0
    """The first value of c."""
    learning_rate: Positive = 0.1
    """For Adam."""
    confidence: NonNegative = 0.0
    """The lead in logits that a wrong class must reach."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        limit_product(self, "steps", "searches", MAX_STEPS)
        return self

    def generate(self, sources: Sources, context: Context) -> Cases:
        best, nearest = sources.inputs.copy(), np.full(len(sources), np.inf)
        constant, aims = np.full(len(sources), self.constant), self.aims(sources, context)
        too_weak, enough = np.zeros(len(sources)), np.full(len(sources), np.inf)
        moved, rejected = np.zeros((2, len(sources)), dtype=bool)
        for _ in range(self.searches):
            found, distance, pulled, refused = self._optimise(sources, aims, constant, context)
            better = distance < nearest
            best[better], nearest[better] = found[better], distance[better]
            moved, rejected = moved | pulled, rejected | refused
            succeeded = np.isfinite(distance)
            enough, too_weak = np.where(succeeded, constant, enough), np.where(succeeded, too_weak, constant)
            constant = np.where(np.isfinite(enough), (too_weak + enough) / 2, constant * 10)
        too_far = nearest > (self.epsilon or np.inf)
        best[too_far] = sources.inputs[too_far]
        return build_cases(best, ~moved & np.isinf(nearest), rejected, aims, sources, context)

    def _optimise(
        self, sources: Sources, aims: Labels | None, constant: Array, context: Context
    ) -> tuple[Inputs, Scores, Mask, Mask]:
        """For one c: each source's nearest find and its distance; whether it had a gradient, and a find refused."""
        origin = sources.inputs
        best, nearest = origin.copy(), np.full(len(origin), np.inf)
        pulled, refused = np.zeros((2, len(origin)), dtype=bool)
        free = np.arctanh((2 * origin - 1) * INSIDE_TANH)
        weight = per_sample(constant.astype(np.float32), origin)
        adam = _Adam(self.learning_rate, free)
        hinge = partial(self._hinge_gradient, labels=sources.labels, aims=aims, context=context)
        for _ in range(self.steps):
            squashed = np.tanh(free)
            images = squashed / 2
            images += 0.5
            seen = context.form.settle(images)
            outputs, gradient = context.model.gradient(seen, hinge)
            pulled |= flatten(gradient).any(axis=1)

            distance = context.form.distance(seen, origin, "l2")
            nearer = self._succeeds(outputs, sources.labels, aims, context) & (distance < nearest)
            better = self.accepted(nearer, seen, context)
            refused |= nearer & ~better & (distance <= (self.epsilon or np.inf))
            best[better], nearest[better] = seen[better], distance[better]

            # In place, since these passes cost about as much as the model's.
            ascent = np.subtract(origin, images, out=images)
            ascent *= 2
            ascent -= weight * gradient
            squashed *= squashed
            slope = np.subtract(1, squashed, out=squashed)
            slope *= self.steered(ascent, seen, context)
            free += adam.step(slope)
        return best, nearest, pulled, refused

    def _succeeds(self, outputs: Outputs, labels: Labels, aims: Labels | None, context: Context) -> Mask:
        """The task decides, after the logits are moved against the attack by `confidence`."""
        if aims is None:
            return context.task.errors(outputs + self.confidence * one_hot(labels, outputs), labels)
        return np.asarray(context.task.predictions(outputs - self.confidence * one_hot(aims, outputs)) == aims)

    def _hinge_gradient(self, outputs: Outputs, labels: Labels, aims: Labels | None, context: Context) -> Outputs:
        goals, sign = (labels, 1) if aims is None else (aims, -1)
        lead = one_hot(goals, outputs) - one_hot(context.task.runners_up(outputs, goals, 1)[:, 0], outputs)
        return np.asarray(sign * lead * ~self._succeeds(outputs, labels, aims, context)[:, None])


class _Adam:
    def __init__(self, rate: float, like: Array) -> None:
        self._rate = rate
        self._mean, self._square = np.zeros_like(like), np.zeros_like(like)
        self._steps = 0

    def step(self, gradient: Array) -> Array:
        """It overwrites `gradient`, whose scale makes no difference."""
        self._steps += 1
        self._mean *= 0.9
        self._mean += gradient
        gradient *= gradient
        self._square *= 0.999
        self._square += gradient
        # The averages' own factors, and their corrections for the first steps, all go into the rate.
        spread_scale = (0.001 / (1 - 0.999**self._steps)) ** 0.5
        step: Array = np.sqrt(self._square, out=gradient)
        step += 2e-8 / spread_scale
        np.divide(self._mean, step, out=step)
        step *= self._rate * 0.1 / (1 - 0.9**self._steps) / spread_scale
        return step
