"""Write the first spec, from a template and an inspection of the model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from dntest.core.errors import DntestError
from dntest.data.metadata import GROUP, metadata_columns
from dntest.methods.context import Context
from dntest.methods.generators import GENERATORS
from dntest.methods.generators.base import Generator
from dntest.methods.slicers.base import MIN_SIZE, SliceData
from dntest.methods.slicers.column import Column
from dntest.pipeline.dvc import commands, root_stage, stages
from dntest.pipeline.project import Project
from dntest.spec.loading import validate
from dntest.spec.yaml import Document
from dntest.workflows.init.gates import first_gates, positive_class, slice_gate
from dntest.workflows.init.inspect import Inspection, inspect_model

Sections = dict[str, dict[str, Any]]
"""`model` and `data`, as a spec writes them."""

GATED: dict[str, dict[str, Any]] = {
    "turned": {"method": "rotation", "degrees": 15},
    "shifted": {"method": "translation", "amount": 0.1},
    "noisy": {"method": "noise", "amount": 0.05},
}
MIN_CASES_TO_SLICE = 100


def with_settings(sections: Sections, settings: Sequence[str]) -> Sections:
    """Return the sections with `--set` options applied. Each is `KEY=VALUE`, with the value in YAML."""
    merged = {name: dict(section) for name, section in sections.items()}
    for setting in settings:
        dotted, equals, value = setting.partition("=")
        section, _, key = dotted.strip().partition(".")
        if not equals or section not in merged or not key:
            raise DntestError(
                f"--set takes a key under `model` or `data`, as in data.range=0-255, but got '{setting}'."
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
    draft = _project(path, stages.to_yaml({"version": 1, **sections, "model": {"pixels": "0-1"} | sections["model"]}))
    if path.is_relative_to(draft.folder):
        raise DntestError(f"{draft.folder} will hold this spec's results. Name a file outside it with --spec.")
    draft.require_own_folder()
    if commands.has_dvc():
        stages.require_visible(draft)
        root_stage.require_free_name(draft)
    draft.require_files(draft.files)
    try:
        inspection = inspect_model(draft.spec, guess_pixels="pixels" not in sections["model"])
        if inspection.at_chance:
            best = inspection.plausible[0]
            raise DntestError(
                f"the model is no better than guessing: at best {best.accuracy:.1%} right, scaled as {best.name}. "
                "No spec was written. Check `model.pixels`, the order of `model.classes`, and `data.aspect`."
            )
    except DntestError as error:
        raise DntestError(f"{error}\nGive `dntest init` any key of `model` or `data` as --set KEY=VALUE.") from error

    project = _project(path, _text(path, sections, inspection))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(project.document.text)
    return project, inspection


def _require_spec_name(path: Path) -> None:
    """Raise if DVC reserves this name, or would not parse a file with this suffix as YAML."""
    if re.search(r"(?i)(^|/)(dvc\.yaml|dvc\.lock|\.(dvc|git)(ignore|/.*))$|\.(dvc|json|toml|py)$", path.as_posix()):
        raise DntestError(f"DVC would not read {path} as a spec. Name a file such as specs/model.yaml with --spec.")


def _project(path: Path, text: str) -> Project:
    document = Document.parse(path.as_posix(), text)
    return Project(path, document, validate(document))


def _text(path: Path, sections: Sections, inspection: Inspection) -> str:
    guessed = "pixels" not in sections["model"] and not inspection.model.network.published.pixels
    model = sections["model"] | ({"pixels": inspection.plausible[0].pixels} if guessed else {})
    if inspection.reordered:
        model["classes"] = inspection.info.classes
    suites = {name: inspection.outcomes(name, _generator(written)) for name, written in GATED.items()}
    classes, tested = inspection.info.classes or [], inspection.spec.model.path
    gates = first_gates({"test": inspection.test_outcomes} | suites, len(classes))
    slicers = _slicers(inspection)
    if (
        anywhere := slice_gate(gates.get("clean", {}), list(slicers), inspection.test_outcomes.groups)
        if slicers
        else {}
    ):
        gates["anywhere"] = anywhere
    if not tested:  # Nothing can be promoted, so there will be no baseline.
        keys = ("suite", "metric", "min")
        gates = {name: {key: gate[key] for key in keys} for name, gate in gates.items() if "min" in gate}
    positive = positive_class(inspection.test.labels, len(classes))
    checks = {} if inspection.class_counts.all() or "checks" in sections["data"] else {"checks": {"classes": "warn"}}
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
        data=sections["data"] | inspection.resizing | checks,
        guessed=guessed,
        positive=None if positive is None else classes[positive],
        baseline=tested and _unused(baseline).as_posix(),
        anchor=any("max_drop" in gate for gate in gates.values()) and _unused(anchor).as_posix(),
        transforms=GATED,
        slicers=slicers,
        gates=gates,
        inspection=inspection,
    )


def _slicers(inspection: Inspection) -> dict[str, dict[str, str]]:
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
