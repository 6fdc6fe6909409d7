"""Check that the models fit the data and the spec before any costly step starts, and record what each one is."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np

from dntest.comparison import model_checks
from dntest.comparison.classes import Scanned, describe_data
from dntest.comparison.experiment import BASELINE, TESTED, model_key
from dntest.comparison.loaded_model import (
    check_input_shape,
    classes_of,
    depends_on_batch,
    first_model,
    load_model,
    match_classes,
    sample,
)
from dntest.comparison.stored_model import StoredModel, modality_without_model
from dntest.core.arrays import Array
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, error_context
from dntest.data.check_config import Check, Checks
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.no_inputs import NoInputs
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, read_scan
from dntest.data.texts import TextModality
from dntest.evaluation.promotion import Promotion
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.pipeline import graph
from dntest.pipeline.artifacts import CHECKS, INFO, ModelRecord, read_stored_model
from dntest.pipeline.digests import digest_files
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.libraries import installed_libraries
from dntest.pipeline.project import MODEL_CONFIG_KEYS, OWNER, Project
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
            check_input_shape(origin, info.form)
            open_dataset(origin, table, info, task)
    test, origin, opened = open_dataset(*splits["test"], info, task), splits["test"][0], dict[str, set[Path]]()
    _require_promoted_files(project)
    model_checks.require_known_metadata(spec, test)

    checks: dict[str, Check] = model_checks.class_check(test, info, task, origin, spec.data.checks.classes)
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
                model = loaded.get(role) or load_model(settings, info, sample(test), spec.task, project.has_record(key))
            opened[role] = first_files if role in loaded else own_files
            checks |= model_checks.feeding_checks(model, key, info.form, spec, origin)
            if role in (TESTED, BASELINE):
                checks |= model_checks.output_checks(model, key, test.labelled(), task)
            digest = _digest(project, role, libraries, opened[role])
            digest = _with_spot_check(project, role, digest, model, test, info, folder)
            record = ModelRecord(
                digest=digest, classes=model.classes, depends_on_batch=depends_on_batch(model, sample(test), task)
            )
            record.write(folder / f"{role}.json")
        for key, method in spec.methods():
            if method.reads_model and role in project.roles_that_run(key):
                with error_context(f"{key}, on the {name}"):
                    model_checks.require_capabilities(spec, key, model)
                    method.check(model)
        if role == BASELINE and TESTED in loaded:
            checks |= separation_check(project, loaded[TESTED], model, test, opened)
            checks |= scaling_check(project, model, test.labelled(), task)
    if TESTED in loaded:
        check_uncertainty_sources(project, loaded[TESTED], info, sample(test))
        with error_context("repair"):
            loaded[TESTED].require(["training"] if spec.repair else [])

    info.write(folder / INFO)
    Checks(checks=checks).write(folder / CHECKS)


def _describe(
    project: Project, test: Scanned, splits: list[Scanned]
) -> tuple[DatasetInfo, dict[str, Model], dict[str, StoredModel]]:
    """Return the modality and the classes, with the first model that is run and all that are given by predictions."""
    spec, models, loaded, stored, classes, predicted = project.spec, project.models, {}, {}, {}, []

    def context(role: str) -> AbstractContextManager[None]:
        return error_context(f"{model_key(role)} ({models[role].name})")

    form: ImageModality | TextModality | NoInputs
    if (first := next((role for role in models if not models[role].predictions), None)) is None:
        form = modality_without_model(test)
    else:
        with context(first):
            if spec.data.kind == "none":
                raise DntestError(
                    "a model needs the inputs, and the test data has only labels. Give its `predictions`."
                )
            form, loaded[first] = first_model(open_backend(models[first]), models[first], spec, test)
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
    """Return the digest of all that a model's outputs are known to depend on, besides its classes and the inputs."""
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
            settings.model_dump(mode="json", include=MODEL_CONFIG_KEYS - {"classes"}, warnings=False),
            {} if settings.predictions else {file.as_posix(): digest_files([file]) for file in beside},
        ]
    )


def _with_spot_check(
    project: Project, role: str, digest: str, model: Model, test: Suite, info: DatasetInfo, folder: Path
) -> str:
    """Add a few outputs to the digest of a model that has code, which may read the environment or a hidden file.

    Outputs that equal those of the last run but for rounding count as those.
    """
    if not (project.models[role].load or project.models[role].imports):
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
