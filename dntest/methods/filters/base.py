from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Inputs, Labels, Outputs, Scores
from dntest.core.config import Fraction, invalid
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
    """Whether the filter trains on `outliers`. If so, `fit` is given them, and they do not set the threshold."""

    keep: Fraction = Field(default=0.99, gt=0)
    """Fraction of held-out clean inputs that the threshold keeps."""
    outliers: DatasetSetting | None = None
    """Examples of inputs to drop. If given, the threshold is the one with the best F1, and is not set by `keep`.

    `outlier_exposure` trains on them instead.
    """
    drop: bool = True
    """Whether to drop the cases that score above the threshold. With `false`, they are only marked."""

    @abstractmethod
    def score(self, inputs: Inputs, context: Context) -> Scores:
        """Return an anomaly score for each input. Higher is more anomalous, and a case that scores NaN is dropped."""

    def score_labelled(self, inputs: Inputs, labels: Labels, context: Context) -> Scores:
        """As `score`, given the class index that each input should show, or -1. Only a classifier's cases have one."""
        return self.score(inputs, context)

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        """Return the gradient of each input's score. A filter that defines this can guide a generator."""
        raise DntestError("the filter has no `gradient`, so it can guide only with `weight: 0`.")

    def datasets(self) -> Mapping[str, Dataset]:
        return {"outliers": self.outliers} if self.outliers else {}

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.outliers and not self.learns_outliers and "keep" in self.model_fields_set:
            raise invalid("`keep` and `outliers` each set the threshold. Remove one.", at=["keep"])
        return self


class NetworkFilter(Filter):
    """Base class of filters that train a network of their own. `restore` must return its `Scorer`."""

    def score(self, inputs: Inputs, context: Context) -> Scores:
        scores: Scores = context.fitted.score(inputs)
        return scores

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        gradient: Inputs = context.fitted.gradient(inputs)
        return gradient


class ActivationFilter(ActivationMethod, Filter):
    @abstractmethod
    def measure(self, activations: Array, fitted: Any) -> tuple[Scores, Array]:
        """Return the score of each row of activations, and the score's gradient with respect to that row."""

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return self.measure(self.traces(inputs, context), context.fitted)[0]

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        def objective(outputs: Outputs, activations: Array) -> tuple[Outputs, Array]:
            return np.zeros_like(outputs), self.measure(activations, context.fitted)[1]

        return context.model.trace_gradient(inputs, [context.model.trace_layer(self.layer)], objective).gradient
