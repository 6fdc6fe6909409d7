"""Finding out whether a model that got worse is only fed or read wrongly, as when a retrain changed its input size."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from dntest.comparison.experiment import BASELINE, TESTED, Experiment
from dntest.core.arrays import Array, Labels, Mask, Outputs, Rows, Scores, batch_slices, evenly_spaced
from dntest.core.errors import DntestError, format_list
from dntest.core.seeding import hash_uniform
from dntest.core.yaml import inline_yaml
from dntest.data.images import ImageModality
from dntest.data.metadata import GROUP
from dntest.data.suite import Suite
from dntest.evaluation.causes.records import Cause
from dntest.models import normalization
from dntest.models.config import Scaling
from dntest.models.model import Model
from dntest.tasks import Task

MIN_LOSS, MIN_DEVIATIONS = 0.02, 3
"""A loss or a gain counts if it is this large, and this many standard errors from none."""
WON_BACK = 0.6
"""A setting is the cause if it wins back this fraction of the loss."""
CHOOSING, CONFIRMING = 48, 600
"""How many cases try every setting, of those that got worse and of the others; and how many confirm the best."""
USUAL_SIDES = (28, 32, 48, 64, 96, 128, 160, 192, 224, 256, 288, 299, 320, 384, 448, 512)
CROPS: tuple[dict[str, Any], ...] = (
    {"aspect": "stretch", "crop_fraction": 1},
    {"aspect": "crop", "crop_fraction": 1},
    {"aspect": "crop", "crop_fraction": 0.875},
    {"aspect": "pad", "crop_fraction": 1},
)
MAX_REORDERED = 2000

Settings = Mapping[str, Any]
"""Keys of a spec's `model`."""


class Drop(NamedTuple):
    """A clear drop on the labelled test cases, each with both models' scores."""

    rows: Rows
    before: Scores
    after: Scores
    chooses: Mask

    @classmethod
    def of(cls, experiment: Experiment) -> "Drop | None":
        if BASELINE not in experiment.models:
            return None
        table = (suite := experiment.suite("test")).table
        rows = np.flatnonzero(
            table["label"].notna()
            & ~table["label"].isin(experiment.lacked_classes(BASELINE) * experiment.spec.task.has_classes)
        )

        def scores(role: str) -> Scores:
            predictions, task = experiment.predictions("test", role), experiment.task(role)
            parts = (rows[part] for part in batch_slices(len(rows), predictions.batch_size))
            return np.concatenate([[], *(_scores(task, predictions.outputs[own], suite.labels[own]) for own in parts)])

        before, after = scores(BASELINE), scores(TESTED)
        if not _is_clear(before - after):
            return None
        return cls(rows, before, after, hash_uniform(table[GROUP].iloc[rows], "preprocessing") < 0.5)

    def cause(self, name: str, places: Rows, mended: Scores) -> Cause | None:
        """Return the cause, if these scores under another setting win the loss back on cases that did not choose it."""
        before, after = self.before[places], self.after[places]
        if not (_is_clear(mended - after) and (mended - after).sum() >= WON_BACK * (before - after).sum()):
            return None
        means = {"baseline": before.mean(), "tested": after.mean(), "mended": mended.mean()}
        return Cause(name=name, kind="preprocessing", confirmed=True, affected=len(places), **means)


def _scores(task: Task, outputs: Outputs, labels: Labels) -> Scores:
    return (
        np.nan_to_num(task.correctness(outputs, labels)) if task.has_structure else 1.0 - task.errors(outputs, labels)
    )


def _is_clear(gains: Array) -> bool:
    return bool(gains.sum() > max(MIN_LOSS * len(gains), MIN_DEVIATIONS * np.sqrt(np.square(gains).sum())))


def class_order_fault(experiment: Experiment) -> Cause | None:
    """Return the order of the tested model's classes that wins its loss back, if there is one."""
    classes = experiment.info.classes
    if not classes or len(classes) > MAX_REORDERED or (drop := Drop.of(experiment)) is None:
        return None
    tested = experiment.predictions("test", TESTED)
    parts = (drop.rows[part] for part in batch_slices(len(drop.rows), tested.batch_size))
    predictions = np.concatenate([experiment.task().predictions(tested.outputs[rows]) for rows in parts])
    labels, counts = tested.suite.labels[drop.rows], np.eye(len(classes)) / 2  # In doubt, a class stays in its place.
    np.add.at(counts, (predictions[drop.chooses], labels[drop.chooses]), 1)
    order, places = linear_sum_assignment(counts, maximize=True)[1], np.flatnonzero(~drop.chooses)
    name = f"its classes in the order {format_list([classes[index] for index in order], limit=20)}"
    return drop.cause(name, places, (order[predictions] == labels)[places].astype(float))


