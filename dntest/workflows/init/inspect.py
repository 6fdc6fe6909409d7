"""Looking at a model and its data, for all that a first spec has to say about them."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dntest.core.arrays import Mask, Outputs
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context
from dntest.core.seeding import derive_seed
from dntest.data.info import DatasetInfo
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

MIN_TO_FILTER = 30
MAX_SAMPLED = 1000
SAMPLED_VALUES = 30_000_000
"""200 images of 224 x 224."""


@dataclass(frozen=True)
class Inspection:
    spec: Spec
    info: DatasetInfo
    model: Model
    """Fed by the likeliest scaling."""
    test: Suite
    trials: list[Trial]
    fitting: list[Trial]
    reordered: bool
    """Whether the model takes classes that are called 1, 2, 10 in that order, and not as Keras sorts them."""
    right: Mask
    """For each labelled test input."""
    training_inputs: int

    @property
    def at_chance(self) -> bool:
        labels = self.test.labels
        balanced = float(np.mean([self.right[labels == label].mean() for label in np.unique(labels)]))
        return near_chance(balanced, self.model.width)

    @property
    def cam_layer(self) -> str | None:
        with suppress(DntestError):
            return self.model.feature_layer()
        return None

    @property
    def can_filter(self) -> bool:
        with suppress(DntestError):
            return self.training_inputs >= MIN_TO_FILTER and bool(self.model.trace_layer())
        return False

    def robust(self, name: str, generator: Generator) -> Mask:
        """For each source, as a run of this generator under this name will find it."""
        sources = runner.draw_sources(self.test, generator.count, self.spec.seed, self.spec.task)
        context = Context(self.spec.task, self.info.form, derive_seed(self.spec.seed, f"generators.{name}"))
        made = [self.model.predict(batch.inputs) for batch in runner.generate(generator, sources, context)]
        right = dict(zip(self.test.ids, self.right, strict=True))
        robust: Mask = (np.concatenate(made).argmax(axis=1) == sources.labels) & [right[one] for one in sources.ids]
        return robust


def look(spec: Spec, guess_pixels: bool) -> Inspection:
    if spec.data.kind != "images":
        raise DntestError("`dntest init` is for images. For texts, write the spec yourself: it needs no `pixels`.")
    splits = {}
    for split, dataset in spec.data.splits.items():
        with error_context(f"data.{split}"):
            found = scan_dataset(dataset, split, spec.data.reading, spec.task)
        if split == "test":
            require_test_data(found)
        splits[split] = found.origin, suite_table(found)
    with error_context(f"model ({spec.model.name})"):
        info, model = infer_dataset_info(open_backend(spec.model), spec.model, splits, spec.task)
    test = open_dataset(*splits["test"], info).labelled()

    size = min(MAX_SAMPLED, max(100, SAMPLED_VALUES // test.one(0).size))
    sample = test.take(evenly_spaced_rows(test, size))
    assert spec.model.pixels is not None
    candidates = normalization.usual(sample) if guess_pixels else {"as given": spec.model.pixels}
    logits = {}
    for name, pixels in track(candidates.items(), "Trying pixel scalings"):
        normalization.feed(model, test, pixels)
        logits[name] = _predict(model, sample)

    def trials_under(order: DatasetInfo) -> list[Trial]:
        labels = np.array([(order.classes or []).index(info.name(label)) for label in sample.labels])
        return [Trial.of(name, pixels, logits[name], labels) for name, pixels in candidates.items()]

    tried = [(order, trials_under(order)) for order in _class_orders(info, spec.model)]
    ordered, trials = max(tried, key=lambda entry: max(trial.accuracy for trial in entry[1]))
    fitting = normalization.fitting(trials)
    normalization.feed(model, test, fitting[0].pixels)
    test = open_dataset(*splits["test"], ordered).labelled()
    right = _predict(model, test).argmax(axis=1) == test.labels
    trained_on = splits["train"][1]["case"].nunique() if "train" in splits else 0
    return Inspection(spec, ordered, model, test, trials, fitting, ordered != info, right, trained_on)


def _class_orders(info: DatasetInfo, settings: ModelSettings) -> list[DatasetInfo]:
    names = info.classes or []
    if settings.classes or not all(name.isdecimal() for name in names):
        return [info]
    return [info, info.model_copy(update={"classes": sorted(names, key=int)})]


def _predict(model: Model, suite: Suite) -> Outputs:
    return np.concatenate([model.predict(inputs) for inputs in suite.batches()])
