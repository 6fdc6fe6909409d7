"""Scores of how undecided the class probabilities are, averaged over samples as in Demir et al. (2023).

Each is written in terms of the rivals, the classes below the top one. The top probability rounds to 1 long
before the rivals round to 0, and confident cases would all tie.
"""

from abc import abstractmethod
from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Outputs, Scores, log_softmax
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import EnsembleName, Prioritizer, Unlabelled
from dntest.tasks.logits import without_underflow


def rival_probabilities(logits: Outputs) -> Array:
    """The probabilities of all but the top class, along the last axis, largest first."""
    ordered = np.sort(logits.astype(np.float64), axis=-1)[..., ::-1]
    odds = without_underflow(ordered[..., :1] - ordered[..., 1:])
    return np.asarray(odds / (1 + odds.sum(axis=-1, keepdims=True)))


class Uncertainty(Prioritizer):
    needs = ("classes",)

    using: Literal["model", EnsembleName] = "model"
    """Whose probabilities are scored."""
    average: Literal["scores", "probabilities"] = "scores"
    """Score each opinion and average, as the paper does; or score their average, which also sees them disagree."""

    @abstractmethod
    def measure(self, rivals: Array, rest: Array) -> Array:
        """`rest` is the rivals' sum, and so one minus the top probability."""

    def uses(self) -> tuple[str, ...]:
        return () if self.using == "model" else (f"uncertainty.{self.using}",)

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        opinions = cases.opinions(self.using)
        if self.average == "probabilities":
            opinions = np.logaddexp.reduce(log_softmax(opinions), axis=0, keepdims=True)
        rivals = rival_probabilities(opinions)
        return np.asarray(self.measure(rivals, rivals.sum(axis=-1)).mean(axis=0))


class Entropy(Uncertainty):
    """Shannon entropy, in nats."""

    method: Literal["entropy"] = "entropy"

    def measure(self, rivals: Array, rest: Array) -> Array:
        return np.asarray(-(1 - rest) * np.log1p(-rest) - (rivals * np.log(rivals)).sum(axis=-1))


class LeastConfidence(Uncertainty):
    """One minus the top probability."""

    method: Literal["least_confidence"] = "least_confidence"

    def measure(self, rivals: Array, rest: Array) -> Array:
        return rest


class Margin(Uncertainty):
    """One minus the gap between the two highest probabilities."""

    method: Literal["margin"] = "margin"

    def measure(self, rivals: Array, rest: Array) -> Array:
        return np.asarray(rest + rivals[..., 0])


class DeepGini(Uncertainty):
    """One minus the sum of squared probabilities (Feng et al. 2020)."""

    method: Literal["deepgini"] = "deepgini"

    def measure(self, rivals: Array, rest: Array) -> Array:
        return np.asarray(rest * (2 - rest) - (rivals**2).sum(axis=-1))
