"""The results folder: what lies in it, and who keeps each file."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dntest.errors import DntestError
from dntest.pipeline.project import REPAIR, Owner, Project
from dntest.pipeline.tools import git
from dntest.records import remove, write_text

IN_DVC = ("cases.parquet", "report.html", "junit.xml", "plots")
METRICS, SUMMARY, VERDICT = IN_GIT = ("metrics.json", "summary.md", "verdict.json")
PASSED = "passed.json"
HISTORY = "history.png"


def owned_folders() -> Iterator[tuple[Path, Path]]:
    """Each results folder under the current one, with its spec."""
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", "*/owner.json") or ""
    for marker in sorted({*Path().glob("results/*/owner.json"), *map(Path, filter(None, listed.split("\0")))}):
        with suppress(DntestError):  # A damaged marker stops its own spec, and no other.
            yield marker.parent, Path(Owner.read(marker).spec)


def claim_folder(project: Project) -> None:
    project.require_own_folder()
    Owner(spec=project.path.as_posix()).write(project.folder / "owner.json")
    # DVC takes back its own ignore rules when a later stage fails, as the gate does on a red run.
    ignored = ["stages", REPAIR, *IN_DVC, PASSED, HISTORY]
    write_text(project.folder / ".gitignore", "".join(f"/{name}\n" for name in ignored) + ".*.draft\n.*.lock\n")


def publish(report: Path, project: Project) -> None:
    """The verdict goes first and comes last, so that it never stands beside another run's files."""
    remove(project.folder / VERDICT)
    for name in (*IN_DVC, *IN_GIT):
        remove(project.folder / name)
        (report / name).replace(project.folder / name)
