"""Looking at a model and its data, for all that a first spec has to say about them."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dntest.arrays import Mask, Outputs
from dntest.context import Context
from dntest.data.layout import Layout
from dntest.data.suites import Suite, in_place, suite_table
from dntest.data.survey import survey
from dntest.errors import DntestError, about
from dntest.evaluation.chance import near_chance
from dntest.generators import drawing
from dntest.generators.base import Generator
from dntest.models import scalings
from dntest.models.interface import Model
from dntest.models.loading import open_network
from dntest.models.scalings import Trial
from dntest.models.settings import ModelSettings
from dntest.pipeline.steps.checking import require_test_data
from dntest.pipeline.steps.preflight import lay_out
from dntest.pipeline.workspace import spread_rows
from dntest.progress import track
from dntest.randomness import seed_of
from dntest.spec.model import Spec

FEWEST_TO_FILTER = 30
MOST_SAMPLED = 1000
SAMPLED_VALUES = 30_000_000
"""200 images of 224 x 224."""


@dataclass(frozen=True)
class Findings:
    spec: Spec
    layout: Layout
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
            return self.training_inputs >= FEWEST_TO_FILTER and bool(self.model.trace_layer())
        return False

    def robust(self, name: str, generator: Generator) -> Mask:
        """For each source, as a run of this generator under this name will find it."""
        sources = drawing.draw_sources(self.test, generator.count, self.spec.seed, by_class=True)
        context = Context(self.spec.task, self.layout.form, seed_of(self.spec.seed, f"generators.{name}"))
        made = [self.model.predict(batch.inputs) for batch in drawing.generate(generator, sources, context)]
        right = dict(zip(self.test.ids, self.right, strict=True))
        robust: Mask = (np.concatenate(made).argmax(axis=1) == sources.labels) & [right[one] for one in sources.ids]
        return robust


def look(spec: Spec, guess_pixels: bool) -> Findings:
    if spec.data.kind != "images":
        raise DntestError("`dntest init` is for images. For texts, write the spec yourself: it needs no `pixels`.")
    splits = {}
    for split, dataset in spec.data.splits.items():
        with about(f"data.{split}"):
            found = survey(dataset, split, spec.data.reading, has_classes=True)
        if split == "test":
            require_test_data(found)
        splits[split] = found.origin, suite_table(found)
    with about(f"model ({spec.model.name})"):
        layout, model = lay_out(open_network(spec.model), spec.model, splits, has_classes=True)
    test = in_place(*splits["test"], layout).labelled()

    size = min(MOST_SAMPLED, max(100, SAMPLED_VALUES // test.one(0).size))
    sample = test.take(spread_rows(test, size))
    assert spec.model.pixels is not None
    candidates = scalings.usual(sample) if guess_pixels else {"as given": spec.model.pixels}
    logits = {}
    for name, pixels in track(candidates.items(), "Trying pixel scalings"):
        scalings.feed(model, test, pixels)
        logits[name] = _predict(model, sample)

    def trials_under(order: Layout) -> list[Trial]:
        labels = np.array([(order.classes or []).index(layout.name(label)) for label in sample.labels])
        return [Trial.of(name, pixels, logits[name], labels) for name, pixels in candidates.items()]

    tried = [(order, trials_under(order)) for order in _class_orders(layout, spec.model)]
    ordered, trials = max(tried, key=lambda entry: max(trial.accuracy for trial in entry[1]))
    fitting = scalings.fitting(trials)
    scalings.feed(model, test, fitting[0].pixels)
    test = in_place(*splits["test"], ordered).labelled()
    right = _predict(model, test).argmax(axis=1) == test.labels
    trained_on = splits["train"][1]["case"].nunique() if "train" in splits else 0
    return Findings(spec, ordered, model, test, trials, fitting, ordered != layout, right, trained_on)


def _class_orders(layout: Layout, settings: ModelSettings) -> list[Layout]:
    names = layout.classes or []
    if settings.classes or not all(name.isdecimal() for name in names):
        return [layout]
    return [layout, layout.model_copy(update={"classes": sorted(names, key=int)})]


def _predict(model: Model, suite: Suite) -> Outputs:
    return np.concatenate([model.predict(inputs) for inputs in suite.batches()])
