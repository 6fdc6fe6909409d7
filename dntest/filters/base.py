from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import Field, model_validator

from dntest.arrays import Inputs, Scores
from dntest.context import Context
from dntest.data.datasets import Dataset, DatasetSetting
from dntest.errors import DntestError
from dntest.method import Method, Need
from dntest.settings import Share, invalid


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


class LearntFilter(Filter):
    """Trains a network of its own. `restore` returns its `Scorer`."""

    def score(self, inputs: Inputs, context: Context) -> Scores:
        scores: Scores = context.fitted.score(inputs)
        return scores

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        gradient: Inputs = context.fitted.gradient(inputs)
        return gradient
