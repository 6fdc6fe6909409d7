"""The commands that compare versions: `promote`, `anchor`, `diff` and `history`."""

from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer

from dntest.cli.arguments import SpecPath
from dntest.core.console import echo
from dntest.core.errors import DntestError

app = typer.Typer()

HEADINGS = {
    "weakens": ("Weakens the testing", "red"),
    "may weaken": ("May weaken the testing", "yellow"),
    "strengthens": ("Strengthens the testing", "green"),
    "other": ("Other changes", ""),
}


@app.command()
def promote(
    spec: SpecPath,
    force: Annotated[bool, typer.Option("--force", help="Promote whatever the verdict. This is recorded.")] = False,
) -> None:
    """Make the tested model the baseline."""
    from dntest.pipeline.enforcement import open_for_change
    from dntest.workflows import promote

    with open_for_change(spec, import_plugins=True) as project:
        for note in promote.promote(project, force):
            echo(note)


@app.command()
def anchor(spec: SpecPath) -> None:
    """Make the baseline the anchor. This forgives every drop since the old anchor."""
    from dntest.pipeline.enforcement import open_for_change
    from dntest.workflows import promote

    with open_for_change(spec, import_plugins=True) as project:
        for note in promote.move_anchor(project):
            echo(note)


@app.command()
def diff(
    revision: Annotated[str, typer.Argument(metavar="REV", help="A Git revision, such as origin/main.")],
    specs: Annotated[list[Path] | None, typer.Argument(metavar="[SPEC]...", help="By default, every spec.")] = None,
    fail_on_weakening: Annotated[
        bool, typer.Option("--fail-on-weakening", help="Exit 1 if a change weakens the testing, or may.")
    ] = False,
) -> None:
    """Show how changes since REV affect the testing, with weakening ones first. Runs none of your code."""
    from dntest.pipeline.project import find_root, from_root
    from dntest.workflows.diff.revisions import GitTree, changes_since

    paths = [from_root(spec) for spec in specs or []]
    with chdir(find_root()):
        then = GitTree.at(revision)
        for path in paths:
            if not path.is_file() and then.text(path) is None:
                raise DntestError(f"{path} exists neither here nor in {revision}.")
        changes = changes_since(then, paths)

    effects = [change.effect for found in changes.values() for change in found]
    for effect, (heading, colour) in HEADINGS.items():
        if effect in effects:
            echo(f"{heading}:", f"bold {colour}")
        for path, found in changes.items():
            for change in (one for one in found if one.effect == effect):
                echo("  " + " ".join(f"{path}: {change.key} {change.what}.".split()))
    if not effects:
        echo(f"The testing is as it was in {revision} (specs compared: {len(changes)}).")
    raise typer.Exit(int(fail_on_weakening and any("weaken" in effect for effect in effects)))


@app.command()
def history(
    spec: SpecPath,
    last: Annotated[int, typer.Option(min=1, help="How many runs to show.")] = 26,
    plot: Annotated[Path | None, typer.Option(help="The plot's file. By default history.png in the results.")] = None,
) -> None:
    """Show and plot each gate, and each class, over the Git history."""
    from dntest.cli.terminal import show_table
    from dntest.pipeline.project import from_root, open_project
    from dntest.pipeline.results import HISTORY
    from dntest.reports import timeline
    from dntest.workflows.history import history

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DntestError(f"--plot takes a .png, .svg or .pdf file, but got {plot}.")
    target = plot and from_root(plot, spec)
    with open_project(spec) as project:
        entries, notes = history(project)
        entries, target = entries[-last:], target or project.folder / HISTORY
        for table in (found := timeline.gate_tables(entries)):
            show_table(table)
        show_table(timeline.class_table(entries))
        if found:
            target.parent.mkdir(parents=True, exist_ok=True)
            timeline.draw(entries, target)
        echo(f"\nPlot: {target}" if found else f"{project.path} has no run with a gate to show.")
        for note in notes:
            echo(note, "dim")
