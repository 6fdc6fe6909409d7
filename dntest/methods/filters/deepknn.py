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
    """Scores by the distance to the k-th nearest training input, in L2-normalised activations (Sun et al. 2022)."""

    method: Literal["deepknn"] = "deepknn"

    k: Count | None = None
    """Which nearest neighbour to measure to. By default 50, or 1% of the reference inputs if that is fewer."""

    def restore(self, fitted: Fitted, context: Context) -> NeighborIndex:
        return NeighborIndex(fitted["traces"] / _norm(fitted["traces"]))

    def measure(self, activations: Array, fitted: NeighborIndex) -> tuple[Scores, Array]:
        unit = activations / _norm(activations)
        search = partial(fitted.nearest, rank=self.k or min(50, max(1, len(fitted.points) // 100)))
        offset = unit - parallel_map([(search, unit)])[0]
        # The neighbour is treated as constant, and normalisation removes the gradient's radial component.
        direction = offset / _norm(offset)
        tangent = direction - unit * (direction * unit).sum(axis=1, keepdims=True)
        return _norm(offset)[:, 0], tangent / _norm(activations)


def _norm(vectors: Array) -> Array:
    return np.asarray(np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), TINY))
