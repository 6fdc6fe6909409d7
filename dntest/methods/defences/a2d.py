"""Attack as Defense (Zhao et al. 2021): an adversarial input lies near a boundary, so it is cheap to attack again.

The cost is the number of steps that the authors' single-pixel JSMA needs to reach the runner-up class.
"""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Fitted, Inputs, Mask, Scores, batch_slices, flatten
from dntest.core.config import Count, PixelShare, Steps
from dntest.methods.context import Context
from dntest.methods.defences.base import Defence, adversarial_samples, correct_samples
from dntest.methods.generators.attacks.deepfool import DeepFool
from dntest.methods.generators.attacks.pgd import Bim, Fgsm

LOWERING = 0.1
MAX_CHANGES = 7
"""Of one value."""
DEVIATIONS = 1.281552
"""A tenth of a normal distribution lies this far below its mean."""


class Attacked(NamedTuple):
    costs: Array
    inputs: Inputs


class A2d(Defence):
    """Flags an input that takes few steps to push into another class."""

    method: Literal["a2d"] = "a2d"
    needs = ("gradients", "training data", "classes")
    after_fit = ("sample", "detector", "k")

    detector: Literal["knn", "z_score"] = "knn"
    """A vote of the nearest costs, of clean and of attacked training inputs; or the clean ones' lowest tenth."""
    k: Count = 100
    """The number of voters, or a twentieth of the known costs if that is fewer."""
    steps: Steps = 2000
    """The most for one input, and the cost of a failure."""
    examples: Count = 1000
    """The clean training inputs. A quarter of them is attacked by each of FGSM, BIM, JSMA and DeepFool."""
    epsilon: PixelShare = 0.1
    """For FGSM and BIM."""

    def fit(self, context: Context) -> Fitted:
        clean = correct_samples(self.examples, context)
        order = context.random("attacks").permutation(len(clean))
        walks = [self.attack(inputs, context) for inputs in clean.take(order).batches()]
        costs, ends = (np.concatenate(parts) for parts in zip(*walks, strict=True))
        errors = [ends[3::4][costs[3::4] < self.steps]]
        for at, attack in enumerate((Fgsm(epsilon=self.epsilon), Bim(epsilon=self.epsilon), DeepFool(stride=1))):
            errors += [adversarial_samples(attack, clean.take(order[at::4]), context)] if at < len(order) else []
        hostile = np.concatenate(errors)
        again = [
            self.attack(hostile[rows], context).costs for rows in batch_slices(len(hostile), context.form.batch_size)
        ]
        return {"clean": costs, "attacked": np.concatenate([costs[:0], *again])}

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return -self.attack(inputs, context).costs.astype(np.float64)

    def flags(self, scores: Scores, context: Context) -> Mask:
        clean, hostile = context.fitted["clean"], context.fitted["attacked"]
        if self.detector == "z_score":
            return _unusually_low(-scores, clean)
        gaps = np.abs(np.concatenate([hostile, clean]) + scores[:, None])
        voters = min(self.k, max(1, gaps.shape[1] // 20))
        near = (
            gaps <= np.partition(gaps, voters - 1, axis=1)[:, voters - 1 : voters]
        )  # Costs tie, and all of those vote.
        return np.asarray(2 * near[:, : len(hostile)].sum(axis=1) > near.sum(axis=1))

    def attack(self, inputs: Inputs, context: Context) -> Attacked:
        images, costs = inputs.copy(), np.full(len(inputs), self.steps)
        values, active = flatten(images), np.arange(len(inputs))
        outputs = context.model.predict(inputs)
        targets = context.task.runners_up(outputs, context.task.predictions(outputs), 1)[:, 0]
        changes_left = np.where(values > 0, MAX_CHANGES, 0).astype(np.int8)
        for step in range(self.steps):
            if not len(active):
                break
            objective = partial(context.task.worsening, labels=targets[active])
            outputs, gradient = context.model.gradient(images[active], objective)
            there = context.task.predictions(outputs) == targets[active]
            costs[active[there]] = step
            pull = flatten(gradient) * (changes_left[active] > 0)
            strongest = pull.argmax(axis=1)
            going_on = ~there & (pull[np.arange(len(active)), strongest] > 0)
            at = active, _ = active[going_on], strongest[going_on]
            values[at] = np.maximum(values[at] - LOWERING, 0)
            changes_left[at] = (changes_left[at] - 1) * (values[at] > 0)
        return Attacked(costs, images)


def _unusually_low(costs: Array, clean: Array) -> Mask:
    """After a Box-Cox transform, which makes the clean costs about normal."""
    from scipy import stats

    if not np.ptp(clean):
        return np.asarray(costs < clean[0])
    normal, power = stats.boxcox(clean + 1.0)
    return np.asarray(stats.boxcox(costs + 1.0, power) < normal.mean() - DEVIATIONS * normal.std())
