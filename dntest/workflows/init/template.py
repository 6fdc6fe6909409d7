"""Write the first spec, from a template and an inspection of the model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.comparison import suggestions
from dntest.core.errors import DntestError, format_list
from dntest.core.yaml import Document
from dntest.data.config import path_as_map
from dntest.methods.generators import GENERATORS
from dntest.methods.generators.base import Generator
from dntest.models.config import looks_like_predictions
from dntest.pipeline.dvc import commands, root_stage, stages
from dntest.pipeline.project import Project
from dntest.spec.loading import validate
from dntest.spec.schema import Spec
from dntest.tasks import Classification, Regression
from dntest.tasks.annotations import AnnotationTask
from dntest.workflows.init.inspect import Inspection, inspect_model
from dntest.workflows.init.recognise import draft_task, likely_tasks

Sections = dict[str, dict[str, Any]]
"""`task`, `model` and `data`, as a spec writes them."""

GATED: dict[str, dict[str, Any]] = {
    "turned": {"method": "rotation", "degrees": 15},
    "shifted": {"method": "translation", "amount": 0.1},
    "noisy": {"method": "noise", "amount": 0.05},
}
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
    if not sections["model"].get("load") and looks_like_predictions(Path(sections["model"].get("path", ""))):
        raise DntestError(
            "`dntest init` needs a model, and this looks like a file of predictions. Compare two of those with "
            "`dntest compare`, or give one in a spec as `model: {predictions: FILE}`. For a model, set `model.load`."
        )
    draft = _draft(path, sections, sections.get("task", {}).get("method"))
    if path.is_relative_to(draft.folder):
        raise DntestError(f"{draft.folder} will hold this spec's results. Name a file outside it with --spec.")
    draft.require_own_folder()
    if commands.has_dvc():
        stages.require_visible(draft)
        root_stage.require_free_name(draft)
    draft.require_files(draft.files)
    stated, failures = sections.get("task", {}).get("method"), []
    for task in [stated] if stated else likely_tasks(draft.spec.data.test):
        try:
            inspection = _inspect(_draft(path, sections, task).spec, sections)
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


def _draft(path: Path, sections: Sections, task: str | None) -> Project:
    """Return a project for inspecting. Until the task is known, it has the default one."""
    if sections["data"].get("kind") == "texts":
        raise DntestError(
            "`dntest init` is for images. For texts, write the spec by hand: the manual's page "
            '"Connect your model and data" has an example.'
        )
    own = draft_task(task, sections.get("task", {})) if task else "classification"
    return _project(
        path, stages.to_yaml({"version": 1, **sections, "task": own, "model": {"pixels": "0-1"} | sections["model"]})
    )


def _inspect(spec: Spec, sections: Sections) -> Inspection:
    if not isinstance(spec.task, Classification | Regression | AnnotationTask):
        raise DntestError(
            f"`dntest init` cannot choose gates for the task {spec.task.method}. Write the spec yourself."
        )
    lacks_tolerance = isinstance(spec.task, Regression) and "tolerance" not in sections.get("task", {})
    inspection = inspect_model(spec, "pixels" not in sections["model"], lacks_tolerance)
    if inspection.at_chance:
        best = inspection.plausible[0]
        reached = (
            f"at best {best.accuracy:.1%} right"
            if inspection.info.classes or isinstance(spec.task, Regression)
            else f"its {spec.task.main_metric} is at best {best.score:.1%}"
        )
        raise DntestError(
            f"the model is no better than guessing: {reached}, scaled as {best.name}. "
            "No spec was written. Check `model.pixels`, the order of `model.classes`, and `data.aspect`."
        )
    return inspection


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
        inspection.task_settings
        | suggestions.suggest_task_settings(task, test, info.class_names)
        | sections.get("task", {})
    )
    # Moving an image may change a regression's true value, as it does a steering angle.
    names = ["noisy"] if isinstance(task, Regression) else GATED
    transforms = {name: GATED[name] | ({"count": ANNOTATED_COUNT} if is_annotated else {}) for name in names}
    suites = {name: inspection.on_generated(name, _generator(written)) for name, written in transforms.items()}
    slicers = suggestions.suggest_slicers(test, task, has_embedding=True)
    gated = task.model_copy(update={"positive": settings["positive"]}) if "positive" in settings else task
    gates = suggestions.suggest_gates(
        gated.for_model(info.class_names), info, {"test": inspection.on_test} | suites, list(slicers)
    )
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
    environment.filters["yaml"] = stages.inline_yaml
    return environment.get_template("first.yaml.jinja").render(
        model=sections["model"] | inspection.model_settings,
        data=sections["data"] | formats | inspection.resizing | checks | shown,
        guessed=inspection.is_guessed,
        task={"method": task.method} | settings if settings or is_annotated else {},
        prioritizer="least_confidence" if is_annotated else "dissent",
        explained=4 if is_annotated else 20,
        baseline=tested and _unused(baseline).as_posix(),
        anchor=any("max_drop" in gate for gate in gates.values()) and _unused(anchor).as_posix(),
        transforms=transforms,
        slicers=slicers,
        gates=gates,
        inspection=inspection,
    )


def _generator(written: Mapping[str, Any]) -> Generator:
    generator = GENERATORS[written["method"]].model_validate(written)
    assert isinstance(generator, Generator)
    return generator


def _unused(path: Path) -> Path:
    """Return a variant of the path that does not exist yet, so that no existing file becomes the baseline."""
    return _unused(path.with_stem(f"{path.stem}-promoted")) if path.exists() else path
