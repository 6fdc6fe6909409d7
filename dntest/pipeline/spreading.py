"""Running a step's independent jobs: in this process, or on a Dask cluster. Where they run changes no result."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from dntest.pipeline.workspace import Workspace

SCHEDULER = "DNTEST_SCHEDULER"

Result = TypeVar("Result")


def spread(
    workspace: "Workspace", task: Callable[..., Iterable[Result]], jobs: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    """Whatever `task(workspace, *job)` yields, in the order of the jobs. A job may be run twice."""
    # A single job gains nothing from a cluster, and here its results can be stored as they come.
    if (address := os.environ.get(SCHEDULER)) and len(jobs) > 1:
        from dntest.pipeline import cluster

        return cluster.spread(address, workspace.project, task, jobs)
    return (result for job in jobs for result in task(workspace, *job))


@contextmanager
def scheduled(address: str | None) -> Iterator[None]:
    """Name the scheduler to this process and to DVC's stages, once it is known to answer."""
    before = os.environ.get(SCHEDULER, "")
    if address:
        from dntest.pipeline import cluster

        with cluster.connected(address):
            os.environ[SCHEDULER] = address
    try:
        yield
    finally:
        os.environ[SCHEDULER] = before