def feeding_fault(
    drop: Drop, model: Model, task: Task, test: Callable[[ImageModality], Suite], baseline: Model | None
) -> Cause | None:
    """Try other scalings, sizes and crops on a few cases, one after another, and confirm the best on other cases.

    This changes how the model is fed, so the caller must discard it.
    """
    form, own = model.form, model.scaling
    assert isinstance(form, ImageModality) and own is not None

    def scores(settings: Settings, places: Rows) -> Scores:
        keys = {key: value for key, value in settings.items() if key not in ("size", "pixels")}
        cases = test(form.model_copy(update={"shape": (*settings.get("size", form.shape[:2]), form.shape[2]), **keys}))
        normalization.set_normalization(model, cases := cases.take(drop.rows[places]), settings.get("pixels", own))
        batches = zip(cases.batch_rows(), cases.batches(), strict=True)
        return np.concatenate([_scores(task, model.predict(inputs), cases.labels[rows]) for rows, inputs in batches])

    strata = [np.flatnonzero(drop.chooses & mask) for mask in (drop.after < drop.before, drop.after >= drop.before)]
    samples = [_spread_over(places, CHOOSING) for places in strata]
    weights = np.concatenate(
        [np.full(len(few), len(every) / max(len(few), 1)) for few, every in zip(samples, strata, strict=True)]
    )
    choosing = np.concatenate(samples)

    def gain(settings: Settings) -> float:
        with suppress(DntestError):  # Most models take only one size.
            return float(weights @ (scores(settings, choosing) - drop.after[choosing]))
        return -np.inf

    scalings: list[Settings] = [
        {"pixels": pixels} for pixels in _scalings(test(form).take(drop.rows[choosing]), own, baseline)
    ]
    resizings = [] if form.transform or task.has_positions else list(_resizings(test(form), baseline))
    best: Settings = {}
    best_gain, loss = 0.0, float((drop.before - drop.after)[drop.chooses].sum())
    for turn, options in enumerate((scalings, resizings, scalings)):
        if turn < 2 or best.keys() - {"pixels"}:  # Under another size, another scaling may be the best.
            gains = [gain({**best, **option}) for option in options]
            if options and max(gains) > best_gain + loss / 10:
                best, best_gain = {**best, **options[int(np.argmax(gains))]}, max(gains)
    if best_gain < WON_BACK / 2 * loss or not best:
        return None
    confirming = _spread_over(np.flatnonzero(~drop.chooses), CONFIRMING)
    shown = (f"`{key}: {inline_yaml(value)}`" for key, value in best.items() if (key, value) != ("crop_fraction", 1))
    return drop.cause(" and ".join(shown), confirming, scores(best, confirming))


def _spread_over(places: Rows, count: int) -> Rows:
    return places[evenly_spaced(len(places), count)]


def _scalings(sample: Suite, own: Scaling, baseline: Model | None) -> list[Any]:
    """Return the model's scaling with the channels reversed, the baseline's, and the usual ones."""
    earlier = [baseline.scaling.as_written()] if baseline and baseline.scaling and baseline.scaling != own else []
    is_coloured = sample.one(0).shape[-1] == 3
    reversed_channels = [own.model_copy(update={"order": "bgr" if own.order == "rgb" else "rgb"}).as_written()]
    return [*reversed_channels * is_coloured, *earlier, *normalization.candidates_with_bgr(sample).values()]


def _resizings(test: Suite, baseline: Model | None) -> Iterator[Settings]:
    """Yield the baseline's size and the images' own, the usual sizes up to twice or half the model's, and the crops."""
    form = test.form
    assert isinstance(form, ImageModality)
    height, width, _ = form.shape
    sizes = [*([baseline.form.map_shape] if baseline else []), test.original(0).shape[:2]]
    sizes += [(round(side * height / width), side) for side in USUAL_SIDES]
    for size in dict.fromkeys(sizes):
        if size != (height, width) and 1 / 4 <= size[0] * size[1] / (height * width) <= 4:
            yield {"size": list(size)}
    yield from (crop for crop in CROPS if crop != form.model_dump(include={*crop}))
