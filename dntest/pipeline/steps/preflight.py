"""Check that the models fit the data and support every method in the spec, before any costly step starts."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.core.arrays import flatten
from dntest.core.errors import DntestError, error_context, format_list
from dntest.data.check_config import Check, Checks, Severity, Split
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes, class_names, find_class, numbers_are_indexes
from dntest.data.metadata import metadata_columns, require_matches
from dntest.data.modality import Modality
from dntest.data.privacy import Disclosure
from dntest.data.scan import DatasetSource
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import open_dataset, read_scan
from dntest.data.texts import TextModality
from dntest.methods.generators.base import Generator, GradientAttack
from dntest.models.backend import Backend
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.models.preprocessing import image_shape
from dntest.pipeline import graph
from dntest.pipeline.artifacts import depends_on_batch, load_model, match_classes, sample
from dntest.pipeline.digests import digest_files
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.project import BASELINE, TESTED, Project, Promotion, model_key
from dntest.pipeline.separation import require_separate_models
from dntest.pipeline.steps.baseline_checks import scaling_check, separation_check
from dntest.pipeline.steps.uncertainty import check_uncertainty_sources
from dntest.spec.schema import SECTIONS, Spec
from dntest.tasks import Task

Scanned = tuple[DatasetSource, pd.DataFrame]

GRADIENT_SAMPLE = 64


def preflight(project: Project, folder: Path) -> None:
    spec, stated = project.spec, project.spec.data.model_fields_set
    splits = {split: read_scan(graph.split_folder(project, split)) for split in spec.data.splits}
    require_separate_models(project)
    with error_context(f"model ({spec.model.name})"), files_read() as models_files:
        info, tested = infer_dataset_info(open_backend(spec.model), spec, splits)
    task = spec.task.for_model(info.class_names)
    for split, (origin, table) in splits.items():
        with error_context(f"data.{split}"):
            check_input_shape(origin, info.form)
            open_dataset(origin, table, info, task)
    test = open_dataset(*splits["test"], info, task)
    _require_promoted_files(project)
    _require_known_metadata(project, test)

    checks = _class_check(test, info, task, splits["test"][0], spec.data.checks.classes)
    for role, settings in project.models.items():
        name = f"{(key := model_key(role))} ({settings.name})"
        with error_context(name):
            with files_read() as own_files:
                model = (
                    tested
                    if role == TESTED
                    else load_model(settings, info, sample(test), spec.task, project.has_record(key))
                )
            checks |= _resizing_check(model, key, info.form, stated) | _processor_check(model, key, stated)
            _require_same_loader(model, info.form, splits["test"][0])
            if role in (TESTED, BASELINE):
                checks |= _model_checks(model, key, test.labelled(), task)
        for key, method in spec.methods():
            if method.reads_model and role in project.roles_that_run(key):
                with error_context(f"{key}, on the {name}"):
                    _require_capabilities(spec, key, model)
                    method.check(model)
        if role == BASELINE:
            checks |= separation_check(project, tested, model, test, {TESTED: models_files, BASELINE: own_files})
            checks |= scaling_check(project, model, test.labelled(), task)
    check_uncertainty_sources(project, tested, info, sample(test))
    if spec.repair:
        with error_context("repair"):
            tested.require(["training"])

    info.write(folder / "info.json")
    Checks(checks=checks).write(folder / "checks.json")


def infer_dataset_info(backend: Backend, spec: Spec, splits: Mapping[Split, Scanned]) -> tuple[DatasetInfo, Model]:
    (origin, table), settings, task = splits["test"], spec.model, spec.task
    form = _infer_modality(backend, origin, spec.data.model_fields_set)
    unlabelled = open_dataset(origin, table.assign(label=pd.NA), DatasetInfo(form=form))
    model = Model(backend, settings, form, sample(unlabelled), task)
    if not task.meets(["classes"]):
        return DatasetInfo(form=form, structure_classes=_structure_classes(model, spec, splits)), model
    folders = [name for origin, _ in splits.values() for name in origin.class_folders]
    labels = [table["label"] for _, table in splits.values()]
    names = class_names(folders, labels, model.width)
    published = backend.published.classes
    # If only some of the data's names are the model's, reading the labels names the others.
    if published and (not names or any(find_class(name, published) is not None for name in names)):
        names = list(published)
    classes = settings.classes or names or [str(index) for index in range(model.width)]
    match_classes(model, classes, classes)
    return DatasetInfo(form=form, classes=classes, by_index=numbers_are_indexes(labels, classes)), model


def _structure_classes(model: Model, spec: Spec, splits: Mapping[Split, Scanned]) -> list[str] | None:
    """Return the classes inside structured targets: the spec's, or else the model's own, or else the data's."""
    if spec.task.meets(["scalars"]):
        return None
    declared = list(dict.fromkeys(name for origin, _ in splits.values() for name in origin.class_folders))
    stored = np.concatenate([table[STRUCTURED_LABEL].dropna().to_numpy() for _, table in splits.values()])
    if (names := spec.task.find_classes(stored, declared, model.class_count)) is None:
        return None
    published = list(model.network.published.classes)
    if published and (are_indexes(names) or any(find_class(name, published) is not None for name in names)):
        names = published
    match_classes(model, classes := spec.model.classes or names, classes)
    return classes


