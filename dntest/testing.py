"""The checks that every method must pass, built in or your own."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Inputs, Labels, Rows
from dntest.data.images import ImageModality, is_eight_bit
from dntest.data.modality import Modality
from dntest.data.properties import measure_properties
from dntest.data.readers import scaled
from dntest.data.suite import Suite
from dntest.data.texts import TextModality
from dntest.methods.base import Method
from dntest.methods.context import CalibratedFilter, Context
from dntest.methods.coverage.base import Criterion
from dntest.methods.defences.base import Defence
from dntest.methods.explainers.base import Explainer
from dntest.methods.filters.base import Filter
from dntest.methods.generators import runner
from dntest.methods.generators.base import Cases, GenerativeSampler, Generator, PopulationSearch, Sources
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled
from dntest.methods.slicers.base import SliceData, Slicer, checked_slices
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.loading import as_backend, open_backend
from dntest.models.model import Model
from dntest.tasks import Classification, Task

__all__ = ["check_method", "run_method"]

ModelLike = str | Path | Callable[[Array], Any]


def run_method(
    method: Method,
    inputs: Array,
    labels: Labels,
    model: ModelLike | None = None,
    *,
    pixels: str | Mapping[str, Any] = "0-1",
    task: Task | None = None,
    seed: int = 0,
    filters: Mapping[str, tuple[Callable[[Inputs], Array], float]] | None = None,
) -> Array:
    """Return a generator's cases, a filter's or prioritizer's scores, an explainer's maps, or a mask of each slice.

    `inputs` are images, as uint8 or in 0-1, or texts; a method that is fitted learns from them too. `model` is a model
    file, a Keras model, or a callable from a batch to scores. `filters` gives a scoring function and a
    threshold for each filter that the method uses.
    """
    harness = MethodHarness(method, inputs, labels, model, pixels, task, seed, filters)
    context = harness.fitted()
    return harness.slices(context) if isinstance(method, Slicer) else harness.run(np.arange(len(inputs)), context)


def check_method(method: Method, inputs: Array, labels: Labels, model: ModelLike | None = None, **options: Any) -> None:
    """Raise `AssertionError`, saying why, if the method would make a run unreliable. Takes `run_method`'s arguments."""
    harness = MethodHarness(method, inputs, labels, model, **options)
    rows, pristine = np.arange(len(inputs)), harness.inputs.copy()
    before = harness.model and harness.model.predict(pristine)
    context = harness.fitted()
    whole = harness.run(rows, context)

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise AssertionError(f"{type(method).__name__} {fault}")

    if not len(whole):
        warn(f"{type(method).__name__} made no case, so the checks show little. Give it more inputs.", stacklevel=2)
    is_pristine = np.array_equal(harness.inputs, pristine) and not harness.generator_changes_sources(context)
    require(is_pristine, "changes its inputs. Work on a copy.")
    unchanged = harness.model is None or np.array_equal(harness.model.predict(pristine), np.asarray(before))
    require(unchanged, "changes the model.")
    require(whole.dtype == object or np.isfinite(whole).all(), "gives NaN or infinity.")
    require(not isinstance(method, Explainer) or 0 <= whole.min() <= whole.max() <= 1, "gives maps outside 0-1.")
    again = harness.run(rows, harness.fitted())
    repeats = not isinstance(method, Slicer) or np.array_equal(harness.slices(context), harness.slices(context))
    require(
        repeats and np.array_equal(whole, again),
        "does not repeat. Draw from `sources.random` or `context.random` alone.",
    )

    parts = [harness.run(part, context) for part in (rows[:1], rows[1:3], rows[3:])]
    joined = np.concatenate(parts)
    # A model's outputs move with the batch size in their last digits, and a search can magnify that.
    close = np.equal if whole.dtype == object else partial(np.isclose, rtol=1e-3, atol=1e-3)
    alike = joined.shape == whole.shape and close(joined, whole).sum() >= 0.98 * whole.size
    require(
        alike or isinstance(method, PopulationSearch),
        "gives an input a result that depends on the others in its batch.",
    )
    require(len(harness.run(rows[:0], context)) == 0, "gives a result for no inputs.")


