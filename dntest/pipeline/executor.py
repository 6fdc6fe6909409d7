"""Running a step's independent jobs: in this process, or on a Dask cluster. Where they run changes no result."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from dntest.pipeline.artifacts import Artifacts

SCHEDULER = "DNTEST_SCHEDULER"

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
