"""Inspect a detector, a segmenter or a multi-label model. Settings are tried by the task's main metric."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context
from dntest.core.seeding import derive_seed
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import SIZE_COLUMNS, open_dataset
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.methods.generators.base import Generator
from dntest.models import normalization
from dntest.models.model import Model
from dntest.models.preprocessing import image_shape
from dntest.pipeline.steps.preflight import infer_dataset_info
from dntest.spec.schema import Spec
from dntest.tasks import Task
from dntest.tasks.annotations import AnnotationTask
from dntest.tasks.sanity_checks import near_chance_level
from dntest.workflows.init.inspect import RESIZING_KEYS, Inspected, groups_of, open_inputs, scalings, training_inputs
from dntest.workflows.init.metric_gates import Statistics

SAMPLE_SIZES, SAMPLE_VALUES = (24, 100), 10_000_000
LONGEST_SIDE, SIDE_STEP = 640, 32
"""Images of many sizes are fed at the usual size of YOLO, or smaller, in steps that most networks can halve."""
AS_GOOD = 0.95
"""A setting that reaches this much of the best one's metric is preferred to it, if it is the more usual."""
ANY_LABEL = [str(index) for index in range(10_000)]
"""The classes of a detector while their order is tried, so that no label of its own is refused."""


@dataclass(frozen=True)
class AnnotatedInspection(Inspected):
    trials: dict[str, float]
    """The main metric under each pixel scaling."""
    scaling: str
    pixels: Any
    task_settings: dict[str, Any]

    @property
    def task(self) -> Task:
        return self.spec.task.for_model(self.info.class_names)

    def statistics(self, name: str = "test", generator: Generator | None = None) -> Statistics:
        """Return the results on the test data, or those that a run of this generator under this name would find."""
        task, suite = self.task, self.test
        batches: Iterator[tuple[Array, Array]] = zip(
            suite.batches(), (suite.labels[rows] for rows in suite.batch_rows()), strict=True
        )
        if generator:
            suite = runner.draw_sources(suite, generator.count, self.spec.seed, task)
            context = Context(task, self.info.form, derive_seed(self.spec.seed, f"generators.{name}"))
            batches = ((one.inputs, one.labels) for one in runner.generate(generator, suite, context))
        metrics = task.define_metrics()
        functions = {metric.statistics: list[Array]() for metric in metrics.values() if metric.statistics}
        for inputs, labels in track(batches, f"Predicting {name}", len(suite.batch_rows())):
            outputs = task.pack_outputs(self.model.predict(inputs))
            for function, pieces in functions.items():
                pieces.append(function(outputs, labels))
        found = {function: np.concatenate(pieces) for function, pieces in functions.items()}
        return Statistics(
            metrics, {key: found[one.statistics] for key, one in metrics.items() if one.statistics}, groups_of(suite)
        )


