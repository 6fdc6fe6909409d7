"""Score every suite with one filter."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dntest.core.arrays import Rows, Scores
from dntest.core.console import track
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts, check_scores, method_errors
from dntest.pipeline.executor import map_jobs
from dntest.pipeline.project import Project


def filter_file(project: Project, suite: str, role: str) -> str:
    """Return the name of a suite's file of scores. It is the same for all models that share the suite."""
    return f"{graph.suite_folder(project, suite, role).name}.npy"


def score_filter(project: Project, folder: Path, name: str) -> None:
    artifacts, spec = Artifacts(project), project.spec
    files = {filter_file(project, suite, role): (suite, role) for role in project.models for suite in spec.suites}
    for file, (suite, role) in track(files.items(), f"Filtering with {name}"):
        jobs = [(name, suite, role, rows) for rows in artifacts.memoize(Artifacts.suite, suite, role).batch_rows()]
        np.save(folder / file, np.concatenate([np.empty(0), *map_jobs(artifacts, _score, jobs)]))


def _score(artifacts: Artifacts, name: str, suite: str, role: str, rows: Rows) -> Iterator[Scores]:
    context = artifacts.memoize(Artifacts.context, f"filters.{name}")
    inputs = artifacts.memoize(Artifacts.suite, suite, role).read(rows)
    with method_errors(f"filters.{name}"):
        yield check_scores(artifacts.spec.filters[name].score(inputs, context), len(rows))
