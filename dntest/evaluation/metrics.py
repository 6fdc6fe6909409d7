"""A suite's figures. Each pools one value for each source, so that two models can be compared in pairs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask
from dntest.evaluation.gate_config import METRICS, describe

POOLINGS: dict[str, Callable[[Array], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "root mean square": lambda values: np.sqrt(np.mean(np.square(values))),
}


class PerSourceValues(NamedTuple):
    """One entry for each source; in a suite without sources, for each labelled case."""

    values: Array
    """NaN where unjudged."""
    labels: Array


@dataclass(frozen=True)
class SuiteResults:
    """One model on one suite."""

    cases: pd.DataFrame
    """`source`, `label`, `error` and `distance`."""
    kept: Mask
    metrics: set[str]
    """Those that this kind of suite can have."""
    sources: pd.DataFrame | None = None
    """`source`, `label`, `error` (of the source itself), `zero_gradient` and `rejected`."""
    farthest: float | None = None
    """The distance at which a minimal attack stops counting finds."""
    coverage: Mapping[str, float] = field(default_factory=dict)
    """By metric, as in `coverage_all.sections`."""
    left_out: int = 0
    """How many of the user's inputs were unreadable or held NaN, and so are no cases."""

    def unfiltered(self) -> "SuiteResults":
        every = {name: self.coverage[name.replace("coverage.", "coverage_all.")] for name in self.coverage}
        return replace(self, kept=np.ones_like(self.kept), coverage=every)

    def figures(self) -> dict[str, float]:
        """Those that are defined."""
        figures = {name: self.figure(name) for name in METRICS if name in self.metrics}
        if self.sources is not None and "robustness" in self.metrics:
            figures["unjudged"] = int(np.isnan(self.units("robustness").values).sum())
            figures["zero_gradient"] = int(self.sources["zero_gradient"].sum())
        return {name: figure for name, figure in figures.items() if figure is not None}

    def figure(self, metric: str) -> float | None:
        if describe(metric).pooled_by != "count":
            return pool(metric, self.units(metric).values)
        return {
            "sources": 0 if self.sources is None else len(self.sources),
            "cases": len(self.cases),
            "labelled": int(self.cases["label"].notna().sum()),
            "kept": int(self.kept.sum()),
            **self.coverage,
        }.get(metric)

    def units(self, metric: str) -> PerSourceValues:
        if metric.endswith("_all"):
            return self.unfiltered().units(metric.removesuffix("_all"))
        wrong = self.cases["error"].fillna(False).to_numpy(dtype=bool)
        if metric in ("accuracy", "errors", "mae", "rmse") and "accuracy" in self.metrics:
            labelled = self.cases["label"].notna().to_numpy()
            own = self._misses() if metric in ("mae", "rmse") else wrong if metric == "errors" else ~wrong
            values = np.where(self.kept & (wrong | ~self._rejected()), own, np.nan)
            return PerSourceValues(values[labelled], self.cases["label"][labelled].to_numpy(dtype=float))
        return self._source_units(metric, wrong)

    def _rejected(self) -> Mask:
        """For each case, whether it stands in for an error that a guide turned down."""
        if self.sources is None or "rejected" not in self.sources:
            return np.zeros(len(self.cases), dtype=bool)
        return np.asarray(self.cases["source"].isin(self.sources["source"][self.sources["rejected"]]))

    def _misses(self) -> Array:
        """A prediction of NaN misses by infinity, and is not passed over."""
        return np.asarray((self.cases["prediction"] - self.cases["label"]).abs().fillna(np.inf), dtype=float)

    def _source_units(self, metric: str, wrong: Mask) -> PerSourceValues:
        assert self.sources is not None
        count = len(self.sources)
        of_case = pd.Index(self.sources["source"]).get_indexer(self.cases["source"])

        def tally(cases: Mask) -> Array:
            return np.bincount(of_case[cases], minlength=count)

        wrong_itself = self.sources["error"].to_numpy(dtype=bool)
        kept_errors = tally(wrong & self.kept)
        broken = wrong_itself | (kept_errors > 0)
        all_dropped = (tally(~self.kept) > 0) & (tally(self.kept) == 0)
        in_doubt = (
            (tally(wrong & ~self.kept) > 0)
            | all_dropped
            | self.sources.filter(["zero_gradient", "rejected"]).any(axis=1).to_numpy()
        )

        if metric == "median_distance":
            # A source without a find lies farther than any with one. Leaving it out would reward a weak model.
            values = np.where(wrong_itself, 0.0, self.farthest or np.inf)
            finds = wrong & self.kept
            np.minimum.at(values, of_case[finds], self.cases["distance"].to_numpy(dtype=float)[finds])
        else:
            values = kept_errors if metric == "errors" else ~broken
        return PerSourceValues(
            np.where(in_doubt & ~broken, np.nan, values), self.sources["label"].to_numpy(dtype=float)
        )


def pool(metric: str, values: Array) -> float | None:
    judged = values[~np.isnan(values)]
    if not len(values):
        return None
    if describe(metric).pooled_by == "sum":
        return int(judged.sum())
    if not len(judged):
        return None
    figure = float(POOLINGS[describe(metric).pooled_by](judged))
    return figure if np.isfinite(figure) else None
