"""Which stages the next run would repeat, by DVC's own account."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from dntest.errors import DntestError, listing
from dntest.pipeline import stages, tools
from dntest.pipeline.graph import steps
from dntest.pipeline.project import Project


class State(NamedTuple):
    state: Literal["current", "stale", "may run"]
    why: str = ""


def states(project: Project) -> dict[str, State]:
    if not tools.has_dvc():
        return {step.name: State("stale", "without DVC, nothing is cached") for step in steps(project)}
    wanted, written = stages.pipeline(project)["stages"], stages.written(project).get("stages", {})
    changes = _status(project) if written else {}
    found: dict[str, State] = {}
    for step in steps(project):
        # What `plan` writes never changes, so nothing runs on its account.
        upstream = [
            name
            for name, earlier in found.items()
            if earlier.state != "current"
            and name != "plan"
            and any(path.is_relative_to(project.stage_folder(name)) for path in step.reads.products)
        ]
        if step.name not in written or not (project.folder / "dvc.lock").exists():
            found[step.name] = State("stale", "it has never run")
        elif why := list(_reasons(changes.get(step.name, []))):
            found[step.name] = State("stale", listing(why, most=3))
        elif wanted[step.name] != written[step.name]:
            found[step.name] = State("stale", "it reads other keys or files now")
        else:
            found[step.name] = State("may run", f"after {listing(upstream, most=3)}") if upstream else State("current")
    return found


def _status(project: Project) -> dict[str, list[Any]]:
    printed = tools.ask_dvc("status", "--json", "--", stages.stage_file(project).as_posix())
    if printed is None:
        raise DntestError(f"DVC cannot tell. `dvc status {stages.stage_file(project)}` says why.")
    return {stage.rpartition(":")[2]: changes for stage, changes in json.loads(printed).items()}


def _reasons(changes: list[Any]) -> Iterator[str]:
    """DVC gives a phrase, or paths with what happened to each; for a spec, to each key."""
    for change in changes:
        if isinstance(change, str):
            yield change
            continue
        for paths in change.values():
            for path, what in paths.items():
                yield from (f"{key} {how}" for key, how in (what if isinstance(what, dict) else {path: what}).items())
