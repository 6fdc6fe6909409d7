"""Running a step's independent jobs: in this process, or on a Dask cluster. Where they run changes no result."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from dntest.core.arrays import Rows
from dntest.pipeline.artifacts import Artifacts

SCHEDULER = "DNTEST_SCHEDULER"
MIN_JOBS, MAX_BATCHES = 16, 16

Result = TypeVar("Result")


def map_jobs(
    artifacts: Artifacts, function: Callable[..., Iterable[Result]], jobs: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    """Yield the results of `function(artifacts, *job)` for each job, in order. A job may be run twice."""
    # A single job gains nothing from a cluster, and here its results can be stored as they come.
    if (address := os.environ.get(SCHEDULER)) and len(jobs) > 1:
        from dntest.pipeline import dask_executor

        return dask_executor.map_jobs(address, artifacts.project, function, jobs)
    return (result for job in jobs for result in function(artifacts, *job))


def batch_groups(batches: Sequence[Rows]) -> list[Sequence[Rows]]:
    """Return consecutive batches in groups: large enough for a job to read ahead, and enough of them for a cluster."""
    size = min(MAX_BATCHES, max(1, len(batches) // MIN_JOBS)) if os.environ.get(SCHEDULER) else len(batches)
    return [batches[start : start + size] for start in range(0, len(batches), max(1, size))]


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Check that the scheduler answers, and pass its address to this process and DVC's stages in the environment."""
    before = os.environ.get(SCHEDULER, "")
    if address:
        from dntest.pipeline import dask_executor

        with dask_executor.connected(address):
            os.environ[SCHEDULER] = address
    try:
        yield
    finally:
        os.environ[SCHEDULER] = before
