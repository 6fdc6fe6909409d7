from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Inputs, Outputs, Scores
from dntest.core.config import Share, invalid
from dntest.core.errors import DntestError
from dntest.data.config import Dataset, DatasetSetting
from dntest.methods.base import Method, Need
from dntest.methods.context import Context
from dntest.methods.neighbors import ActivationMethod


class Filter(Method):
    """Gives each case an anomaly score. The runner calibrates the threshold, on rows that `fit` never saw."""

    needs: ClassVar[tuple[Need, ...]] = ("training data",)
    after_fit = ("keep", "drop")
    learns_outliers: ClassVar[bool] = False
    """If so, `fit` is given the `outliers`, and they do not set the threshold."""

    keep: Share = Field(default=0.99, gt=0)
    """The share of held-out clean inputs that the threshold keeps."""
    outliers: DatasetSetting | None = None
    """Inputs that should be dropped. The threshold is then the one with the best F1, and not set by `keep`.

    `outlier_exposure` trains on them instead.
    """
    drop: bool = True
    """With `false`, strange cases are only marked."""

    @abstractmethod
    def score(self, inputs: Inputs, context: Context) -> Scores:
        """Higher is stranger. NaN is dropped."""

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        """Of each input's score. A filter that has this can guide a generator."""
        raise DntestError("the filter has no `gradient`, so it can guide only with `weight: 0`.")

    def datasets(self) -> Mapping[str, Dataset]:
        return {"outliers": self.outliers} if self.outliers else {}

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.outliers and not self.learns_outliers and "keep" in self.model_fields_set:
            raise invalid("`keep` and `outliers` each set the threshold. Remove one.", at=["keep"])
        return self


class NetworkFilter(Filter):
    """Trains a network of its own. `restore` returns its `Scorer`."""

    def score(self, inputs: Inputs, context: Context) -> Scores:
        scores: Scores = context.fitted.score(inputs)
        return scores

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        gradient: Inputs = context.fitted.gradient(inputs)
        return gradient


class ActivationFilter(ActivationMethod, Filter):
    @abstractmethod
    def measure(self, traces: Array, fitted: Any) -> tuple[Scores, Array]:
        """Each trace's score, and that score's gradient with respect to it."""

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return self.measure(self.traces(inputs, context), context.fitted)[0]

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        def objective(outputs: Outputs, traces: Array) -> tuple[Outputs, Array]:
            return np.zeros_like(outputs), self.measure(traces, context.fitted)[1]

        return context.model.trace_gradient(inputs, [context.model.trace_layer(self.layer)], objective).gradient
