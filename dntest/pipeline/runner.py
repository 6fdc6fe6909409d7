"""Running steps: in this process, or through DVC."""

import time
from importlib import import_module

from dntest.errors import DntestError
from dntest.pipeline import stages, tools
from dntest.pipeline.graph import Step, steps
from dntest.pipeline.locking import alone
from dntest.pipeline.project import Project
from dntest.pipeline.receipts import RECEIPT, receipt
from dntest.pipeline.results import PASSED, claim_folder, publish
from dntest.progress import say
from dntest.records import remove, staged


def run_step(project: Project, step: Step) -> None:
    module, _, function = step.action.partition(".")
    action = getattr(import_module(f"dntest.pipeline.steps.{module}"), function)
    folder = project.stage_folder(step.name)
    read = receipt(project, step)
    with alone(project, "step"):
        for leftover in folder.parent.glob(f".{folder.name}.*.draft"):  # Of a step that was killed.
            remove(leftover)
        with staged(folder) as draft:
            draft.mkdir()
            action(project, draft, *step.arguments)
            read.write(draft / RECEIPT)
        if step.name == "report":
            publish(folder, project)
            remove(folder)


def run_all(project: Project) -> None:
    remove(project.folder / PASSED)
    project.require_files(project.files)
    claim_folder(project)
    to_run = steps(project)
    for number, step in enumerate(to_run, start=1):
        started = time.monotonic()
        run_step(project, step)
        say(f"[{number}/{len(to_run)}] {step.name} ({time.monotonic() - started:.1f} s)", style="dim")


def reproduce(project: Project) -> None:
    """DVC also runs whichever of the user's own stages make the model and the data."""
    tools.require_dvc()
    stages.sync(project)
    remove(project.folder / PASSED)
    if not tools.dvc("repro", f"{stages.stage_file(project).as_posix()}:report"):
        project.require_files(project.files)
        raise DntestError("a stage could not run, so there is no verdict. Its message is above.")
