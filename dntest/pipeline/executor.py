"""Running a step's independent jobs: in this process, or on a Dask cluster. Where they run changes no result."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from dntest.pipeline.artifacts import Artifacts

if TYPE_CHECKING:
    pass

SCHEDULER = "DNTEST_SCHEDULER"

Result = TypeVar("Result")


def map_jobs(
    artifacts: Artifacts, task: Callable[..., Iterable[Result]], jobs: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    """Whatever `task(workspace, *job)` yields, in the order of the jobs. A job may be run twice."""
    # A single job gains nothing from a cluster, and here its results can be stored as they come.
    if (address := os.environ.get(SCHEDULER)) and len(jobs) > 1:
        from dntest.pipeline import dask_executor

        return dask_executor.spread(address, artifacts.project, task, jobs)
    return (result for job in jobs for result in task(artifacts, *job))


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Name the scheduler to this process and to DVC's stages, once it is known to answer."""
    before = os.environ.get(SCHEDULER, "")
    if address:
        from dntest.pipeline import dask_executor

        with dask_executor.connected(address):
            os.environ[SCHEDULER] = address
    try:
        yield
    finally:
        os.environ[SCHEDULER] = before
