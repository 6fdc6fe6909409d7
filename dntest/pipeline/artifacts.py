"""Access to what earlier steps made: suites, models, and the context that is passed to a method."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from dntest.comparison.experiment import TESTED, BlackBoxErrors, ComparedModel, Experiment, Predictions, model_key
from dntest.comparison.loaded_model import load_model, sample
from dntest.comparison.shared_inputs import as_fed_to, is_made_on_canvas
from dntest.comparison.stored_model import StoredModel, size_of
from dntest.core.arrays import ArrayFile, Inputs, Rows, Scores, batch_slices
from dntest.core.errors import DntestError, error_context
from dntest.core.records import VersionedRecord
from dntest.core.seeding import derive_seed
from dntest.data.formats.predictions import read_predictions
from dntest.data.image_transform import ImageTransform
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.joining import in_order_of
from dntest.data.label_files import LabelFile, read_labels
from dntest.data.modality import Modality
from dntest.data.no_inputs import NoInputs
from dntest.data.suite import Suite
from dntest.data.suite_files import SuiteRecord, open_suite, read_table
from dntest.data.texts import TextModality
from dntest.evaluation.case_table import CaseTable
from dntest.methods.base import method_errors
from dntest.methods.context import CalibratedFilter, Context
from dntest.methods.filters.base import Filter
from dntest.methods.filters.calibration import Calibration, calibrate
from dntest.models.config import ModelSettings
from dntest.models.model import KnownBatch, LayerOutput, Model
from dntest.models.transforms import open_transform
from dntest.pipeline import graph
from dntest.pipeline.project import Project
from dntest.pipeline.recipes import RECIPE, Recipe
from dntest.tasks import Task
from dntest.tasks.given_structures import structure_cells

FITTED = "fitted.npz"
HELD_OUT_SCORES = "held_out.npz"
ACTIVATIONS = "activations.json"
INFO, CHECKS, CASES, SOURCES, OUTPUTS = "info.json", "checks.json", "cases.parquet", "sources.parquet", "outputs.npy"
GIVEN_STRUCTURES = "given.json"
JUDGED_OUTPUTS = "judged.npy"
"""A model's boxes or masks in the frame in which all models are judged, where that is not its own."""
MAX_KEPT_VALUES = 25_000_000

Result = TypeVar("Result")
_OPENING = threading.Lock()


class StepMetrics(VersionedRecord):
    """What a step adds to `metrics.json`."""

    metrics: dict[str, Any]

    def save(self, folder: Path) -> None:
        self.write(folder / graph.STEP_METRICS)


class StoredActivations(VersionedRecord):
    """The layers whose activations `predict` stored for a suite. The first is in `0.npy`, and so on."""

    layers: list[LayerOutput]


class GivenStructures(VersionedRecord):
    """The boxes, masks or sets of classes that `tabulate` took from the labels file, by case."""

    cells: dict[str, str]


class ModelRecord(VersionedRecord):
    """What `preflight` found of a model. Steps depend on this, and not on the model's files or on its role."""

    digest: str
    """The digest of all that its outputs depend on."""
    classes: Sequence[str]
    """Its own classes, in the order of its raw outputs."""
    form: ImageModality | NoInputs | TextModality | None = None
    """How it is fed, unless it is given by its predictions."""
    has_scores: bool = True
    depends_on_batch: bool = False
    """Whether an input's outputs depend on its batch. The model is then judged as it answers a single request."""


