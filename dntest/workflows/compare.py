"""`dntest compare`: a verdict on two files, from a spec that exists only in memory."""

from pathlib import Path
from typing import Any

from dntest.comparison import suggestions
from dntest.comparison.experiment import BASELINE
from dntest.comparison.result import Result, require_room
from dntest.core.console import log
from dntest.core.errors import DntestError
from dntest.core.yaml import inline_yaml
from dntest.data.config import Dataset
from dntest.evaluation.promotion import Promotion
from dntest.models.config import FEEDING_KEYS, looks_like_predictions
from dntest.pipeline import graph
from dntest.tasks import Task
from dntest.workflows.draft import Draft, drafting
from dntest.workflows.init.recognise import draft_task, holds_texts, likely_tasks
from dntest.workflows.init.search import complete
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
    keys = {"load", "classes", *FEEDING_KEYS - sections["data"].keys()}
    is_described = Promotion.of(old) or (looks_like_predictions(old) and "load" not in sections["model"])
    shared = {key: value for key, value in sections["model"].items() if key in keys and not is_described}
    for key, path, stated in (("model", new, sections["model"]), ("baseline", old, shared | sections["baseline"])):
        is_stored = not stated.get("load") and looks_like_predictions(path)
        content[key] = {"predictions" if is_stored else "path": path.as_posix(), **stated}
    if "path" in content["model"] and "kind" not in content["data"] and holds_texts(test):
        content["data"]["kind"] = "texts"

    with drafting(content) as draft:
        _find_feeding(draft, has_tolerance="tolerance" in sections["task"])
        artifacts = draft.run(graph.DATA)
        test_data, task = artifacts.split("test"), artifacts.spec.task
        content["task"] |= suggestions.suggest_task_settings(task, test_data, artifacts.info.class_names)
        content["slices"] = suggestions.suggest_slicers(test_data, task, not artifacts.spec.model.predictions)
        experiment = draft.run(graph.PREDICT).experiment
        suites = {"test": experiment.predictions("test", BASELINE)}
        gates = suggestions.suggest_gates(experiment.task(BASELINE), experiment.info, suites, list(content["slices"]))
        content["gates"] = suggestions.with_a_comparison(gates, task)
        Result.load(draft.run(graph.REPORT).project.folder).save(folder)
    return Result.load(folder), experiment.spec.task


def _find_feeding(draft: Draft, has_tolerance: bool) -> None:
    """Find by trial how each model is fed, unless the user or a promotion record says."""
    for key in ("model", "baseline"):
        written = draft.content[key]
        if key == "baseline" and ("predictions" in written or Promotion.of(written["path"])):
            continue
        if found := complete(draft, key, has_tolerance).model:
            log(
                f"By trial, {written['path']} is fed with {inline_yaml(found)}. `--set {key}.KEY=...` states that.",
                "dim",
            )
        if key == "baseline":  # It was tried alone, so it borrows nothing.
            borrowed = FEEDING_KEYS & (draft.content["model"].keys() - draft.content["data"].keys())
            draft.content[key] = dict.fromkeys(sorted(borrowed)) | draft.content[key]
