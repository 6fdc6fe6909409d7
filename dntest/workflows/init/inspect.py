"""Inspect a model and its data, to find the settings for a first spec."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dntest.comparison.classes import Scanned
from dntest.comparison.experiment import Predictions
from dntest.comparison.loaded_model import describe_with_model
from dntest.core.arrays import Array, Inputs, Outputs
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context
from dntest.core.seeding import derive_seed
from dntest.data.check_config import Split
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.data.metadata import metadata_columns
from dntest.data.privacy import Disclosure
from dntest.data.scan import DatasetSource, scan_dataset
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import SIZE_COLUMNS, open_dataset, suite_table
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.methods.generators.base import Generator
from dntest.models import normalization
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.models.preprocessing import image_shape
from dntest.pipeline.steps.check import require_test_data
from dntest.spec.schema import Spec
from dntest.tasks import Task
from dntest.tasks.annotations import AnnotationTask
from dntest.tasks.regression import Regression, usual_tolerance
from dntest.tasks.sanity_checks import near_chance, near_chance_level
from dntest.workflows.init.trials import Trial, plausible

RESIZING_KEYS = ("resize", "aspect", "crop_fraction", "loader")
MIN_TO_FILTER = 30
SAMPLE_SIZES, SAMPLE_VALUES = (100, 1000), 30_000_000
"""The bounds of the sample on which settings are tried, and its budget: about 200 RGB images of 224 x 224."""
ANNOTATED_SAMPLE_SIZES, ANNOTATED_SAMPLE_VALUES = (24, 100), 10_000_000
"""The same for the models that are slow, and whose images hold many labels each."""
LONGEST_SIDE, SIDE_STEP = 640, 32
"""Images of many sizes are fed at the usual size of YOLO, or smaller, in steps that most networks can halve."""
ANY_LABEL = [str(index) for index in range(10_000)]
"""The classes of a detector while their order is tried, so that no label of its own is refused."""


@dataclass(frozen=True)
class Inspection:
    spec: Spec
    info: DatasetInfo
    model: Model
    """The model, set to use the best normalization that was tried."""
    test: Suite
    reordered: bool
    """Whether the model has its classes in another order than the one that a spec assumes."""
    training_inputs: int
    resizing: dict[str, Any]
    """The keys under `data` that the model's config gives, or that a trial showed to be better than the defaults."""
    task_settings: dict[str, Any]
    trials: list[Trial]
    """One for each pixel scaling."""
    is_guessed: bool
    """Whether the pixel scaling was found by trial."""

    @property
    def task(self) -> Task:
        return self.spec.task.for_model(self.info.class_names)

    @property
    def plausible(self) -> list[Trial]:
        """The trials that fit about equally well, with the chosen one first."""
        return plausible(self.trials)

    @property
    def model_settings(self) -> dict[str, Any]:
        """The keys under `model` that the trials found."""
        pixels = {"pixels": self.plausible[0].pixels} if self.is_guessed else {}
        return pixels | ({"classes": self.info.class_names} if self.reordered else {})

    @property
    def at_chance(self) -> bool:
        if (chance := self.task.chance_level(self.test.labels)) is not None:
            return near_chance_level(self.plausible[0].score, chance)
        if isinstance(self.task, Regression):
            misses = self.task.predictions(self.on_test.outputs[:]) - self.test.labels
            return bool(0 < self.test.labels.var() <= np.square(misses).mean())
        whole = Trial.of("", None, self.task, self.on_test.outputs[:], self.test.labels)
        return near_chance(whole.score, self.model.width)

    @cached_property
    def on_test(self) -> Predictions:
        return Predictions(self.test, _predict(self.model, self.task, self.test.batches(), len(self.test.batch_rows())))

    def on_generated(self, name: str, generator: Generator) -> Predictions:
        """Return the predictions on the cases that this transform would make under this name, one for each source."""
        sources, labels = runner.draw_sources(self.test, generator.count, self.spec.seed, self.task), list[Array]()
        context = Context(self.task, self.info.form, derive_seed(self.spec.seed, f"generators.{name}"))

        def inputs() -> Iterator[Inputs]:
            for batch in runner.generate(generator, sources, context):
                labels.append(batch.labels)
                yield batch.inputs

        outputs = _predict(self.model, self.task, inputs(), len(sources.batch_rows()))
        if STRUCTURED_LABEL in sources.table:
            sources = replace(sources, table=sources.table.assign(**{STRUCTURED_LABEL: np.concatenate(labels)}))
        return Predictions(sources, outputs)

    @property
    def shown_columns(self) -> dict[str, bool]:
        """For each column of metadata, whether reports may show its values."""
        disclosure = Disclosure.of(self.test.table, self.spec.data)
        return {name: disclosure.shows_column(name) for name in metadata_columns(self.test.table)}

    @property
    def cam_layer(self) -> str | None:
        with suppress(DntestError):
            return self.model.feature_layer() if self.model.has_gradients else None
        return None

    @property
    def can_filter(self) -> bool:
        with suppress(DntestError):
            return self.training_inputs >= MIN_TO_FILTER and bool(self.model.trace_layer())
        return False


