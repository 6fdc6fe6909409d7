"""The test cases as landmarks: a training row is described by the few test cases that are most like it."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Rows, batch_slices
from dntest.methods.neighbors import BLOCK_QUERIES, NeighborIndex, top_k

NEIGHBOURS = 5
"""How many test cases describe a training row."""
DIMENSIONS = 48
SIGNATURE_WEIGHT = 0.6
"""How much an input's look counts beside a model's features, which lose what the classes do not depend on."""


class Landmarks:
    def __init__(self, ids: Sequence[str], features: Array, signatures: Array) -> None:
        """`features` are a model's, of shape (n, k). Without a model, k is 0."""
        self.keys = np.array([zlib.crc32(case.encode()) | 1 for case in ids], dtype=np.uint32)
        self._projections = [_projection(part) for part in (features, signatures)]
        self.points = self.points_of(features, signatures)
        self._index = NeighborIndex(self.points)

    def __len__(self) -> int:
        return len(self.keys)

    def points_of(self, features: Array, signatures: Array) -> Array:
        parts = zip((features, signatures), self._projections, (1, SIGNATURE_WEIGHT), strict=True)
        return np.hstack(
            [weight * (np.nan_to_num(part) - centre) @ axes for part, (centre, axes), weight in parts], dtype=np.float32
        )

    def nearest(self, points: Array, count: int = NEIGHBOURS) -> tuple[Rows, Array]:
        """Return the indexes of the test cases that are nearest to each point, and their distances, in order."""
        rows, squares = (
            np.empty((len(points), min(count, len(self))), np.intp),
            np.empty((len(points), min(count, len(self))), np.float32),
        )
        for part in batch_slices(len(points), BLOCK_QUERIES):
            block = self._index.squared_distances(points[part])
            found = top_k(block, rows.shape[1])
            order = np.take_along_axis(block, found, axis=1).argsort(axis=1)
            rows[part] = np.take_along_axis(found, order, axis=1)
            squares[part] = np.take_along_axis(block, rows[part], axis=1)
        return rows, np.sqrt(squares.clip(0))

    def find(self, keys: Array) -> Rows:
        """Return the index of the test case with each key, or -1 if that has gone."""
        distinct, first = np.unique(self.keys, return_index=True)
        return np.asarray(np.append(first, -1)[pd.Index(distinct).get_indexer(keys.ravel())].reshape(keys.shape))

    @cached_property
    def usual_distances(self) -> Array:
        """Each test case's mean distance from its nearest others."""
        return np.asarray(self.nearest(self.points, NEIGHBOURS + 1)[1][:, 1:].mean(axis=1))


def _projection(values: Array) -> tuple[Array, Array]:
    """Return the centre and the axes that reduce some values to their principal components, of total variance one."""
    sample = np.nan_to_num(values[:: len(values) // 2000 + 1].astype(np.float32))
    centre = sample.mean(axis=0)
    if not (sample - centre).any():
        return centre, np.empty((values.shape[1], 0), np.float32)
    _, spreads, axes = np.linalg.svd(sample - centre, full_matrices=False)
    return centre, axes[:DIMENSIONS].T * np.sqrt(len(sample) / np.square(spreads[:DIMENSIONS]).sum())
