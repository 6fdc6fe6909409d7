"""Directions in the space of a task's outputs, which attacks and explainers follow."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dntest.core.arrays import Array, Labels, Outputs, Scores, flatten


class Judge(Protocol):
    """The part of `Task` from which directions follow."""

    def predictions(self, outputs: Outputs) -> Labels: ...
    def correctness(self, outputs: Outputs, labels: Labels) -> Scores: ...
    def decision_scores(self, outputs: Outputs) -> Outputs: ...
    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs: ...


@dataclass(frozen=True)
class Gradients:
    """The directions that follow from the task's `loss_gradient` alone."""

    task: Judge

    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient that attacks ascend: the direction, at any scale, in which the outputs get more wrong."""
        return self.task.loss_gradient(outputs, labels)

    def undermining(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the direction in the outputs that suppresses the true label, without favouring any wrong answer."""
        return self.worsening(outputs, labels)

    def focus(self, outputs: Outputs) -> Outputs:
        """Return weights on the outputs, whose weighted sum is the score that an explainer explains."""
        return np.ones_like(outputs)

    def harm(self, outputs: Outputs, other: Outputs, clean: Outputs, labels: Labels) -> Scores:
        """Return how much nearer to an error `outputs` are than `other`. Both are on changes of the `clean` inputs."""
        return np.asarray(flatten(self.worsening(clean, labels) * (outputs - other)).sum(axis=1))

    def runners_up(self, outputs: Outputs, labels: Labels, count: int) -> Array:
        """Return the indexes of up to `count` likeliest wrong classes of each input. Without classes there are none."""
        return np.empty((len(outputs), 0), dtype=np.intp)


class ClassGradients(Gradients):
    def runners_up(self, outputs: Outputs, labels: Labels, count: int) -> Array:
        is_label = np.arange(outputs.shape[1]) == labels[:, None]
        order = np.argsort(np.where(is_label, np.inf, -self.task.decision_scores(outputs)), axis=1, kind="stable")
        return order[:, : min(count, outputs.shape[1] - 1)]
