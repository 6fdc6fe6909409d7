"""Deep nearest neighbours (Sun et al. 2022)."""

from functools import partial
from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Scores
from dntest.core.config import Count
from dntest.methods.context import Context
from dntest.methods.filters.base import ActivationFilter
from dntest.methods.neighbors import NeighborIndex, parallel_map

TINY = 1e-12


class DeepKnn(ActivationFilter):
    """The distance to the k-th nearest training trace, with each scaled to unit length (Sun et al. 2022)."""

    method: Literal["deepknn"] = "deepknn"

    k: Count | None = None
    """By default 50, or a hundredth of the training inputs if that is fewer."""

    def restore(self, fitted: Fitted, context: Context) -> NeighborIndex:
        return NeighborIndex(fitted["traces"] / _length(fitted["traces"]))

    def measure(self, traces: Array, fitted: NeighborIndex) -> tuple[Scores, Array]:
        unit = traces / _length(traces)
        search = partial(fitted.nearest, rank=self.k or min(50, max(1, len(fitted.points) // 100)))
        away = unit - parallel_map([(search, unit)])[0]
        # The neighbour is held still, and moving along the trace itself changes nothing.
        direction = away / _length(away)
        across = direction - unit * (direction * unit).sum(axis=1, keepdims=True)
        return _length(away)[:, 0], across / _length(traces)


def _length(vectors: Array) -> Array:
    return np.asarray(np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), TINY))
