"""Check that the models fit the data and the spec before any costly step starts, and record what each one is."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np

from dntest.comparison import model_checks
from dntest.comparison.classes import Scanned, describe_data
from dntest.comparison.experiment import ANCHOR, BASELINE, TESTED, model_key
from dntest.comparison.feeding import check_input_shape, resizing_check
from dntest.comparison.loaded_model import (
    classes_of,
    depends_on_batch,
    fed_model,
    match_classes,
    sample,
)
from dntest.comparison.shared_inputs import are_fed_alike, require_fair_comparison, with_canvas
from dntest.comparison.stored_model import StoredModel, modality_without_model
from dntest.core.arrays import Array
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, error_context
from dntest.data.check_config import Check, Checks
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.modality import Modality
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, read_scan
from dntest.evaluation.promotion import Promotion
from dntest.models.config import FEEDING_KEYS, MODEL_CONFIG_KEYS, RESIZING_KEYS
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.pipeline import graph
from dntest.pipeline.artifacts import CHECKS, INFO, ModelRecord, read_stored_model
from dntest.pipeline.digests import digest_files
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.libraries import installed_libraries
from dntest.pipeline.project import OWNER, Project
from dntest.pipeline.separation import require_separate_models
from dntest.pipeline.steps.baseline_checks import scaling_check, separation_check
from dntest.pipeline.steps.uncertainty import check_uncertainty_sources

SPOT_CHECK_SIZE = 32
TOLERANCE = 1e-3
"""How much an output may differ from the stored one, as it does on another processor."""


def preflight(project: Project, folder: Path) -> None:
    spec, libraries = project.spec, installed_libraries(project)
    splits = {split: read_scan(graph.split_folder(project, split)) for split in spec.data.splits}
    require_separate_models(project)
    with files_read() as first_files:
        info, loaded, stored = _describe(project, splits["test"], list(splits.values()))
    task = spec.task.for_model(info.class_names)
    for split, (origin, table) in splits.items():
        with error_context(f"data.{split}"):
            check_input_shape(origin, info.form, project.models[next(iter(loaded), TESTED)])
            open_dataset(origin, table, info, task)
    first_test, origin = open_dataset(*splits["test"], info, task), splits["test"][0]
    _require_promoted_files(project)
    model_checks.require_known_metadata(spec, first_test)

    checks: dict[str, Check] = model_checks.class_check(first_test, info, task, origin, spec.data.checks.classes)
    opened, forms, are_alike = dict[str, set[Path]](), dict[str, ImageModality](), True
    for role, settings in project.models.items():
        name = f"{(key := model_key(role))} ({settings.name})"
        with error_context(name):
            if role in stored:
                own = stored[role].own_classes(info.class_names, project.has_record(key))
                record = ModelRecord(
                    digest=_digest(project, role, {}, ()), classes=own, has_scores=stored[role].has_scores
                )
                record.write(folder / f"{role}.json")
                continue
            with files_read() as own_files:
                model = loaded.get(role) or _earlier_model(project, role, splits["test"], info)
            opened[role] = first_files if role in loaded else own_files
            test = open_dataset(*splits["test"], info.fed_as(model.form), task)
            if isinstance(model.form, ImageModality):
                forms[key], are_alike = model.form, are_alike and are_fed_alike(first_test, test)
            if resizing := resizing_check(model.network, settings, test, _has_own_resizing(project, role)):
                checks[f"{key}:resizing"] = resizing
            if role in (TESTED, BASELINE):
                checks |= model_checks.output_checks(model, key, test.labelled(), task)
            digest = _digest(project, role, libraries, opened[role])
            record = ModelRecord(
                digest=_with_spot_check(project, role, digest, model, test, info, folder),
                classes=model.classes,
                form=model.form,
                depends_on_batch=depends_on_batch(model, sample(test), task),
            )
            record.write(folder / f"{role}.json")
        for key, method in spec.methods():
            if method.reads_model and role in project.roles_that_run(key):
                with error_context(f"{key}, on the {name}"):
                    model_checks.require_capabilities(spec, key, model)
                    method.check(model)
        if role == BASELINE and TESTED in loaded:
            checks |= separation_check(project, loaded[TESTED], model, opened)
            checks |= scaling_check(project, model, test.labelled(), task)
    if TESTED in loaded:
        check_uncertainty_sources(project, loaded[TESTED], info, sample(first_test))
        with error_context("repair"):
            loaded[TESTED].require(["training"] if spec.repair else [])
    if not are_alike:
        require_fair_comparison(spec, forms)
        info = with_canvas(info, list(forms.values()), splits["test"], task)

    info.write(folder / INFO)
    Checks(checks=checks).write(folder / CHECKS)


def _earlier_model(project: Project, role: str, test: Scanned, info: DatasetInfo) -> Model:
    """Load a model besides the first. If nothing says how it is decoded, it is taken to be decoded as that one is."""
    settings, has_record = project.models[role], project.has_record(model_key(role))
    loader = info.form.loader if isinstance(info.form, ImageModality) and not has_record else "keras"
    try:
        backend = open_backend(settings)
    except DntestError as error:
        if not (settings.load and settings.load == project.spec.model.load):
            raise
        raise DntestError(
            f"{error} Today's {settings.load} builds this model too. If it was changed for the new model, restore it, "
            "and give the new function another name in `model.load`."
        ) from error
    model = fed_model(backend, settings, project.spec, test, loader)
    check_input_shape(test[0], model.form, settings)
    match_classes(model, settings, info, has_record)
    return model


def _has_own_resizing(project: Project, role: str) -> bool:
    """Return whether a model's resizing is its own, and not partly a default from the keys under `data`."""
    spec, record = project.spec, project.promotions.get(role)
    written = {TESTED: spec.model, ANCHOR: spec.anchor}.get(role) or spec.baseline
    assert written is not None
    defaults = (key for key in spec.data.model_fields_set - written.model_fields_set if key in RESIZING_KEYS)
    return bool(record and record.has_resizing) or all(getattr(spec.data, key) == "pillow" for key in defaults)


