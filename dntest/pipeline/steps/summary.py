"""Compute the content of `metrics.json` from the table of cases."""

from typing import Any

import pandas as pd

from dntest.evaluation import filter_agreement, label_sampling
from dntest.evaluation.cases import changes, kept_by, rows_for_model
from dntest.evaluation.metrics import SuiteResults
from dntest.evaluation.ranking import Ranking, priorities
from dntest.methods.generators.base import Generator, MinimizationAttack
from dntest.pipeline import graph
from dntest.pipeline.artifacts import StepMetrics
from dntest.pipeline.project import BASELINE, TESTED, Project
from dntest.pipeline.steps.prioritize import Members
from dntest.pipeline.steps.tabulate import Calibrations, sources_file
from dntest.spec.schema import Spec


def suite_results(project: Project, cases: pd.DataFrame, suite: str, role: str, filters: list[str]) -> SuiteResults:
    rows = cases[(cases["suite"] == suite) & (cases["model"] == role)]
    generator = project.spec.generators.get(suite)
    table = project.stage_folder("tabulate") / sources_file(suite, role)
    return SuiteResults(
        cases=rows,
        kept=kept_by(rows, filters),
        metrics=project.spec.metrics(suite),
        sources=pd.read_parquet(table) if isinstance(generator, Generator) else None,
        max_distance=generator.epsilon if isinstance(generator, MinimizationAttack) else None,
    )


def compute_metrics(project: Project, cases: pd.DataFrame) -> dict[str, Any]:
    spec = project.spec
    dropping = [name for name, method in spec.filters.items() if method.drop]

    def suites(role: str) -> dict[str, dict[str, float]]:
        return {suite: suite_results(project, cases, suite, role, dropping).values() for suite in spec.suites}

    metrics: dict[str, Any] = {"version": 1, "suites": suites(TESTED)}
    if BASELINE in project.models:
        metrics["baseline"] = {"suites": suites(BASELINE)}
        changed = changes(cases)
        metrics["changes"] = {
            suite: {"broken": int(errors.sum()), "fixed": int((~errors).sum())}
            for suite in spec.suites
            if suite == "test" or not spec.generators[suite].reads_model
            for errors in [changed["error"][changed["suite"] == suite]]
        }
    calibrations = Calibrations.read(project.stage_folder("tabulate") / "calibrations.json").filters
    metrics["filters"] = {name: one.model_dump(exclude_none=True) for name, one in calibrations.items()}
    if spec.uncertainty_sources:
        members = Members.read(project.stage_folder("prioritize") / "members.json").accuracy
        metrics["uncertainty"] = {
            name: {f"member_{number}": {"accuracy": one} for number, one in enumerate(accuracies, start=1)}
            for name, accuracies in members.items()
        }
    tested = rows_for_model(cases, TESTED)
    metrics["prioritizers"] = {
        name: {pool: found for pool, pooled in spec.pools.items() if (found := _ranking(spec, tested, name, pooled))}
        for name in spec.prioritizers
    }
    metrics["labelling"] = _labelling(spec, tested) if spec.labels else {}
    metrics["validity"] = _validity(spec, tested) if spec.labels and spec.filters else {}
    for step in graph.steps(project):
        if (added := project.stage_folder(step.name) / graph.STEP_METRICS).exists():
            _merge(metrics, StepMetrics.read(added).metrics)
    return {key: value for key, value in metrics.items() if value}


def _merge(metrics: dict[str, Any], added: dict[str, Any]) -> None:
    for key, value in added.items():
        if key in metrics:
            _merge(metrics[key], value)
        else:
            metrics[key] = value


def _ranking(spec: Spec, cases: pd.DataFrame, prioritizer: str, suites: list[str]) -> dict[str, float]:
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
        if rows["pick"].notna().any()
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
