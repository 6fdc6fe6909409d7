"""FGSM (Goodfellow et al. 2014), BIM (Kurakin et al. 2018) and PGD (Madry et al. 2017).

Each steps along the sign of the loss's gradient, within a box around the source. For 8-bit data the box
shrinks to whole levels, so that rounding cannot carry a case outside it.
"""

from functools import partial
from typing import Literal

import numpy as np

from dntest.arrays import Inputs, flat
from dntest.context import Context
from dntest.generators.base import Cases, Sources
from dntest.generators.guidance import Guided
from dntest.settings import Count, PixelShare


class SignAttack(Guided):
    needs = ("gradients",)
    strengths = ("epsilon", "steps")
    norm = "linf"

    epsilon: PixelShare = 8 / 255
    """The largest change of a pixel, as a share of the pixel range."""

    def start(self, sources: Sources, radius: float) -> Inputs:
        return sources.inputs

    def climb(self, sources: Sources, context: Context, steps: int, step: float, stop_early: bool) -> Cases:
        radius = context.form.reachable(self.epsilon)
        low, high = np.maximum(sources.inputs - radius, 0), np.minimum(sources.inputs + radius, 1)
        cases = np.clip(self.start(sources, radius), low, high)
        stuck, rejected = np.zeros((2, len(sources)), dtype=bool)
        active = np.arange(len(sources))
        for _ in range(steps):
            labels = sources.labels[active]
            # Looking at the rounded case lets one pass both judge it and give the next step.
            seen = context.form.settle(cases[active]) if stop_early else cases
            outputs, gradient = context.model.gradient(seen, partial(context.task.worsening, labels=labels))
            if stop_early:
                errors = context.task.errors(outputs, labels)
                going_on = ~self.accepted(errors, seen, context)
                rejected[active] |= errors & going_on
                active, seen, gradient = active[going_on], seen[going_on], gradient[going_on]
            stuck[active] |= ~flat(np.nan_to_num(gradient, copy=False)).any(axis=1)
            direction = np.sign(self.steered(gradient, seen, context))
            cases[active] = np.clip(cases[active] + step * direction, low[active], high[active])

        if self.guide:
            seen, _, errors = context.judge(cases, sources.labels)
            refused = errors & ~self.accepted(errors, seen, context)
            cases[refused], rejected = sources.inputs[refused], rejected | refused
        return Cases(cases, zero_gradient=stuck, rejected=rejected)


class Fgsm(SignAttack):
    """The fast gradient sign method: one step to a corner of the box."""

    method: Literal["fgsm"] = "fgsm"

    def generate(self, sources: Sources, context: Context) -> Cases:
        return self.climb(sources, context, steps=1, step=self.epsilon, stop_early=False)


class IteratedAttack(SignAttack):
    steps: Count = 10
    step_size: PixelShare | None = None
    """By default 2.5 * epsilon / steps, which is enough to cross the box."""
    stop_early: bool = False
    """Stop each case at its first error. This is faster, and gives errors that lie near the boundary."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        step = self.step_size or 2.5 * self.epsilon / self.steps
        return self.climb(sources, context, self.steps, step, self.stop_early)


class Bim(IteratedAttack):
    """The basic iterative method: small steps from the source."""

    method: Literal["bim"] = "bim"


class Pgd(IteratedAttack):
    """Projected gradient descent: small steps from a random point in the box."""

    method: Literal["pgd"] = "pgd"
    steps: Count = 40

    def start(self, sources: Sources, radius: float) -> Inputs:
        noise = [random.uniform(-radius, radius, sources.inputs.shape[1:]) for random in sources.random]
        return sources.inputs + np.array(noise, dtype=np.float32).reshape(sources.inputs.shape)
