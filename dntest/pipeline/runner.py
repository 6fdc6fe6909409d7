"""Running steps: in this process, or through DVC."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from dntest.core.console import log
from dntest.core.errors import DntestError
from dntest.core.files import atomic_write, locked, remove
from dntest.pipeline import provenance, reuse, timings
from dntest.pipeline.baseline_files import finish_promotion
from dntest.pipeline.dvc import commands, stages, status
from dntest.pipeline.gate import is_current
from dntest.pipeline.graph import FOR_DVC, PROMOTION, REPORT, Step, steps
from dntest.pipeline.project import IN_RUN, Project
from dntest.pipeline.results import PASSED, claim_folder, publish, require_no_users_files


@contextmanager
def running(project: Project) -> Iterator[None]:
    """Lock the results folder for one whole run. A second run of the same spec waits."""
    project.require_own_folder()
    with locked(project.folder / "run", f"Another run is writing to {project.folder}"):
        finish_promotion(project)
        os.environ[IN_RUN] = "1"
        try:
            yield
        finally:
            del os.environ[IN_RUN]


def run_step(project: Project, step: Step) -> None:
    started = time.monotonic()
    module, _, function = step.action.partition(".")
    action = getattr(import_module(f"dntest.pipeline.steps.{module}"), function)
    folder = project.stage_folder(step.name)
    project.require_own_folder()
    # A step has a lock of its own, since plain `dvc repro` starts steps with no run around them.
    with locked(project.folder / "step", f"Another step is writing to {project.folder}"):
        remove(project.folder / PASSED)
        require_no_users_files(project)
        for leftover in folder.parent.glob(f".{folder.name}.*.draft"):  # Of a step that was killed.
            remove(leftover)
        with atomic_write(folder) as draft:
            draft.mkdir()
            with provenance.recorded(project, step, draft):
                action(project, draft, *step.arguments)
            remove(folder)
        if step.name == REPORT:
            publish(folder, project)
            remove(folder)
            remove(reuse.aside_folder(project))
        timings.record(project, step.name, time.monotonic() - started)


def run_all(project: Project) -> None:
    project.require_files(project.files)
    claim_folder(project)
    to_run = [step for step in steps(project) if step.name != PROMOTION]
    for number, step in enumerate(to_run, start=1):
        started = time.monotonic()
        run_step(project, step)
        log(f"[{number}/{len(to_run)}] {step.name} ({time.monotonic() - started:.1f} s)", style="dim")


def reproduce(project: Project) -> Project:
    """Bring the results up to date with DVC, and return the project as it is afterwards.

    DVC also runs whichever of the user's own stages make the model and the data.
    """
    commands.require_dvc()
    with commands.dvc_lock():
        stages.sync(project)
        succeeded, project = _reproduce(project, REPORT), project.reopened()
        if not stages.is_current(project) and stages.sync(project):  # A stage of the user's rewrote a list of files.
            succeeded = _reproduce(project, REPORT)
        project.require_files(project.files)
        # A stage that merely crashed is stale to DVC too, and is not tried twice.
        if not is_current(project) if succeeded else status.stale_unseen_by_dvc(project, status.dvc_status(project)):
            succeeded = _rerun_stale_steps(project) and _reproduce(project, REPORT)
    if not succeeded:
        raise DntestError("a stage could not run, so there is no verdict. Its message is above.")
    return project


def _rerun_stale_steps(project: Project) -> bool:
    """Run each step whose receipt is stale, whatever DVC's lock file and run cache say, until one fails."""
    current = provenance.Digests(project)
    for step in (step for step in steps(project) if step.name not in (*FOR_DVC, REPORT)):
        if changed := provenance.why_stale(project, step, current):
            log(f"Running '{step.name}' again, since {provenance.format_keys(changed)} changed.", style="dim")
            if not _reproduce(project, step.name, "--single-item", "--force"):
                return False
            current = provenance.Digests(project)
    return _reproduce(project, REPORT, "--single-item", "--force")


def _reproduce(project: Project, step: str, *options: str) -> bool:
    return commands.dvc("repro", *options, "--", f"{stages.stage_file(project).as_posix()}:{step}")
