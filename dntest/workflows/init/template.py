"""Write the first spec, from a template and an inspection of the model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.core.errors import DntestError
from dntest.core.yaml import Document
from dntest.data.metadata import GROUP, metadata_columns
from dntest.methods.context import Context
from dntest.methods.generators import GENERATORS
from dntest.methods.generators.base import Generator
from dntest.methods.slicers.base import MIN_SIZE, SliceData
from dntest.methods.slicers.column import Column
from dntest.pipeline.dvc import commands, root_stage, stages
from dntest.pipeline.project import Project
from dntest.spec.loading import validate
from dntest.spec.schema import Spec
from dntest.tasks import Classification
from dntest.tasks.annotations import AnnotationTask
from dntest.workflows.init.annotated import AnnotatedInspection, inspect_annotated
from dntest.workflows.init.gates import first_gates, positive_class, slice_gate
from dntest.workflows.init.inspect import Inspected, groups_of, inspect_model
from dntest.workflows.init.metric_gates import metric_gates
from dntest.workflows.init.recognise import likely_tasks

Sections = dict[str, dict[str, Any]]
"""`task`, `model` and `data`, as a spec writes them."""

GATED: dict[str, dict[str, Any]] = {
    "turned": {"method": "rotation", "degrees": 15},
    "shifted": {"method": "translation", "amount": 0.1},
    "noisy": {"method": "noise", "amount": 0.05},
}
MIN_CASES_TO_SLICE = 100
ANNOTATED_COUNT = 200
"""Sources of each transform, for the models that are slow and have many labels in each image."""


def with_settings(sections: Sections, settings: Sequence[str]) -> Sections:
    """Return the sections with `--set` options applied. Each is `KEY=VALUE`, with the value in YAML."""
    merged = {name: dict(section) for name, section in sections.items()}
    for setting in settings:
        dotted, equals, value = setting.partition("=")
        section, _, key = dotted.strip().partition(".")
        if not equals or section not in merged or not key:
            raise DntestError(
                f"--set takes a key under `task`, `model` or `data`, as in data.range=0-255, but got '{setting}'."
            )
        for part in reversed(key.split(".")[1:]):
            value = f"{{{part}: {value}}}"
        merged[section][key.split(".")[0]] = Document.parse(f"--set {dotted}", f"value: {value}").content["value"]
    return merged


def write_first_spec(path: Path, sections: Sections) -> tuple[Project, Inspected, dict[str, float]]:
    """Inspect the model and write its spec. Anything that would stop attaching it raises before a file is written.

    The last result holds the metrics of a task other than classification, on the test data.
    """
    if path.exists():
        raise DntestError(f"{path} exists, and `dntest init` never overwrites. Name another file with --spec.")
    _require_spec_name(path)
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
            inspection, choices = _choose(_draft(path, sections, task).spec, sections)
            break
        except DntestError as error:
            failures.append(error)
    else:
        hint = "Give `dntest init` any key of `task`, `model` or `data` as --set KEY=VALUE."
        raise DntestError(f"{failures[0]}\n{hint}") from failures[0]

    project = _project(path, _text(path, sections, inspection, choices))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(project.document.text)
    return project, inspection, choices.values


def _draft(path: Path, sections: Sections, task: str | None) -> Project:
    """Return a project for inspecting. Until the task is known, it has the default one."""
    if sections["data"].get("kind") == "texts" or sections.get("task", {}).get("method") == "regression":
        raise DntestError(
            "`dntest init` takes neither texts nor a regression. Write the spec by hand: the manual's page "
            '"Connect your model and data" has an example of each.'
        )
    own = {"method": task} | sections.get("task", {}) if task else "classification"
    return _project(
        path, stages.to_yaml({"version": 1, **sections, "task": own, "model": {"pixels": "0-1"} | sections["model"]})
    )


class Choices(NamedTuple):
    """The parts of a first spec that depend on the task."""

    task: dict[str, Any]
    pixels: Any
    transforms: Mapping[str, dict[str, Any]]
    gates: dict[str, dict[str, Any]]
    slice_limits: Mapping[str, Any]
    """The limits from which those of the gate on slices follow."""
    has_every_class: bool
    prioritizer: str = "dissent"
    explained: int = 20
    values: dict[str, float] = {}  # noqa: RUF012 - A named tuple's default.


def _choose(spec: Spec, sections: Sections) -> tuple[Inspected, Choices]:
    guess_pixels, stated = "pixels" not in sections["model"], sections.get("task", {})
    if isinstance(spec.task, AnnotationTask):
        return (annotated := inspect_annotated(spec, guess_pixels)), _for_annotations(annotated, stated)
    if not isinstance(spec.task, Classification):
        raise DntestError(
            f"`dntest init` cannot choose gates for the task {spec.task.method}. Write the spec yourself."
        )
    inspection = inspect_model(spec, guess_pixels)
    best, classes = inspection.plausible[0], inspection.info.class_names
    if inspection.at_chance:
        raise DntestError(
            f"the model is no better than guessing: at best {best.accuracy:.1%} right, scaled as {best.name}. "
            "No spec was written. Check `model.pixels`, the order of `model.classes`, and `data.aspect`."
        )
    suites = {name: inspection.outcomes(name, _generator(written)) for name, written in GATED.items()}
    gates = first_gates({"test": inspection.test_outcomes} | suites, len(classes))
    positive = positive_class(inspection.test.labels, len(classes))
    task = ({} if positive is None else {"positive": classes[positive]}) | stated
    task = {"method": "classification"} | task if task else {}
    return inspection, Choices(
        task, best.pixels, GATED, gates, gates.get("clean", {}), bool(inspection.class_counts.all())
    )


def _for_annotations(inspection: AnnotatedInspection, stated: Mapping[str, Any]) -> Choices:
    task, classes = inspection.task, inspection.info.class_names
    transforms = {name: written | {"count": ANNOTATED_COUNT} for name, written in GATED.items()}
    suites = {"test": (test := inspection.statistics())}
    suites |= {name: inspection.statistics(name, _generator(written)) for name, written in transforms.items()}
    return Choices(
        task={"method": task.method, **inspection.task_settings, **stated},
        pixels=inspection.pixels,
        transforms=transforms,
        gates=metric_gates(suites, task, classes),
        slice_limits=test.limits(task.case_metric),
        has_every_class=set(task.classes_in(inspection.test.labels)) >= set(range(len(classes))),
        prioritizer="least_confidence",
        explained=4,
        values={name: value for name in test.metrics if (value := test.value(name)) is not None},
    )


def _require_spec_name(path: Path) -> None:
    """Raise if DVC reserves this name, or would not parse a file with this suffix as YAML."""
    if re.search(r"(?i)(^|/)(dvc\.yaml|dvc\.lock|\.(dvc|git)(ignore|/.*))$|\.(dvc|json|toml|py)$", path.as_posix()):
        raise DntestError(f"DVC would not read {path} as a spec. Name a file such as specs/model.yaml with --spec.")


def _project(path: Path, text: str) -> Project:
    document = Document.parse(path.as_posix(), text)
    return Project(path, document, validate(document))


def _text(path: Path, sections: Sections, inspection: Inspected, choices: Choices) -> str:
    guessed = "pixels" not in sections["model"] and not inspection.model.network.published.pixels
    model = sections["model"] | ({"pixels": choices.pixels} if guessed else {})
    if inspection.reordered:
        model["classes"] = inspection.info.class_names

    tested, gates, slicers = inspection.spec.model.path, dict(choices.gates), _slicers(inspection)
    groups, metric = groups_of(inspection.test), inspection.spec.task.case_metric
    if slicers and (anywhere := slice_gate(choices.slice_limits, list(slicers), groups, metric)):
        gates["anywhere"] = anywhere
    if not tested:  # Nothing can be promoted, so there will be no baseline.
        keys = ("suite", "metric", "min", "class_min", "classes")
        gates = {name: {key: gate[key] for key in keys if key in gate} for name, gate in gates.items() if "min" in gate}
    checks = {} if choices.has_every_class or "checks" in sections["data"] else {"checks": {"classes": "warn"}}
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
        model=model,
        data=sections["data"] | inspection.resizing | checks | shown,
        guessed=guessed,
        task=choices.task,
        prioritizer=choices.prioritizer,
        explained=choices.explained,
        baseline=tested and _unused(baseline).as_posix(),
        anchor=any("max_drop" in gate for gate in gates.values()) and _unused(anchor).as_posix(),
        transforms=choices.transforms,
        slicers=slicers,
        gates=gates,
        inspection=inspection,
    )


def _slicers(inspection: Inspected) -> dict[str, dict[str, str]]:
    """Return the slicers that have something to propose on this test data."""
    table = inspection.test.table.drop_duplicates("case")
    if len(table) < MIN_CASES_TO_SLICE:
        return {}
    data = SliceData(np.zeros(len(table)), metadata_columns(table), table[[]], np.empty((len(table), 0)))
    groups, context = pd.factorize(table[GROUP])[0], Context(inspection.spec.task, inspection.info.form, 0)
    by_column = Column(pairs=False).slices(data, context) if len(data.metadata.columns) else ()
    has_columns = any(MIN_SIZE <= len(one.rows) < len(table) and np.ptp(groups[one.rows]) for one in by_column)
    methods = {"columns": "column"} if has_columns else {}
    return {name: {"method": one} for name, one in (methods | {"looks": "properties", "similar": "embedding"}).items()}


def _generator(written: Mapping[str, Any]) -> Generator:
    generator = GENERATORS[written["method"]].model_validate(written)
    assert isinstance(generator, Generator)
    return generator


def _unused(path: Path) -> Path:
    """Return a variant of the path that does not exist yet, so that no existing file becomes the baseline."""
    return _unused(path.with_stem(f"{path.stem}-promoted")) if path.exists() else path
