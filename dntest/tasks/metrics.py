"""A metric is a few statistics for each case, and a function that reduces them to one value.

Any such metric can be compared between two models on the same cases, by resampling the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Labels, Outputs


class Metric(NamedTuple):
    description: str
    reduce: Callable[[Array], float] | None = None
    """Reduces the (n, k) statistics of the judged cases to one value. None for a count that describes the suite."""
    statistics: Callable[[Outputs, Labels], Array] | None = None
    """Returns (n, k) statistics for a batch of labelled cases. Only a task's own metrics have this."""
    higher_is_better: bool = True
    is_fraction: bool = False
    """Whether it lies in 0-1, and is shown as a percentage."""

    def value(self, statistics: Array) -> float | None:
        """Return the metric over the rows that are not NaN, or None if it is undefined there."""
        judged = statistics[~np.isnan(statistics[:, 0])]
        if self.reduce is None or not len(statistics if self.reduce is total else judged):
            return None
        value = self.reduce(judged)
        return value if np.isfinite(value) else None


def mean(statistics: Array) -> float:
    return float(statistics.mean())


def total(statistics: Array) -> int:
    return int(statistics.sum())


def median(statistics: Array) -> float:
    return float(np.median(statistics))


def root_mean_square(statistics: Array) -> float:
    return float(np.sqrt(np.square(statistics).mean()))


MONOTONIC = (mean, total, median, root_mean_square)
"""Reductions that increase with one non-negative statistic, and so can be bounded when some rows are unknown."""
