"""One run, and one step, at a time in a results folder. The system frees the lock of a process that is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from filelock import FileLock, Timeout

from dntest.pipeline.project import Project
from dntest.progress import say


@contextmanager
def alone(project: Project, scope: Literal["run", "step"]) -> Iterator[None]:
    """A step has a lock of its own, since plain `dvc repro` starts steps with no run around them."""
    project.require_own_folder()
    lock = FileLock(project.folder / f".{scope}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Another {scope} is writing to {project.folder}. Waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
