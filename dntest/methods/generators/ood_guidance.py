"""Joint optimisation (Zhang et al. 2024): a search also descends a filter's score, and accepts only what it keeps."""

import numpy as np

from dntest.core.arrays import Inputs, Mask
from dntest.core.config import Name, NonNegative, Settings
from dntest.methods.context import Context
from dntest.methods.generators.base import Generator


class FilterRef(Settings):
    filter: Name
    """Its name under `filters`."""


class Guide(FilterRef):
    weight: NonNegative = 0.01
    """Of the filter's score in the objective. At 0 the filter only accepts and rejects."""


class OodGuided(Generator):
    """A generator that follows gradients."""

    guide: Guide | None = None
    """A filter whose score the search also descends. Only errors that it keeps are accepted."""

    def uses(self) -> tuple[str, ...]:
        return (f"filters.{self.guide.filter}",) if self.guide else ()

    def steered(self, ascent: Inputs, inputs: Inputs, context: Context) -> Inputs:
        """The gradient of the joint objective, from that of the generator's own."""
        if self.guide is None or not self.guide.weight:
            return ascent
        pull = context.filters[self.guide.filter].gradient(inputs)
        return np.asarray(ascent - self.guide.weight * np.nan_to_num(pull), dtype=np.float32)

    def accepted(self, errors: Mask, inputs: Inputs, context: Context) -> Mask:
        accepted = errors.copy()
        if self.guide and errors.any():
            accepted[errors] = context.filters[self.guide.filter].keeps(inputs[errors])
        return accepted
