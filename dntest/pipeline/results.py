"""The results folder: what lies in it, and who keeps each file."""

from pathlib import Path

from dntest.pipeline.project import Owner, Project
from dntest.records import remove, write_text

IN_DVC = ("cases.parquet", "report.html", "junit.xml", "plots")
METRICS, SUMMARY, VERDICT = IN_GIT = ("metrics.json", "summary.md", "verdict.json")
PASSED = "passed.json"
HISTORY = "history.png"


def claim_folder(project: Project) -> None:
    project.require_own_folder()
    Owner(spec=project.path.as_posix()).write(project.folder / "owner.json")
    # DVC takes back its own ignore rules when a later stage fails, as the gate does on a red run.
    ignored = ["stages", *IN_DVC, PASSED, HISTORY]
    write_text(project.folder / ".gitignore", "".join(f"/{name}\n" for name in ignored) + ".*.draft\n")


def publish(report: Path, project: Project) -> None:
    """The verdict goes first and comes last, so that it never stands beside another run's files."""
    remove(project.folder / VERDICT)
    for name in (*IN_DVC, *IN_GIT):
        remove(project.folder / name)
        (report / name).replace(project.folder / name)
