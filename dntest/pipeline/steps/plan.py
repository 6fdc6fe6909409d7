"""The first stage, which always runs. Starting it checks that the stages match the spec."""

from pathlib import Path

from dntest.pipeline.project import Project
from dntest.pipeline.reuse import set_aside


def plan(project: Project, folder: Path) -> None:
    """Write the file that every other stage waits for. It never changes, so it makes none of them run again."""
    (folder / "ready").write_text("The stages match the spec.\n")
    set_aside(project)
