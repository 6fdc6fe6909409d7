"""One model's metrics on one suite. Each has a row of statistics per source, so that models compare in pairs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask
from dntest.data.config import Where
from dntest.data.metadata import GROUP, matches
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.metrics import AGAINST_BASELINE
from dntest.tasks.classification_metrics import class_ratios
from dntest.tasks.metrics import Metric, mean

CORRECTNESS = "correctness"
"""The column of `Task.correctness`."""
BROKEN_BY = "broken_by"
"""The column that names the black-box attack which broke a source that a gradient attack could not."""
UNTESTED = ("zero_gradient", "masked")
"""The flags of a source that an attack could not really test, so that finding no error shows nothing."""
REJECTED = "rejected"
"""The flag of a source whose errors a guide rejected, or that a generator could not change."""


class SourceStatistics(NamedTuple):
    """A metric's statistics, with a row for each source or, in a suite without sources, for each labelled case."""

    values: Array
    """Shape (n, k). The row of a source that was not judged is NaN."""
    labels: Array
    wrong: Mask
    """Whether each case is an error, or each source is broken."""
    groups: Array
    """The id of each row's group."""
    sources: Array
    """The id of each row's source."""
    seen: Array
    """As `values`, with what was seen for the sources that a filter set aside. NaN marks those that were not tested."""

    def take(self, rows: Mask) -> "SourceStatistics":
        taken = np.flatnonzero(rows)
        return self if len(taken) == len(rows) else SourceStatistics(*(column[taken] for column in self))

    def including(self, rows: Mask) -> "SourceStatistics":
        """Return the statistics with these sources judged by what was seen, even if a filter set them aside."""
        added = rows & ~is_judged(self.values)
        return self._replace(values=np.where(added[:, None], self.seen, self.values)) if added.any() else self


class ClassRestriction(NamedTuple):
    """What it takes to judge a suite without the classes that an earlier model lacks."""

    metrics: Mapping[str, Metric]
    """The task's metrics, blind to those classes."""
    sources: Collection[str]
    """The sources whose label holds one of them."""
    keeps_cases: bool
    """Whether those metrics can still judge the other objects, pixels or labels of such a source."""


def is_judged(values: Array) -> Mask:
    return np.asarray(~np.isnan(values[:, 0]))


