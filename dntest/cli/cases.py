"""Working with the cases of the last run: `pin`, `replay` and `export`."""

import json
import math
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dntest.cli.arguments import SpecPath
from dntest.core.console import echo, one_line
from dntest.core.errors import DntestError

if TYPE_CHECKING:
    from dntest.data.info import DatasetInfo
    from dntest.workflows.last_run import LastRun
    from dntest.workflows.replay import Answer

app = typer.Typer()

CaseIds = Annotated[
    list[str] | None, typer.Argument(metavar="[CASE]...", help="Ids from the report, or their first characters.")
]
Suites = Annotated[list[str] | None, typer.Option("--suite", help="Only this suite's errors. May be repeated.")]
Top = Annotated[int | None, typer.Option(min=1, help="At most this many errors, the top-ranked of each suite in turn.")]
NewlyBroken = Annotated[
    bool, typer.Option("--newly-broken", help="Only errors that the baseline gets right, those it is surest of first.")
]
Sure = Annotated[bool, typer.Option("--sure", help="Only errors that the baseline gets right with 90% confidence.")]


@app.command()
def pin(
    spec: SpecPath,
    cases: CaseIds = None,
    suites: Suites = None,
    top: Top = None,
    newly_broken: NewlyBroken = False,
    sure: Sure = False,
    to: Annotated[Path | None, typer.Option(help="The suite's folder. By default regressions/SPEC.")] = None,
    slice_: Annotated[
        str | None, typer.Option("--slice", help="All the cases of a slice, right or wrong, by its number or name.")
    ] = None,
) -> None:
    """Add errors, or a slice, to a permanent regression suite, which no stage overwrites."""
    from dntest.core.yaml import inline_yaml
    from dntest.pipeline.enforcement import open_for_change
    from dntest.pipeline.project import from_root
    from dntest.workflows import export
    from dntest.workflows.last_run import LastRun, Selection

    selection = Selection(cases or (), suites or (), top, newly_broken, sure)
    folder = to and from_root(to, spec)
    if slice_ is not None:
        if selection != Selection(top=top):
            raise DntestError("--slice chooses the cases itself. Beside it, give only --top or --to.")
        with open_for_change(spec) as project:
            _pin_slice(LastRun(project, "export"), slice_, top, folder)
        return
    if selection == Selection():
        raise DntestError(
            "say which errors to pin: by their ids, or with --suite, --top, --newly-broken, --sure or --slice."
        )
    with open_for_change(spec) as project:
        last_run, folder = LastRun(project, "export"), folder or Path("regressions", project.name)
        if (errors := last_run.errors(selection)).empty:
            echo("No error matches, so nothing was pinned.")
            return
        added, ids = export.pin(last_run, errors, folder)
        index = folder / export.INDEX
        known = f" ({len(errors) - added:,} were pinned already)" if added < len(errors) else ""
        echo(f"Pinned {added:,} of {len(errors):,} errors{known}. {index} lists {len(ids):,}.")
        if (metric := project.spec.task.case_metric) != "accuracy":  # Few such cases are ever wholly right.
            _suggest_gate(last_run, index, ids, "pinned", metric)
            return
        tolerated = last_run.tolerated_errors(ids)
        # A gate that allows every case to be wrong could never fail, so the cases then have to be fixed.
        most = tolerated if tolerated < len(ids) else 0
        if not any(index in paths for paths in project.files.values()):
            echo(f"To test on them, add this to {project.path}, where `max` is how many may be wrong:")
            echo(f"  generators:\n    pinned: {inline_yaml({'method': 'collected', 'path': index.as_posix()})}")
            echo(f"  gates:\n    pinned: {{suite: pinned, metric: errors, cases: all, max: {most}}}")
        if tolerated < len(ids):
            echo(f"A healthy retrain may get up to {tolerated:,} of the {len(ids):,} wrong, through its seed alone.")
        else:
            echo(
                "warning: a healthy retrain may get all of these wrong, so a gate on them fails until they are fixed. "
                "For a gate that survives a new seed, pin five or more newly broken cases to a folder of their own.",
                "yellow",
            )


