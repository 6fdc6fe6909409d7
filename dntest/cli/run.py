"""From a spec to its verdict: `validate`, `sync`, `run` and `gate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dntest.cli.arguments import Details, SpecPath, SpecPaths
from dntest.core.console import echo, log, shows_details
from dntest.core.errors import DntestError, suggest

if TYPE_CHECKING:
    from dntest.pipeline.project import Project

app = typer.Typer()


@app.command()
def validate(specs: SpecPaths = None) -> None:
    """Check specs. Loads no model, and runs none of your code."""
    from dntest.pipeline.project import open_project
    from dntest.pipeline.separation import require_separate_models
    from dntest.spec.schema import SECTIONS

    for spec in specs or _every_spec():
        with open_project(spec) as project:
            require_separate_models(project)
            sections = [name for name in (*SECTIONS, "gates") if getattr(project.spec, name) or name == "gates"]
            counts = ", ".join(f"{section}: {len(getattr(project.spec, section))}" for section in sections)
            echo(f"{project.path} is valid ({counts}).")


@app.command()
def sync(
    specs: SpecPaths = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing; exit 2 if out of date.")] = False,
    attach: Annotated[bool, typer.Option("--attach", help="Add the gate to the root dvc.yaml.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Remove the gate from the root dvc.yaml.")] = False,
) -> None:
    """Write each spec's DVC stages, and bring an attached gate up to date.

    With no SPEC, this takes every spec that has stages already.
    """
    if check + attach + detach > 1:
        raise DntestError("give only one of --check, --attach and --detach.")
    if (attach or detach) and not specs:
        raise DntestError("name the spec whose gate is to be added or removed.")
    for spec in specs or filter(_has_stages, _every_spec()):
        if check:
            _check(spec)
        else:
            _sync(spec, attach, detach)


def _every_spec() -> list[Path]:
    from dntest.spec.discovery import find_specs

    if not (specs := find_specs()):
        raise DntestError("there is no spec in this folder or below it. Name one, or write one with `dntest init`.")
    return specs


def _has_stages(spec: Path) -> bool:
    from dntest.pipeline.dvc.stages import stage_file
    from dntest.pipeline.project import open_project

    with open_project(spec) as project:
        return stage_file(project).exists()


def _check(spec: Path) -> None:
    from dntest.pipeline.dvc import root_stage, stages
    from dntest.pipeline.project import open_project

    with open_project(spec, import_plugins=True) as project:
        stages.require_visible(project)
        stages.require_current(project)
        if problems := list(root_stage.problems(project)):
            raise DntestError("\n".join(problems))
        echo(f"{stages.stage_file(project)} is current.")
        _warn_about_gate(project)


def _sync(spec: Path, attach: bool, detach: bool) -> None:
    from dntest.pipeline.baseline_files import finish_promotion
    from dntest.pipeline.dvc import root_stage, stages
    from dntest.pipeline.enforcement import open_for_change, remove_pass_file

    with open_for_change(spec, import_plugins=not detach) as project:
        gate_name = f"the gate '{root_stage.stage_name(project)}'"
        if detach:
            remove_pass_file(project.path)  # No stage would renew it.
            echo(f"Removed {gate_name} from dvc.yaml." if root_stage.detach(project) else "No gate is attached.")
        else:
            finish_promotion(project)
            changed = stages.sync(project)
            echo(f"Wrote {stages.stage_file(project)}." if changed else f"{stages.stage_file(project)} is current.")
            if (attach or root_stage.attached_stage(project)) and root_stage.attach(project):
                echo(f"Wrote {gate_name} in dvc.yaml.")
        _warn_about_gate(project)


def _warn_about_gate(project: "Project") -> None:
    from dntest.pipeline.dvc import root_stage

    for find in (root_stage.problems, root_stage.unguarded_stages):
        for problem in find(project):
            log(f"warning: {problem}", "yellow")


@app.command()
def run(
    spec: SpecPath,
    no_dvc: Annotated[bool, typer.Option("--no-dvc", help="Run the steps in this process, without DVC.")] = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", envvar="DNTEST_SCHEDULER", help="Spread the work over a Dask cluster."),
    ] = None,
    details: Details = False,
) -> None:
    """Sync, reproduce the stages with DVC, and gate. Never edits the root dvc.yaml."""
    from dntest.core.git import has_dvc
    from dntest.pipeline.enforcement import PASS
    from dntest.pipeline.runner import run_spec

    with run_spec(spec, not no_dvc, scheduler) as project:
        if has_dvc() and not no_dvc:
            _warn_about_gate(project)
        raise typer.Exit(_enforce(project, ungated=PASS))


@app.command()
def gate(spec: SpecPath, details: Details = False) -> None:
    """Print the verdict of the current results, and exit by it."""
    from dntest.pipeline.enforcement import CANNOT_RUN, remove_pass_file
    from dntest.pipeline.project import open_project

    remove_pass_file(spec)
    with open_project(spec) as project:
        raise typer.Exit(_enforce(project, ungated=CANNOT_RUN))


def _enforce(project: "Project", ungated: int) -> int:
    from dntest.cli.terminal import show_results
    from dntest.pipeline.enforcement import enforce
    from dntest.pipeline.timings import end_run
    from dntest.reports.next_steps import next_steps

    current, code = enforce(project)
    if (times := end_run(project)) and shows_details():
        log(times, "dim")
    verdict, spec = current.verdict, project.spec
    remarks = []
    if verdict.verdict == "inconclusive" and spec.on_inconclusive == "warn":
        remarks.append("warning: this verdict exits 0, because the spec says `on_inconclusive: warn`.")
    steps = next_steps(project.path.as_posix(), verdict, current.metrics, spec.data.kind != "none")
    if current.is_promoted:
        remarks, steps = [*remarks, "The model has been promoted since, and this is the verdict that admitted it."], []
    show_results(verdict, current.metrics, project.folder, steps, remarks, spec.task)
    return ungated if current.verdict.verdict == "ungated" else code


@app.command(hidden=True, context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def step(spec: SpecPath, phase: str) -> None:
    """Run one stage, for DVC. A stage file of another release, whatever it passes, gets the advice to sync."""
    from dntest.pipeline.dvc.done_stages import mark_done, take_mark

    if take_mark(spec, phase):
        if phase == "report":  # DVC may have skipped some of the others.
            mark_done(spec, ())
        return
    from dntest.pipeline import graph, runner
    from dntest.pipeline.dvc import stages
    from dntest.pipeline.enforcement import remove_pass_file
    from dntest.pipeline.project import open_project

    remove_pass_file(spec)  # Before the spec is read, which may fail.
    with open_project(spec, import_plugins=True) as project:
        stages.require_current(project)
        if phase not in (phases := graph.phases(project)):
            raise DntestError(f"{project.path} has no stage '{phase}'. {suggest(phase, phases)}")
        runner.run_stage(project, phase)
