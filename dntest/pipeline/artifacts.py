"""Access to what earlier steps made: suites, models, and the context that is passed to a method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from traceback import extract_tb
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from dntest.core.arrays import ArrayFile, Inputs, Rows, Scores, batch_slices
from dntest.core.errors import DntestError, error_context, format_list, short_message
from dntest.core.records import VersionedRecord
from dntest.core.seeding import derive_seed
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes, find_class
from dntest.data.privacy import Disclosure
from dntest.data.suite import Suite
from dntest.data.suite_files import SuiteRecord, open_suite, read_table
from dntest.methods.context import CalibratedFilter, Context
from dntest.methods.filters.base import Filter
from dntest.methods.filters.calibration import Calibration, calibrate
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import KnownBatch, LayerOutput, Model
from dntest.pipeline import graph
from dntest.pipeline.project import TESTED, Project, model_key
from dntest.pipeline.recipes import RECIPE, Recipe
from dntest.tasks import Task
from dntest.tasks.logits import class_order

PROBE_SIZE, MIN_PROBE_SIZE = 16, 4
FITTED = "fitted.npz"
HELD_OUT_SCORES = "held_out.npz"
ACTIVATIONS = "activations.json"
CLASSES = "classes.json"
SINGLE_INPUTS = 4

Result = TypeVar("Result")


class StepMetrics(VersionedRecord):
    """What a step adds to `metrics.json`."""

    metrics: dict[str, Any]

    def save(self, folder: Path) -> None:
        self.write(folder / graph.STEP_METRICS)


class StoredActivations(VersionedRecord):
    """The layers whose activations `predict` stored for each suite. The first is in `<suite>.0.npy`, and so on."""

    suites: dict[str, list[LayerOutput]]


class ClassDifferences(VersionedRecord):
    """How a model's classes differ from the tested model's."""

    lacks: list[int]
    """The indexes of the tested model's classes that it does not have."""
    extra: list[str]

    @classmethod
    def of(cls, model: Model, tested: Sequence[str]) -> "ClassDifferences":
        order = class_order(model.classes, tested) if tested else []
        extra = [model.classes[index] for index in sorted(set(range(len(model.classes))) - set(order))]
        return cls(lacks=[index for index, own in enumerate(order) if own < 0], extra=extra)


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
        return DatasetInfo.read(self.project.stage_folder("preflight") / "info.json")

    def task(self, role: str = TESTED) -> Task:
        """Return the spec's task, for one model's classes and threshold."""
        return self.spec.task.for_model(self.info.class_names, self.project.decision_rule(role))

    def split(self, split: str) -> Suite:
        with error_context(f"data.{split}"):
            suite = open_suite(graph.split_folder(self.project, split), self.info, self.task())
            if not len(suite):
                raise DntestError("there are no usable inputs.")
        return suite

    def labelled_training_data(self) -> Suite:
        if not len(data := self.split("train").labelled()):
            raise DntestError("data.train has no labels, and the spec trains on it. Give it labels.")
        return data

    def suite(self, name: str, role: str = TESTED) -> Suite:
        folder = graph.suite_folder(self.project, name, role)
        if not (folder / RECIPE).exists():
            return open_suite(folder, self.info, self.task())
        recipe = Recipe.read(folder / RECIPE)
        split = self.memoize(Artifacts.split, recipe.settings.sources)
        return recipe.suite(folder, read_table(folder), split, self.task())

    def outputs(self, suite: str, role: str = TESTED) -> ArrayFile:
        return ArrayFile(self.project.stage_folder(graph.predict_step(role)) / f"{suite}.npy")

    def class_differences(self, role: str) -> ClassDifferences:
        return ClassDifferences.read(self.project.stage_folder(graph.predict_step(role)) / CLASSES)

    def disclosure(self, cases: pd.DataFrame) -> Disclosure:
        """Return which of these cases' metadata may be shown."""
        return Disclosure.of(cases, self.spec.data, self.spec.sliced_columns)

    def may_name_files(self, disclosure: Disclosure) -> bool:
        """Return whether the paths of the user's files are free of private metadata, such as a patient's id."""
        folders = [graph.split_folder(self.project, split) for split in self.spec.data.splits]
        folders += [graph.suite_folder(self.project, name, TESTED) for name in self.spec.collected_suites]
        origins = (SuiteRecord.read(folder / "suite.json").origin for folder in folders)
        return all(disclosure.shows_column(column) for origin in origins if origin for column in origin.in_file_names)

    def knowing(self, suite: str, rows: Rows, inputs: Inputs) -> AbstractContextManager[None]:
        """Let the tested model answer for these cases from what `predict` stored, so that it need not run again."""
        outputs, files = self.memoize(Artifacts._stored_pass, suite)
        return self.model().knowing(KnownBatch(inputs, outputs[rows], {one: files[one][rows] for one in files}))

    def _stored_pass(self, suite: str) -> tuple[ArrayFile, dict[LayerOutput, ArrayFile]]:
        folder = self.project.stage_folder(graph.predict_step(TESTED))
        layers = enumerate(StoredActivations.read(folder / ACTIVATIONS).suites[suite])
        return self.outputs(suite), {layer: ArrayFile(folder / f"{suite}.{number}.npy") for number, layer in layers}

    def model(self, role: str = TESTED, probe: str = "test") -> Model:
        if role not in self._models:
            self._models[role] = self.fresh_model(self.project.models[role], model_key(role), probe)
        return self._models[role]

    def fresh_model(self, settings: ModelSettings, key: str, probe: str = "test") -> Model:
        """Load a new, uncached instance of a model, which the caller may modify or train."""
        inputs = sample(self.split(probe))
        with error_context(f"{key} ({settings.name})"):
            return load_model(settings, self.info, inputs, self.spec.task, self.project.has_record(key))

    def context(self, key: str, role: str = TESTED, fitted: bool = True, with_model: bool = True) -> Context:
        method = self.spec.method(key)
        trains = "training data" in method.all_needs
        reads_model = with_model and method.reads_model and (fitted or method.fits_on_model)
        used_filters = [used.partition(".")[2] for used in method.uses() if used.startswith("filters.")]
        context = Context(
            task=self.task(role),
            form=self.info.form,
            seed=derive_seed(self.spec.seed, key),
            filters={name: self._calibrated(name) for name in used_filters},
            classes=self.info.classes or (),
            declared_model=self.model(role, "train" if trains else "test") if reads_model else None,
            declared_train=self.split("train") if trains else None,
            clean=self.split("train" if trains else "test") if reads_model and not fitted else None,
        )
        return self.with_fitted_state(key, context, self._fit_folder(key, role)) if fitted else context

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


