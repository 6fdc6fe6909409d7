"""Attack as Defense (Zhao et al. 2021): an adversarial input lies near a boundary, so it is cheap to attack again.

The cost is the number of steps that the authors' single-pixel JSMA needs to reach the runner-up class.
"""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Fitted, Inputs, Mask, Scores, batch_slices, flatten
from dntest.core.config import Count, PixelFraction, Steps
from dntest.methods.context import Context
from dntest.methods.defences.base import Defence, adversarial_samples, correct_samples
from dntest.methods.generators.attacks.deepfool import DeepFool
from dntest.methods.generators.attacks.pgd import Bim, Fgsm

STEP_SIZE = 0.1
"""Amount by which one JSMA step lowers a pixel value."""
MAX_CHANGES = 7
"""Maximum number of times that one pixel value is lowered."""
Z_THRESHOLD = 1.281552
"""The 10th percentile of a normal distribution, in standard deviations below its mean."""


class AttackResult(NamedTuple):
    costs: Array
    inputs: Inputs


class A2d(Defence):
    """Flags an input that takes few steps to push into another class."""

    method: Literal["a2d"] = "a2d"
    needs = ("gradients", "training data", "classes")
    after_fit = ("sample", "detector", "k")

    detector: Literal["knn", "z_score"] = "knn"
    """How an input's attack cost is judged.

    `knn` takes a vote among the nearest costs of clean and attacked training inputs. `z_score` flags a cost in the
    lowest 10% of the clean ones.
    """
    k: Count = 100
    """Number of neighbours that vote in `knn`, capped at 5% of the reference costs."""
    steps: Steps = 2000
    """Maximum attack steps per input. An attack that fails is given this cost."""
    examples: Count = 1000
    """Number of clean training inputs to fit on. FGSM, BIM, JSMA and DeepFool each attack a quarter of them."""
    epsilon: PixelFraction = 0.1
    """L-infinity radius of the FGSM and BIM attacks on the training inputs."""

    def fit(self, context: Context) -> Fitted:
        clean = correct_samples(self.examples, context)
        order = context.random("attacks").permutation(len(clean))
        results = [self.attack(inputs, context) for inputs in clean.take(order).batches()]
        costs, attacked = (np.concatenate(parts) for parts in zip(*results, strict=True))
        errors = [attacked[3::4][costs[3::4] < self.steps]]
        for i, attack in enumerate((Fgsm(epsilon=self.epsilon), Bim(epsilon=self.epsilon), DeepFool(stride=1))):
            errors += [adversarial_samples(attack, clean.take(order[i::4]), context)] if i < len(order) else []
        adversarial = np.concatenate(errors)
        adv_costs = [
            self.attack(adversarial[rows], context).costs
            for rows in batch_slices(len(adversarial), context.form.batch_size)
        ]
        return {"clean": costs, "attacked": np.concatenate([costs[:0], *adv_costs])}

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return -self.attack(inputs, context).costs.astype(np.float64)

    def flags(self, scores: Scores, context: Context) -> Mask:
        clean, adversarial = context.fitted["clean"], context.fitted["attacked"]
        if self.detector == "z_score":
            return _unusually_low(-scores, clean)
        gaps = np.abs(np.concatenate([adversarial, clean]) + scores[:, None])
        voters = min(self.k, max(1, gaps.shape[1] // 20))
        # Every neighbour that ties with the k-th also votes.
        near = gaps <= np.partition(gaps, voters - 1, axis=1)[:, voters - 1 : voters]
        return np.asarray(2 * near[:, : len(adversarial)].sum(axis=1) > near.sum(axis=1))

    def attack(self, inputs: Inputs, context: Context) -> AttackResult:
        images, costs = inputs.copy(), np.full(len(inputs), self.steps)
        values, active = flatten(images), np.arange(len(inputs))
        outputs = context.model.predict(inputs)
        targets = context.task.gradients.runners_up(outputs, context.task.predictions(outputs), 1)[:, 0]
        changes_left = np.where(values > 0, MAX_CHANGES, 0).astype(np.int8)
        for step in range(self.steps):
            if not len(active):
                break
            objective = partial(context.task.gradients.worsening, labels=targets[active])
            outputs, gradient = context.model.gradient(images[active], objective)
            reached = context.task.predictions(outputs) == targets[active]
            costs[active[reached]] = step
            saliency = flatten(gradient) * (changes_left[active] > 0)
            strongest = saliency.argmax(axis=1)
            continuing = ~reached & (saliency[np.arange(len(active)), strongest] > 0)
            pixels = active, _ = active[continuing], strongest[continuing]
            values[pixels] = np.maximum(values[pixels] - STEP_SIZE, 0)
            changes_left[pixels] = (changes_left[pixels] - 1) * (values[pixels] > 0)
        return AttackResult(costs, images)


def _unusually_low(costs: Array, clean: Array) -> Mask:
    """Return which costs are in the lowest 10% of the clean ones, after a Box-Cox transform to near normality."""
    from scipy import stats

    if not np.ptp(clean):
        return np.asarray(costs < clean[0])
    normal, power = stats.boxcox(clean + 1.0)
    return np.asarray(stats.boxcox(costs + 1.0, power) < normal.mean() - Z_THRESHOLD * normal.std())
