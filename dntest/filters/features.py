"""Filters that judge a case by what the tested model makes of it. They need no training, and never move a gate."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dntest.arrays import Array, Fitted, Inputs, Outputs, Scores, softmax
from dntest.context import Context
from dntest.filters.base import Filter
from dntest.method import ANY_KIND
from dntest.references import Bank, Tracing, in_blocks
from dntest.settings import Count, Positive

if TYPE_CHECKING:
    from dntest.models.interface import Model

TINY = 1e-12
RIDGE = 1e-3
"""Added to every variance, as a share of the mean one."""


class TraceFilter(Tracing, Filter):
    @abstractmethod
    def measure(self, traces: Array, fitted: Any) -> tuple[Scores, Array]:
        """Each trace's score, and that score's gradient with respect to it."""

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return self.measure(self.traces(inputs, context), context.fitted)[0]

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        def objective(outputs: Outputs, traces: Array) -> tuple[Outputs, Array]:
            return np.zeros_like(outputs), self.measure(traces, context.fitted)[1]

        return context.model.trace_gradient(inputs, [context.model.trace_layer(self.layer)], objective).gradient


class DeepKnn(TraceFilter):
    """The distance to the k-th nearest training trace, with each scaled to unit length (Sun et al. 2022)."""

    method: Literal["deepknn"] = "deepknn"

    k: Count | None = None
    """By default 50, or a hundredth of the training inputs if that is fewer."""

    def restore(self, fitted: Fitted, context: Context) -> Bank:
        return Bank(fitted["traces"] / _length(fitted["traces"]))

    def measure(self, traces: Array, fitted: Bank) -> tuple[Scores, Array]:
        unit = traces / _length(traces)
        search = partial(fitted.nearest, rank=self.k or min(50, max(1, len(fitted.points) // 100)))
        away = unit - in_blocks([(search, unit)])[0]
        # The neighbour is held still, and moving along the trace itself changes nothing.
        direction = away / _length(away)
        across = direction - unit * (direction * unit).sum(axis=1, keepdims=True)
        return _length(away)[:, 0], across / _length(traces)


class Mahalanobis(TraceFilter):
    """The squared distance to the nearest class's mean trace, under one pooled covariance (Lee et al. 2018)."""

    method: Literal["mahalanobis"] = "mahalanobis"

    def fit(self, context: Context) -> Fitted:
        found = super().fit(context)
        traces = found["traces"].astype(np.float64)
        # Predicted classes serve as well as labels, which the training data may not have.
        groups = np.unique(found["predictions"] * context.task.has_classes, return_inverse=True)[1]
        means = np.array([traces[groups == group].mean(axis=0) for group in range(groups.max() + 1)])
        spread = traces - means[groups]
        variances, directions = np.linalg.eigh(spread.T @ spread / len(traces))
        whitening = directions / np.sqrt(np.maximum(variances, 0) + RIDGE * (variances.mean() or 1))
        return {"means": means @ whitening, "whitening": whitening}

    def measure(self, traces: Array, fitted: Fitted) -> tuple[Scores, Array]:
        whitened = traces @ fitted["whitening"]
        away = whitened - Bank(fitted["means"]).nearest(whitened)
        return np.square(away).sum(axis=1), 2 * away @ fitted["whitening"].T


class Energy(Filter):
    """Minus the log-sum-exp of the logits (Liu et al. 2020)."""

    method: Literal["energy"] = "energy"
    needs = ("model", "classes")
    takes = ANY_KIND

    temperature: Positive = 1.0

    def check(self, model: Model) -> None:
        model.require_logits()

    def score(self, inputs: Inputs, context: Context) -> Scores:
        logits = context.model.predict(inputs).astype(np.float64)
        return np.asarray(-self.temperature * np.logaddexp.reduce(logits / self.temperature, axis=1))

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        return context.model.gradient(inputs, lambda logits: -softmax(logits / self.temperature)).gradient


def _length(vectors: Array) -> Array:
    return np.asarray(np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), TINY))
