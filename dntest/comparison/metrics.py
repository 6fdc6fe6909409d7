"""Compute the content of `metrics.json` from the table of cases."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED, Experiment
from dntest.comparison.suite_results import suite_results
from dntest.data.label_files import DECIDING
from dntest.evaluation import error_kinds, filter_agreement, label_sampling
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.cases import changes_on, kept_by
from dntest.evaluation.corruptions import by_severity
from dntest.evaluation.metrics import AGAINST_BASELINE
from dntest.evaluation.prioritizer_metrics import Ranking, priorities
from dntest.methods.generators.corruptions.corruption import Corruption
from dntest.spec.schema import Spec

MAX_CLASSES_IN_EVERY_SUITE = 100
"""With more classes, only the test suite lists each one's metrics, since Git holds the file."""


def compute_metrics(
    experiment: Experiment, cases: CaseTable, of_methods: Iterable[Mapping[str, Any]] = ()
) -> dict[str, Any]:
    """Return every metric. `of_methods` are those that the spec's methods measured themselves, to be merged in."""
    spec = experiment.spec
    metrics: dict[str, Any] = {"version": 1, **_model_metrics(experiment, cases, TESTED)}
    if spec.task.main_metric != "accuracy":
        metrics["main_metric"] = spec.task.main_metric
    if BASELINE in experiment.models:
        metrics["baseline"] = _model_metrics(experiment, cases, BASELINE)
        metrics["changes"] = {suite: _changes(cases, suite) for suite in spec.shared_suites}
        if "gated" in metrics:
            filters = spec.model_independent_filters
            metrics["gated"]["changes"] = {suite: _changes(cases, suite, filters) for suite in spec.shared_suites}

    metrics |= {"filters": {}, "uncertainty": {}}
    metrics["prioritizers"] = {
        name: {pool: found for pool, pooled in spec.pools.items() if (found := _ranking(spec, cases, name, pooled))}
        for name in spec.prioritizers
    }
    if spec.labels:
        tested = cases.read(columns=set(cases.columns) - {"file", "text"})
        metrics["labelling"] = _labelling(spec, tested)
        metrics["validity"] = _validity(spec, tested) if spec.filters else {}
    for added in of_methods:
        _merge(metrics, added)
    return {key: value for key, value in metrics.items() if value}


def _changes(cases: CaseTable, suite: str, filters: list[str] | None = None) -> dict[str, int]:
    broken = changes_on(cases, suite, filters)["error"]
    return {"broken": int(broken.sum()), "fixed": int((~broken).sum())}


def _model_metrics(experiment: Experiment, cases: CaseTable, role: str) -> dict[str, Any]:
    """Return one model's metrics on each suite, and on each class of each suite."""
    spec, classes = experiment.spec, experiment.info.class_names
    dropping = [name for name, method in spec.filters.items() if method.drop]
    task, suites, by_class, corruptions, kinds, gated = experiment.task(role), {}, {}, {}, {}, {}
    for suite in spec.suites:
        rows = label_sampling.without_deciding_labels(cases.for_metrics(suite, {role, BASELINE}))
        results = suite_results(experiment, cases, rows, suite, role, dropping)
        own_classes = results.shared_with(results)
        values = own_classes.values().items()
        suites[suite] = {name: value for name, value in values if role == TESTED or name not in AGAINST_BASELINE}
        if dropping != spec.model_independent_filters and suite != "test":
            for_gates = replace(own_classes, kept=kept_by(results.cases, spec.model_independent_filters))
            gated[suite] = {
                name: value for name, value in for_gates.values().items() if name in suites[suite] or role == TESTED
            }
        if classes and (suite == "test" or len(classes) <= MAX_CLASSES_IN_EVERY_SUITE):
            names = [task.main_metric, *(("precision", "recall") if suite == "test" else ())]
            by_class[suite] = (
                own_classes.class_values(classes)
                if task.has_classes
                else own_classes.structure_class_values(classes, names)
            )
        if isinstance(spec.generators.get(suite), Corruption):
            test = suite_results(experiment, cases, cases.for_metrics("test", [role]), "test", role, [])
            corruptions[suite] = by_severity(results, test, task.main_metric)
        if "accuracy" in suites[suite] and (counts := error_kinds.totals(results.cases[results.kept])):
            kinds[suite] = counts
    found: dict[str, Any] = {"suites": suites} | ({"corruptions": corruptions} if corruptions else {})
    found |= {"gated": {"suites": gated}} if gated else {}
    found |= {"error_kinds": kinds} if kinds else {}
    return found | ({"classes": {suite: one for suite, one in by_class.items() if one}} if classes else {})


def _merge(metrics: dict[str, Any], added: Mapping[str, Any]) -> None:
    for key, value in added.items():
        if key in metrics:
            _merge(metrics[key], value)
        else:
            metrics[key] = value


def _ranking(spec: Spec, cases: CaseTable, prioritizer: str, suites: list[str]) -> dict[str, float]:
    metrics = Ranking.of(cases, prioritizer, suites).metrics()
    if spec.filters:
        unfiltered = Ranking.of(cases, prioritizer, suites, filtered=False).metrics()
        metrics |= {f"{name}_all": value for name, value in unfiltered.items()}
    return metrics


def _labelling(spec: Spec, cases: pd.DataFrame) -> dict[str, dict[str, float]]:
    kept = cases[cases["kept"] & cases["valid"].fillna(True)].drop_duplicates(["suite", "case"])
    return {
        suite: label_sampling.estimate_accuracy(rows, [priorities(rows, name) for name in spec.prioritizers])
        for suite, rows in kept.groupby("suite", sort=False)
        if (rows["pick"].dropna() != DECIDING).any()
    }


def _validity(spec: Spec, cases: pd.DataFrame) -> dict[str, Any]:
    marked = cases[cases["valid"].notna() & (cases["suite"] != "test")].drop_duplicates(["suite", "case"])
    pools = dict(list(marked.groupby("suite", sort=False)))
    # Only suites with sources are sampled with no regard to the filters, so only they can be pooled.
    drawn = marked[marked["distance"].notna()]
    pools |= {"all": drawn} if drawn["suite"].nunique() > 1 else {}
    judged = {"all", *drawn["suite"], *marked["suite"][~marked["valid"]]}  # Labels alone compare no filters.
    return {
        pool: filter_agreement.agreement(rows, list(spec.filters)) for pool, rows in pools.items() if pool in judged
    }