class Artifacts:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.spec = project.spec
        self._models: dict[str, Model] = project.loaded
        self._last: dict[Callable[..., Any], tuple[object, Any]] = {}

    def memoize(self, make: Callable[..., Result], *arguments: object) -> Result:
        """Return `make(self, *arguments)`, caching each function's last result for consecutive jobs to reuse."""
        if make not in self._last or self._last[make][0] != arguments:
            self._last[make] = arguments, make(self, *arguments)
        made: Result = self._last[make][1]
        return made

    @cached_property
    def info(self) -> DatasetInfo:
        info = DatasetInfo.read(self.project.stage_folder(graph.PREFLIGHT) / INFO)
        run = [role for role, settings in self.project.models.items() if not settings.predictions]
        return info.fed_as(self._with_transform(info.form, run[0])) if run else info

    def form(self, role: str = TESTED) -> Modality:
        """Return how a model is fed. Stored predictions lie in the frame in which they are judged."""
        own = self.model_record(role).form
        return self._with_transform(own, role) if own else self.info.whole or self.info.form

    def _with_transform(self, form: Modality, role: str) -> Modality:
        if not isinstance(form, ImageModality) or (record := form.transform) is None:
            return form

        def opened() -> ImageTransform:
            with _OPENING, error_context(model_key(role)):  # Several threads may read inputs.
                if (key := f"{role}.transform") not in self.project.loaded:
                    settings = self.project.models[role]
                    self.project.loaded[key] = open_transform(settings, record.probe_size, record.takes_grey)
                transform: ImageTransform = self.project.loaded[key]
            return transform

        return form.with_transform(opened)

    def task(self, role: str = TESTED) -> Task:
        """Return the spec's task, for one model's classes and threshold."""
        return self.spec.task.for_model(self.info.class_names, self.project.decision_rule(role))

    def split(self, split: str, form: Modality | None = None) -> Suite:
        """Return the user's data in a modality, by default the tested model's."""
        with error_context(f"data.{split}"):
            info = self.info.fed_as(form or self.info.form)
            suite = open_suite(folder := graph.split_folder(self.project, split), info, self.task())
            if not len(suite):
                raise DntestError("there are no usable inputs.")
        return self._decoded_once(suite, folder) if split == "test" else suite

    def _decoded_once(self, suite: Suite, folder: Path) -> Suite:
        """Keep a small test set's decoded files for the whole run, in which most steps read them."""
        form = suite.form
        if not (isinstance(form, ImageModality) and len(suite) * np.prod(form.shape) <= MAX_KEPT_VALUES):
            return suite
        if self.spec.data.test.array_format or (form.transform and self.project.revision):  # Its code may differ.
            return suite
        empty = form.empty(len(suite)), np.zeros(len(suite), dtype=bool)
        inputs, is_read = self.project.loaded.setdefault(f"{folder} {form.model_dump_json()}", empty)

        def read(rows: Rows) -> Inputs:
            if len(new := rows[~is_read[rows]]):
                inputs[new] = suite.read_rows(new)
                is_read[new] = True
            return np.asarray(inputs[rows])

        return replace(suite, read_rows=read)

    def labelled_training_data(self) -> Suite:
        if not len(data := self.split("train").labelled()):
            raise DntestError("data.train has no labels, and the spec trains on it. Give it labels.")
        return data

    def suite(self, name: str, role: str = TESTED, fed_to: str | None = None) -> Suite:
        """Return a model's cases as it is fed them, or as another model would be."""
        form = self.form(fed_to or role)
        if name == "test":
            return self.split(name, form)
        if name in self.spec.collected_suites:
            return self._open(name, role, form)
        made = self._open(name, role, self.generated_form(name, role))
        if self.info.canvas and isinstance(form, ImageModality) and made.form.model_dump() != form.model_dump():
            return as_fed_to(made, form, self.task())
        return made

    def judged_suite(self, name: str, role: str = TESTED) -> Suite:
        """Return a model's cases in the frame in which they are judged and shown."""
        if self.info.whole is None:
            return self.suite(name, role)
        is_generated = name != "test" and name not in self.spec.collected_suites
        return self._open(name, role, self.generated_form(name, role) if is_generated else self.info.whole)

    def generated_form(self, name: str, role: str) -> Modality:
        """Return the modality in which the cases that a model gets from a generator are made."""
        if self.info.canvas and is_made_on_canvas(self.spec, name):
            return self.info.canvas
        makers = self.project.roles_that_run(f"generators.{name}")
        return self.form(role if role in makers else makers[0])

    def _open(self, name: str, role: str, form: Modality) -> Suite:
        folder = graph.suite_folder(self.project, name, role)
        if not (folder / RECIPE).exists():
            return open_suite(folder, self.info.fed_as(form), self.task())
        recipe = Recipe.read(folder / RECIPE)
        split = self.memoize(Artifacts.split, recipe.settings.sources, form)
        return recipe.suite(folder, read_table(folder), split, self.task())

    def outputs(self, suite: str, role: str = TESTED, judged: bool = False) -> ArrayFile:
        """Return a model's outputs: as it gave them, or in the frame of `judged_suite`."""
        folder = self.project.stage_folder(graph.predict_step(suite, role))
        return ArrayFile(folder / (JUDGED_OUTPUTS if judged and (folder / JUDGED_OUTPUTS).exists() else OUTPUTS))

    def model_record(self, role: str) -> ModelRecord:
        return ModelRecord.read(self.project.stage_folder(graph.PREFLIGHT) / f"{role}.json")

    @cached_property
    def cases(self) -> CaseTable:
        return CaseTable(self.project.stage_folder("tabulate") / CASES)

    @cached_property
    def experiment(self) -> Experiment:
        """The stored predictions of every model, in the form that a comparison reads."""
        project, spec, models, split = self.project, self.spec, {}, cache(partial(self.split, form=self.info.whole))
        for role, settings in project.models.items():
            record, promotion = self.model_record(role), project.promotions.get(role)
            models[role] = ComparedModel(
                settings, record.classes, project.decision_rule(role), record.has_scores, promotion, record.form
            )
        suite_of = lru_cache(maxsize=2)(self.judged_suite)

        def predictions(name: str, role: str) -> Predictions:
            owner = role if name != "test" and spec.runs_on_each_model(f"generators.{name}") else TESTED
            sources = graph.suite_folder(project, name, role) / SOURCES
            return Predictions(
                split("test") if name == "test" else suite_of(name, owner),
                self.outputs(name, role, judged=True),
                pd.read_parquet(sources) if sources.exists() else None,
                self._black_box_errors(name, role) if name in spec.gradient_attacks else None,
            )

        folders = {name: graph.suite_folder(project, name, TESTED) for name in ("test", *spec.collected_suites)}
        left_out = {name: pd.read_parquet(folder / "left_out.parquet") for name, folder in folders.items()}
        history = (project.promotion and project.promotion.seed_history) or {}
        return Experiment(spec, self.info, models, predictions, split, left_out, seed_history=history)

    def read_labels(self, path: Path) -> LabelFile:
        cells = structure_cells(self.task())
        return read_labels(path, self.info.classes, cells.read if cells else None)

    def with_given_structures(self, suite: Suite) -> Suite:
        """Return a suite with the structures that people gave. The table of cases holds only their summaries."""
        cells = structure_cells(self.task()) if self.spec.labels else None
        if cells and (file := self.project.stage_folder("tabulate") / GIVEN_STRUCTURES).exists():
            return cells.applied(suite, GivenStructures.read(file).cells)
        return suite

    @cached_property
    def labelled_experiment(self) -> Experiment:
        """The experiment for the steps after `tabulate`, whose suites have those structures."""
        experiment, spec = self.experiment, self.spec
        labelled = cache(lambda name: self.with_given_structures(experiment.suite(name)))

        def predictions(name: str, role: str) -> Predictions:
            found = experiment.predictions(name, role)
            return replace(found, suite=labelled(name)) if name in ("test", *spec.collected_suites) else found

        return replace(experiment, predictions=predictions) if spec.labels and spec.task.has_structure else experiment

    def _black_box_errors(self, suite: str, role: str) -> BlackBoxErrors:
        stem = self.project.stage_folder(graph.BLACK_BOX) / f"{role}.{suite}"
        return BlackBoxErrors(pd.read_parquet(f"{stem}.parquet"), np.load(f"{stem}.npy"))

    def columns_in_file_names(self) -> list[str]:
        """Return the columns of metadata whose values can be read from the paths of the user's files."""
        folders = [graph.split_folder(self.project, split) for split in self.spec.data.splits]
        folders += [graph.suite_folder(self.project, name, TESTED) for name in self.spec.collected_suites]
        origins = (SuiteRecord.read(folder / "suite.json").origin for folder in folders)
        return [column for origin in origins if origin for column in origin.in_file_names]

    def knowing(self, suite: str, rows: Rows, inputs: Inputs) -> AbstractContextManager[None]:
        """Let the tested model answer for these cases from what `predict` stored, so that it need not run again."""
        outputs, files = self.memoize(Artifacts.stored_pass, suite)
        return self.model().knowing(KnownBatch(inputs, outputs[rows], {one: files[one][rows] for one in files}))

    def stored_pass(self, suite: str, role: str = TESTED) -> tuple[ArrayFile, dict[LayerOutput, ArrayFile]]:
        """Return a model's outputs on a suite, and the activations that were stored with them."""
        folder = self.project.stage_folder(graph.predict_step(suite, role))
        layers = enumerate(StoredActivations.read(folder / ACTIVATIONS).layers)
        return self.outputs(suite, role), {layer: ArrayFile(folder / f"{number}.npy") for number, layer in layers}

    def model(self, role: str = TESTED, probe: str = "test") -> Model:
        if role not in self._models:
            self._models[role] = self.fresh_model(self.project.models[role], model_key(role), probe, role)
        return self._models[role]

    def fresh_model(self, settings: ModelSettings, key: str, probe: str = "test", role: str = TESTED) -> Model:
        """Load a new instance of a model, which the caller may modify or train. It is fed as the one in `role` is."""
        info = self.info.fed_as(self.form(role))
        inputs = sample(self.split(probe, info.form))
        with error_context(f"{key} ({settings.name})"):
            return load_model(settings, info, inputs, self.spec.task, self.project.has_record(key))

    def context(self, key: str, role: str = TESTED, fitted: bool = True, with_model: bool = True) -> Context:
        method = self.spec.method(key)
        trains = "training data" in method.all_needs
        reads_model = with_model and method.reads_model and (fitted or method.fits_on_model)
        form = self.form(role) if with_model and method.reads_model else self.info.form
        used_filters = [used.partition(".")[2] for used in method.uses() if used.startswith("filters.")]
        context = Context(
            task=self.task(role),
            form=form,
            seed=derive_seed(self.spec.seed, key),
            filters={name: self._calibrated(name) for name in used_filters},
            classes=self.info.classes or (),
            declared_model=self.model(role, "train" if trains else "test") if reads_model else None,
            declared_train=self.split("train", form) if trains else None,
            clean=self.split("train" if trains else "test", form) if reads_model and not fitted else None,
        )
        if not fitted:
            return context
        return self.with_fitted_state(key, context, self._fit_folder(key, role) if method.is_fitted else Path())

    def with_fitted_state(self, key: str, context: Context, folder: Path) -> Context:
        method = self.spec.method(key)
        with np.load(folder / FITTED) if method.is_fitted else nullcontext({}) as stored, method_errors(key):
            return replace(context, fitted=method.restore(dict(stored), context))

    def calibration(self, name: str) -> Calibration:
        with np.load(self._fit_folder(f"filters.{name}") / HELD_OUT_SCORES) as scores:
            return calibrate(scores["clean"], self.spec.filters[name].keep, scores.get("outliers"))

    def _calibrated(self, name: str) -> CalibratedFilter:
        method, context = self.spec.filters[name], self.context(f"filters.{name}")

        def in_batches(inputs: Inputs) -> list[Inputs]:
            return [inputs[rows] for rows in batch_slices(len(inputs), context.form.batch_size)] or [inputs]

        return CalibratedFilter(
            lambda inputs: np.concatenate([method.score(batch, context) for batch in in_batches(inputs)]),
            self.calibration(name).threshold,
            lambda inputs: method.gradient(inputs, context),
        )

    def _fit_folder(self, key: str, role: str = TESTED) -> Path:
        return self.project.stage_folder(graph.fit_step(self.project, key, role))