def _infer_modality(backend: Backend, test: DatasetSource, stated: Collection[str]) -> ImageModality | TextModality:
    """Return the modality. `stated` are the keys under `data` that the spec writes, which override the model's own."""
    if test.reading.kind == "texts":
        return TextModality()
    height, width, channels = image_shape(backend.input_shape)
    model_size = (height, width) if test.in_files and height and width else None
    size = test.reading.size or model_size or test.size
    if size is None:
        raise DntestError("it takes any size, and the test images differ in size. Set `data.size: [height, width]`.")
    if not (test.in_files and channels in (1, 3)):
        channels = test.channels
    resizing = test.reading.model_dump(include={"resize", "aspect", "crop_fraction"})
    resizing["loader"] = test.reading.loader or backend.loader or "keras"
    resizing |= {key: value for key, value in backend.published.resizing.items() if key not in stated}
    return ImageModality(shape=(size[0], size[1], channels), eight_bit=test.eight_bit, **resizing)


def check_input_shape(origin: DatasetSource, form: Modality) -> None:
    """Raise if an array's images do not have the model's input shape. Image files are converted instead."""
    if origin.in_files or origin.size is None or not isinstance(form, ImageModality):
        return
    if origin.channels != form.shape[2] or (origin.size != form.shape[:2] and origin.reading.size is None):
        raise DntestError(
            f"{origin.dataset.path} holds images of shape {(*origin.size, origin.channels)}, but the model is fed "
            f"{form.shape}. Check that it is the right file; `data.size` resizes arrays."
        )


def _require_capabilities(spec: Spec, key: str, model: Model) -> None:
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


def _require_promoted_files(project: Project) -> None:
    for role, promotion in project.promotions.items():
        key, path = model_key(role), project.models[role].name
        if promotion.digest != digest_files(project.files[key]):
            raise DntestError(
                f"{key}: {path} is not the file that was promoted. Restore {path}.dvc from Git, since DVC "
                f"rewrites it, and run `dvc pull`. Or, to use the file as it is, delete {Promotion.beside(path)}."
            )


def _require_known_metadata(project: Project, test: Suite) -> None:
    """Raise if a gate on the test data or on a suite made from it, or a slicer names an unknown column or value."""
    for name, gate in project.spec.gates.items():
        if gate.where and (gate.suite == "test" or isinstance(project.spec.generators[gate.suite], Generator)):
            with error_context(f"gates.{name}.where"):
                require_matches(test.table, gate.where, Disclosure.of(test.table, project.spec.data).shows)
    for name in project.spec.slicers_of("test"):
        with error_context(f"slices.{name}"):
            project.spec.slices[name].check_metadata(list(metadata_columns(test.table)))


def _class_check(
    test: Suite, info: DatasetInfo, task: Task, origin: DatasetSource, severity: Severity
) -> dict[str, Check]:
    """Check that the test split has every class of the model. The data checks know only the classes in the data."""
    present, wanted = set(task.classes_in(test.labelled().labels)), set(range(len(info.class_names)))
    if task.may_have_unused_classes and origin.class_folders:
        indexes = {name: index for index, name in enumerate(info.class_names)}
        wanted &= {
            indexes[name] if name in indexes else find_class(name, info.class_names) for name in origin.class_folders
        }
    if not (absent := [info.class_names[index] for index in sorted(wanted - present)]):
        return {}
    reason = f"the test split has no input of class {format_list(absent)}; `data.checks.classes: warn` allows that"
    return {"data:test_classes": Check(verdict=severity, reason=reason)}


def _resizing_check(model: Model, key: str, form: Modality, stated: Collection[str]) -> dict[str, Check]:
    """Check that a model gets its own config's crop and interpolation. Raise if not, unless the spec chose so."""
    own = model.network.published.resizing
    other = {name: getattr(form, name) for name in own if getattr(form, name) != own[name]}
    other = other if "aspect" not in other else {name: other[name] for name in other if name != "crop_fraction"}
    if not other:
        return {}
    wanted, given = (", ".join(f"`{name}: {values[name]}`" for name in other) for values in (own, other))
    reason = f"its config asks for {wanted}, but all models get {given}, which can make it look worse than it is"
    if not other.keys() <= set(stated):
        raise DntestError(f"{reason}. State under `data` what all of them should get.")
    return {f"{key}:resizing": Check(verdict="warn", reason=reason)}


def _processor_check(model: Model, key: str, stated: Collection[str]) -> dict[str, Check]:
    """Check that a model whose own processor is not used gets a resizing that the spec chose."""
    if not (processor := model.network.published.unknown_processor):
        return {}
    reason = f"dntest cannot imitate its {processor}, so it is fed as the spec says"
    if {"aspect", "resize"} <= set(stated):
        return {f"{key}:processor": Check(verdict="warn", reason=reason)}
    remedy = "State `data.aspect` and `data.resize`, or call the processor in a function under `load`"
    return {f"{key}:processor": Check(verdict="fail", reason=f"{reason}, which may not suit it. {remedy}")}


def _require_same_loader(model: Model, form: Modality, test: DatasetSource) -> None:
    """Raise if a model's framework would resize the test images otherwise than that of the tested model does."""
    if not isinstance(form, ImageModality) or test.size == form.shape[:2] or test.reading.loader:
        return
    if model.network.loader not in (None, form.loader):
        raise DntestError(
            f"its framework resizes as `loader: {model.network.loader}` does, but the tested model gets "
            f"`{form.loader}`. The wrong one can make a model look worse than it is. State `data.loader`."
        )


def _model_checks(model: Model, key: str, test: Suite, task: Task) -> dict[str, Check]:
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
        gradient = model.gradient(inputs, partial(task.worsening, labels=labels)).gradient
        no_gradient = ~flatten(np.nan_to_num(gradient)).any(axis=1)
        reason = f"{no_gradient.sum()} of {len(rows)} sampled inputs have a zero gradient"
        checks[f"{key}:gradients"] = Check(
            verdict="warn" if no_gradient.any() else "pass",
            reason=f"{reason}, so attacks cannot judge them" if no_gradient.any() else reason,
            observed=no_gradient.mean(),
            files=test.table["file"].iloc[rows[no_gradient]].tolist(),
        )
    return checks
