"""The verdict of the current results, and the exit code that follows from it."""

import json
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dntest import __version__
from dntest.errors import DntestError, listing
from dntest.evaluation.verdict import Passed, Verdict, overall
from dntest.pipeline.digests import digest_value
from dntest.pipeline.project import Owner, Project, find_root, from_root
from dntest.pipeline.results import METRICS, PASSED, VERDICT, owned_folders
from dntest.records import remove
from dntest.spec.loading import read_document

PASS, FAIL, CANNOT_RUN = 0, 1, 2


@dataclass(frozen=True)
class Current:
    verdict: Verdict
    metrics: dict[str, Any]


def current_results(project: Project) -> Current:
    """Refuses results that are missing, damaged, or about other inputs than today's."""
    project.require_own_folder()
    remedy = f"Run `dntest run {project.typed}`."
    verdict = Verdict.read(project.folder / VERDICT, remedy)
    if verdict.dntest != __version__:
        raise DntestError(
            f"the results are from dntest {verdict.dntest}, and this is {__version__}. "
            f"Run `dntest sync {project.typed}`, and then the pipeline."
        )
    today = {"spec": project.spec_digest} | project.digests(project.files)
    if changed := sorted(key for key in today | verdict.inputs if today.get(key) != verdict.inputs.get(key)):
        raise DntestError(f"the results in {project.folder} are stale: {listing(changed)} changed since. {remedy}")

    try:
        metrics = json.loads((project.folder / METRICS).read_bytes())
    except (OSError, ValueError):
        metrics = None
    if digest_value(metrics) != verdict.metrics:
        raise DntestError(f"{project.folder / METRICS} is missing, damaged or from another run. {remedy}")
    if verdict.gates.keys() != project.spec.gates.keys() or verdict.verdict != overall(verdict.gates, verdict.checks):
        raise DntestError(f"{project.folder / VERDICT} is damaged: it does not follow from its gates. {remedy}")
    return Current(verdict, metrics)


def withdraw_pass(spec: Path) -> None:
    """Goes by the folders' owners, since the spec itself may be unreadable."""
    path = from_root(spec)
    with chdir(find_root()):
        folders = [folder for folder, owner in owned_folders() if owner == path]
        with suppress(DntestError):
            output = Path(str(read_document(path).get("output")))
            folders += [output] if Owner.read(output / "owner.json").spec == path.as_posix() else []
        for folder in folders:
            remove(folder / PASSED)


def enforce(project: Project) -> tuple[Current, int]:
    """Leaves `passed.json` in place exactly when the exit code is 0."""
    project.require_own_folder()
    remove(project.folder / PASSED)
    current = current_results(project)
    outcome = current.verdict.verdict
    if outcome in ("error", "ungated"):
        return current, CANNOT_RUN
    if outcome == "fail" or (outcome == "inconclusive" and project.spec.on_inconclusive == "fail"):
        return current, FAIL
    Passed(verdict=outcome, inputs=current.verdict.inputs).write(project.folder / PASSED)
    return current, PASS
