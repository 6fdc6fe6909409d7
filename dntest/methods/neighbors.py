"""A bank of the training data's traces in a model, and distances to it by blocked matrix products."""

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
from dntest.models.model import Model

BLOCK_QUERIES = 128
"""Fewer slow the product down, and the distances of more would leave the processor's cache."""
GROUP = 8
"""Distances that `_smallest` first reduces to their minimum."""
MAX_VALUES = 2**26
"""In a bank: 256 MB."""


def reference_activations(context: Context, layer: str | None, most: int) -> Fitted:
    """`traces` and `predictions`, for the training inputs or for a random `most` of them."""
    model, train = context.model, context.train
    name = model.trace_layer(layer)
    width = model.traces(train.read(np.arange(1)), name).values.shape[1]
    chosen = np.argsort(hash_uniform(train.ids, context.seed, "references"), kind="stable")[
        : min(most, MAX_VALUES // width)
    ]
    sample = train.take(np.sort(chosen))
    batches = [
        model.traces(sample.read(rows), name) for rows in track(sample.batch_rows(), "Tracing the training data")
    ]
    return {
        "traces": np.concatenate([batch.values for batch in batches]),
        "predictions": np.concatenate([predicted_classes(batch.outputs, context) for batch in batches]),
    }


def predicted_classes(outputs: Outputs, context: Context) -> Array:
    """For a task without classes, all inputs count as one class."""
    return context.task.strata(context.task.predictions(outputs))


class ActivationMethod(Method):
    """A method that compares a case's trace with those of the training data."""

    needs: ClassVar[tuple[Need, ...]] = ("activations", "training data")
    takes = ANY_KIND

    layer: str | None = None
    """By default the one that feeds the model's last weights."""
    references: Count = 60_000
    """The most training inputs to compare with."""

    def check(self, model: Model) -> None:
        model.trace_layer(self.layer)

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
        """From each query to every point. So give it a block of the queries at a time: see `parallel_map`."""
        centred = (queries - self._centre).astype(self.points.dtype)
        norms = np.einsum("nc,nc->n", centred, centred)
        return np.asarray(np.column_stack([centred[:, self._live], np.ones_like(norms), norms]) @ self._columns)

    def nearest(self, queries: Array, rank: int = 1) -> Array:
        """For each of a block of queries, the point that is nearest, or `rank`-th nearest."""
        return np.asarray(self.points[self.places(queries, rank)])

    def places(self, queries: Array, rank: int = 1) -> Array:
        """The rows of `points` that `nearest` gives."""
        rank, block = min(rank, len(self.points)), self.squared_distances(queries)
        return np.asarray(block.argmin(axis=1) if rank == 1 else _smallest(block, rank)[:, -1])


def parallel_map(searches: Sequence[tuple[Callable[[Array], Array], Array]]) -> list[Array]:
    """What each search finds for its queries.

    NumPy would spread only the products over the cores. So BLAS' threads are ours here, and each takes whole blocks.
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


def _smallest(block: Array, count: int) -> Array:
    """Their places in each row, with the largest last. They lie in the groups whose minima are the smallest."""
    (rows, width), groups = block.shape, block.shape[1] // GROUP
    if groups <= count:
        return np.argpartition(block, count - 1, axis=1)[:, :count]
    best = _smallest(block[:, : groups * GROUP].reshape(rows, GROUP, groups).min(axis=1), count)
    rest = np.tile(np.arange(groups * GROUP, width), (rows, 1))
    places = np.hstack([*(best + groups * member for member in range(GROUP)), rest])
    values = block.take(places + width * np.arange(rows)[:, None])
    return np.take_along_axis(places, np.argpartition(values, count - 1, axis=1)[:, :count], axis=1)
