"""Score one way of feeding a model on a sample of the test data, and choose among several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs
from dntest.models.normalization import DATA_STATISTICS, PLAIN
from dntest.tasks import Task

AS_GOOD = 0.95
"""A setting that reaches this much of the best one's main metric is preferred to it, if it is the more usual."""


class Trial(NamedTuple):
    name: str
    pixels: Any
    """The normalisation, as a spec's `pixels` would give it."""
    score: float
    """The task's main metric. An accuracy is the mean over classes, which guessing the commonest cannot raise."""
    right: Mask
    losses: Array | None
    """For a task with one target for each input, each input's loss. A classifier's is the cross-entropy."""

    @classmethod
    def of(cls, name: str, pixels: Any, task: Task, outputs: Outputs, labels: Labels) -> "Trial":
        right, metric = ~task.errors(outputs, labels), task.define_metrics().get(task.main_metric)
        if metric and metric.statistics:
            return cls(name, pixels, metric.value(metric.statistics(outputs, labels)) or 0, right, None)
        strata = task.target_format.strata(labels)
        score = float(np.mean([right[strata == stratum].mean() for stratum in np.unique(strata)]))
        return cls(name, pixels, score, right, -2 * np.log(np.fmax(task.correctness(outputs, labels), 1e-15)))

    @property
    def loss(self) -> float:
        return -self.score if self.losses is None else float(self.losses.mean())

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    def beats(self, other: "Trial") -> bool:
        """Return whether this trial is clearly better: by the main metric, or by a paired test of the losses."""
        if self.losses is None or other.losses is None:
            return self.score * AS_GOOD > other.score
        gains = other.losses - self.losses
        return bool(gains.sum() > 2 * np.sqrt(np.square(gains).sum()) and self.accuracy >= other.accuracy)


def plausible(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that cannot be told from the best one, likeliest first.

    The loss is compared too, since a ReLU network is about as accurate on 0-255 as on 0-1, but far overconfident.
    """
    if trials[0].losses is None:
        return [trial for trial in trials if not any(other.beats(trial) for other in trials)]
    best = max(trials, key=lambda trial: trial.accuracy)

    def within_noise(trial: Trial) -> bool:
        lost, won = (best.right & ~trial.right).sum(), (trial.right & ~best.right).sum()
        return bool(lost - won <= 2 * np.sqrt(lost + won))

    accurate = [trial for trial in trials if within_noise(trial)]
    best_loss = min(trial.loss for trial in accurate)
    # A plain scaling is the commonest, and published constants are likelier than our own estimate of them.
    return sorted(
        (trial for trial in accurate if trial.loss <= 1.5 * best_loss + 0.05),
        key=lambda trial: (trial.name.startswith(DATA_STATISTICS), 0 if trial.name in PLAIN else trial.loss + 1),
    )
