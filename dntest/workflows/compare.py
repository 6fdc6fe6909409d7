"""`dntest compare`: a verdict on two files, from a spec that exists only in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dntest.comparison import suggestions
from dntest.comparison.experiment import BASELINE
from dntest.comparison.result import Result, require_room
from dntest.core.console import log
from dntest.core.errors import DntestError
from dntest.core.yaml import Document
from dntest.data.config import Dataset
from dntest.evaluation.promotion import Promotion
from dntest.models.config import looks_like_predictions
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.dvc.stages import inline_yaml, to_yaml
from dntest.pipeline.project import Project
from dntest.pipeline.runner import run_phases
from dntest.spec.loading import spec_of
from dntest.tasks import Task
from dntest.tasks.regression import Regression, usual_tolerance
from dntest.workflows.init.inspect import inspect_model
from dntest.workflows.init.recognise import draft_task, likely_tasks
from dntest.workflows.init.template import Sections


def compare_files(new: Path, old: Path, sections: Sections, folder: Path) -> tuple[Result, Task]:
    """Compare two models or two files of predictions, with the gates that `init` would write, and save the result."""
    require_room(folder)
    for path in (new, old):
        if not path.exists():
            raise DntestError(f"{path} does not exist.")
    content: dict[str, Any] = {"version": 1, **sections}
    content["data"] = sections["data"] | {"checks": {"classes": "warn"} | sections["data"].get("checks", {})}
    test = sections["data"]["test"]
    likely = likely_tasks(Dataset.model_validate(test if isinstance(test, dict) else {"path": test}))
    content["task"] = draft_task(likely[0], sections["task"])
    for key, path in (("model", new), ("baseline", old)):
        _describe(content, key, path)

    with _project_in_memory(content) as project:
        artifacts = Artifacts(run_phases(project(), until=graph.DATA))
        test_data, task = artifacts.split("test"), artifacts.spec.task
        content["task"] |= suggestions.suggest_task_settings(task, test_data, artifacts.info.class_names)
        if isinstance(task, Regression) and "tolerance" not in sections["task"]:
            content["task"]["tolerance"] = usual_tolerance(test_data.table["label"])
        content["slices"] = suggestions.suggest_slicers(test_data, task, not artifacts.spec.model.predictions)
        experiment = Artifacts(run_phases(project(), until=graph.PREDICT)).experiment
        suites = {"test": experiment.predictions("test", BASELINE)}
        gates = suggestions.suggest_gates(experiment.task(BASELINE), experiment.info, suites, list(content["slices"]))
        content["gates"] = suggestions.with_a_comparison(gates, task)
        Result.load(run_phases(project()).folder).save(folder)
    return Result.load(folder), experiment.spec.task


def _describe(content: dict[str, Any], key: str, path: Path) -> None:
    """Enter a file under a spec key. How a model is fed is found by trial, unless the user or a promotion says."""
    stated = (
        content[key]
        if key == "model"
        else {**{name: content["model"][name] for name in ("load",) if name in content["model"]}, **content[key]}
    )
    if not stated.get("load") and looks_like_predictions(path):
        content[key] = {"predictions": path.as_posix(), **stated}
        return
    content[key] = model = {"path": path.as_posix(), **stated}
    if "pixels" in stated or content["data"].get("kind") == "texts" or (key == "baseline" and Promotion.of(path)):
        return
    alone = {name: content[name] for name in ("version", "task", "data")} | {"model": model | {"pixels": "0-1"}}
    inspection = inspect_model(spec_of(alone), guess_pixels=True)
    model |= inspection.model_settings
    if key == "model":
        content["task"] |= inspection.task_settings
        content["data"] |= inspection.resizing
    if "pixels" in model:
        log(f"By trial, {path} is fed as {inline_yaml(model['pixels'])}. `--set {key}.pixels=...` states it.", "dim")


@contextmanager
def _project_in_memory(content: dict[str, Any]) -> Iterator[Callable[[], Project]]:
    """Yield a function that returns the project of the content as it is then. All share one temporary cache."""
    with TemporaryDirectory() as cache:

        def project() -> Project:
            written = content | {"output": Path(cache).as_posix()}
            return Project(
                Path("compare.yaml"), Document.parse("compare", to_yaml(written)), spec_of(written), is_saved=False
            )

        yield project