class MethodHarness:
    """One method with a model, a suite and a context, outside any pipeline."""

    def __init__(
        self,
        method: Method,
        inputs: Array,
        labels: Labels,
        model: ModelLike | None,
        pixels: str | Mapping[str, Any] = "0-1",
        task: Task | None = None,
        seed: int = 0,
        filters: Mapping[str, tuple[Callable[[Inputs], Array], float]] | None = None,
    ) -> None:
        self.method, task = method, task or Classification()
        form: Modality = TextModality()
        if np.ndim(inputs) == 1:
            self.inputs = form.settle(form.accept(inputs, len(inputs)))
        else:
            self.inputs = scaled(inputs if inputs.ndim == 4 else inputs[..., None], None)
            form = ImageModality(shape=self.inputs.shape[1:], eight_bit=is_eight_bit(self.inputs))
        if form.kind not in method.takes:
            raise ValueError(f"{type(method).__name__}.takes does not hold '{form.kind}'.")
        ids = form.ids(self.inputs)
        table = pd.DataFrame({"case": ids, "source": ids, "label": labels, "row": np.arange(len(ids))})
        self.suite = Suite(table, form, self.inputs.__getitem__)

        self.model = None
        if model is not None:
            settings = ModelSettings.model_validate({"pixels": pixels, "path": None if callable(model) else str(model)})

            def network() -> Backend:
                backend = as_backend(copy.deepcopy(model)) if callable(model) else open_backend(settings)
                backend.reopen = network
                return backend

            self.model = Model(network(), settings, form, self.inputs[:16], task)
            self.model.require(method.all_needs)
            method.check(self.model)
        elif method.reads_model or isinstance(method, Prioritizer):
            raise ValueError(f"{type(method).__name__} needs a `model`.")
        self.context = Context(
            task=task,
            form=form,
            seed=seed,
            filters={name: CalibratedFilter(*given) for name, given in (filters or {}).items()},
            declared_model=self.model if method.reads_model else None,
            clean=self.suite if method.reads_model else None,
            declared_train=self.suite if "training data" in method.all_needs else None,
        )

    def fitted(self) -> Context:
        stored = {name: np.asarray(values) for name, values in self.method.fit(self.context).items()}
        return replace(self.context, fitted=self.method.restore(stored, self.context))

    def slices(self, context: Context) -> Array:
        """Return a slicer's slices as a mask of shape (slices, inputs). The inputs have no metadata."""
        assert isinstance(self.method, Slicer)
        properties, features = pd.DataFrame(measure_properties(self.inputs)), self.method.measure(self.inputs, context)
        data = SliceData(context.task.target_format.strata(self.suite.labels), properties[[]], properties, features)
        found = checked_slices(self.method.slices(data, context), len(data))
        return np.array([np.isin(np.arange(len(data)), one.rows) for one in found]).reshape(-1, len(data))

    def generator_changes_sources(self, context: Context) -> bool:
        """The runner hands a generator a copy of its sources, so only a direct call can show a change to them."""
        if not (isinstance(self.method, Generator) and (shards := self.method.shards(self.suite, context))):
            return False
        (rows, target), suite = shards[0], self.suite
        inputs, streams = suite.read(rows), [context.random(source) for source in suite.ids[rows]]
        made = self.method.generate(Sources(inputs, suite.labels[rows], streams, target), context)
        list([made] if isinstance(made, Cases) else made)  # A search does its work only when it is iterated.
        return not np.array_equal(inputs, suite.read(rows))

    def run(self, rows: Rows, context: Context) -> Array:
        method, part = self.method, self.suite.take(rows)
        inputs = self.inputs[rows[0] : rows[-1] + 1] if len(rows) else self.inputs[:0]  # A view, so changes show.
        if isinstance(method, Generator):
            made = [batch.inputs for batch in runner.generate(method, part, context)]
            return np.concatenate([inputs[:0], *made])
        if isinstance(method, GenerativeSampler):
            return runner.sample(method, rows, context).inputs if len(rows) else inputs
        if isinstance(method, Filter | Defence):
            return _shaped(method.score(inputs, context), inputs.shape[:1])
        if isinstance(method, Slicer):
            return method.measure(inputs, context) if len(rows) else np.empty(0)
        if isinstance(method, Criterion):
            return method.observe(inputs, context).hits
        if isinstance(method, Explainer):
            return _shaped(method.explain(inputs, context), (len(inputs), *context.form.map_shape))
        assert isinstance(method, Prioritizer) and self.model is not None
        # Two copies of the model stand in for every source of uncertainty.
        committees = {used.partition(".")[2]: partial(_twice, self.model) for used in method.uses()}
        cases = Unlabelled(part.ids.tolist(), self.model.predict(inputs), lambda: inputs, committees)
        return _shaped(method.score(cases, context), inputs.shape[:1])


def _twice(model: Model, inputs: Inputs) -> Array:
    return np.stack([model.predict(inputs)] * 2)


def _shaped(result: Array, shape: tuple[int, ...]) -> Array:
    if np.shape(result) != shape:
        raise AssertionError(f"the method gives shape {np.shape(result)}, where {shape} is due.")
    return np.asarray(result)
