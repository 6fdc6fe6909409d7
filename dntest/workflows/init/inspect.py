"""Inspect a model and its data, to find the settings for a first spec."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context
from dntest.core.seeding import derive_seed
from dntest.data.check_config import Split
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.data.metadata import GROUP, metadata_columns
from dntest.data.privacy import Disclosure
from dntest.data.scan import DatasetSource, scan_dataset
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, suite_table
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.methods.generators.base import Generator
from dntest.models import normalization
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.models.normalization import Trial
from dntest.pipeline.steps.check import require_test_data
from dntest.pipeline.steps.preflight import Scanned, infer_dataset_info
from dntest.spec.schema import Spec
from dntest.tasks.sanity_checks import near_chance
from dntest.workflows.init.gates import Outcomes

RESIZING_KEYS = ("resize", "aspect", "crop_fraction", "loader")
MIN_TO_FILTER = 30
MAX_SAMPLE_SIZE = 1000
MAX_SAMPLE_VALUES = 30_000_000
"""Budget of pixel values for the sample on which normalizations are tried: about 200 RGB images of 224 x 224."""


@dataclass(frozen=True)
class Inspected:
    """What is found for every task."""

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


@dataclass(frozen=True)
class Inspection(Inspected):
    """What is found for a classifier."""

    trials: list[Trial]
    plausible: list[Trial]
    """The trials that fit about equally well, with the chosen one first."""
    right: Mask
    """Whether the model is right on each labelled test input."""

    @property
    def at_chance(self) -> bool:
        return near_chance(_balanced(self.right, self.test.labels), self.model.width)

    @property
    def class_counts(self) -> Array:
        return np.bincount(self.test.labels, minlength=len(self.info.classes or ()))

    @property
    def test_outcomes(self) -> Outcomes:
        return Outcomes(self.test.labels, self.right, self.right, groups_of(self.test))

    def outcomes(self, name: str, generator: Generator) -> Outcomes:
        """Return the results that a run of this generator under this name would find."""
        sources = runner.draw_sources(self.test, generator.count, self.spec.seed, self.spec.task)
        context = Context(self.spec.task, self.info.form, derive_seed(self.spec.seed, f"generators.{name}"))
        made = [
            self.model.predict(batch.inputs)
            for batch in track(
                runner.generate(generator, sources, context), f"Trying {name}", len(sources.batch_rows())
            )
        ]
        right = np.concatenate(made).argmax(axis=1) == sources.labels
        right_source = dict(zip(self.test.ids, self.right, strict=True))
        return Outcomes(sources.labels, right, right & [right_source[one] for one in sources.ids], groups_of(sources))


def _balanced(right: Mask, labels: Labels) -> float:
    """Return the mean accuracy over classes, which always guessing the commonest class cannot raise."""
    return float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))


def groups_of(suite: Suite) -> Array:
    return np.asarray(suite.table[GROUP].factorize()[0])


def open_inputs(spec: Spec) -> tuple[Backend, Spec, dict[Split, Scanned], dict[str, Any]]:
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


def training_inputs(splits: Mapping[Split, Scanned]) -> int:
    return int(splits["train"][1]["case"].nunique()) if "train" in splits else 0


def inspect_model(spec: Spec, guess_pixels: bool) -> Inspection:
    stated = spec.data.model_fields_set
    backend, spec, splits, resizing = open_inputs(spec)
    published = backend.published
    with error_context(f"model ({spec.model.name})"):
        info, model = infer_dataset_info(backend, spec, splits)

    def test_under(info: DatasetInfo) -> Suite:
        return open_dataset(*splits["test"], info).labelled()

    test = test_under(info)
    rows = test.evenly_spaced_rows(min(MAX_SAMPLE_SIZE, max(100, MAX_SAMPLE_VALUES // test.one(0).size)))
    candidates: dict[str, Any] = {"as given": spec.model.pixels}
    if guess_pixels:
        own = {"the model's own": published.pixels}
        candidates = own if published.pixels else scalings(test.take(rows))
    ordered, trials = _try_scalings(model, test.take(rows), info, candidates, _class_orders(info, spec.model, backend))
    plausible = normalization.plausible(trials)

    def attempt(name: str, pixels: Any, info: DatasetInfo) -> Trial:
        normalization.set_normalization(model, sample := test_under(info).take(rows), pixels)
        return Trial.of(name, pixels, _predict(model, sample), sample.labels)

    if not published.resizing and splits["test"][0].in_files and stated.isdisjoint(RESIZING_KEYS):
        best, stretched = plausible[0], ordered
        for settings in track(_resizings(splits["test"][0], test, backend.loader or "keras"), "Trying crops"):
            other = stretched.model_copy(update={"form": stretched.form.model_copy(update=settings)})
            if (trial := attempt(best.name, best.pixels, other)).beats(plausible[0]) and trial.loss < best.loss:
                best, ordered, resizing = trial, other, settings

    normalization.set_normalization(model, test := test_under(ordered), plausible[0].pixels)
    right = _predict(model, test).argmax(axis=1) == test.labels
    reordered = ordered.classes != info.classes
    return Inspection(
        spec, ordered, model, test, reordered, training_inputs(splits), resizing, trials, plausible, right
    )


def _without_crop(resizing: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in resizing.items() if key != "crop_fraction"}


def _try_scalings(
    model: Model, sample: Suite, info: DatasetInfo, candidates: Mapping[str, Any], orders: list[DatasetInfo]
) -> tuple[DatasetInfo, list[Trial]]:
    """Return the order of classes under which some scaling does best, and every scaling's trial under it."""
    logits = {}
    for name, pixels in track(candidates.items(), "Trying pixel scalings"):
        normalization.set_normalization(model, sample, pixels)
        logits[name] = _predict(model, sample)

    def trials_under(order: DatasetInfo) -> list[Trial]:
        labels = np.array([(order.classes or []).index(info.name(label)) for label in sample.labels])
        return [Trial.of(name, pixels, logits[name], labels) for name, pixels in candidates.items()]

    tried = [(order, trials_under(order)) for order in orders]
    return max(tried, key=lambda entry: max(_balanced(trial.right, sample.labels) for trial in entry[1]))


