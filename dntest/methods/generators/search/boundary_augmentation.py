"""Chen et al. (2019): grow a test set by moving its images toward the decision boundary, and keep mostly the oldest.

The paper cannot be run as printed. Its loop never updates the image, so we take DeepFool's steps from the updated
one, and stop at the boundary. It leaves deformation undefined, so we measure the mean change from the source.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Inputs, Labels, Rows, Scores, batch_rows, flatten
from dntest.core.config import Positive, Repeats, Share
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators.attacks.deepfool import DeepFool, deepfool
from dntest.methods.generators.base import Cases, PopulationSearch, Shard, Sources

VISIBLE = 0.1
"""The change from which a pixel counts as changed."""


class BoundaryAugmentation(PopulationSearch):
    """Yields sources and their descendants, right or wrong, with the `age` of each."""

    method: Literal["boundary_augmentation"] = "boundary_augmentation"
    needs = ("gradients", "classes")
    strengths = ("step_size", "rounds", "deformation")

    step_size: Repeats = 5
    """The number of DeepFool steps from a parent to its child."""
    reading: Literal["steps", "multiple"] = "steps"
    """With `multiple`, a child is its parent plus `step_size` times one whole DeepFool perturbation, as printed."""
    rounds: int = Field(default=6, ge=1, le=100)
    """Each adds a generation."""
    sampled: Share = Field(default=0.5, gt=0)
    """The share of each class that has a child in each round."""
    deformation: Share = 0.1429
    """A child that lies this far from its source, or farther, is thrown away."""
    measure: Literal["mean", "changed", "relative"] = "mean"
    """Of deformation: the mean change, the share of values changed by over 0.1, or L2 over the source's own."""
    growth: Positive = 2.0
    """The most cases that are kept, for each source."""
    old: Share = 0.8
    """The share of them that is taken from above the median age, as far as there are so many."""

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        """Each class grows apart, which keeps the sampling and the result balanced."""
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
                sound = np.flatnonzero(self.deformed(children, sources.inputs[roots[parents]]) < self.deformation)
                # A parent that has crossed the boundary is its own child.
                by_id = dict(zip(context.form.ids(children[sound]), sound, strict=True))
                new = [at for case, at in by_id.items() if case not in known]
                known.update(by_id)
                corpus = np.concatenate([corpus, children[new]])
                roots, ages = np.append(roots, roots[parents[new]]), np.append(ages, ages[parents[new]] + 1)
        kept = by_age(ages, round(self.growth * len(sources)), self.old, random)
        childless = ~np.isin(np.arange(len(sources)), roots[kept][ages[kept] > 0])
        wrong = context.judge(corpus, sources.labels[roots]).errors
        unshown = np.isin(np.arange(len(sources)), np.setdiff1d(roots[wrong], roots[kept][wrong[kept]]))
        return Cases(corpus[kept], roots[kept], stuck, rejected=childless | unshown, columns={"age": ages[kept]})

    def deformed(self, images: Inputs, sources: Inputs) -> Scores:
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
    """The median itself counts as young, and a short pool is topped up from the other."""
    order = random.permutation(len(ages))
    elders, young = order[ages[order] > np.median(ages)], order[ages[order] <= np.median(ages)]
    count = min(len(elders), max(round(old * size), size - len(young)))
    return np.sort(np.concatenate([elders[:count], young[: size - count]]))
