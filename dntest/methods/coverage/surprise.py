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
    """Of equal width."""
    low: float = 0.0
    """The start of the range."""
    high: float
    """Surprise outside `low` to `high` covers nothing, and is counted apart."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.low >= self.high:
            raise invalid(f"must be below `high`, which is {self.high:g}.", at=["low"])
        return self

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self.adequacy().restore(fitted, context)

    def observe(self, inputs: Inputs, context: Context) -> CoverageHits:
        outputs, traces = context.model.traces(inputs, *self.layer_names(context))
        return CoverageHits(outputs, self.cells(self.adequacy().surprise(traces, outputs, context)))

    def cells(self, surprise: Scores) -> Array:
        places = (surprise - self.low) / (self.high - self.low)
        buckets = np.minimum(places * self.buckets, self.buckets - 1)
        return np.where((places >= 0) & (places <= 1), buckets, NO_CELL).astype(np.int32)[:, None]

    def tally(self, context: Context) -> BitmapCoverage:
        return BitmapCoverage(self.buckets)

    def layer_names(self, context: Context) -> list[str]:
        return [context.model.trace_layer(self.layer)]

    def outside(self, marks: Array) -> int:
        return int((marks == NO_CELL).sum())


class Lsc(SurpriseCoverage):
    """The share of buckets of likelihood-based surprise that were hit."""

    method: Literal["lsc"] = "lsc"
    adequacy = Lsa

    high: float = 2000.0
    """The end of the range."""


class Dsc(SurpriseCoverage):
    """The share of buckets of distance-based surprise that were hit."""

    method: Literal["dsc"] = "dsc"
    needs = ("activations", "training data", "classes")
    adequacy = Dsa

    high: float = 2.0
    """The end of the range."""
