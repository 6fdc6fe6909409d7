"""Find the stages that the next run would repeat, according to DVC and to the stages' receipts."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from dntest.core.errors import DntestError, format_list
from dntest.pipeline import provenance
from dntest.pipeline.dvc import commands, stages
from dntest.pipeline.gate import is_current
from dntest.pipeline.graph import BASELINE_FILES, FOR_DVC, LIBRARIES, PLAN, PROMOTION, REPORT, steps
from dntest.pipeline.libraries import Libraries
from dntest.pipeline.project import Project

Changes = dict[str, list[Any]]
"""The changes of each stage, as `dvc status --json` gives them."""


class State(NamedTuple):
    state: Literal["current", "stale", "may run"]
    why: str = ""


def states(project: Project) -> dict[str, State]:
    shown = [step for step in steps(project) if step.name != PROMOTION]
    if not commands.has_dvc():
        return {step.name: State("stale", "without DVC, nothing is cached") for step in shown}
    wanted, written = stages.pipeline(project)["stages"], stages.read_stage_file(project).get("stages", {})
    changes = dvc_status(project) if written else {}
    is_settled = is_current(project)  # After a promotion, receipts name the earlier baseline, and nothing will run.
    missed = stale_unseen_by_dvc(project, changes) if written and not is_settled else {}
    found: dict[str, State] = {}
    libraries, upgraded = project.stage_folder(PLAN) / LIBRARIES, _upgraded_libraries(project)
    for step in shown:
        # `plan` runs every time, and only an upgrade changes its output.
        upstream = [
            name
            for name, earlier in found.items()
            if earlier.state != "current"
            and name != PLAN
            and any(path.is_relative_to(project.stage_folder(name)) for path in step.reads.artifacts)
        ]
        if step.name not in written or not (project.folder / "dvc.lock").exists():
            found[step.name] = State("stale", "it has never run")
        elif why := list(_reasons(changes.get(step.name, []))):
            found[step.name] = State("stale", format_list(why, limit=3))
        elif wanted[step.name] != written[step.name]:
            found[step.name] = State("stale", "it reads other keys or files now")
        elif upgraded and libraries in step.reads.artifacts:
            found[step.name] = State("stale", f"{format_list(upgraded, limit=3)} changed")
        elif step.name in missed:
            unseen = "" if set(missed[step.name]) <= set(BASELINE_FILES) else ", unseen by DVC"
            found[step.name] = State("stale", f"{provenance.format_keys(missed[step.name])} changed{unseen}")
        elif step.name == REPORT and not upstream and not is_settled:
            found[step.name] = State("stale", "its verdict is about other inputs")
        else:
            found[step.name] = (
                State("may run", f"after {format_list(upstream, limit=3)}") if upstream else State("current")
            )
    return found


def _upgraded_libraries(project: Project) -> list[str]:
    if not (stored := project.stage_folder(PLAN) / LIBRARIES).exists():
        return []
    then, now = Libraries.read(stored).libraries, Libraries.of(project).libraries
    return sorted({name for name, _ in then.items() ^ now.items()})


def stale_unseen_by_dvc(project: Project, changes: Changes) -> dict[str, list[str]]:
    """Return the steps that DVC considers current although their receipts are stale, each with what has changed."""
    if not all(path.exists() for paths in project.files.values() for path in paths):
        return {}
    current = provenance.Digests(project)
    unchanged = [step for step in steps(project) if step.name not in (*FOR_DVC, REPORT, *changes)]
    return {step.name: keys for step in unchanged if (keys := provenance.why_stale(project, step, current))}


def dvc_status(project: Project) -> Changes:
    printed = commands.dvc_output("status", "--json", "--", stages.stage_file(project).as_posix())
    if printed is None:
        raise DntestError(f"DVC cannot tell what is stale. `dvc status {stages.stage_file(project)}` says why.")
    return {stage.rpartition(":")[2]: changes for stage, changes in json.loads(printed).items()}


def _reasons(changes: list[Any]) -> Iterator[str]:
    """Yield DVC's reasons as text. Each change is a phrase, or maps paths (for a spec, keys) to their status."""
    for change in changes:
        if isinstance(change, str):
            yield from [change] if change != "always changed" else []
            continue
        for paths in change.values():
            for path, what in paths.items():
                yield from (f"{key} {how}" for key, how in (what if isinstance(what, dict) else {path: what}).items())
