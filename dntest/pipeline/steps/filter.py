"""Score every suite with one filter."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from dntest.comparison.experiment import TESTED
from dntest.core.arrays import Rows, Scores
from dntest.core.console import track
from dntest.methods.base import method_errors
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts, StepMetrics, score_batch
from dntest.pipeline.executor import batch_groups, map_jobs
from dntest.pipeline.project import Project


def filter_file(project: Project, suite: str, role: str) -> str:
    """Return the name of a suite's file of scores. It is the same for all models that share the suite."""
    return f"{suite if suite == 'test' else graph.suite_step(project, suite, role)}.npy"


def score_filter(project: Project, folder: Path, name: str) -> None:
    artifacts, spec = Artifacts(project), project.spec
    files = {filter_file(project, suite, role): (suite, role) for role in project.models for suite in spec.suites}
    for file, (suite, role) in track(files.items(), f"Filtering with {name}"):
        batches = artifacts.memoize(Artifacts.suite, suite, role, TESTED).batch_rows()
        jobs = [(name, suite, role, group) for group in batch_groups(batches)]
        np.save(folder / file, np.concatenate([np.empty(0), *map_jobs(artifacts, _score, jobs)]))
    StepMetrics(metrics={"filters": {name: artifacts.calibration(name).model_dump(exclude_none=True)}}).save(folder)


def _score(artifacts: Artifacts, name: str, suite: str, role: str, batches: Sequence[Rows]) -> Iterator[Scores]:
    project, method = artifacts.project, artifacts.spec.filters[name]
    context = artifacts.memoize(Artifacts.context, f"filters.{name}")
    is_known = method.reads_model and filter_file(project, suite, role) == filter_file(project, suite, TESTED)
    cases = artifacts.memoize(Artifacts.suite, suite, role, TESTED)
    for rows, inputs in zip(batches, cases.read_ahead(batches), strict=True):
        with artifacts.knowing(suite, rows, inputs) if is_known else nullcontext(), method_errors(f"filters.{name}"):
            scores = score_batch(method, cases, rows, inputs, context)
        yield scores
