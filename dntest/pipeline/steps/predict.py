"""Run one model on every suite, and store its outputs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dntest.core.arrays import Outputs, Rows, save_pieces
from dntest.core.console import track
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.executor import map_jobs
from dntest.pipeline.project import Project


def predict(project: Project, folder: Path, role: str) -> None:
    artifacts = Artifacts(project)
    for name in project.spec.suites:
        suite = artifacts.memoize(Artifacts.suite, name, role)
        jobs = [(name, role, rows) for rows in suite.batch_rows() or [np.arange(0)]]
        outputs = track(map_jobs(artifacts, _predict, jobs), f"Predicting {name}", len(jobs))
        save_pieces(folder / f"{name}.npy", outputs, len(suite))


def _predict(artifacts: Artifacts, name: str, role: str, rows: Rows) -> Iterator[Outputs]:
    yield artifacts.model(role).predict(artifacts.memoize(Artifacts.suite, name, role).read(rows))
