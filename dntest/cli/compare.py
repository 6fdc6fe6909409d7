"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from dntest.cli.arguments import Details
from dntest.core import user_code

app = typer.Typer()


@app.command()
def compare(
    new: Annotated[Path, typer.Argument(help="The tested model's file, or a file or folder of its predictions.")],
    old: Annotated[Path, typer.Argument(help="The same for the baseline.")],
    test: Annotated[Path, typer.Option(help="The test data. For predictions, a table or array of labels is enough.")],
    train: Annotated[
        Path | None, typer.Option(help="The training data of NEW, to find the cause of a drop in.")
    ] = None,
    baseline_train: Annotated[Path | None, typer.Option(help="The training data of OLD.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the report and the other results.")] = Path("comparison"),
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A key of `task`, `model`, `baseline` or `data`, such as data.group_by=patient.",
        ),
    ] = None,
    details: Details = False,
) -> None:
    """Say whether NEW is worse than OLD, and write a report. Needs no spec."""
    from dntest.cli.terminal import show_results
    from dntest.pipeline.enforcement import CANNOT_RUN, FAIL, PASS
    from dntest.reports.next_steps import next_steps
    from dntest.workflows.compare import compare_files
    from dntest.workflows.init.template import with_settings

    sections = {"task": {}, "model": {}, "baseline": {}, "data": {"test": test.as_posix()}}
    for section, path in (("data", train), ("baseline", baseline_train)):
        sections[section] |= {"train": path.as_posix()} if path else {}
    with user_code.no_exit():
        result, task = compare_files(new, old, with_settings(sections, settings or []), out)
    show_results(result.record, result.metrics, out, next_steps(None, result.record, result.metrics), task=task)
    raise typer.Exit({"pass": PASS, "error": CANNOT_RUN}.get(result.verdict, FAIL))