def _pin_slice(last_run: "LastRun", wanted: str, top: int | None, folder: Path | None) -> None:
    from dntest.workflows import export

    project, (found, cases) = last_run.project, last_run.slice(wanted)
    folder = folder or export.slice_folder(last_run, found)
    (added, ids), index = export.pin(last_run, cases[:top], folder), folder / export.INDEX
    echo(one_line(f"Pinned {added:,} of the {len(cases):,} cases of '{found.name}'. {index} lists {len(ids):,}."))
    taken = {*project.spec.generators, *project.spec.gates}
    name = next(name for number in count(1) if (name := f"slice{number}") not in taken)
    _suggest_gate(last_run, index, ids, name, project.spec.task.case_metric)


def _suggest_gate(last_run: "LastRun", index: Path, ids: list[str], name: str, metric: str) -> None:
    """Say how to gate a pinned suite on a mean over its cases, unless the spec reads it already."""
    from dntest.core.yaml import inline_yaml
    from dntest.workflows import export

    if not any(index in paths for paths in last_run.project.files.values()):
        echo(f"To test on them, add this to {last_run.project.path}:")
        echo(f"  generators:\n    {name}: {inline_yaml({'method': 'collected', 'path': index.as_posix()})}")
        if limits := export.slice_gate(last_run, ids):
            echo(f"  gates:\n    {name}: {inline_yaml({'suite': name, 'metric': metric, 'cases': 'all', **limits})}")


@app.command()
def replay(spec: SpecPath, case: Annotated[str, typer.Argument(help="An id, or its first characters.")]) -> None:
    """Run one case of the last run through the current model and baseline."""
    from dntest.cli.terminal import show_table
    from dntest.pipeline.project import open_project
    from dntest.reports.tables import Table
    from dntest.workflows import replay
    from dntest.workflows.last_run import LastRun

    with open_project(spec, import_plugins=True) as project:
        last_run = LastRun(project, "export")
        rows, info = last_run.find(case), last_run.artifacts.info
        replayed = list(replay.replay(last_run, rows))
    answers = [
        {"Model": one.role, "Prediction": _answer(one.now, info), "Recorded": _answer(one.recorded, info)}
        for one in replayed
    ]
    first, labels = rows.iloc[0], rows["label"].head(1).dropna()
    label = f"labelled {info.name(labels.iloc[0])}" if len(labels) else "unlabelled"
    label = "labelled" if len(labels) and info.structure_classes else label
    show_table(Table(f"Case {first['case']} of {first['suite']}, {label}", answers))
    for one in replayed:
        if isinstance(one.now.stored, dict):
            echo(one_line(f"{one.role}: {json.dumps(one.now.stored, ensure_ascii=False)}"))


def _answer(answer: "Answer | None", info: "DatasetInfo") -> str:
    if answer is None:
        return "-"
    if info.structure_classes:
        outcome = {None: "", True: answer.mistakes or "wrong", False: answer.mistakes or "right"}[answer.error]
        return "; ".join(filter(None, [answer.structure, outcome])) or "-"
    confidence = "" if math.isnan(answer.confidence) else f" ({answer.confidence:.1%})"
    return info.name(answer.prediction) + confidence + {None: "", True: ", wrong", False: ", right"}[answer.error]


@app.command()
def export(
    spec: SpecPath,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    cases: CaseIds = None,
    suites: Suites = None,
    top: Top = None,
    newly_broken: NewlyBroken = False,
    sure: Sure = False,
) -> None:
    """Write errors as class folders. By default, every error that the filters kept."""
    from dntest.pipeline.project import from_root, open_project
    from dntest.workflows import export
    from dntest.workflows.last_run import LastRun, Selection

    target = from_root(folder, spec)
    with open_project(spec) as project:
        last_run = LastRun(project, "export")
        if (errors := last_run.errors(Selection(cases or (), suites or (), top, newly_broken, sure))).empty:
            echo("No error matches, so nothing was exported.")
            return
        export.export(last_run, errors, target)
    echo(f"Wrote {len(errors):,} errors to {folder}, and listed them in {folder / export.INDEX}.")
