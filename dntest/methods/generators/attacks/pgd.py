"""FGSM (Goodfellow et al. 2014), BIM (Kurakin et al. 2018) and PGD (Madry et al. 2017).

Each steps along the sign of the loss's gradient, within a box around the source. For 8-bit data the box
shrinks to whole levels, so that rounding cannot carry a case outside it.
"""

from functools import partial
from typing import Literal

import numpy as np

from dntest.core.arrays import Inputs, flatten
from dntest.core.config import PixelFraction, Steps
from dntest.data.modality import Norm
from dntest.methods.context import Context
from dntest.methods.generators.attacks.targeted import TargetedAttack, build_cases
from dntest.methods.generators.base import Cases, Sources
from dntest.methods.generators.ood_guidance import OodGuided


class LinfAttack(OodGuided, TargetedAttack):
    needs = ("gradients",)
    strengths = ("epsilon", "steps")

    epsilon: PixelFraction = 8 / 255
    """L-infinity radius: the maximum change of a pixel, as a fraction of the pixel range."""

    @property
    def distance_norm(self) -> Norm:
        return "linf"

    def attack_radius(self) -> float:
        return self.epsilon

    def start(self, sources: Sources, radius: float) -> Inputs:
        return sources.inputs

    def attack(self, sources: Sources, context: Context, steps: int, step: float, stop_early: bool) -> Cases:
        radius, targets = context.images.reachable(self.epsilon), self.target_classes(sources, context)
        goals, sign = (sources.labels, 1) if targets is None else (targets, -1)
        cases = self.start(sources, radius).copy()
        stuck, rejected = np.zeros((2, len(sources)), dtype=bool)
        # The sources that are still under attack, and the bounds of their pixels.
        active, low, high = np.arange(len(sources)), *np.clip([sources.inputs - radius, sources.inputs + radius], 0, 1)
        current = np.clip(cases, low, high)
        for _ in range(steps):
            # Evaluating the rounded case lets one pass both test it and give the next step.
            x = context.form.settle(current) if stop_early else current
            outputs, gradient = context.model.gradient(
                x, partial(context.task.gradients.worsening, labels=goals[active])
            )
            if stop_early:
                succeeded = context.task.errors(outputs, goals[active]) == (targets is None)
                done = self.passes_filter(succeeded, x, context)
                rejected[active] |= succeeded & ~done
                cases[active[done]] = x[done]
                active, current, low, high, x, gradient = (
                    one[~done] for one in (active, current, low, high, x, gradient)
                )
                if not len(active):
                    break
            direction = signs(gradient)
            stuck[active] |= ~flatten(direction).any(axis=1)
            if self.guide:
                direction = signs(self.guided_gradient(sign * np.nan_to_num(gradient), x, context)) * sign
            current += np.float32(sign * step) * direction
            np.maximum(np.minimum(current, high, out=current), low, out=current)
        cases[active] = current
        if self.guide:
            x, _, errors = context.judge(cases, sources.labels)
            refused = errors & ~self.passes_filter(errors, x, context)
            cases[refused], rejected = sources.inputs[refused], rejected | refused
        return build_cases(cases, stuck, rejected, targets, sources, context)


def signs(gradient: Inputs) -> Inputs:
    """Return the signs as int8, with 0 for NaN. This is many times as fast as `numpy.sign`."""
    return np.asarray((gradient > 0).view(np.int8) - (gradient < 0).view(np.int8))


class Fgsm(LinfAttack):
    """The fast gradient sign method: a single step of size `epsilon`."""

    method: Literal["fgsm"] = "fgsm"

    def generate(self, sources: Sources, context: Context) -> Cases:
        return self.attack(sources, context, steps=1, step=self.epsilon, stop_early=False)


class IteratedAttack(LinfAttack):
    steps: Steps = 10
    """Number of gradient steps."""
    step_size: PixelFraction | None = None
    """Change of a pixel per step. By default 2.5 * epsilon / steps, which is enough to cross the L-infinity ball."""
    stop_early: bool = False
    """Stop each case at its first error. This is faster, and gives errors that lie near the boundary."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        step = self.step_size or 2.5 * self.epsilon / self.steps
        return self.attack(sources, context, self.steps, step, self.stop_early)


class Bim(IteratedAttack):
    """The basic iterative method: small steps from the source."""

    method: Literal["bim"] = "bim"


class Pgd(IteratedAttack):
    """Projected gradient descent: small steps from a random point in the L-infinity ball."""

    method: Literal["pgd"] = "pgd"
    steps: Steps = 40
    """Number of gradient steps."""

    def start(self, sources: Sources, radius: float) -> Inputs:
        noise = [random.uniform(-radius, radius, sources.inputs.shape[1:]) for random in sources.random]
        return sources.inputs + np.array(noise, dtype=np.float32).reshape(sources.inputs.shape)
