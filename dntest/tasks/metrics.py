"""A metric is a few statistics for each case, and a function that reduces them to one value.

Any such metric can be compared between two models on the same cases, by resampling the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs

Statistics = Callable[[Outputs, Labels], Array]
Weighted = Callable[[Array], Array]
"""Maps (n, resamples), the number of times that each case is drawn, to the metric's value in each resample."""


class Metric(NamedTuple):
    description: str
    reduce: Callable[[Array], float] | None = None
    """Reduces the (n, k) statistics of the judged cases to one value. None for a count that describes the suite."""
    statistics: Statistics | None = None
    """Returns (n, k) statistics for a batch of labelled cases. Only a task's own metrics have this."""
    higher_is_better: bool = True
    is_fraction: bool = False
    """Whether it lies in 0-1, and is shown as a percentage."""
    resolution: Callable[[Array, float], float] | None = None
    """Returns how much one more group of the given size could change the value on these statistics.

    Intervals are widened by it. Give it where a few cases, such as a rare class's, weigh far more than the others.
    """
    label: int | None = None
    """The class that the metric is about, if it is just one. A `mean` is then taken over that class's cases alone."""
    of_class: "Callable[[int], Metric] | None" = None
    """Returns the metric for one class. Without it, a class's value is the metric over that class's cases."""
    support: Callable[[Array], Array] | None = None
    """Returns (n, classes): how much of each class each case holds. With `of_class`, it lets a gate look at each class
    where a target holds several.
    """
    weighted: "Callable[[Array], Weighted] | None" = None
    """Prepares the statistics once for a bootstrap, where reducing each resample anew would be slow."""

    concerns: Callable[[Array], Mask] | None = None
    """Returns the cases that the value depends on, where those are few, as for one class's precision."""

    def labels_in(self, statistics: Array, labels: Array) -> Array:
        """Return the classes that occur in these cases."""
        if self.support is None:
            return np.unique(labels).astype(int)
        return np.flatnonzero(np.nansum(self.support(statistics), axis=0))

    def value(self, statistics: Array) -> float | None:
        """Return the metric over the rows that are not NaN, or None if it is undefined there."""
        is_judged = ~np.isnan(statistics[:, 0])
        judged = statistics if is_judged.all() else statistics[is_judged]
        if self.reduce is None or not len(statistics if self.reduce is total else judged):
            return None
        value = self.reduce(judged)
        return value if np.isfinite(value) else None

    def signed_value(self, statistics: Array) -> float:
        """Return the metric of judged rows, with its sign set so that higher is better. It is NaN if undefined."""
        value = self.reduce(statistics) if self.reduce and len(statistics) else np.nan
        return float(value if self.higher_is_better else -value)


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