def inspect_annotated(spec: Spec, guess_pixels: bool) -> AnnotatedInspection:
    backend, spec, splits, resizing = open_inputs(spec)
    origin, table = splits["test"]
    if origin.size is None and not (spec.data.size or all(image_shape(backend.input_shape)[:2])):
        resizing["size"] = size = _usual_size(table[SIZE_COLUMNS].to_numpy(dtype=float))
        origin = origin.model_copy(update={"reading": origin.reading.model_copy(update={"size": size})})
    with error_context(f"model ({spec.model.name})"):
        info, model = infer_dataset_info(backend, spec, {**splits, "test": (origin, table)})
    assert isinstance(spec.task, AnnotationTask)
    settings = spec.task.likely_settings(table[STRUCTURED_LABEL].dropna().to_numpy(), len(info.class_names))
    spec = spec.model_copy(update={"task": spec.task.model_copy(update=settings)})
    if settings:  # They may change how the outputs are read.
        info, model = infer_dataset_info(backend.reopen(), spec, {**splits, "test": (origin, table)})

    def test_under(info: DatasetInfo) -> Suite:
        return open_dataset(origin, table, info, spec.task.for_model(info.class_names)).labelled()

    test, orders = test_under(info), list(_class_orders(spec, info, model))
    rows = test.evenly_spaced_rows(int(np.clip(SAMPLE_VALUES // test.one(0).size, *SAMPLE_SIZES)))
    if len(orders) > 1 and model.class_count is None:
        model.match_classes(ANY_LABEL, ANY_LABEL)

    def scores(pixels: Any, infos: list[DatasetInfo]) -> list[float]:
        normalization.set_normalization(model, sample := test_under(infos[0]).take(rows), pixels)
        outputs = np.concatenate([spec.task.pack_outputs(model.predict(inputs)) for inputs in sample.batches()])
        return [_score(spec.task.for_model(one.class_names), outputs, test_under(one).labels[rows]) for one in infos]

    candidates: Mapping[str, Any] = {"as given": spec.model.pixels}
    if guess_pixels:
        published = backend.published.pixels
        candidates = {"the model's own": published} if published else scalings(test.take(rows))
    tried = {name: scores(pixels, orders) for name, pixels in track(candidates.items(), "Trying pixel scalings")}
    order = int(np.max(list(tried.values()), axis=0).argmax())
    trials, ordered = {name: found[order] for name, found in tried.items()}, orders[order]
    scaling = next(name for name, score in trials.items() if score >= AS_GOOD * max(trials.values()))

    if not backend.published.resizing and origin.in_files and spec.data.model_fields_set.isdisjoint(RESIZING_KEYS):
        boxed = ordered.model_copy(update={"form": ordered.form.model_copy(update={"aspect": "letterbox"})})
        if scores(candidates[scaling], [boxed])[0] * AS_GOOD > trials[scaling]:
            ordered, resizing["aspect"] = boxed, "letterbox"

    normalization.set_normalization(model, test := test_under(ordered), candidates[scaling])
    model.match_classes(ordered.class_names, ordered.class_names)
    chance = spec.task.for_model(ordered.class_names).chance_level(test.labels[rows]) or 0
    if near_chance_level(trials[scaling], chance):
        raise DntestError(
            f"the model is no better than guessing: its {spec.task.main_metric} is at best {trials[scaling]:.1%}, "
            f"scaled as {scaling}. No spec was written. Check `model.pixels`, the order of `model.classes`, and "
            "`data.aspect`."
        )
    reordered = ordered.class_names != info.class_names
    found = trials, scaling, candidates[scaling], settings
    return AnnotatedInspection(spec, ordered, model, test, reordered, training_inputs(splits), resizing, *found)


def _usual_size(sizes: Array) -> list[int]:
    """Return the median height and width, or a square if some images are upright and some are not."""
    size = np.median(sizes, axis=0) if np.ptp(np.sign(sizes[:, 0] - sizes[:, 1])) < 2 else np.median(sizes.max(axis=1))
    size = np.broadcast_to(size * min(1, LONGEST_SIDE / size.max()), 2)
    return [SIDE_STEP * max(1, round(side / SIDE_STEP)) for side in size]


def _class_orders(spec: Spec, info: DatasetInfo, model: Model) -> Iterator[DatasetInfo]:
    """Yield the orders in which the model may have its classes: the data's, sorted, after a background, or by id."""
    orders = [names := info.class_names]
    if not (spec.model.classes or are_indexes(names) or names == list(model.network.published.classes)):
        orders.append(sorted(names))
        if model.class_count is None:
            orders += [["(background)", *order] for order in orders]
            if (listed := spec.data.test.list_annotated("test")) and listed.read_boxes:
                ids = listed.read_boxes().classes
                by_id = [ids.get(index, f"(unused {index})") for index in range(min(max(ids, default=0), 2000) + 1)]
                orders += [by_id] if len(set(by_id)) == len(by_id) and set(names) <= set(by_id) else []
    for order in dict.fromkeys(map(tuple, orders)):
        yield info.model_copy(update={"structure_classes": list(order)})


def _score(task: Task, outputs: Array, labels: Array) -> float:
    metric = task.define_metrics()[task.main_metric]
    assert metric.statistics is not None
    return metric.value(metric.statistics(outputs, labels)) or 0
