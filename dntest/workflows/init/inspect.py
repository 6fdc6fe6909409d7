"""Inspect a model and its data, to find the settings for a first spec."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context
from dntest.core.seeding import derive_seed
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.data.metadata import GROUP
from dntest.data.scan import scan_dataset
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, suite_table
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.methods.generators.base import Generator
from dntest.models import normalization
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.models.normalization import Trial
from dntest.pipeline.artifacts import evenly_spaced_rows
from dntest.pipeline.steps.check import require_test_data
from dntest.pipeline.steps.preflight import infer_dataset_info
from dntest.spec.schema import Spec
from dntest.tasks.sanity_checks import near_chance
from dntest.workflows.init.gates import Outcomes

MIN_TO_FILTER = 30
MAX_SAMPLE_SIZE = 1000
MAX_SAMPLE_VALUES = 30_000_000
"""Budget of pixel values for the sample on which normalizations are tried: about 200 RGB images of 224 x 224."""


@dataclass(frozen=True)
class Inspection:
    spec: Spec
    info: DatasetInfo
    model: Model
    """The model, set to use the best normalization that was tried."""
    test: Suite
    trials: list[Trial]
    plausible: list[Trial]
    """The trials that fit about equally well, with the chosen one first."""
    reordered: bool
    """Whether the model has its classes in another order than Keras', which sorts them as text."""
    right: Mask
    """Whether the model is right on each labelled test input."""
    training_inputs: int

    @property
    def at_chance(self) -> bool:
        return near_chance(_balanced(self.right, self.test.labels), self.model.width)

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

    @property
    def class_counts(self) -> Array:
        return np.bincount(self.test.labels, minlength=len(self.info.classes or ()))

    @property
    def test_outcomes(self) -> Outcomes:
        return Outcomes(self.test.labels, self.right, self.right, _groups(self.test))

    def outcomes(self, name: str, generator: Generator) -> Outcomes:
        """Return the results that a run of this generator under this name would find."""
        sources = runner.draw_sources(self.test, generator.count, self.spec.seed, self.spec.task)
        context = Context(self.spec.task, self.info.form, derive_seed(self.spec.seed, f"generators.{name}"))
        made = [self.model.predict(batch.inputs) for batch in runner.generate(generator, sources, context)]
        right = np.concatenate(made).argmax(axis=1) == sources.labels
        right_source = dict(zip(self.test.ids, self.right, strict=True))
        return Outcomes(sources.labels, right, right & [right_source[one] for one in sources.ids], _groups(sources))


def _balanced(right: Mask, labels: Labels) -> float:
    """Return the mean accuracy over classes, which always guessing the commonest class cannot raise."""
    return float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))


def _groups(suite: Suite) -> Array:
    return np.asarray(suite.table[GROUP].factorize()[0])


def inspect_model(spec: Spec, guess_pixels: bool) -> Inspection:
    if spec.data.kind != "images":
        raise DntestError("`dntest init` is for images. For texts, write the spec yourself: it needs no `pixels`.")
    splits = {}
    for split, dataset in spec.data.splits.items():
        with error_context(f"data.{split}"):
            scan = scan_dataset(dataset, split, spec.data.reading, spec.task)
        if split == "test":
            require_test_data(scan)
        splits[split] = scan.origin, suite_table(scan)
    with error_context(f"model ({spec.model.name})"):
        info, model = infer_dataset_info(open_backend(spec.model), spec.model, splits, spec.task)
    test = open_dataset(*splits["test"], info).labelled()

    size = min(MAX_SAMPLE_SIZE, max(100, MAX_SAMPLE_VALUES // test.one(0).size))
    sample = test.take(evenly_spaced_rows(test, size))
    assert spec.model.pixels is not None
    candidates = normalization.candidate_normalizations(sample) if guess_pixels else {"as given": spec.model.pixels}
    logits = {}
    for name, pixels in track(candidates.items(), "Trying pixel scalings"):
        normalization.set_normalization(model, test, pixels)
        logits[name] = _predict(model, sample)

    def trials_under(order: DatasetInfo) -> list[Trial]:
        labels = np.array([(order.classes or []).index(info.name(label)) for label in sample.labels])
        return [Trial.of(name, pixels, logits[name], labels) for name, pixels in candidates.items()]

    tried = [(order, trials_under(order)) for order in _class_orders(info, spec.model)]
    ordered, trials = max(tried, key=lambda entry: max(_balanced(trial.right, sample.labels) for trial in entry[1]))
    plausible = normalization.plausible(trials)
    normalization.set_normalization(model, test, plausible[0].pixels)
    test = open_dataset(*splits["test"], ordered).labelled()
    right = _predict(model, test).argmax(axis=1) == test.labels
    trained_on = splits["train"][1]["case"].nunique() if "train" in splits else 0
    return Inspection(spec, ordered, model, test, trials, plausible, ordered != info, right, trained_on)


def _class_orders(info: DatasetInfo, settings: ModelSettings) -> list[DatasetInfo]:
    """Return the orders in which a model may have its classes: Keras', the other one of two, or that of numbers."""
    names = info.classes or []
    if settings.classes or are_indexes(names):
        return [info]
    orders = [names[::-1]] if len(names) == 2 else [sorted(names, key=int)] if all(map(str.isdecimal, names)) else []
    return [info, *(info.model_copy(update={"classes": order}) for order in orders)]


def _predict(model: Model, suite: Suite) -> Outputs:
    return np.concatenate([model.predict(inputs) for inputs in suite.batches()])