def inspect_model(spec: Spec, guess_pixels: bool, guess_tolerance: bool = False) -> Inspection:
    is_annotated, stated = isinstance(spec.task, AnnotationTask), spec.data.model_fields_set
    backend, spec, splits, resizing = _open_inputs(spec)
    origin, table = splits["test"]
    if is_annotated and origin.size is None and not (spec.data.size or all(image_shape(backend.input_shape)[:2])):
        resizing["size"] = size = _usual_size(table[SIZE_COLUMNS].to_numpy(dtype=float))
        origin = origin.model_copy(update={"reading": origin.reading.model_copy(update={"size": size})})
    settings: dict[str, Any] = {"tolerance": usual_tolerance(table["label"])} if guess_tolerance else {}
    with error_context(f"model ({spec.model.name})"):
        info, model = describe_with_model(backend, spec, (origin, table), list(splits.values()))
        if isinstance(spec.task, AnnotationTask):
            settings = spec.task.likely_settings(table[STRUCTURED_LABEL].dropna().to_numpy(), len(info.class_names))
        if settings:  # They may change how the outputs are read.
            spec = spec.model_copy(update={"task": spec.task.model_copy(update=settings)})
            info, model = describe_with_model(backend.reopen(), spec, (origin, table), list(splits.values()))

    def test_under(info: DatasetInfo) -> Suite:
        return open_dataset(origin, table, info, spec.task.for_model(info.class_names)).labelled()

    test, orders = test_under(info), list(_class_orders(spec, info, model))
    sizes, values = (ANNOTATED_SAMPLE_SIZES, ANNOTATED_SAMPLE_VALUES) if is_annotated else (SAMPLE_SIZES, SAMPLE_VALUES)
    rows = test.evenly_spaced_rows(int(np.clip(values // test.one(0).size, *sizes)))
    if len(orders) > 1 and model.class_count is None:
        model.match_classes(ANY_LABEL, ANY_LABEL)

    def attempt(name: str, pixels: Any, infos: list[DatasetInfo]) -> list[Trial]:
        """Predict once, and score that under each order of the classes."""
        normalization.set_normalization(model, sample := test_under(infos[0]).take(rows), pixels)
        outputs = _predict(model, spec.task, sample.batches(), len(sample.batch_rows()))
        tasks = (spec.task.for_model(order.class_names) for order in infos)
        return [
            Trial.of(name, pixels, task, outputs, test_under(order).labels[rows])
            for task, order in zip(tasks, infos, strict=True)
        ]

    candidates: dict[str, Any] = {"as given": spec.model.pixels}
    if guess_pixels:
        published = backend.published.pixels
        candidates = {"the model's own": published} if published else _scalings(test.take(rows))
    tried = [attempt(name, pixels, orders) for name, pixels in track(candidates.items(), "Trying pixel scalings")]
    order = int(np.max([[trial.score for trial in trials] for trials in tried], axis=0).argmax())
    trials, ordered = [own[order] for own in tried], orders[order]
    best = chosen = plausible(trials)[0]

    if not backend.published.resizing and origin.in_files and stated.isdisjoint(RESIZING_KEYS):
        stretched, others = ordered, [{"aspect": "letterbox"}] if is_annotated else _resizings(origin, test, backend)
        for keys in track(others, "Trying crops"):
            other = stretched.model_copy(update={"form": stretched.form.model_copy(update=keys)})
            if (trial := attempt(chosen.name, chosen.pixels, [other])[0]).beats(chosen) and trial.loss < best.loss:
                best, ordered, resizing = (
                    trial,
                    other,
                    {key: resizing[key] for key in resizing.keys() & {"size"}} | keys,
                )
        trials = [trial._replace(score=best.score) if trial is chosen and is_annotated else trial for trial in trials]

    normalization.set_normalization(model, test := test_under(ordered), chosen.pixels)
    model.match_classes(ordered.class_names, ordered.class_names)
    training_inputs = int(splits["train"][1]["case"].nunique()) if "train" in splits else 0
    reordered, is_guessed = ordered.class_names != info.class_names, guess_pixels and not backend.published.pixels
    return Inspection(spec, ordered, model, test, reordered, training_inputs, resizing, settings, trials, is_guessed)


def _open_inputs(spec: Spec) -> tuple[Backend, Spec, dict[Split, Scanned], dict[str, Any]]:
    """Load the model and scan the data. The last result holds the keys under `data` that the model gives."""
    if spec.data.kind != "images":
        raise DntestError("`dntest init` is for images. For texts, write the spec yourself: it needs no `pixels`.")
    with error_context(f"model ({spec.model.name})"):
        backend = open_backend(spec.model)
    stated, published = spec.data.model_fields_set, backend.published
    resizing = {key: value for key, value in published.resizing.items() if key not in stated}
    resizing = resizing if spec.data.aspect == "crop" or "aspect" not in stated else _without_crop(resizing)
    spec = spec.model_copy(update={"data": spec.data.model_copy(update=resizing)})
    splits: dict[Split, Scanned] = {}
    for split, dataset in spec.data.splits.items():
        with error_context(f"data.{split}"):
            scan = scan_dataset(dataset, split, spec.data.reading, spec.task)
        if split == "test":
            require_test_data(scan)
        splits[split] = scan.origin, suite_table(scan)
    return backend, spec, splits, resizing


def _without_crop(resizing: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in resizing.items() if key != "crop_fraction"}


def _scalings(sample: Suite) -> dict[str, Any]:
    """Return the usual scalings; and for colour images, each also for a model that is fed BGR, as OpenCV reads them."""
    candidates = normalization.candidate_normalizations(sample)
    for name, pixels in list(candidates.items()) if sample.one(0).shape[-1] == 3 else ():
        scaling = ModelSettings.model_validate({"pixels": pixels}).pixels
        if scaling and scaling.order == "rgb":
            candidates[f"{name}, as BGR"] = {"mean": scaling.mean[::-1], "std": scaling.std[::-1], "order": "bgr"}
    return candidates


def _resizings(origin: DatasetSource, test: Suite, backend: Backend) -> list[dict[str, Any]]:
    """Return the usual alternatives to stretching that would give these images other pixels."""
    height, width, _ = test.one(0).shape
    if origin.size == (height, width):
        return []
    has_same_aspect = origin.size is not None and origin.size[0] * width == origin.size[1] * height
    others: list[dict[str, Any]] = [
        {"loader": "keras" if backend.loader == "pillow" else "pillow"},
        {"loader": "pillow", "aspect": "crop", "crop_fraction": 0.875},
    ]
    return [*([] if has_same_aspect else [{"aspect": "crop"}, {"aspect": "pad"}]), *others]


def _usual_size(sizes: Array) -> list[int]:
    """Return the median height and width, or a square if some images are upright and some are not."""
    size = np.median(sizes, axis=0) if np.ptp(np.sign(sizes[:, 0] - sizes[:, 1])) < 2 else np.median(sizes.max(axis=1))
    size = np.broadcast_to(size * min(1, LONGEST_SIDE / size.max()), 2)
    return [SIDE_STEP * max(1, round(side / SIDE_STEP)) for side in size]


def _class_orders(spec: Spec, info: DatasetInfo, model: Model) -> Iterator[DatasetInfo]:
    """Yield the orders in which a model may have its classes. The first is the one that a spec assumes."""
    orders = [names := info.class_names]
    if spec.model.classes or are_indexes(names) or names == list(model.network.published.classes):
        pass
    elif info.classes:  # The other order of two, or that of numbers.
        orders += (
            [names[::-1]] if len(names) == 2 else [sorted(names, key=int)] if all(map(str.isdecimal, names)) else []
        )
    else:
        orders.append(sorted(names))
    if len(orders) > 1 and model.class_count is None:  # A detector may count a background, or the gaps among the ids.
        orders += [["(background)", *order] for order in orders]
        if not spec.data.test.array_format and (read_boxes := spec.data.test.list_images().read_boxes):
            ids = read_boxes().classes
            by_id = [ids.get(index, f"(unused {index})") for index in range(min(max(ids, default=0), 2000) + 1)]
            orders += [by_id] if len(set(by_id)) == len(by_id) and set(names) <= set(by_id) else []
    for order in dict.fromkeys(map(tuple, orders)):
        yield info.model_copy(update={"classes" if info.classes else "structure_classes": list(order) or None})


def _predict(model: Model, task: Task, batches: Iterator[Inputs], count: int) -> Outputs:
    return np.concatenate(
        [task.output_format.pack(model.predict(inputs)) for inputs in track(batches, "Predicting", count)]
    )
