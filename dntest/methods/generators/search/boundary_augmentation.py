"""Chen et al. (2019): grow a test set by moving its images toward the decision boundary, and keep mostly the oldest.

The paper cannot be run as printed. Its loop never updates the image, so we take DeepFool's steps from the updated
one, and stop at the boundary. It leaves deformation undefined, so we measure the mean change from the source.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Inputs, Labels, Rows, Scores, batch_rows, flatten
from dntest.core.config import Fraction, Positive, Repeats
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators.attacks.deepfool import DeepFool, deepfool
from dntest.methods.generators.base import Cases, PopulationSearch, Shard, Sources

VISIBLE = 0.1
"""The change in value above which a pixel counts as changed."""


class BoundaryAugmentation(PopulationSearch):
    """Moves inputs toward the decision boundary. Yields sources and descendants, right or wrong, with their `age`."""

    method: Literal["boundary_augmentation"] = "boundary_augmentation"
    needs = ("gradients", "classes")
    strengths = ("step_size", "rounds", "deformation")

    step_size: Repeats = 5
    """The number of DeepFool steps from a parent to its child."""
    reading: Literal["steps", "multiple"] = "steps"
    """How `step_size` is interpreted.

    With `steps`, it counts DeepFool steps. With `multiple`, a child is its parent plus `step_size` times one whole
    DeepFool perturbation, as the paper prints it.
    """
    rounds: int = Field(default=6, ge=1, le=100)
    """Number of rounds, each of which adds a generation of children."""
    sampled: Fraction = Field(default=0.5, gt=0)
    """Fraction of each class's cases that get a child in each round."""
    deformation: Fraction = 0.1429
    """Limit on a child's deformation from its source. A child at or above it is discarded."""
    measure: Literal["mean", "changed", "relative"] = "mean"
    """How deformation is measured.

    `mean` is the mean absolute change, `changed` the fraction of values that change by over 0.1, and `relative` the L2
    distance divided by the source's L2 norm.
    """
    growth: Positive = 2.0
    """Maximum size of the suite, as a multiple of the number of sources."""
    old: Fraction = 0.8
    """Fraction of the suite that is drawn from the cases above the median age, if there are enough of those."""

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        """Return one shard per class, which keeps the sampling and the suite balanced."""
        return [Shard(np.flatnonzero(sources.labels == label)) for label in np.unique(sources.labels)]

    def generate(self, sources: Sources, context: Context) -> Cases:
        random = context.random("class", sources.labels[0])
        corpus, roots, ages = sources.inputs, np.arange(len(sources)), np.zeros(len(sources), dtype=np.int64)
        known, stuck = set(context.form.ids(corpus)), np.zeros(len(sources), dtype=bool)
        for _ in range(self.rounds):
            sample = random.permutation(len(corpus))[: max(1, round(self.sampled * len(corpus)))]
            for parents in (sample[rows] for rows in batch_rows(len(sample), context.form.batch_size)):
                children, unmoved = self._children(corpus[parents], sources.labels[roots[parents]], context)
                stuck[roots[parents[unmoved]]] = True
                valid = np.flatnonzero(
                    self.measure_deformation(children, sources.inputs[roots[parents]]) < self.deformation
                )
                # A parent that has crossed the boundary is its own child.
                by_id = dict(zip(context.form.ids(children[valid]), valid, strict=True))
                new = [i for case, i in by_id.items() if case not in known]
                known.update(by_id)
                corpus = np.concatenate([corpus, children[new]])
                roots, ages = np.append(roots, roots[parents[new]]), np.append(ages, ages[parents[new]] + 1)
        kept = by_age(ages, round(self.growth * len(sources)), self.old, random)
        childless = ~np.isin(np.arange(len(sources)), roots[kept][ages[kept] > 0])
        wrong = context.judge(corpus, sources.labels[roots]).errors
        error_dropped = np.isin(np.arange(len(sources)), np.setdiff1d(roots[wrong], roots[kept][wrong[kept]]))
        return Cases(corpus[kept], roots[kept], stuck, rejected=childless | error_dropped, columns={"age": ages[kept]})

    def measure_deformation(self, images: Inputs, sources: Inputs) -> Scores:
        change = np.abs(flatten(images - sources))
        if self.measure == "relative":
            return np.asarray(np.linalg.norm(change, axis=1) / (np.linalg.norm(flatten(sources), axis=1) + 1e-12))
        return np.asarray((change if self.measure == "mean" else change > VISIBLE).mean(axis=1))

    def _children(self, parents: Inputs, labels: Labels, context: Context) -> tuple[Inputs, Array]:
        settings, times = DeepFool(stride=1), self.step_size
        if self.reading == "steps":
            settings, times = DeepFool(stride=1, steps=self.step_size), 1
        moved, stuck = deepfool(parents, labels, context, settings)
        return context.form.settle(parents + times * (moved - parents)), stuck


def by_age(ages: Array, size: int, old: float, random: np.random.Generator) -> Rows:
    """Sample `size` rows, a fraction `old` of them above the median age. Either pool tops up the other if short."""
    order = random.permutation(len(ages))
    older, young = order[ages[order] > np.median(ages)], order[ages[order] <= np.median(ages)]
    count = min(len(older), max(round(old * size), size - len(young)))
    return np.sort(np.concatenate([older[:count], young[: size - count]]))