def sample(suite: Suite, size: int = PROBE_SIZE) -> Inputs:
    return suite.read(suite.evenly_spaced_rows(min(size, max(MIN_PROBE_SIZE, suite.form.batch_size))))


def load_model(
    settings: ModelSettings, info: DatasetInfo, probe: Inputs, task: Task, is_promoted: bool = False
) -> Model:
    model = Model(open_backend(settings), settings, info.form, probe, task)
    if classes := info.class_names:
        published = model.network.published.classes
        found = [find_class(name, classes) for name in published]
        own = [name if index is None else classes[index] for name, index in zip(published, found, strict=True)]
        # With as many classes as the tested model, and other names, it is taken to have them in the same order.
        is_named = any(index is not None for index in found) and (None not in found or len(own) != len(classes))
        if is_promoted and not is_named and are_indexes(classes) and model.class_count:
            # Its record has no names because its classes were numbered too. A check shows if the numbers have moved.
            own, is_named = [str(index) for index in range(model.class_count)], True
        match_classes(model, settings.classes or (own if is_named else classes), classes)
    return model


def match_classes(model: Model, own: Sequence[str], wanted: Sequence[str]) -> None:
    if model.class_count not in (None, len(own)):
        raise DntestError(
            f"the model has {model.class_count} classes, but {len(own)} are named ({format_list(own)}). "
            "List the model's own, in the order of its outputs, under `classes`."
        )
    model.match_classes(own, wanted)


def depends_on_batch(model: Model, inputs: Inputs, task: Task) -> bool:
    """Return whether some of these inputs get other outputs alone than in their batch."""
    together = model.predict(inputs)[:SINGLE_INPUTS]
    alone = np.concatenate([model.predict(inputs[row : row + 1]) for row in range(len(together))])
    # Other kernels serve a batch of one, and at low precision they round differently.
    alone, together = task.summarise_outputs(alone), task.summarise_outputs(together)
    return not np.allclose(alone, together, rtol=0.02, atol=0.02, equal_nan=True)


def filter_scores(method: Filter, suite: Suite, context: Context) -> Scores:
    batches = zip(suite.batch_rows(), suite.batches(), strict=True)
    return np.concatenate([np.empty(0), *(score_batch(method, suite, *batch, context) for batch in batches)])


def score_batch(method: Filter, suite: Suite, rows: Rows, inputs: Inputs, context: Context) -> Scores:
    labels = suite.labels[rows] if context.task.meets(["classes"]) else np.full(len(rows), -1)
    return check_scores(method.score_labelled(inputs, labels, context), len(rows))


def check_scores(scores: Scores, count: int) -> Scores:
    scores = np.asarray(scores, dtype=np.float64)
    if scores.shape != (count,):
        raise DntestError(f"it must give one score for each of {count} cases, but gave shape {scores.shape}.")
    return scores


@contextmanager
def method_errors(key: str) -> Iterator[None]:
    """Add the method's key and the failing line to any error that it raises, since it may be a user's plugin."""
    with error_context(key):
        try:
            yield
        except Exception as error:
            if isinstance(error, DntestError | OSError) and not isinstance(error, TimeoutError):
                raise
            frames = extract_tb(error.__traceback__)
            local = [frame for frame in frames if "site-packages" not in frame.filename]
            frame = (local or frames)[-1]
            raise DntestError(
                f"failed at {Path(frame.filename).name}:{frame.lineno} ({short_message(error)})."
            ) from error
