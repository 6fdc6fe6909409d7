"""The layout of the results folder, and whether Git or DVC tracks each file. Any other file there is the user's."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, overlap, remove, write_text
from dntest.core.git import git
from dntest.pipeline.cache import is_as_written
from dntest.pipeline.graph import REPORT
from dntest.pipeline.project import OWNER, REPAIR, Owner, Project
from dntest.pipeline.timings import TIMINGS
from dntest.reports import files
from dntest.reports.files import CAUSES, FIGURES, LARGE, RANKING_PLOTS, SLICES, STRUCTURES
from dntest.tasks import Task

PASSED = "passed.json"
HISTORY = "history.png"


def owned_folders() -> Iterator[tuple[Path, Path]]:
    """Yield each results folder under the current folder, with the path of its spec."""
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", f"*/{OWNER}")
    elsewhere = Path().glob(f"**/{OWNER}") if listed is None else map(Path, filter(None, listed.split("\0")))
    for marker in sorted({*Path().glob(f"results/*/{OWNER}"), *elsewhere}):
        with suppress(DntestError):  # A damaged marker stops its own spec, and no other.
            spec = Path(Owner.of(marker.parent).spec)
            if not any((root / spec).exists() for root in marker.parents[1:-1]):  # Else it is a nested project's.
                yield marker.parent, spec


def kept_by_dvc(project: Project) -> list[Path]:
    has_structures = isinstance(task := project.spec.task, Task) and task.has_structure
    others = [*[REPAIR] * bool(project.spec.repair), *[STRUCTURES] * has_structures]
    return [project.folder / name for name in (*LARGE, *_optional_results(project), *others)]


def _optional_results(project: Project) -> list[str]:
    spec = project.spec
    return [*RANKING_PLOTS * bool(spec.prioritizers), *[SLICES] * bool(spec.slices), *[CAUSES] * bool(spec.baseline)]


def claim_folder(project: Project) -> None:
    project.require_own_folder()
    require_no_users_files(project)
    # DVC takes back its own ignore rules when a later stage fails, as the gate does on a red run.
    ignored = ["stages", REPAIR, *LARGE, *RANKING_PLOTS, PASSED, HISTORY, *_optional_results(project)]
    _add_lines(project.folder / ".gitignore", [*(f"/{name}" for name in dict.fromkeys(ignored)), ".*.draft", ".*.lock"])
    record_owner(project)


def record_owner(project: Project) -> None:
    Owner(spec=project.path.as_posix(), baseline=project.known_baseline, promoted=project.promoted_digest).write(
        project.folder / OWNER
    )


def require_no_users_files(project: Project) -> None:
    """Raise if a folder that a stage replaces whole holds a file that dntest did not write, or one that it reads."""
    folder, repair = project.folder, project.spec.repair
    foreign = files.users_figures(folder)
    foreign += [folder / name for name in _optional_results(project) if files.is_users_file(folder, name)]
    if repair and (folder / REPAIR).exists() and not is_as_written(folder / REPAIR):
        foreign += list(folder.glob(f"{REPAIR}/[!.]*"))
    replaced = [folder / name for name in ("stages", FIGURES, *[REPAIR] * bool(repair))]
    foreign += [paths[0] for paths in project.files.values() if any(overlap(paths[0], one) for one in replaced)]
    if foreign:
        raise DntestError(f"the stages of {project.path} would delete {format_list(foreign)}. Move that elsewhere.")


def publish(project: Project, phases: Collection[str]) -> None:
    """Copy the latest results out of the cache, and delete what is left there of phases that the spec no longer has."""
    require_no_users_files(project)
    if project.spec.repair and not files.are_equal(repaired := project.stage_folder(REPAIR), project.folder / REPAIR):
        files.copy(repaired, project.folder / REPAIR)
    files.publish(project.stage_folder(REPORT), project.folder)
    structures = project.folder / STRUCTURES
    for entry in (*structures.parent.glob("*"), *structures.parents[1].glob("*")):
        if entry.name not in (*phases, TIMINGS) and not (structures.exists() and structures.is_relative_to(entry)):
            remove(entry)


def _add_lines(path: Path, lines: list[str]) -> None:
    with locked(path):
        text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        newline = "\r\n" if "\r\n" in text else "\n"
        if missing := [line for line in lines if line not in text.splitlines()]:
            start = text if text.endswith("\n") or not text else text + newline
            write_text(path, start + "".join(line + newline for line in missing))