def read_stored_model(project: Project, role: str, form: Modality) -> StoredModel:
    """Read the file of a model that is given by its predictions, and match its rows with the test data."""
    spec, settings, categories = project.spec, project.models[role], None
    if Path(settings.name).suffix.lower() == ".json" and spec.data.test.format_as() == "coco":
        listed = spec.data.test.model_copy(update={"folder": "."}).list_images()
        categories = listed.read_boxes().classes if listed.read_boxes else None
    names = pd.read_parquet(graph.split_folder(project, "test") / "names.parquet")
    given = in_order_of(read_predictions(Path(settings.name), categories), names)
    return StoredModel(given, settings, spec.task, size_of(form))


def filter_scores(method: Filter, suite: Suite, context: Context) -> Scores:
    batches = zip(suite.batch_rows(), suite.batches(), strict=True)
    return np.concatenate([np.empty(0), *(score_batch(method, suite, *batch, context) for batch in batches)])


def score_batch(method: Filter, suite: Suite, rows: Rows, inputs: Inputs, context: Context) -> Scores:
    labels = suite.labels[rows] if context.task.has_classes else np.full(len(rows), -1)
    return check_scores(method.score_labelled(inputs, labels, context), len(rows))


def check_scores(scores: Scores, count: int) -> Scores:
    scores = np.asarray(scores, dtype=np.float64)
    if scores.shape != (count,):
        raise DntestError(f"it must give one score for each of {count} cases, but gave shape {scores.shape}.")
    return scores
