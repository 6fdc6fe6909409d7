"""Write the first spec, from a template and an inspection of the model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.comparison import suggestions
from dntest.core.errors import DntestError, format_list
from dntest.core.git import has_dvc
from dntest.core.yaml import Document, inline_yaml
from dntest.data.config import path_as_map
from dntest.models.config import looks_like_predictions
from dntest.pipeline import graph
from dntest.pipeline.dvc import root_stage, stages
from dntest.pipeline.project import Project
from dntest.spec.loading import validate
from dntest.spec.schema import Spec
from dntest.tasks import Classification, Regression
from dntest.tasks.annotations import AnnotationTask
from dntest.workflows.draft import drafting
from dntest.workflows.init.inspect import Inspection
from dntest.workflows.init.recognise import draft_task, holds_texts, likely_tasks
from dntest.workflows.init.search import complete
from dntest.workflows.init.trials import plausible

Sections = dict[str, dict[str, Any]]
"""`task`, `model` and `data`, as a spec writes them."""

GATED: dict[str, dict[str, Any]] = {
    "turned": {"method": "rotation", "degrees": 15},
    "shifted": {"method": "translation", "amount": 0.1},
    "noisy": {"method": "noise", "amount": 0.05},
}
GATED_FOR_TEXTS = {"typed": {"method": "typos"}}
ANNOTATED_COUNT = 200
"""Sources of each transform, for the models that are slow and have many labels in each image."""


def with_settings(sections: Sections, settings: Sequence[str]) -> Sections:
    """Return the sections with `--set` options applied. Each is `KEY=VALUE`, with the value in YAML."""
    merged = {name: dict(section) for name, section in sections.items()}
    for setting in settings:
        dotted, equals, value = setting.partition("=")
        section, _, key = dotted.strip().partition(".")
        if not equals or section not in merged or not key:
            others = format_list([f"`{name}`" for name in merged if name != "data"])
            raise DntestError(
                f"--set takes a key under {others} or `data`, as in data.range=0-255, but got '{setting}'."
            )
        for part in reversed(key.split(".")[1:]):
            value = f"{{{part}: {value}}}"
        merged[section][key.split(".")[0]] = Document.parse(f"--set {dotted}", f"value: {value}").content["value"]
    return merged


def write_first_spec(path: Path, sections: Sections) -> tuple[Project, Inspection]:
    """Inspect the model and write its spec. Anything that would stop attaching it raises before a file is written."""
    if path.exists():
        raise DntestError(f"{path} exists, and `dntest init` never overwrites. Name another file with --spec.")
    _require_spec_name(path)
    sections = _with_kinds(sections)
    draft = _draft(path, sections, sections.get("task", {}).get("method"))
    if path.is_relative_to(draft.folder):
        raise DntestError(f"{draft.folder} will hold this spec's results. Name a file outside it with --spec.")
    draft.require_own_folder()
    if has_dvc():
        stages.require_visible(draft)
        root_stage.require_free_name(draft)
    draft.require_files(draft.files)
    stated, failures = sections.get("task", {}).get("method"), []
    for task in [stated] if stated else likely_tasks(draft.spec.data.test):
        try:
            inspection = _inspect(sections, _draft(path, sections, task).spec)
            break
        except DntestError as error:
            failures.append(error)
    else:
        hint = "Give `dntest init` any key of `task`, `model` or `data` as --set KEY=VALUE."
        raise DntestError(f"{failures[0]}\n{hint}") from failures[0]

    project = _project(path, _text(path, sections, inspection))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(project.document.text)
    return project, inspection


def _with_kinds(sections: Sections) -> Sections:
    """State that the model is a file of predictions, or that the data holds texts, where the files show it."""
    model, data = dict(sections["model"]), dict(sections["data"])
    if not model.get("load") and looks_like_predictions(Path(model.get("path", ""))):
        model = {"predictions": model.pop("path"), **model}
    elif "kind" not in data and holds_texts(data["test"]):
        data = {"kind": "texts", **data}
    return sections | {"model": model, "data": data}


def _draft(path: Path, sections: Sections, task: str | None) -> Project:
    """Return a project for checking the files. Until the task is known, it has the default one."""
    own, model = draft_task(task, sections.get("task", {})) if task else "classification", sections["model"]
    placeholder = {} if "predictions" in model or sections["data"].get("kind") == "texts" else {"pixels": "0-1"}
    return _project(path, stages.to_yaml({"version": 1, **sections, "task": own, "model": placeholder | model}))


def _inspect(sections: Sections, spec: Spec) -> Inspection:
    if not isinstance(spec.task, Classification | Regression | AnnotationTask):
        raise DntestError(
            f"`dntest init` cannot choose gates for the task {spec.task.method}. Write the spec yourself."
        )
    task = draft_task(spec.task.method, sections.get("task", {}))
    with drafting({"version": 1, **sections, "task": task}) as draft:
        found = complete(draft, "model", has_tolerance="tolerance" in sections.get("task", {}))
        inspection = Inspection.of(draft.run(graph.PREDICT, generators=_transforms(spec)), found)
    if inspection.at_chance:
        best = inspection.on_test_data
        scaled = f", scaled as {plausible(found.trials)[0].name}" if "pixels" in found.model else ""
        reached = (
            f"at best {best.accuracy:.1%} right"
            if inspection.info.classes or isinstance(spec.task, Regression)
            else f"its {spec.task.main_metric} is at best {best.score:.1%}"
        )
        others = ", `model.pixels` and `model.aspect`" * (spec.data.kind == "images" and not spec.model.predictions)
        raise DntestError(
            f"the model is no better than guessing: {reached}{scaled}. "
            f"No spec was written. Check the order of `model.classes`{others}."
        )
    return inspection


def _transforms(spec: Spec) -> dict[str, dict[str, Any]]:
    """Return the generators whose suites the first gates read."""
    if spec.model.predictions or spec.data.kind == "texts":
        return {} if spec.model.predictions else GATED_FOR_TEXTS
    # Moving an image may change a regression's true value, as it does a steering angle.
    names = ["noisy"] if isinstance(spec.task, Regression) else GATED
    return {
        name: GATED[name] | ({"count": ANNOTATED_COUNT} if isinstance(spec.task, AnnotationTask) else {})
        for name in names
    }


def _require_spec_name(path: Path) -> None:
    """Raise if DVC reserves this name, or would not parse a file with this suffix as YAML."""
    if re.search(r"(?i)(^|/)(dvc\.yaml|dvc\.lock|\.(dvc|git)(ignore|/.*))$|\.(dvc|json|toml|py)$", path.as_posix()):
        raise DntestError(f"DVC would not read {path} as a spec. Name a file such as specs/model.yaml with --spec.")


def _project(path: Path, text: str) -> Project:
    document = Document.parse(path.as_posix(), text)
    return Project(path, document, validate(document))


def _text(path: Path, sections: Sections, inspection: Inspection) -> str:
    task, test, info, tested = inspection.task, inspection.test, inspection.info, inspection.spec.model.path
    is_annotated = isinstance(task, AnnotationTask)
    settings = (
        inspection.found.task
        | suggestions.suggest_task_settings(task, test, info.class_names)
        | sections.get("task", {})
    )
    slicers = suggestions.suggest_slicers(test, task, has_embedding=inspection.model is not None)
    gated = task.model_copy(update={"positive": settings["positive"]}) if "positive" in settings else task
    gates = suggestions.suggest_gates(gated.for_model(info.class_names), info, inspection.suites, list(slicers))
    if not tested:  # Nothing can be promoted, so there will be no baseline.
        keys = ("suite", "metric", "min", "class_min", "classes")
        gates = {name: {key: gate[key] for key in keys if key in gate} for name, gate in gates.items() if "min" in gate}
    has_every_class = set(task.target_format.classes_in(test.labels)) >= set(range(len(info.class_names)))
    formats = {
        split: path_as_map(sections["data"][split]) | {"format": dataset.format_as(split, may_have_masks=is_annotated)}
        for split, dataset in inspection.spec.data.splits.items()
    }
    checks = {} if has_every_class or "checks" in sections["data"] else {"checks": {"classes": "warn"}}
    columns = {} if "show" in sections["data"] else inspection.shown_columns
    shown = {"show": [name for name, is_shown in columns.items() if is_shown]} if columns else {}
    suffix = Path(tested).suffix if tested and not Path(tested).is_dir() else ""
    baseline, anchor = (Path("baselines", path.stem + end + suffix) for end in ("", "-anchor"))
    environment = Environment(
        loader=PackageLoader("dntest.workflows.init", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["yaml"] = inline_yaml
    return environment.get_template("first.yaml.jinja").render(
        model=sections["model"] | inspection.found.model,
        data=sections["data"] | formats | inspection.found.data | checks | shown,
        guessed=inspection.found.model,
        task={"method": task.method} | settings if settings or is_annotated else {},
        prioritizer="least_confidence" if task.meets(["confidence"]) else None,
        explainer="word_occlusion" if info.form.kind == "texts" else "gradcam" if inspection.cam_layer else "occlusion",
        explained=4 if is_annotated else 20,
        baseline=tested and _unused(baseline).as_posix(),
        anchor=any("max_drop" in gate for gate in gates.values()) and _unused(anchor).as_posix(),
        transforms=_transforms(inspection.spec),
        slicers=slicers,
        gates=gates,
        inspection=inspection,
    )


def _unused(path: Path) -> Path:
    """Return a variant of the path that does not exist yet, so that no existing file becomes the baseline."""
    return _unused(path.with_stem(f"{path.stem}-promoted")) if path.exists() else path
