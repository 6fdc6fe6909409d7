"""Scores of how uncertain the class probabilities are, averaged over samples as in Demir et al. (2023).

Each is written in terms of the probabilities of the classes below the top one. The top probability rounds to 1
long before the others round to 0, and confident cases would all tie.
"""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np

from dntest.core.arrays import Array, Outputs, Scores, log_softmax
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import EnsembleName, Prioritizer, Unlabelled
from dntest.tasks.logits import without_underflow


def non_top_probabilities(logits: Outputs) -> Array:
    """Return the probabilities of all but the top class, along the last axis, largest first."""
    ordered = np.sort(logits.astype(np.float64), axis=-1)[..., ::-1]
    odds = without_underflow(ordered[..., :1] - ordered[..., 1:])
    return np.asarray(odds / (1 + odds.sum(axis=-1, keepdims=True)))


class UncertaintyPrioritizer(Prioritizer):
    needs: ClassVar[tuple[Need, ...]] = ("classes",)

    using: Literal["model", EnsembleName] = "model"
    """The source of the probabilities: the tested model, or an entry under `uncertainty`."""
    average: Literal["scores", "probabilities"] = "scores"
    """What is averaged over an ensemble's members.

    `scores` scores each member and takes the mean, as the paper does. `probabilities` scores the mean prediction, which
    also reflects disagreement between members.
    """

    @abstractmethod
    def measure(self, others: Array, rest: Array) -> Array:
        """Return the score from the non-top probabilities `others` and their sum `rest` (one minus the top one)."""

    def uses(self) -> tuple[str, ...]:
        return () if self.using == "model" else (f"uncertainty.{self.using}",)

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        members = cases.opinions(self.using)
        if self.average == "probabilities":
            members = np.logaddexp.reduce(log_softmax(members), axis=0, keepdims=True)
        others = non_top_probabilities(context.task.decision_scores(members))
        return np.asarray(self.measure(others, others.sum(axis=-1)).mean(axis=0))


class Entropy(UncertaintyPrioritizer):
    """Shannon entropy, in nats."""

    method: Literal["entropy"] = "entropy"

    def measure(self, others: Array, rest: Array) -> Array:
        return np.asarray(-(1 - rest) * np.log1p(-rest) - (others * np.log(others)).sum(axis=-1))


class LeastConfidence(UncertaintyPrioritizer):
    """One minus the top probability, or for another task, minus its own measure of confidence."""

    method: Literal["least_confidence"] = "least_confidence"
    needs = ("confidence",)

    @property
    def all_needs(self) -> set[Need]:
        return super().all_needs if self.average == "scores" else {"classes"}

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        if context.task.has_classes:
            return super().score(cases, context)
        return np.asarray(1 - np.mean([*map(context.task.confidence, cases.opinions(self.using))], axis=0))

    def measure(self, others: Array, rest: Array) -> Array:
        return rest


class Margin(UncertaintyPrioritizer):
    """One minus the gap between the two highest probabilities."""

    method: Literal["margin"] = "margin"

    def measure(self, others: Array, rest: Array) -> Array:
        return np.asarray(rest + others[..., 0])


class DeepGini(UncertaintyPrioritizer):
    """One minus the sum of squared probabilities (Feng et al. 2020)."""

    method: Literal["deepgini"] = "deepgini"

    def measure(self, others: Array, rest: Array) -> Array:
        return np.asarray(rest * (2 - rest) - (others**2).sum(axis=-1))