def _describe(
    project: Project, test: Scanned, splits: list[Scanned]
) -> tuple[DatasetInfo, dict[str, Model], dict[str, StoredModel]]:
    """Return the modality and the classes, with the first model that is run and all that are given by predictions."""
    spec, models, loaded, stored, classes, predicted = project.spec, project.models, {}, {}, {}, []

    def context(role: str) -> AbstractContextManager[None]:
        return error_context(f"{model_key(role)} ({models[role].name})")

    form: Modality
    if (first := next((role for role in models if not models[role].predictions), None)) is None:
        form = modality_without_model(test)
    else:
        with context(first):
            if spec.data.kind == "none":
                raise DntestError(
                    "a model needs the inputs, and the test data has only labels. Give its `predictions`."
                )
            loaded[first] = fed_model(open_backend(models[first]), models[first], spec, test)
        form = loaded[first].form
        classes[first] = classes_of(loaded[first], models[first])
    for role in (role for role in models if models[role].predictions):
        with context(role):
            stored[role] = read_stored_model(project, role, form)
            classes[role] = stored[role].classes
            predicted += stored[role].predicted_classes
    leading = classes[TESTED]
    if predicted and not leading.number:  # A model with scores shows the classes that are never predicted too.
        leading = next(
            (own._replace(stated=leading.stated or own.stated) for own in classes.values() if own.number), leading
        )
    with context(TESTED):
        info = describe_data(form, spec.task, splits, leading, predicted)
    for role, model in loaded.items():
        with context(role):
            match_classes(model, models[role], info, project.has_record(model_key(role)))
    return info, loaded, stored


def _digest(project: Project, role: str, libraries: Mapping[str, str], opened: Iterable[Path]) -> str:
    """Return the digest of all that a model's outputs are known to depend on, besides its classes and its inputs."""
    settings, key = project.models[role], model_key(role)
    if settings.path is None:  # Nothing shows whether its weights are still the same.
        return uuid.uuid4().hex
    declared = [
        project.folder,
        *(path for own, paths in project.files.items() if own == key or own.startswith("data.") for path in paths),
    ]
    beside = [file for file in opened if file.suffix != ".py" and not any(map(file.is_relative_to, declared))]
    return digest_value(
        [
            list(project.digests({key, f"{key}.code"} & project.files.keys()).values()),
            [Path(settings.path).suffix.lower(), bool(settings.predictions), project.decision_rule(role), libraries],
            settings.model_dump(mode="json", include=MODEL_CONFIG_KEYS - {"classes", *FEEDING_KEYS}, warnings=False),
            {} if settings.predictions else {file.as_posix(): digest_files([file]) for file in beside},
        ]
    )


def _with_spot_check(
    project: Project, role: str, digest: str, model: Model, test: Suite, info: DatasetInfo, folder: Path
) -> str:
    """Add a few outputs to the digest of a model that has code, which may read the environment or a hidden file.

    Outputs that equal those of the last run but for rounding count as those.
    """
    if not project.models[role].code:
        return digest
    task, name = project.spec.task.for_model(info.class_names, project.decision_rule(role)), f"{digest[:20]}.npy"
    outputs: Array = task.output_format.summarise(task.output_format.pack(model.predict(sample(test, SPOT_CHECK_SIZE))))
    for earlier in (place / name for place in (folder, project.latest_result(graph.PREFLIGHT)) if place):
        with suppress(OSError, ValueError, EOFError):
            if (then := np.load(earlier)).shape == outputs.shape and np.allclose(
                then, outputs, TOLERANCE, TOLERANCE, equal_nan=True
            ):
                outputs = then
                break
    if not (folder / name).exists():
        np.save(folder / name, outputs)
    return digest_value([digest, outputs.tobytes().hex()])


def _require_promoted_files(project: Project) -> None:
    for role, promotion in project.promotions.items():
        key, path = model_key(role), project.models[role].name
        if promotion.digest != digest_files(project.files[key]):
            raise DntestError(
                f"{key}: {path} is not the file that was promoted. Restore {path}.dvc from Git, since DVC "
                f"rewrites it, and run `dvc pull`. Or, to use the file as it is, delete {Promotion.beside(path)}."
            )
    if (
        "baseline" in project.files
        and not project.promotion
        and project.promoted_digest == digest_files(project.files["baseline"])
    ):
        raise DntestError(
            f"baseline: {Promotion.beside(project.models[BASELINE].name)} is missing. It says how the model is fed, "
            f"and on which test data it was promoted. Restore it from Git; or to do without, remove `promoted` from "
            f"{project.folder / OWNER}."
        )
