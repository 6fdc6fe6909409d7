"""Which cases of a slice are the most typical, and how many training cases are like them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Rows, read_rows
from dntest.evaluation.slice_records import TrainingCases
from dntest.evaluation.slices.evidence import Evidence
from dntest.evaluation.slices.naming import Attributes
from dntest.methods.slicers.conditions import Condition

SAMPLE = 20_000


def typical_first(rows: Rows, evidence: Evidence, features: Array | None) -> Rows:
    """Order a slice's cases by how much they lost and, given features, by how like the others that lost they are."""
    ranks = pd.Series(evidence.drops[rows]).rank()
    if features is not None and (lost := evidence.drops[rows].clip(0)).any():
        own = read_rows(features, rows)
        others = _evenly_spaced(np.flatnonzero(np.isin(evidence.classes, evidence.classes[rows])))
        direction = (lost / lost.sum()).astype(np.float32) @ own - read_rows(features, others).mean(axis=0)
        ranks += pd.Series(own @ direction).rank()
    return np.asarray(rows[np.argsort(-ranks.to_numpy(), kind="stable")])


@dataclass(frozen=True)
class TrainingSample:
    """A random sample of the training data, described as the suite's cases are."""

    total: int
    """The size of the whole training set."""
    classes: Array
    attributes: Attributes

    def meeting(self, conditions: tuple[Condition, ...], suite: Attributes) -> TrainingCases | None:
        """Count the training cases that meet a rule. The result is None if they lack one of its columns."""
        for one in conditions:
            own = self.attributes.get(one.attribute)
            if own is None or (own.dtype.kind in "iuf") != (suite[one.attribute].dtype.kind in "iuf"):
                return None
        near, expected = (
            np.all([one.holds(table[one.attribute]) for one in conditions], axis=0).mean() * self.total
            for table in (self.attributes, suite)
        )
        return TrainingCases(near=round(near), expected=round(expected))


@dataclass(frozen=True)
class TrainingNeighbours:
    """The training sample and the suite in one slicer's embedding."""

    sample: TrainingSample
    training_features: Array
    features: Array
    classes: Array

    def near(self, rows: Rows) -> TrainingCases:
        """Count the training cases whose nearest case of the same class in the suite is among these rows."""
        near, expected = (np.isin(among, rows).mean() * self.sample.total for among in (self._nearest, self._rows))
        return TrainingCases(near=round(near), expected=round(expected))

    @cached_property
    def _rows(self) -> Rows:
        return _evenly_spaced(np.arange(len(self.classes)))

    @cached_property
    def _nearest(self) -> Rows:
        from sklearn.metrics import pairwise_distances_argmin

        nearest = np.full(len(self.sample.classes), -1)
        for label in np.intersect1d(self.classes[self._rows], self.sample.classes):
            rows, own = self._rows[self.classes[self._rows] == label], self.sample.classes == label
            points = read_rows(self.training_features, np.flatnonzero(own)), read_rows(self.features, rows)
            nearest[own] = rows[pairwise_distances_argmin(*points)]
        return nearest


def _evenly_spaced(rows: Rows) -> Rows:
    return rows[np.linspace(0, len(rows) - 1, min(SAMPLE, len(rows)), dtype=np.intp)]
