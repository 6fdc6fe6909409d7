"""The labelling loop: `sheet` and `label`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from dntest.cli.arguments import SpecPath
from dntest.core.console import echo
from dntest.core.errors import DntestError

app = typer.Typer()

MAX_PICKS = 5000


@app.command()
def sheet(
    spec: SpecPath,
    suite: Annotated[
        str,
        typer.Argument(help="A suite with unlabelled cases, a generated one to mark, or `test` to review its labels."),
    ],
    budget: Annotated[int, typer.Option(min=1, max=MAX_PICKS, help="How many cases to label.")] = 100,
    by: Annotated[
        str | None,
        typer.Option(help="The prioritizer, by default the first; or label_doubt, to review the test labels."),
    ] = None,
    random: Annotated[float, typer.Option(min=0, max=1, help="The fraction that is picked at random.")] = 0.25,
    to: Annotated[Path | None, typer.Option(help="A new folder. By default one under labelling/.")] = None,
) -> None:
    """Write a page and a CSV of the cases that are most worth labelling."""
    from dntest.data.label_files import DOUBTED
    from dntest.pipeline.project import from_root, open_project
    from dntest.workflows import sheet
    from dntest.workflows.last_run import LastRun

    here, folder = Path.cwd(), to and from_root(to, spec)
    with open_project(spec) as project:
        written = sheet.write_sheets(LastRun(project), suite, budget, by, random, folder)
        folder = written.folder if Path.cwd() == here else written.folder.resolve()
    kinds = written.picks["pick"].tolist()
    if written.by is None:
        echo(f"Picked {len(kinds):,} cases at random, kept and dropped alike, to be marked valid or not.")
    elif DOUBTED in kinds:
        echo(f"Picked the {len(kinds):,} test cases whose labels the models doubt most, and that nobody has reviewed.")
    else:
        echo(f"Picked {kinds.count('ranked'):,} cases by {written.by}, and {kinds.count('random'):,} at random.")
    column = "label" if written.by else "valid"
    if written.dropped:
        echo(f"{folder / sheet.DROPPED} lists {written.dropped:,} more, which the filters dropped.")
    echo(f"Open {folder / sheet.PAGE}, which takes your answers and says how to hand them over.")
    echo(f"Or fill in the column '{column}' of {sheet.SHEET} beside it, and run:")
    echo(f"  {shlex.join(['dntest', 'label', str(spec), str(folder / sheet.SHEET)])}")


@app.command()
def label(
    spec: SpecPath,
    filled: Annotated[Path, typer.Argument(metavar="CSV", help="A sheet, filled in wholly or in part.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let the sheet correct earlier labels.")] = False,
) -> None:
    """Import a filled-in sheet into the spec's labels file."""
    from dntest.pipeline.gate import open_for_change
    from dntest.pipeline.project import from_root
    from dntest.workflows import label
    from dntest.workflows.last_run import LastRun

    path = from_root(filled, spec)
    with open_for_change(spec, import_plugins=True) as project:
        try:
            summary = label.import_labels(LastRun(project), path, overwrite)
        except DntestError as error:
            raise DntestError(f"{error}\nNo label was imported, and none was lost.") from error
    corrected = f", and completed or corrected {summary.changed:,}" if summary.changed else ""
    echo(f"Added {summary.added:,} labels or marks{corrected}. {summary.file} holds {summary.total:,}.")
    if summary.elsewhere:
        echo(f"{summary.elsewhere:,} of the sheet's cases are not in the last run. Their labels apply if they return.")
    if summary.named_in_spec:
        echo(f"Added `labels: {summary.file}` to {project.path}.")
    echo(f"Next: commit {summary.file}, and `dntest run {shlex.quote(str(spec))}`.")
