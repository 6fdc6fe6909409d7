"""Surprise coverage (Kim et al. 2019): a fixed range of LSA or DSA, cut into equal buckets.

The authors' script takes the range from the tested inputs, so more of them can cover less. Ours is fixed.
"""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Fitted, Inputs, Scores
from dntest.core.config import invalid
from dntest.methods.context import Context
from dntest.methods.coverage.base import NO_CELL, BitmapCoverage, CoverageHits, Criterion
from dntest.methods.neighbors import ActivationMethod
from dntest.methods.prioritizers.surprise import Dsa, Lsa, Surprise


class SurpriseCoverage(ActivationMethod, Criterion):
    after_fit = ("buckets", "low", "high")
    adequacy: ClassVar[type[Surprise]]

    buckets: int = Field(default=1000, ge=1, le=1_000_000)
    """Number of equal-width buckets between `low` and `high`."""
    low: float = 0.0
    """Lower end of the range of surprise."""
    high: float
    """Upper end of the range of surprise. Inputs outside the range cover nothing, and are counted separately."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.low >= self.high:
            raise invalid(f"must be below `high`, which is {self.high:g}.", at=["low"])
        return self

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self.adequacy().restore(fitted, context)

    def observe(self, inputs: Inputs, context: Context) -> CoverageHits:
        outputs, activations = context.model.traces(inputs, *self.layer_names(context))
        return CoverageHits(outputs, self.cells(self.adequacy().surprise(activations, outputs, context)))

    def cells(self, surprise: Scores) -> Array:
        relative = (surprise - self.low) / (self.high - self.low)
        buckets = np.minimum(relative * self.buckets, self.buckets - 1)
        return np.where((relative >= 0) & (relative <= 1), buckets, NO_CELL).astype(np.int32)[:, None]

    def new_map(self, context: Context) -> BitmapCoverage:
        return BitmapCoverage(self.buckets)

    def layer_names(self, context: Context) -> list[str]:
        return [context.model.trace_layer(self.layer)]

    def outside(self, hits: Array) -> int:
        return int((hits == NO_CELL).sum())


class Lsc(SurpriseCoverage):
    """The fraction of buckets of likelihood-based surprise (LSA) that were hit."""

    method: Literal["lsc"] = "lsc"
    adequacy = Lsa

    high: float = 2000.0
    """Upper end of the range of surprise. Inputs outside the range cover nothing, and are counted separately."""


class Dsc(SurpriseCoverage):
    """The fraction of buckets of distance-based surprise (DSA) that were hit."""

    method: Literal["dsc"] = "dsc"
    needs = ("activations", "training data", "classes")
    adequacy = Dsa

    high: float = 2.0
    """Upper end of the range of surprise. Inputs outside the range cover nothing, and are counted separately."""