@dataclass(frozen=True)
class SuiteResults:
    cases: pd.DataFrame
    """One row per case, indexed by its position in the suite, with `source`, `label`, `error` and `distance`.

    Where both models saw the same cases, it has `baseline_prediction` and `baseline_error` too.
    """
    kept: Mask
    metrics: Mapping[str, Metric]
    """The metrics that this kind of suite can have."""
    sources: pd.DataFrame | None = None
    """One row per source, with `source`, `label`, `error` (of the source itself), `zero_gradient` and `rejected`.

    A gradient attack's also have `broken_by`, that error's `distance`, and `masked`.
    """
    max_distance: float | None = None
    """The distance beyond which an attack's errors do not count."""
    coverage: Mapping[str, float] = field(default_factory=dict)
    """Coverage values by metric name, such as `coverage_all.sections`."""
    left_out: int = 0
    """How many of the user's inputs were unreadable or held NaN, and so are not cases."""
    task_statistics: Callable[[Metric], Array] | None = None
    """Returns the statistics of one of the task's metrics, with a row for each position in the suite."""
    lacks: Sequence[int] = ()
    """The tested model's classes that this model does not have."""
    restriction_for: Callable[[Sequence[int]], ClassRestriction] | None = None
    restriction: ClassRestriction | None = None

    def shared_with(self, earlier: "SuiteResults") -> "SuiteResults":
        """Return the results on the classes that an earlier model has. It would be wrong on all the others."""
        if not (earlier.lacks and self.restriction_for):
            return self
        restriction = self.restriction_for(earlier.lacks)
        metrics = {name: restriction.metrics.get(name, metric) for name, metric in self.metrics.items()}
        return replace(self, metrics=metrics, restriction=restriction)

    def unfiltered(self) -> "SuiteResults":
        every = {name: self.coverage[name.replace("coverage.", "coverage_all.")] for name in self.coverage}
        return replace(self, kept=np.ones_like(self.kept), coverage=every)

    def narrowed(self, where: Where) -> "SuiteResults":
        """Return the results of the cases whose metadata meets these conditions."""
        rows = matches(self.cases, where)
        sources = None if self.sources is None else self.sources[matches(self.sources, where)]
        return replace(self, cases=self.cases[rows], kept=self.kept[rows], sources=sources)

    def for_gate(self, gate: Gate) -> "SuiteResults":
        """Return the results of the cases that a gate counts."""
        suite = self.narrowed(gate.where) if gate.where else self
        return suite.unfiltered() if gate.cases == "all" else suite

    def values(self) -> dict[str, float]:
        """Return every metric that is defined."""
        values = {name: self.value(name) for name in self.metrics}
        if self.sources is not None and "robustness" in self.metrics:
            values["unjudged"] = int((~is_judged(self.statistics("robustness").values)).sum())
            values["zero_gradient"] = int(self.sources["zero_gradient"].sum())
            if BROKEN_BY in self.sources:
                values["black_box_errors"] = int(self.sources[BROKEN_BY].notna().sum())
        return {name: value for name, value in values.items() if value is not None}

    def class_values(self, classes: Sequence[str]) -> dict[str, dict[str, float]]:
        """Return each class's number of judged cases, accuracy (which is its recall), precision, F1 and robustness."""
        columns = {}
        for metric in {"accuracy", "robustness"}.intersection(self.metrics):
            stats = self.statistics(metric)
            columns[metric] = pd.Series(stats.values[:, 0]).groupby(stats.labels.astype(int)).mean()
        if "accuracy" in self.metrics:
            judged = self.cases[self.kept & self.cases["label"].notna()]
            columns["cases"] = judged["label"].astype(int).value_counts()
            for name in ("precision", "f1"):
                above, below = class_ratios(name, judged[["label", "prediction"]].to_numpy(dtype=np.intp))
                columns[name] = pd.Series(above) / below
        found = {
            name: {key: columns[key][index].item() for key in sorted(columns) if pd.notna(columns[key].get(index))}
            for index, name in enumerate(classes)
        }
        return {name: values for name, values in found.items() if values.keys() & {"accuracy", "robustness"}}

    def structure_class_values(self, classes: Sequence[str], names: Sequence[str]) -> dict[str, dict[str, float]]:
        """Return each class's number of judged cases and these metrics, where a case can hold several classes."""
        found: dict[str, dict[str, float]] = {}
        for name in names:
            metric, values = self.metrics.get(name), self.statistics(name).values if name in self.metrics else None
            if metric and metric.support and metric.of_class and values is not None and is_judged(values).any():
                holding = (metric.support(values) > 0).sum(axis=0)
                for label in np.flatnonzero(holding).tolist():
                    if (value := metric.of_class(label).value(values)) is not None:
                        found.setdefault(classes[label], {"cases": int(holding[label])})[name] = value
        return found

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

    def statistics(self, name: str) -> SourceStatistics:
        stats, restriction = self._statistics(name), self.restriction
        if restriction is None or (restriction.keeps_cases and name in restriction.metrics):
            return stats
        return stats.take(~pd.Index(stats.sources).isin(restriction.sources))

    def _statistics(self, name: str) -> SourceStatistics:
        if name in ("accuracy_all", "robustness_all"):
            return self.unfiltered()._statistics(name.removesuffix("_all"))
        wrong = self.cases["error"].fillna(False).to_numpy(dtype=bool)
        if name in ("robustness", "median_distance") or "accuracy" not in self.metrics:
            return self._by_source(name, wrong)
        metric, wrong = self.metrics[name], wrong | self._of_source(BROKEN_BY)
        is_untested = ~wrong & np.any([self._of_source(flag) for flag in UNTESTED], axis=0)
        seen = _without(self._case_statistics(name, wrong), is_untested)
        values = _without(seen, ~self.kept | (~wrong & self._of_source(REJECTED)))
        labels = self.cases["label"].to_numpy(dtype=float, na_value=np.nan)
        stats = SourceStatistics(values, labels, wrong, self._case_groups, self.cases["source"].array, seen)
        if metric.label is not None and metric.reduce is mean:
            return stats.take(labels == metric.label)
        return stats if name == "agreement" else stats.take(~np.isnan(labels))

    @cached_property
    def _case_groups(self) -> Array:
        return _groups(self.cases)

    def _case_statistics(self, name: str, wrong: Mask) -> Array:
        if name in ("accuracy", "errors"):
            return (wrong if name == "errors" else ~wrong)[:, None]
        if name not in AGAINST_BASELINE:
            assert self.task_statistics is not None
            of_suite = self.task_statistics(self.metrics[name])  # It may hold a score for every class.
            return of_suite if len(of_suite) == len(self.cases) else np.asarray(of_suite[self.cases.index])
        if "baseline_error" not in self.cases:
            return np.full((len(wrong), 1), np.nan)
        if name == "agreement":
            return np.asarray(self.cases["prediction"] == self.cases["baseline_prediction"], dtype=bool)[:, None]
        return np.asarray(wrong & ~self.cases["baseline_error"].fillna(True), dtype=bool)[:, None]

    def _of_source(self, column: str) -> Mask:
        """Return for each case whether its source has this flag."""
        if self.sources is None or column not in self.sources:
            return np.zeros(len(self.cases), dtype=bool)
        return np.asarray(self.cases["source"].isin(self.sources["source"][_flags(self.sources, column)]))

    def _by_source(self, metric: str, wrong: Mask) -> SourceStatistics:
        sources = self.sources
        assert sources is not None
        source_index = pd.Index(sources["source"]).get_indexer(self.cases["source"])

        def count_by_source(cases: Mask) -> Array:
            return np.bincount(source_index[cases], minlength=len(sources))

        wrong_itself = sources["error"].to_numpy(dtype=bool)
        kept_errors = count_by_source(wrong & self.kept)
        all_dropped = (count_by_source(~self.kept) > 0) & (count_by_source(self.kept) == 0)
        # The filters never saw a black-box attack's error. Their verdict on the gradient attack's case stands in.
        by_black_box = _flags(sources, BROKEN_BY) & ~all_dropped
        broken = wrong_itself | (kept_errors > 0) | by_black_box
        is_untested = np.any([_flags(sources, one) for one in UNTESTED], axis=0)
        in_doubt = (count_by_source(wrong & ~self.kept) > 0) | all_dropped | _flags(sources, REJECTED)

        if metric == "median_distance":
            # A source with no error gets the maximum distance. Leaving it out would reward a weak model.
            values = np.where(by_black_box, sources.get("distance", 0), self.max_distance or np.inf)
            values[wrong_itself] = 0
            found = wrong & self.kept
            np.minimum.at(values, source_index[found], self.cases["distance"].to_numpy(dtype=float)[found])
        else:
            values = kept_errors if metric == "errors" else ~broken
        seen = np.where(is_untested & ~broken, np.nan, values)[:, None]
        values = np.where((in_doubt & ~broken)[:, None], np.nan, seen)
        labels = sources["label"].to_numpy(dtype=float)
        return SourceStatistics(values, labels, broken, _groups(sources), sources["source"].array, seen)


def _without(statistics: Array, rows: Mask) -> Array:
    """Return the statistics with NaN in these rows. They are copied only if there are any, since they may be large."""
    return np.where(rows[:, None], np.nan, statistics) if rows.any() else statistics.astype(float, copy=False)


def _flags(table: pd.DataFrame, column: str) -> Mask:
    """Return where a column is true or holds a name. A column that is absent is false."""
    if column not in table:
        return np.zeros(len(table), dtype=bool)
    return np.asarray(table[column] if table[column].dtype == bool else table[column].notna())


def _groups(table: pd.DataFrame) -> Array:
    return np.asarray(pd.factorize(table[GROUP if GROUP in table else "source"])[0])
