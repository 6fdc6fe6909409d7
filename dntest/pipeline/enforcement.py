"""The verdict of the current results, the exit code that follows from it, and `passed.json`."""

import json
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dntest import __version__
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError
from dntest.core.files import remove
from dntest.evaluation.verdict_records import Passed, Verdict, overall
from dntest.pipeline import provenance
from dntest.pipeline.project import Owner, Project, find_root, from_root, open_project
from dntest.pipeline.results import PASSED, owned_folders
from dntest.reports.files import METRICS, VERDICT
from dntest.spec.loading import read_document

PASS, FAIL, CANNOT_RUN = 0, 1, 2


@dataclass(frozen=True)
class CurrentResults:
    verdict: Verdict
    metrics: dict[str, Any]
    is_promoted: bool = False
    """Whether the tested model has become the baseline since. The results still compare it with the earlier one."""


def current_results(project: Project) -> CurrentResults:
    """Return the last run's results. Raise if they are missing, damaged, or stale with respect to their inputs."""
    project.require_own_folder()
    remedy, current = project.rerun_hint, provenance.Digests(project)
    verdict = Verdict.read(project.folder / VERDICT, remedy)
    if verdict.dntest != __version__:
        raise DntestError(
            f"the results are from dntest {verdict.dntest}, and this is {__version__}. "
            f"Run `dntest sync {project.quoted_path}`, and then the pipeline."
        )
    steps = verdict.provenance or {}
    project.require_files(project.files)
    promoted = provenance.replaced_by_promotion(project, verdict.inputs, current)
    changed = provenance.changed_inputs(project, verdict.inputs, current) - promoted
    if changed := changed or set(provenance.broken_links(steps, current)) - promoted:
        keys = provenance.format_keys(sorted(changed))
        raise DntestError(f"the results in {project.folder} are stale: {keys} changed since. {remedy}")

    try:
        metrics = json.loads((project.folder / METRICS).read_bytes())
    except (OSError, ValueError):
        metrics = None
    if digest_value(metrics) != verdict.metrics:
        raise DntestError(f"{project.folder / METRICS} is missing, damaged or from another run. {remedy}")
    if verdict.inputs != provenance.tested_inputs(steps):
        raise DntestError(f"{project.folder / VERDICT} is damaged: its stages did not test its inputs. {remedy}")
    if verdict.gates.keys() != project.spec.gates.keys() or verdict.verdict != overall(verdict.gates, verdict.checks):
        raise DntestError(f"{project.folder / VERDICT} is damaged: it does not follow from its gates. {remedy}")
    return CurrentResults(verdict, metrics, bool(promoted))


def is_current(project: Project) -> bool:
    try:
        current_results(project)
    except DntestError:
        return False
    return True


def remove_pass_file(spec: Path) -> None:
    """Delete a spec's `passed.json`. Its folder is found through `owner.json`, since the spec may be unreadable.

    The folder of a spec that no longer exists loses its file too, since this spec may be that one, renamed.
    """
    path = from_root(spec, spec)
    with chdir(find_root(spec)):
        folders = [folder for folder, owner in owned_folders() if owner == path or not owner.exists()]
        with suppress(DntestError, ValueError):  # `output` may be anything, even no path.
            output = Path(str(read_document(path).get("output")))
            folders += [output] if (owner := Path(Owner.of(output).spec)) == path or not owner.exists() else []
        for folder in folders:
            remove(folder / PASSED)


@contextmanager
def open_for_change(spec: Path, import_plugins: bool = False) -> Iterator[Project]:
    """Open a spec for a command that changes what is tested, and afterwards delete every stale `passed.json`.

    Other specs are checked too, since they may share the changed files.
    """
    try:
        with open_project(spec, import_plugins) as project:
            yield project
    finally:
        with chdir(find_root(spec)):
            for folder, owner in owned_folders():
                if (folder / PASSED).exists() and not _still_passes(folder, owner):
                    remove(folder / PASSED)


def _still_passes(folder: Path, spec: Path) -> bool:
    try:
        project = Project.open(spec)
        return (
            project.folder == folder and current_results(project).verdict.inputs == Passed.read(folder / PASSED).inputs
        )
    except DntestError:
        return False


def enforce(project: Project) -> tuple[CurrentResults, int]:
    """Return the current results and the exit code. `passed.json` exists afterwards only if that code is 0."""
    project.require_own_folder()
    remove(project.folder / PASSED)
    current = current_results(project)
    outcome = current.verdict.verdict
    if outcome in ("error", "ungated"):
        return current, CANNOT_RUN
    if current.verdict.stops_the_pipeline(project.spec.on_inconclusive):
        return current, FAIL
    Passed(verdict=outcome, inputs=current.verdict.inputs).write(project.folder / PASSED)
    return current, PASS
