"""Gather one model's results on one suite from the stages' files, in the form that metrics and gates read."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, ArrayFile, batch_rows
from dntest.data.suite import STRUCTURED_LABEL
from dntest.evaluation.cases import kept_by
from dntest.evaluation.suite_results import BROKEN_BY, ClassRestriction, SuiteResults
from dntest.methods.generators.base import Generator, MinimizationAttack
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.graph import BLACK_BOX
from dntest.pipeline.project import BASELINE
from dntest.pipeline.steps.black_box import black_box_file
from dntest.pipeline.steps.tabulate import rows_at_once, sources_file
from dntest.tasks.metrics import Metric, Statistics


def suite_results(artifacts: Artifacts, cases: pd.DataFrame, suite: str, role: str, filters: list[str]) -> SuiteResults:
    def rows_of(model: str) -> pd.DataFrame:
        rows = np.flatnonzero((cases["suite"] == suite) & (cases["model"] == model))
        # They are consecutive, and a slice copies nothing.
        return cases.iloc[rows[0] : rows[-1] + 1].reset_index(drop=True) if len(rows) else cases[:0]

    project, rows = artifacts.project, rows_of(role)
    if BASELINE in project.models and suite in project.spec.shared_suites:
        rows = rows.join(rows_of(BASELINE)[["prediction", "error"]].add_prefix("baseline_"))
    generator = project.spec.generators.get(suite)
    table = project.stage_folder("tabulate") / sources_file(suite, role)
    sources = pd.read_parquet(table) if isinstance(generator, Generator) else None

    @cache
    def computed(statistics: Statistics) -> Array:
        return _statistics(artifacts, suite, role, rows, statistics)

    def task_statistics(metric: Metric) -> Array:
        assert metric.statistics is not None
        return computed(metric.statistics)

    return SuiteResults(
        cases=rows,
        kept=kept_by(rows, filters),
        metrics=project.spec.metrics(suite, artifacts.task(role)),
        sources=sources,
        max_distance=generator.epsilon if isinstance(generator, MinimizationAttack) else None,
        task_statistics=task_statistics,
        lacks=tuple(artifacts.class_differences(role).lacks),
        restriction_for=cache(partial(_restriction, artifacts, suite, role, rows if sources is None else sources)),
    )


def _restriction(
    artifacts: Artifacts, suite: str, role: str, sources: pd.DataFrame, classes: Sequence[int]
) -> ClassRestriction:
    task, generator = artifacts.task(role), artifacts.spec.generators.get(suite)
    if task.meets(["classes"]):
        return ClassRestriction(
            task.metrics_without(classes), {*sources["source"][sources["label"].isin(classes)]}, False
        )
    origins = (
        artifacts.split(generator.sources) if isinstance(generator, Generator) else artifacts.suite(suite)
    ).labelled()
    holds = [np.isin(task.classes_in(origins.labels[row : row + 1]), classes).any() for row in range(len(origins))]
    return ClassRestriction(task.metrics_without(classes), {*origins.ids[holds]}, True)


def _statistics(artifacts: Artifacts, name: str, role: str, cases: pd.DataFrame, compute: Statistics) -> Array:
    """Return a metric's statistics for every case, with NaN for those that have no label."""
    suite, stored = artifacts.memoize(Artifacts.suite, name, role), artifacts.outputs(name, role)
    outputs: ArrayFile | Array = stored
    if name in artifacts.spec.gradient_attacks and (replaced := cases[BROKEN_BY].notna().to_numpy()).any():
        outputs = stored[:]
        outputs[replaced] = np.load(black_box_file(artifacts.project.stage_folder(BLACK_BOX), name, role, "npy"))
    known = np.flatnonzero(cases["label"].notna())
    # The table has the labels that people added since the suite was made.
    labels = suite.labels if STRUCTURED_LABEL in suite.table else cases["label"].fillna(0).to_numpy(suite.labels.dtype)
    batches = (known[rows] for rows in batch_rows(len(known), rows_at_once(stored)))
    pieces = [np.asarray(compute(outputs[rows], labels[rows]), dtype=float) for rows in batches]
    found = np.full((len(cases), pieces[0].shape[1] if pieces else 1), np.nan)
    if pieces:
        # NaN would mean a case that was not judged. Infinity makes the metric undefined, which no gate passes.
        found[known] = np.nan_to_num(np.concatenate(pieces), nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return found
