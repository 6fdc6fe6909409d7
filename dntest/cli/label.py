"""The labelling loop: `sheet` and `label`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from dntest.cli.arguments import SpecPath
from dntest.core.console import echo
from dntest.core.errors import DntestError, format_list

app = typer.Typer()

MAX_PICKS = 5000


@app.command()
def sheet(
    spec: SpecPath,
    suite: Annotated[
        str | None,
        typer.Argument(help="A suite with unlabelled cases, a generated one to mark, or `test` to review its labels."),
    ] = None,
    cause: Annotated[
        int | None, typer.Option(min=1, help="Review the training rows of the cause with this number.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Review the new training rows whose labels seem wrong.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_PICKS, help="How many: 100, what a gate may need, or all of a cause."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(help="The prioritizer, by default the first; or label_doubt, to review the test labels."),
    ] = None,
    random: Annotated[
        float | None, typer.Option(min=0, max=1, help="The fraction that is picked at random; with --by, 0.25.")
    ] = None,
    to: Annotated[Path | None, typer.Option(help="A new folder. By default one under labelling/.")] = None,
) -> None:
    """Write the cases that are most worth labelling as a page, a CSV, and tasks for Label Studio."""
    from dntest.data.label_files import DECIDING, DOUBTED
    from dntest.pipeline.project import from_root, open_project
    from dntest.workflows import sheet
    from dntest.workflows.last_run import LastRun

    if [suite is not None, cause is not None, audit].count(True) != 1:
        raise DntestError("name a suite, or give --cause or --audit, but only one of them.")
    if suite is None:
        _review_training_rows(spec, cause, budget or MAX_PICKS, to)
        return
    here, folder = Path.cwd(), to and from_root(to, spec)
    with open_project(spec) as project:
        written = sheet.write_sheets(LastRun(project, "labelling"), suite, budget, by, random, folder)
        folder = written.folder if Path.cwd() == here else written.folder.resolve()
    kinds = written.picks["pick"].tolist()
    if written.by is None:
        echo(f"Picked {len(kinds):,} cases at random, kept and dropped alike, to be marked valid or not.")
    elif DECIDING in kinds:
        echo(f"Picked {len(kinds):,} cases that decide the gate soonest. Label from the top, and stop when you like.")
    elif DOUBTED in kinds:
        echo(f"Picked the {len(kinds):,} test cases whose labels the models doubt most, and that nobody has reviewed.")
    elif "ranked" not in kinds:
        echo(f"Picked {len(kinds):,} cases at random.")
    else:
        echo(f"Picked {kinds.count('ranked'):,} cases by {written.by}, and {kinds.count('random'):,} at random.")
    if written.dropped:
        echo(f"{folder / sheet.DROPPED} lists {written.dropped:,} more, which the filters dropped.")
    _say_how_to_answer(spec, folder, "label" if written.by else "valid")


def _say_how_to_answer(spec: Path, folder: Path, column: str) -> None:
    from dntest.workflows.label_studio import INTERFACE, TASKS
    from dntest.workflows.sheet import PAGE, SHEET

    command = shlex.join(["dntest", "label", str(spec)])
    if has_page := (folder / PAGE).exists():
        echo(f"Open {folder / PAGE}. When you save your answers there, it shows the command that imports them.")
        echo(f"Or fill in the column '{column}' of {SHEET} beside it, and run:")
        echo(f"  {command} {shlex.quote(str(folder / SHEET))}")
    echo(f"{'Or in' if has_page else 'In'} Label Studio, make a project with the interface {folder / INTERFACE},")
    echo(f"and import {TASKS} beside it. Label the tasks, export them as JSON, and run:")
    echo(f"  {command} EXPORT.json")


def _review_training_rows(spec: Path, cause: int | None, budget: int, to: Path | None) -> None:
    from dntest.pipeline.project import from_root, open_project
    from dntest.workflows import corrections
    from dntest.workflows.last_run import LastRun

    here, folder = Path.cwd(), to and from_root(to, spec)
    with open_project(spec) as project:
        rows = corrections.rows_behind(project, cause)
        folder = corrections.write_review(LastRun(project), rows, budget, folder)
        folder = folder if Path.cwd() == here else folder.resolve()
    if (folder / corrections.REMOVED_ROWS).exists():
        echo(f"{folder / corrections.REMOVED_ROWS} lists the {len(rows):,} removed rows. Restore them, and retrain.")
        return
    picked = f"the first {budget:,} of" if budget < len(rows) else "all"
    echo(f"Picked {picked} {len(rows):,} training rows, the most suspect first.")
    _say_how_to_answer(spec, folder, "label")
    echo("Each way gives a list of corrections to your data.")


@app.command()
def label(
    spec: SpecPath,
    filled: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A sheet that is filled in wholly or in part, or Label Studio's JSON export."
        ),
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let each row that is not empty replace the earlier answer.")
    ] = False,
) -> None:
    """Import a filled-in sheet into the spec's labels file, or list its corrections to the training data."""
    from dntest.data.label_files import CLEARED, TRAINING
    from dntest.pipeline.enforcement import open_for_change
    from dntest.pipeline.project import from_root
    from dntest.workflows import corrections, label
    from dntest.workflows.last_run import LastRun

    path = from_root(filled.expanduser(), spec)  # Not every shell expands the ~ in the page's command.
    with open_for_change(spec, import_plugins=True) as project:
        try:
            answers, disputed = label.read_answers(last_run := LastRun(project, "labelling"), path)
            if disputed:
                echo(f"These tasks are left out, since their annotations disagree: {format_list(disputed)}.")
                echo("Mark one annotation of each as the ground truth, and export again.")
            if any(answer.pick == TRAINING for answer in (answers.given | answers.cleared).values()):
                given = {case: answer for case, answer in answers.given.items() if not answer.is_unsure}
                file, count = corrections.write_corrections(last_run, given)
                listed = f"{file} lists {count:,} corrections. Apply them to your training data, and retrain."
                echo(listed if file else f"The sheet confirms the labels of {len(given):,} training rows.")
                return
            summary = label.import_labels(last_run, answers, overwrite)
        except DntestError as error:
            raise DntestError(f"{error}\nNo label was imported, and none was lost.") from error
    corrected = f", and completed or corrected {summary.changed:,}" if summary.changed else ""
    cleared = f", and cleared {summary.cleared:,}" if summary.cleared else ""
    echo(f"Added {summary.added:,} labels or marks{corrected}{cleared}. {summary.file} holds {summary.total:,}.")
    if summary.left_empty:
        remedy = f"To erase one, write {CLEARED} under `valid`, and add --overwrite."
        echo(f"{summary.left_empty:,} earlier answers stay, although their rows are empty. {remedy}")
    if summary.elsewhere:
        echo(f"{summary.elsewhere:,} of the sheet's cases are not in the last run. Their labels apply if they return.")
    if summary.named_in_spec:
        echo(f"Added `labels: {summary.file}` to {project.path}.")
    echo(f"Next: commit {summary.file}, and `dntest run {shlex.quote(str(spec))}`.")
