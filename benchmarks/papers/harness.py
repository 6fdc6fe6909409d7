"""dntest's methods on arrays, in one process, fitted, calibrated and seeded as a run would do it.

The studies compare many settings on one model, which through the command would mostly measure start-up.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.projects import ROOT
from dntest import __version__
from dntest.core.arrays import batch_slices
from dntest.core.seeding import derive_seed, rng_for
from dntest.core.yaml import Document
from dntest.data.images import ImageModality
from dntest.data.readers import scaled
from dntest.data.suite import Suite, concat_suites
from dntest.data.texts import TextModality
from dntest.evaluation.filter_agreement import auroc
from dntest.methods.context import CalibratedFilter, Context
from dntest.methods.filters.calibration import calibrate, held_out
from dntest.methods.generators import runner
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.models.training import train
from dntest.spec.loading import validate
from dntest.tasks import Classification

TASK = Classification()
CACHE = ROOT / "build/studies"
"""Holds the trained networks that several studies share. Delete it after a change to how one is trained."""


def study_spec(name):
    return validate(Document.parse(name, (ROOT / f"specs/studies/{name}.yaml").read_text()))


def cached(compute, *key):
    """Return the named arrays that `compute` gives, which are stored under this key."""
    file = CACHE / f"{sha256(repr((__version__, key)).encode()).hexdigest()[:16]}.npz"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(file, **compute())
    return dict(np.load(file))


def as_suite(inputs, labels=None):
    """Return images (uint8, or in 0-1) or texts as a suite."""
    if np.ndim(inputs) == 1:
        form = TextModality()
        inputs = form.settle(form.accept(inputs, len(inputs)))
    else:
        inputs = scaled(inputs if inputs.ndim == 4 else inputs[..., None], None)
        form = ImageModality(shape=inputs.shape[1:], eight_bit=True)
    ids, rows = form.ids(inputs), np.arange(len(inputs))
    labels = pd.array([None] * len(rows) if labels is None else np.ravel(labels), "Int64")
    return Suite(pd.DataFrame({"case": ids, "source": ids, "label": labels, "row": rows}), form, inputs.__getitem__)


def inputs_of(suite):
    return suite.read(np.arange(len(suite)))


def in_batches(function, inputs, size=256):
    return np.concatenate([np.empty(0), *(function(inputs[rows]) for rows in batch_slices(len(inputs), size))])


def separation(negative, positive):
    """Return the AUROC with which the scores `positive` lie above the scores `negative`."""
    return auroc(np.concatenate([negative, positive]), np.arange(len(negative) + len(positive)) >= len(negative))


class Generated(NamedTuple):
    """A generator's cases. `table` has each one's `case` id, `label`, `source` row, `error`, and its own columns."""

    inputs: np.ndarray
    table: pd.DataFrame
    search: dict

    def take(self, rows):
        return Generated(self.inputs[rows], self.table.iloc[rows].reset_index(drop=True), self.search)

    def typical(self):
        """Return the distinct cases that defences and repair read: changed ones, and no witnesses."""
        table = self.table
        witness = table.get("witness", False)
        return self.take(((table["distance"] != 0) & ~(witness | table["case"].duplicated())).to_numpy())

    def errors(self):
        return (typical := self.typical()).take(typical.table["error"].to_numpy())

    def sample(self, count, random):
        return self.take(random.permutation(len(self.inputs))[:count])

    def suite(self):
        return as_suite(self.inputs, self.table["label"].to_numpy())


def joined(parts):
    """Return the cases of all parts, with the columns that they share."""
    parts = [part for part in parts if len(part.inputs)]
    table = pd.concat([part.table for part in parts], join="inner")
    return Generated(np.concatenate([part.inputs for part in parts]), table.reset_index(drop=True), {})


@dataclass
class Harness:
    train: Suite
    test: Suite
    seed: int
    settings: dict | None = None
    """The `model` section of a spec."""
    filters: dict = field(default_factory=dict)

    @cached_property
    def model(self):
        return self.open(self.settings)

    def open(self, settings):
        settings = ModelSettings.model_validate(settings)
        return Model(open_backend(settings), settings, self.test.form, self.test.read(np.arange(16)), TASK)

    def wrong(self, inputs, labels, model=None):
        return TASK.errors((model or self.model).predict(inputs), np.asarray(labels, dtype=np.int64))

    def accuracy(self, model=None):
        return 1 - self.wrong(inputs_of(self.test), self.test.labels, model).mean()

    def context(self, method, name=None, **changes):
        """Return the method's context, fitted. Methods under one `name`, by default their own, draw alike."""
        seed, model = derive_seed(self.seed, name or method.method), self.model if method.reads_model else None
        context = Context(TASK, self.test.form, seed, None, self.filters, declared_model=model)
        context = replace(context, **{"declared_train": self.train} | changes)
        settings = method.model_dump_json(exclude=set(method.after_fit), warnings=False)
        key = seed, settings, method.reads_model and self.settings, list(context.train.ids)
        fitted = cached(lambda: method.fit(context), *key) if method.is_fitted else {}
        return replace(context, fitted=method.restore(fitted, context))

    def add_filter(self, name, method, outliers=None, calibrating=None):
        """Fit a filter on the training data, and calibrate it on up to `calibrating` rows that are held out of that."""
        aside = held_out(self.train.ids.tolist(), self.seed)
        learnt = outliers if method.learns_outliers else None
        context = self.context(method, name, declared_train=self.train.take(~aside), outliers=learnt)

        def score(inputs):
            return in_batches(lambda batch: method.score(batch, context), inputs)

        against = None if outliers is None or method.learns_outliers else score(inputs_of(outliers))
        threshold = calibrate(score(inputs_of(self.train.take(aside))[:calibrating]), method.keep, against).threshold
        self.filters[name] = CalibratedFilter(score, threshold, lambda inputs: method.gradient(inputs, context))
        return self.filters[name]

    def retraining(self, added, settings):
        """Fine-tune a copy of the model as an arm of `repair` does, and yield it after each epoch.

        `added` is the arm's cases, or None for the control, which repeats training inputs in their place.
        """
        random, copy = rng_for(self.seed, "repair"), self.model.copy(derive_seed(self.seed, "repair"))
        clean = self.train.take(random.permutation(len(self.train))[: settings.clean])
        extra = clean if added is None else added.sample(settings.count, rng_for(self.seed, "cases")).suite()
        data = concat_suites([clean, extra.take(np.arange(settings.count) % len(extra))])
        step, once = copy.network.start_training(settings.learning_rate), settings.model_copy(update={"epochs": 1})
        for _ in range(settings.epochs):
            train(copy, data, TASK.loss_gradient, once, random, "Retraining", step)
            yield copy

    def sources(self, generator):
        return runner.draw_sources(getattr(self, generator.sources), generator.count, self.seed, TASK)

    def generate(self, generator, name=None, context=None, sources=None, draws=None):
        """Run a generator. Another value of `draws` gives it other random numbers."""
        context, sources = context or self.context(generator, name), sources or self.sources(generator)
        context = context if draws is None else replace(context, seed=derive_seed(context.seed, draws))
        batches = list(runner.generate(generator, sources, context))
        inputs = np.concatenate([batch.inputs for batch in batches])
        parts = [
            pd.DataFrame({"label": batch.labels, "source": batch.source, "distance": batch.distance, **batch.columns})
            for batch in [batch for batch in batches if len(batch.inputs)] or batches[:1]
        ]
        table = pd.concat(parts, ignore_index=True)
        table = table.assign(case=self.test.form.ids(inputs), error=self.wrong(inputs, table["label"]))
        return Generated(inputs, table, generator.summarise([batch.notes for batch in batches]))
