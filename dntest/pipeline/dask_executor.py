"""Run jobs on Dask workers, which must see the project's folder at the same path."""

import logging
import os
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dntest import __version__
from dntest.core import user_code
from dntest.core.errors import DntestError, short_message
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.digests import digest_files
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.graph import PREFLIGHT
from dntest.pipeline.project import Project

TIMEOUT_VARIABLE = "DNTEST_SCHEDULER_TIMEOUT"
DEFAULT_TIMEOUT = 30
"""Seconds to wait for the scheduler to answer, and for a cluster without workers to get one."""

Result = TypeVar("Result")


class WorkerKey(NamedTuple):
    """Everything that a worker's loaded models and imported code depend on. A worker reloads when it changes."""

    release: str
    root: Path
    spec: Path
    digests: tuple[str, ...]


class JobResult(NamedTuple):
    results: list[Any]
    opened_files: set[Path]
    """The files that user code has read on the worker, for the step's receipt."""


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise DntestError("a scheduler needs Dask. Install dntest with the extra `cluster`.") from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # It logs a traceback for each retry.
    try:
        client = Client(address, timeout=_timeout(), set_as_default=False)
    except (OSError, ValueError) as error:
        raise DntestError(
            f"cannot reach a Dask scheduler at {address} ({short_message(error)}). "
            "Start it, or run without `--scheduler` and DNTEST_SCHEDULER."
        ) from None
    with client:
        try:
            _require_workers(client)
            yield client
        except Exception as error:
            # Which error Dask raises depends on what the client was doing just then.
            if isinstance(error, CancelledError) or client.status != "running":
                raise DntestError(f"the Dask scheduler at {address} no longer answers. Start it again.") from None
            raise


def map_jobs(
    address: str, project: Project, function: Callable[..., Iterable[Result]], jobs: Sequence[tuple[Any, ...]]
) -> Iterator[Result]:
    code = [key for key in project.files if key.endswith(".code")]
    digests = (project.spec_digest, digest_files([project.stage_folder(PREFLIGHT)]), *project.digests(code).values())
    setup, step = WorkerKey(__version__, Path.cwd(), project.path, digests), uuid.uuid4().hex
    with connected(address) as client:
        # Results wait on the workers until their turn, so only a few jobs run ahead.
        ahead, running = 2 * len(client.nthreads()) + 2, deque[Any]()

        def next_results() -> list[Result]:
            done: JobResult = _result(client, running.popleft())
            project.opened_files.update(done.opened_files)
            return done.results

        for job in jobs:
            running.append(client.submit(_work, setup, step, function, job, pure=False))
            if len(running) > ahead:
                yield from next_results()
        while running:
            yield from next_results()


def _result(client: Any, future: Any) -> Any:
    from distributed import KilledWorker, wait

    while not future.done():
        try:
            with client.as_current():
                wait([future], timeout=2)
        except TimeoutError:
            _require_workers(client)
    try:
        return future.result()  # A timeout here would also cancel the transfer, however well that goes.
    except KilledWorker:
        raise DntestError("one job killed several Dask workers in turn. Do they have enough memory?") from None


def _require_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_timeout())
    except TimeoutError:
        raise DntestError(f"the Dask scheduler has had no worker for {_timeout():g} s. Start one.") from None
    except OSError as error:
        raise CancelledError from error


def _timeout() -> float:
    try:
        return float(os.environ.get(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT))
    except ValueError:
        raise DntestError(f"{TIMEOUT_VARIABLE} must be a number of seconds, such as {DEFAULT_TIMEOUT}.") from None


class _Worker:
    """A worker's state. Models are cached until the `WorkerKey` changes, and artifacts until the step does."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # A model, and the current folder, serve one job at a time.
        self._setup: WorkerKey | None = None
        self._step = ""
        self._opened: dict[Path, str] = {}
        """The digest of each file that the loaded code has read."""

    def run(
        self, setup: WorkerKey, step: str, function: Callable[..., Iterable[Any]], job: tuple[Any, ...]
    ) -> JobResult:
        if setup != self._setup or (step != self._step and self._files_have_changed()):
            self._forget_user_code()
            self._project, self._setup, self._step = Project.open(setup.spec, import_plugins=True), setup, ""
            self._opened = {}
        project = self._project
        if step != self._step:
            self._artifacts, self._step = Artifacts(project), step
        # Files that the spec names are ignored here, since the step's own process records their digests.
        with files_read([project.folder, *(path for paths in project.files.values() for path in paths)]) as seen:
            results = list(function(self._artifacts, *job))
        self._opened |= {path: digest_files([path]) for path in (seen | project.opened_files) - self._opened.keys()}
        return JobResult(results, set(self._opened))

    def _files_have_changed(self) -> bool:
        return any(digest_files([path]) != digest for path, digest in self._opened.items())

    def _forget_user_code(self) -> None:
        if self._setup is not None:
            code = [path for key, paths in self._project.files.items() if key.endswith(".code") for path in paths]
            files = {os.path.normpath(self._setup.root / path) for path in (*code, *self._opened)}
            for name in [name for name, module in sys.modules.items() if vars(module).get("__file__") in files]:
                del sys.modules[name]
            sys.path[:] = [entry for entry in sys.path if entry != str(self._setup.root)]


_worker = _Worker()


def _work(setup: WorkerKey, step: str, function: Callable[..., Iterable[Any]], job: tuple[Any, ...]) -> JobResult:
    if setup.release != __version__:
        raise DntestError(f"a Dask worker has dntest {__version__}, and this is {setup.release}. Install the same.")
    if not (setup.root / setup.spec).exists():
        raise DntestError(f"a Dask worker cannot see {setup.root}. Mount the project there on every worker.")
    with _worker.lock, chdir(setup.root), user_code.no_exit():
        return _worker.run(setup, step, function, job)