def scalings(sample: Suite) -> dict[str, Any]:
    """Return the usual scalings; and for colour images, each also for a model that is fed BGR, as OpenCV reads them."""
    candidates = normalization.candidate_normalizations(sample)
    for name, pixels in list(candidates.items()) if sample.one(0).shape[-1] == 3 else ():
        scaling = ModelSettings.model_validate({"pixels": pixels}).pixels
        if scaling and scaling.order == "rgb":
            candidates[f"{name}, as BGR"] = {"mean": scaling.mean[::-1], "std": scaling.std[::-1], "order": "bgr"}
    return candidates


def _resizings(origin: DatasetSource, test: Suite, loader: str) -> list[dict[str, Any]]:
    """Return the usual alternatives to stretching that would give these images other pixels."""
    height, width, _ = test.one(0).shape
    if origin.size == (height, width):
        return []
    has_same_aspect = origin.size is not None and origin.size[0] * width == origin.size[1] * height
    others: list[dict[str, Any]] = [
        {"loader": "pillow" if loader == "keras" else "keras"},
        {"loader": "pillow", "aspect": "crop", "crop_fraction": 0.875},
    ]
    return [*([] if has_same_aspect else [{"aspect": "crop"}, {"aspect": "pad"}]), *others]


def _class_orders(info: DatasetInfo, settings: ModelSettings, backend: Backend) -> list[DatasetInfo]:
    """Return the orders in which a model may have its classes: Keras', the other one of two, or that of numbers."""
    names = info.classes or []
    if settings.classes or are_indexes(names) or names == backend.published.classes:
        return [info]
    orders = [names[::-1]] if len(names) == 2 else [sorted(names, key=int)] if all(map(str.isdecimal, names)) else []
    return [info, *(info.model_copy(update={"classes": order}) for order in orders)]


def _predict(model: Model, suite: Suite) -> Outputs:
    return np.concatenate(
        [model.predict(inputs) for inputs in track(suite.batches(), "Predicting", len(suite.batch_rows()))]
    )
