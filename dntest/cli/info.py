"""The read-only commands: `methods`, `schema`, `plan` and `report`."""

import os
from typing import Annotated

import typer

from dntest.cli.arguments import SpecPath
from dntest.core.console import echo, format_duration, log
from dntest.core.errors import DntestError
from dntest.core.files import resolve_path

app = typer.Typer()


@app.command()
def methods(name: Annotated[str | None, typer.Argument(help="A method, to see its settings in full.")] = None) -> None:
    """List the methods, with what each needs and its settings."""
    from dntest.cli.terminal import show_table
    from dntest.reports import reference

    for table in reference.overview() if name is None else [reference.method_table(name)]:
        show_table(table)
        if not table:
            echo(f"{table.title} It has no settings.")
    if name is None:
        echo("\n`dntest methods NAME` explains a method's settings.")


@app.command()
def schema(markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown instead.")] = False) -> None:
    """Print the JSON Schema of a spec, for editors."""
    from dntest.reports import reference
    from dntest.spec.loading import json_schema

    print(reference.page() if markdown else json_schema())


@app.command()
def plan(spec: SpecPath) -> None:
    """Show the steps of each stage, which of them are stale, and how long those may take. Changes nothing."""
    from dntest.cli.terminal import show_table
    from dntest.pipeline import runner
    from dntest.pipeline.project import open_project
    from dntest.pipeline.timings import Timings
    from dntest.reports.tables import Table

    with open_project(spec, import_plugins=True) as project:
        states, seconds = runner.states(project), Timings.of(project).seconds
    to_run = [name for name, one in states.items() if one.state != "current"]
    times = {name: {"Time": format_duration(seconds[name])} for name in to_run if name in seconds}
    rows = [
        {"Stage": one.phase, "Step": name, "State": one.state, "Why": one.why, **times.get(name, {})}
        for name, one in states.items()
    ]
    show_table(Table(f"Stages of {project.path}", rows))
    stale, waiting = (sum(one.state == state for one in states.values()) for state in ("stale", "may run"))
    echo(f"\nOf {len(states)} steps, {stale} will run, and {waiting} may." if stale else "\nEvery stage is current.")
    if times:
        untimed = f", without {len(to_run) - len(times)} that have not run here yet" if len(to_run) > len(times) else ""
        total = format_duration(sum(seconds[name] for name in times))
        echo(f"Expect about {total}, which is what they last took on this machine{untimed}.")


@app.command()
def report(spec: SpecPath) -> None:
    """Open the report in a browser."""
    import webbrowser

    from dntest.pipeline.enforcement import current_results
    from dntest.pipeline.project import open_project

    with open_project(spec) as project:
        if not (page := project.folder / "report.html").is_file():
            raise DntestError(f"{page} is missing. Run `dntest run {project.quoted_path}`, or `dvc pull`.")
        try:
            current_results(project)
        except DntestError as error:
            log(f"warning: {error}", "yellow")
        address = resolve_path(page).as_uri()
    echo(address)
    if not os.environ.get("CI"):
        webbrowser.open(address)
