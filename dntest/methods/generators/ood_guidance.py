"""Joint optimisation (Zhang et al. 2024): a search also descends a filter's score, and accepts only what it keeps."""

import numpy as np

from dntest.core.arrays import Inputs, Mask
from dntest.core.config import Name, NonNegative, Settings
from dntest.methods.context import Context
from dntest.methods.generators.base import Generator


class FilterRef(Settings):
    filter: Name
    """Name of a filter in the spec's `filters` section."""


class Guide(FilterRef):
    weight: NonNegative = 0.0
    """Weight of the filter's score in the objective. At 0, the filter only accepts or rejects errors.

    Above 0 the search lowers the filter's own score, so that being kept no longer shows that a case is realistic.
    """


class OodGuided(Generator):
    """Base class of gradient-based generators that a filter can guide toward in-distribution cases."""

    guide: Guide | None = None
    """A filter that judges the search. Only errors that it keeps are accepted."""

    def uses(self) -> tuple[str, ...]:
        return (f"filters.{self.guide.filter}",) if self.guide else ()

    def guided_gradient(self, ascent: Inputs, inputs: Inputs, context: Context) -> Inputs:
        """Return the joint objective's gradient, given the gradient `ascent` of the generator's own objective."""
        if self.guide is None or not self.guide.weight:
            return ascent
        score_gradient = context.filters[self.guide.filter].gradient(inputs)
        return np.asarray(ascent - self.guide.weight * np.nan_to_num(score_gradient), dtype=np.float32)

    def passes_filter(self, errors: Mask, inputs: Inputs, context: Context) -> Mask:
        """Return which of the errors the guiding filter keeps: all of them, if there is no guide."""
        accepted = errors.copy()
        if self.guide and errors.any():
            accepted[errors] = context.filters[self.guide.filter].keeps(inputs[errors])
        return accepted
