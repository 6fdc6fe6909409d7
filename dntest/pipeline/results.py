"""The layout of the results folder, and whether Git or DVC tracks each file. Any other file there is the user's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dntest.core.errors import DntestError, format_list
from dntest.core.files import locked, overlap, remove, write_text
from dntest.core.git import git
from dntest.pipeline.project import OWNER, REPAIR, Owner, Project
from dntest.pipeline.provenance import is_as_written

FIGURES = "plots/figures"
IN_DVC = ("cases.parquet", "report.html", "junit.xml", FIGURES, "plots/suites.csv")
RANKING_PLOTS = ("plots/detection.csv", "plots/curves.csv")
SLICES = "slices.json"
OPTIONAL = dict.fromkeys(RANKING_PLOTS, rb"[^\n]*share inspected") | {SLICES: rb'{\s+"version": \d+,\s+"slices": \['}
"""What DVC also tracks if the spec has a prioritizer or a slicer, each with how a file that dntest wrote begins."""
METRICS, SUMMARY, VERDICT = IN_GIT = ("metrics.json", "summary.md", "verdict.json")
PASSED = "passed.json"
HISTORY = "history.png"
FIGURE_NAME = r"(suites|drops|detection|(corruptions|detection|filter)-[\w-]+)\.png"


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
    return [project.folder / name for name in (*IN_DVC, *_optional_results(project))]


def _optional_results(project: Project) -> list[str]:
    return [*(RANKING_PLOTS if project.spec.prioritizers else ()), *([SLICES] if project.spec.slices else [])]


def claim_folder(project: Project) -> None:
    project.require_own_folder()
    require_no_users_files(project)
    # DVC takes back its own ignore rules when a later stage fails, as the gate does on a red run.
    ignored = ["stages", REPAIR, *IN_DVC, *RANKING_PLOTS, PASSED, HISTORY, *_optional_results(project)]
    _add_lines(project.folder / ".gitignore", [*(f"/{name}" for name in dict.fromkeys(ignored)), ".*.draft", ".*.lock"])
    record_owner(project)


def record_owner(project: Project) -> None:
    Owner(spec=project.path.as_posix(), baseline=project.known_baseline).write(project.folder / OWNER)


def require_no_users_files(project: Project) -> None:
    """Raise if a folder that a stage replaces whole holds a file that dntest did not write, or one that it reads."""
    folder, repair = project.folder, project.spec.repair
    foreign = _foreign_figures(folder)
    foreign += [folder / name for name in _optional_results(project) if _is_users_file(folder, name)]
    if repair and (folder / REPAIR).exists() and not is_as_written(project, REPAIR):
        foreign += list(folder.glob(f"{REPAIR}/[!.]*"))
    replaced = [folder / name for name in ("stages", FIGURES, *[REPAIR] * bool(repair))]
    foreign += [paths[0] for paths in project.files.values() if any(overlap(paths[0], one) for one in replaced)]
    if foreign:
        raise DntestError(f"the stages of {project.path} would delete {format_list(foreign)}. Move that elsewhere.")


def publish(report: Path, project: Project) -> None:
    """Delete the old verdict first and move the new one last, so that it never stands beside another run's files."""
    assert not _foreign_figures(report), "the next run would take this figure for the user's"
    remove(project.folder / VERDICT)
    (project.folder / FIGURES).parent.mkdir(exist_ok=True)
    for name in (*IN_DVC, *OPTIONAL, *IN_GIT):
        if name not in OPTIONAL or not _is_users_file(project.folder, name):
            remove(project.folder / name)
        if (report / name).exists():
            (report / name).replace(project.folder / name)


def _foreign_figures(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"{FIGURES}/[!.]*") if not re.fullmatch(FIGURE_NAME, path.name)]


def _is_users_file(folder: Path, name: str) -> bool:
    """Return whether something that dntest did not write has the name of an optional result."""
    path = folder / name
    return path.exists() and not (path.is_file() and re.match(OPTIONAL[name], path.read_bytes()))


def _add_lines(path: Path, lines: list[str]) -> None:
    with locked(path):
        text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        newline = "\r\n" if "\r\n" in text else "\n"
        if missing := [line for line in lines if line not in text.splitlines()]:
            start = text if text.endswith("\n") or not text else text + newline
            write_text(path, start + "".join(line + newline for line in missing))
