"""Bring a spec's results up to date: in this process, or through DVC, which calls this for one phase at a time."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from dntest.core.console import log, shows_details
from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, remove
from dntest.core.git import has_dvc
from dntest.pipeline import results, timings
from dntest.pipeline.baseline_files import finish_promotion
from dntest.pipeline.cache import Cache
from dntest.pipeline.dvc import commands, stages
from dntest.pipeline.dvc.done_stages import mark_done
from dntest.pipeline.enforcement import current_results, remove_pass_file
from dntest.pipeline.executor import use_scheduler
from dntest.pipeline.graph import DATA, PREFLIGHT, REPORT, Step, phases
from dntest.pipeline.libraries import installed_libraries
from dntest.pipeline.project import IN_RUN, Project, open_project
from dntest.pipeline.provenance import LIBRARY, format_keys

NOTABLE_SECONDS = 10


@contextmanager
def run_spec(spec: Path, with_dvc: bool = True, scheduler: str | None = None) -> Iterator[Project]:
    """Bring a spec's results up to date, and yield its project. A second run of it waits until the block ends."""
    remove_pass_file(spec)
    with open_project(spec, import_plugins=True) as project, use_scheduler(scheduler):
        project.require_own_folder()
        with locked(project.folder / "run", f"Another run is writing to {project.folder}"):
            finish_promotion(project)
            if with_dvc and not has_dvc() and shows_details():
                log("This is not a DVC project, so every step runs in this process.", "dim")
            os.environ[IN_RUN] = "1"
            try:
                yield _reproduce(project) if with_dvc and has_dvc() else run_phases(project)
            finally:
                del os.environ[IN_RUN]


def run_phases(project: Project, until: str = REPORT) -> Project:
    """Run in this process every step whose result the cache lacks, up to the end of a phase or a step."""
    project.require_files(project.files)
    results.claim_folder(project)
    _update(project, until, starts_run=True)
    return project


def run_stage(project: Project, phase: str) -> None:
    """Run one of DVC's stages. The first does the work of all, and the others then only have their outputs versioned.

    One that is run by itself also makes up for any change that concerns an earlier phase.
    """
    mark_done(project.path, ())
    if not _awaits_next_model(project):
        _update(project, REPORT if phase == DATA else phase, starts_run=phase == DATA)
    mark_done(project.path, phases(project)[1:] if phase == DATA else ())


def _update(project: Project, until: str, starts_run: bool) -> None:
    project.require_own_folder()
    # This has a lock of its own, since plain `dvc repro` starts stages with no run around them.
    with locked(project.folder / "step", f"Another step is writing to {project.folder}"):
        remove(project.folder / results.PASSED)
        results.require_no_users_files(project)
        cache = Cache(project)
        if starts_run:
            timings.start_run(project)
        for phase, steps in groupby(cache.steps, key=lambda step: step.phase):
            for step in steps:
                if (starts_run and _always_runs(project, step)) or not cache.find(step):
                    _run_step(cache, step)
                cache.record(step)
                if step.name == until != phase:
                    return
            cache.prune(phase)
            if phase == until:
                break
        if until == REPORT:
            results.publish(project, {step.phase for step in cache.steps})


def _always_runs(project: Project, step: Step) -> bool:
    """No digest covers all that a user's loader may read, so such a model is tried on a few cases in every run."""
    return step.name == PREFLIGHT and any(model.code for model in project.models.values())


def _run_step(cache: Cache, step: Step) -> None:
    started, project = time.monotonic(), cache.project
    module, _, function = step.action.partition(".")
    action = getattr(import_module(f"dntest.pipeline.steps.{module}"), function)
    arguments = [cache.provenance()] if step.name == REPORT else [*step.arguments, *filter(None, [step.role])]
    with cache.making(step) as draft:
        action(project, draft, *arguments)
    timings.record(project, step.name, seconds := time.monotonic() - started)
    if project.is_saved and (seconds >= NOTABLE_SECONDS or shows_details()):
        log(f"[{cache.steps.index(step) + 1}/{len(cache.steps)}] {step.name} ({seconds:.1f} s)", style="dim")


def _awaits_next_model(project: Project) -> bool:
    """Return whether the only change is the tested model's promotion. The verdict that admitted it then stands."""
    with suppress(DntestError):
        if (
            project.promotion
            and (current := current_results(project)).is_promoted
            and "baseline" in current.verdict.inputs
        ):
            then = (current.verdict.provenance or {})[PREFLIGHT].inputs
            has_same_libraries = all(
                then.get(LIBRARY + name) == now for name, now in installed_libraries(project).items()
            )
            return has_same_libraries and all(map(Path.exists, stages.outputs(project)))
    return False


def _reproduce(project: Project) -> Project:
    """Run the stages with DVC, and whichever of the user's own make the model and the data."""
    with commands.dvc_lock():
        stages.sync(project)
        target = f"{stages.stage_file(project).as_posix()}:{REPORT}"
        succeeded, project = commands.dvc("repro", "--", target), project.reopened()
        if stages.sync(project):  # A stage of the user's rewrote a list of files.
            succeeded = commands.dvc("repro", "--", target)
    project.require_files(project.files)
    if not succeeded:
        raise DntestError("a stage could not run, so there is no verdict. Its message is above.")
    return project


class State(NamedTuple):
    phase: str
    state: Literal["current", "stale", "may run"]
    why: str = ""


def states(project: Project) -> dict[str, State]:
    """Return for each step whether the next run would repeat it, and why. This changes nothing."""
    cache, found = Cache(project), dict[str, State]()
    if has_dvc() and _awaits_next_model(project):
        return {step.name: State(step.phase, "current") for step in cache.steps}
    for step in cache.steps:
        earlier = sorted({output.partition("/")[0] for output in step.reads.outputs})
        waiting = [name for name in earlier if found[name].state != "current"]
        if project.latest_result(step.name) is None and waiting:
            found[step.name] = State(step.phase, "stale", "it has never run")
        elif waiting:
            found[step.name] = State(step.phase, "may run", f"after {format_list(waiting, limit=3)}")
        elif missing := [key for key in sorted(step.reads.files) if not all(map(Path.exists, project.files[key]))]:
            found[step.name] = State(step.phase, "stale", f"{format_list(missing, limit=3)} does not exist yet")
        elif step.name == PREFLIGHT and any(model.path is None for model in project.models.values()):
            found[step.name] = State(step.phase, "stale", "a model without a `path` is tested anew in every run")
        elif cache.find(step):
            found[step.name] = State(step.phase, "current")
        else:
            changed = cache.changed_inputs(step)
            why = "it has never run" if changed is None else f"{format_keys(changed) or 'its result'} changed"
            found[step.name] = State(step.phase, "stale", why)
    return found
