"""Checks that a model fits the data and the spec's methods. They need only a few inputs, and so can come first."""

from functools import partial

import numpy as np

from dntest.comparison.loaded_model import depends_on_batch, sample
from dntest.core.arrays import flatten
from dntest.core.errors import DntestError, error_context, format_list
from dntest.data.check_config import Check, Severity
from dntest.data.info import DatasetInfo
from dntest.data.labels import find_class
from dntest.data.metadata import metadata_columns, require_matches
from dntest.data.privacy import Disclosure
from dntest.data.scan import DatasetSource
from dntest.data.suite import Suite
from dntest.methods.generators.base import Generator, GradientAttack
from dntest.models.model import Model
from dntest.spec.schema import SECTIONS, Spec
from dntest.tasks import Task

GRADIENT_SAMPLE = 64


def require_capabilities(spec: Spec, key: str, model: Model) -> None:
    """Raise if a model cannot serve the method under this key, and name the methods of its section that it can."""
    try:
        model.require(spec.method(key).all_needs)
    except DntestError as error:
        if model.meets(spec.method(key).all_needs):  # The backend could, but not this particular model.
            raise
        section = key.partition(".")[0]
        usable = [
            name
            for name, method in SECTIONS[section].items()
            if spec.data.kind in method.takes and model.meets(method.needs) and spec.task.meets(method.needs)
        ]
        can_replay = isinstance(spec.method(key), GradientAttack) and spec.baseline
        replay = " If the other model has them, set `against` to that one." if can_replay else ""
        others = f"These {section} work with it: {format_list(usable, limit=30)}." if usable else "Remove it."
        raise DntestError(f"{error} {others}{replay}") from error


def require_known_metadata(spec: Spec, test: Suite) -> None:
    """Raise if a gate on the test data or on a suite made from it, or a slicer names an unknown column or value."""
    for name, gate in spec.gates.items():
        if gate.where and (gate.suite == "test" or isinstance(spec.generators[gate.suite], Generator)):
            with error_context(f"gates.{name}.where"):
                require_matches(test.table, gate.where, Disclosure.of(test.table, spec.data).shows)
    for name in spec.slicers_of("test"):
        with error_context(f"slices.{name}"):
            spec.slices[name].check_metadata(list(metadata_columns(test.table)))


def class_check(
    test: Suite, info: DatasetInfo, task: Task, origin: DatasetSource, severity: Severity
) -> dict[str, Check]:
    """Check that the test split has every class of the model. The data checks know only the classes in the data."""
    present, wanted = set(task.target_format.classes_in(test.labelled().labels)), set(range(len(info.class_names)))
    if task.may_have_unused_classes and origin.class_folders:
        indexes = {name: index for index, name in enumerate(info.class_names)}
        wanted &= {
            indexes[name] if name in indexes else find_class(name, info.class_names) for name in origin.class_folders
        }
    if not (absent := [info.class_names[index] for index in sorted(wanted - present)]):
        return {}
    reason = f"the test split has no input of class {format_list(absent)}; `data.checks.classes: warn` allows that"
    return {"data:test_classes": Check(verdict=severity, reason=reason)}


def output_checks(model: Model, key: str, test: Suite, task: Task) -> dict[str, Check]:
    rows = test.evenly_spaced_rows(min(GRADIENT_SAMPLE, test.form.batch_size))
    inputs, labels = test.read(rows), test.labels[rows]
    task.predictions(outputs := model.predict(inputs))  # Raises on outputs of the wrong width.
    if np.allclose(outputs, model.predict(inputs), rtol=1e-4, atol=1e-5, equal_nan=True):
        checks = {f"{key}:repeatable": Check(verdict="pass", reason="the same input gives the same output")}
        if depends_on_batch(model, sample(test), task):
            reason = (
                "an input's outputs depend on the rest of its batch, so predictions are made one input at a time. Does "
                "the model pad texts without a mask, or use the statistics of its batch?"
            )
            checks[f"{key}:batch"] = Check(verdict="warn", reason=reason)
    else:
        reason = "the model is random at inference, so results do not repeat. Is a layer called with training=True?"
        checks = {f"{key}:repeatable": Check(verdict="warn", reason=reason)}

    if model.has_gradients:
        gradient = model.gradient(inputs, partial(task.gradients.worsening, labels=labels)).gradient
        no_gradient = ~flatten(np.nan_to_num(gradient)).any(axis=1)
        reason = f"{no_gradient.sum()} of {len(rows)} sampled inputs have a zero gradient"
        checks[f"{key}:gradients"] = Check(
            verdict="warn" if no_gradient.any() else "pass",
            reason=f"{reason}, so attacks cannot judge them" if no_gradient.any() else reason,
            observed=no_gradient.mean(),
            files=test.table["file"].iloc[rows[no_gradient]].tolist(),
        )
    return checks
