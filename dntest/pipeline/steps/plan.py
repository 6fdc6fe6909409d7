"""The first stage, which always runs. Starting it checks that the stages match the spec."""

from pathlib import Path

from dntest.pipeline.graph import LIBRARIES
from dntest.pipeline.libraries import Libraries
from dntest.pipeline.project import Project
from dntest.pipeline.reuse import set_aside


def plan(project: Project, folder: Path) -> None:
    """Write the file that every other stage waits for, which never changes, and the list of today's libraries."""
    (folder / "ready").write_text("The stages match the spec.\n")
    Libraries.of(project).write(folder / LIBRARIES)
    set_aside(project)
