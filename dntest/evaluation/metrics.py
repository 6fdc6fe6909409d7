"""One model's metrics on one suite. Each has a row of statistics per source, so that models compare in pairs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask
from dntest.tasks.metrics import Metric

STATISTICS = "statistic."
"""The prefix of the columns that hold a task's statistics for each case, as in `statistic.mae.0`."""


class SourceStatistics(NamedTuple):
    """A metric's statistics, with a row for each source or, in a suite without sources, for each labelled case."""

    values: Array
    """Shape (n, k). The row of a source that was not judged is NaN."""
    labels: Array


def is_judged(values: Array) -> Mask:
    return np.asarray(~np.isnan(values[:, 0]))


@dataclass(frozen=True)
class SuiteResults:
    cases: pd.DataFrame
    """One row per case, with the columns `source`, `label`, `error` and `distance`, and the task's statistics."""
    kept: Mask
    metrics: Mapping[str, Metric]
    """The metrics that this kind of suite can have."""
    sources: pd.DataFrame | None = None
    """One row per source, with `source`, `label`, `error` (of the source itself), `zero_gradient` and `rejected`."""
    max_distance: float | None = None
    """The distance beyond which an attack's errors do not count."""
    coverage: Mapping[str, float] = field(default_factory=dict)
    """Coverage values by metric name, such as `coverage_all.sections`."""
    left_out: int = 0
    """How many of the user's inputs were unreadable or held NaN, and so are not cases."""

    def unfiltered(self) -> "SuiteResults":
        every = {name: self.coverage[name.replace("coverage.", "coverage_all.")] for name in self.coverage}
        return replace(self, kept=np.ones_like(self.kept), coverage=every)

    def values(self) -> dict[str, float]:
        """Return every metric that is defined."""
        values = {name: self.value(name) for name in self.metrics}
        if self.sources is not None and "robustness" in self.metrics:
            values["unjudged"] = int((~is_judged(self.statistics("robustness").values)).sum())
            values["zero_gradient"] = int(self.sources["zero_gradient"].sum())
        return {name: value for name, value in values.items() if value is not None}

    def value(self, metric: str) -> float | None:
        if self.metrics[metric].reduce:
            return self.metrics[metric].value(self.statistics(metric).values)
        return {
            "sources": 0 if self.sources is None else len(self.sources),
            "cases": len(self.cases),
            "labelled": int(self.cases["label"].notna().sum()),
            "kept": int(self.kept.sum()),
            **self.coverage,
        }.get(metric)

    def statistics(self, metric: str) -> SourceStatistics:
        if metric in ("accuracy_all", "robustness_all"):
            return self.unfiltered().statistics(metric.removesuffix("_all"))
        wrong = self.cases["error"].fillna(False).to_numpy(dtype=bool)
        if metric in ("robustness", "median_distance") or "accuracy" not in self.metrics:
            return self._by_source(metric, wrong)
        if metric in ("accuracy", "errors"):
            own = (wrong if metric == "errors" else ~wrong)[:, None]
        else:
            own = self.cases.filter(like=f"{STATISTICS}{metric}.").to_numpy(dtype=float)
        labelled = self.cases["label"].notna().to_numpy()
        values = np.where((self.kept & (wrong | ~self._rejected()))[:, None], own, np.nan)
        return SourceStatistics(values[labelled], self.cases["label"][labelled].to_numpy(dtype=float))

    def _rejected(self) -> Mask:
        """Return for each case whether a search found an error for its source, but its guiding filter rejected it."""
        if self.sources is None or "rejected" not in self.sources:
            return np.zeros(len(self.cases), dtype=bool)
        return np.asarray(self.cases["source"].isin(self.sources["source"][self.sources["rejected"]]))

    def _by_source(self, metric: str, wrong: Mask) -> SourceStatistics:
        assert self.sources is not None
        count = len(self.sources)
        source_index = pd.Index(self.sources["source"]).get_indexer(self.cases["source"])

        def count_by_source(cases: Mask) -> Array:
            return np.bincount(source_index[cases], minlength=count)

        wrong_itself = self.sources["error"].to_numpy(dtype=bool)
        kept_errors = count_by_source(wrong & self.kept)
        broken = wrong_itself | (kept_errors > 0)
        all_dropped = (count_by_source(~self.kept) > 0) & (count_by_source(self.kept) == 0)
        in_doubt = (
            (count_by_source(wrong & ~self.kept) > 0)
            | all_dropped
            | self.sources.filter(["zero_gradient", "rejected"]).any(axis=1).to_numpy()
        )

        if metric == "median_distance":
            # A source with no error gets the maximum distance. Leaving it out would reward a weak model.
            values = np.where(wrong_itself, 0.0, self.max_distance or np.inf)
            found = wrong & self.kept
            np.minimum.at(values, source_index[found], self.cases["distance"].to_numpy(dtype=float)[found])
        else:
            values = kept_errors if metric == "errors" else ~broken
        values = np.where(in_doubt & ~broken, np.nan, values)
        return SourceStatistics(values[:, None], self.sources["label"].to_numpy(dtype=float))
