"""Reference activations of the training data, and nearest-neighbour search in them by blocked matrix products."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from dntest.core.arrays import Array, Fitted, Inputs, Outputs
from dntest.core.config import Count
from dntest.core.console import track
from dntest.core.seeding import hash_uniform
from dntest.methods.base import ANY_KIND, Method, Need
from dntest.methods.context import Context
from dntest.models.model import LayerOutput, Model

BLOCK_QUERIES = 128
"""Queries per block. Fewer slow the matrix product down; with more, the distances overflow the CPU cache."""
GROUP = 8
"""Size of the groups of distances that `top_k` first reduces to their minimum."""
MAX_VALUES = 2**26
"""Maximum number of reference activation values (256 MB)."""


def reference_activations(context: Context, layer: str | None, limit: int) -> Fitted:
    """Return the activations (`traces`) and `predictions` of up to `limit` random training inputs."""
    model, train = context.model, context.train
    name = model.trace_layer(layer)
    width = model.traces(train.read(np.arange(1)), name).values.shape[1]
    order = np.argsort(hash_uniform(train.ids, context.seed, "references"), kind="stable")
    sample = train.take(np.sort(order[: min(limit, MAX_VALUES // width)]))
    batches = [
        model.traces(sample.read(rows), name) for rows in track(sample.batch_rows(), "Tracing the training data")
    ]
    return {
        "traces": np.concatenate([batch.values for batch in batches]),
        "predictions": np.concatenate([predicted_classes(batch.outputs, context) for batch in batches]),
    }


def predicted_classes(outputs: Outputs, context: Context) -> Array:
    """Return each input's predicted class. For a task without classes, all inputs count as one class."""
    return context.task.target_format.strata(context.task.predictions(outputs))


class ActivationMethod(Method):
    """Base class of methods that compare a case's activations with those of the training data."""

    needs: ClassVar[tuple[Need, ...]] = ("activations", "training data")
    takes = ANY_KIND

    layer: str | None = None
    """The layer whose activations are compared. By default, the one that feeds the last layer with weights."""
    references: Count = 60_000
    """Maximum number of training inputs to compare with."""

    def check(self, model: Model) -> None:
        model.trace_layer(self.layer)

    def layers_read(self, model: Model) -> Sequence[LayerOutput]:
        return [LayerOutput(model.trace_layer(self.layer))]

    def fit(self, context: Context) -> Fitted:
        return reference_activations(context, self.layer, self.references)

    def traces(self, inputs: Inputs, context: Context) -> Array:
        return context.model.traces(inputs, context.model.trace_layer(self.layer)).values


class NeighborIndex:
    def __init__(self, points: Array) -> None:
        self.points = points
        # Far from the origin, the products would round the small distances away.
        self._centre = points.mean(axis=0)
        centred = points - self._centre
        self._live = centred.any(axis=0)  # Behind a ReLU, many units are dead, and add nothing to a product.
        # With the norms as two more coordinates, one product gives the distances.
        norms = np.einsum("nc,nc->n", centred, centred)
        self._columns = np.vstack([-2 * centred.T[self._live], norms, np.ones_like(norms)])

    def squared_distances(self, queries: Array) -> Array:
        """Return the squared distance from each query to every point. Pass one block at a time: see `parallel_map`."""
        centred = (queries - self._centre).astype(self.points.dtype)
        norms = np.einsum("nc,nc->n", centred, centred)
        return np.asarray(np.column_stack([centred[:, self._live], np.ones_like(norms), norms]) @ self._columns)

    def nearest(self, queries: Array, rank: int = 1) -> Array:
        """Return the nearest point, or the `rank`-th nearest, for each query in a block."""
        return np.asarray(self.points[self.nearest_indexes(queries, rank)])

    def nearest_indexes(self, queries: Array, rank: int = 1) -> Array:
        """Return the indexes in `points` of the neighbours that `nearest` returns."""
        rank, block = min(rank, len(self.points)), self.squared_distances(queries)
        return np.asarray(block.argmin(axis=1) if rank == 1 else top_k(block, rank)[:, -1])


def parallel_map(searches: Sequence[tuple[Callable[[Array], Array], Array]]) -> list[Array]:
    """Apply each search function to its queries, in blocks on a thread pool, and return one result per search.

    NumPy would parallelise only the matrix products, so BLAS is limited to one thread and the pool takes its cores.
    """
    if sum(len(queries) for _, queries in searches) <= BLOCK_QUERIES:  # Too few to share, so BLAS keeps its threads.
        return [search(queries) for search, queries in searches]
    blas = _blas()
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        found = [
            pool.map(search, np.split(queries, range(BLOCK_QUERIES, len(queries), BLOCK_QUERIES)))
            for search, queries in searches
        ]
        return [np.concatenate(list(blocks)) for blocks in found]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def top_k(block: Array, count: int) -> Array:
    """Return the indexes of the `count` smallest values in each row, with the largest of them last."""
    # They must lie in the `count` groups with the smallest minima.
    (rows, width), groups = block.shape, block.shape[1] // GROUP
    if groups <= count:
        return np.argpartition(block, count - 1, axis=1)[:, :count]
    best = top_k(block[:, : groups * GROUP].reshape(rows, GROUP, groups).min(axis=1), count)
    rest = np.tile(np.arange(groups * GROUP, width), (rows, 1))
    candidates = np.hstack([*(best + groups * member for member in range(GROUP)), rest])
    values = block.take(candidates + width * np.arange(rows)[:, None])
    return np.take_along_axis(candidates, np.argpartition(values, count - 1, axis=1)[:, :count], axis=1)
