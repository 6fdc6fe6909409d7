"""Run one model on every suite, and store its outputs."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from dntest.core.arrays import Array, Outputs, Rows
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
        _save_pieces(folder / f"{name}.npy", outputs, len(suite))


def _predict(artifacts: Artifacts, name: str, role: str, rows: Rows) -> Iterator[Outputs]:
    yield artifacts.model(role).predict(artifacts.memoize(Artifacts.suite, name, role).read(rows))


def _save_pieces(path: Path, pieces: Iterable[Array], count: int) -> None:
    """Write batches to one `.npy` file. A memory map is avoided, since on a full disk it kills the process."""
    with path.open("wb") as file:
        for piece in pieces:
            if not file.tell():
                header = npy.header_data_from_array_1_0(piece) | {"shape": (count, *piece.shape[1:])}
                npy.write_array_header_1_0(file, header)
            file.write(piece.tobytes())
