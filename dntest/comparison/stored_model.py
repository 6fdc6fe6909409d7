"""A model of which only the predictions on the test data are known, from a file or from an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dntest.comparison.classes import ModelClasses, Scanned, own_classes
from dntest.core.arrays import Array, Outputs, batch_slices, evenly_spaced
from dntest.core.errors import DntestError
from dntest.data.formats.predictions import GivenPredictions
from dntest.data.frames import SIZE_COLUMNS
from dntest.data.images import ImageModality
from dntest.data.labels import find_class
from dntest.data.modality import Modality
from dntest.data.no_inputs import NoInputs
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.texts import TextModality
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks import Task
from dntest.tasks.stored_targets import read_classes

VALUES_AT_ONCE = 4_000_000
MAX_SIDE = 1024
"""Images of many sizes that no model reads are shown, and their masks are compared, at no more than this."""


class _Answered(Backend):
    """Lets a task's adapter look at outputs that exist already."""

    def __init__(self, outputs: Array) -> None:
        self._outputs = outputs

    def forward(self, x: Array) -> Array:
        return self._outputs


@dataclass(frozen=True)
class StoredModel:
    given: GivenPredictions
    """With a row for each input of the test data, in its order."""
    settings: ModelSettings
    task: Task
    size: Sequence[int]
    """The height and width of the inputs, in which a detector's or a segmenter's outputs lie."""

    @cached_property
    def has_scores(self) -> bool:
        """Whether these are a model's outputs, and not its final answers, such as classes, boxes or masks."""
        return self.task.output_format.holds_scores(self.given.values)

    @property
    def classes(self) -> ModelClasses:
        count = self._adapter.class_count(self._scores(slice(1))) if self.has_scores else None
        return ModelClasses(self.settings.classes, self.given.classes if len(self.given.classes) > 1 else (), count)

    @property
    def predicted_classes(self) -> list[pd.Series]:
        """Its answers, if they are all that is known of a classifier."""
        if self.has_scores or not self.task.has_classes:
            return []
        values = self.given.values
        return [read_classes(values.tolist() if values.dtype == object else values)]

    def own_classes(self, tested: Sequence[str], is_promoted: bool = False) -> list[str]:
        # One column of scores is for the second of two classes, unless its name says otherwise.
        if len(self.given.classes) == 1 and len(tested) == 2 and find_class(self.given.classes[0], tested) == 0:
            return [*reversed(tested)]
        return own_classes(self.classes, tested, is_promoted)

    def outputs(self, test: Suite, own: Sequence[str], tested: Sequence[str]) -> Outputs:
        """Return the outputs on the suite of the usable inputs, whose column `input` gives each one's row here."""
        rows, task = test.table["input"].to_numpy(), self.task.for_model(tested)
        if not self.has_scores:
            return task.output_format.read_answers(np.asarray(self.given.values[rows]), own, tested, test)
        first = self.read(self.given.values[rows[:1]], own, tested)
        task.predictions(first)  # Raises on outputs of the wrong width.
        outputs = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for part in batch_slices(len(rows), self._batch_size):
            outputs[part] = self.read(self.given.values[rows[part]], own, tested)
        return outputs

    def read(self, scores: Array, own: Sequence[str], tested: Sequence[str]) -> Outputs:
        """Return the task's outputs, from scores that this model gave for any inputs."""
        adapter = self._adapter.reordered(own, tested) if tested else self._adapter
        outputs = np.asarray(adapter.read(np.asarray(scores, dtype=np.float32)), dtype=np.float32)
        return self.task.for_model(tested).output_format.pack(outputs)

    @property
    def _batch_size(self) -> int:
        return max(1, VALUES_AT_ONCE // max(1, self.given.values[:1].size))

    def _scores(self, rows: Array | slice) -> Array:
        return np.asarray(self.given.values[rows], dtype=np.float32)

    @cached_property
    def _adapter(self) -> OutputAdapter:
        count, settings = len(self.given.values), self.settings
        sample = self._scores(evenly_spaced(count, self._batch_size))
        finite = sample[np.isfinite(sample)]
        if not len(finite):
            raise DntestError("it holds nothing but NaN or infinity. Did the model's training diverge?")
        if settings.outputs is None and finite.min() >= 0 and finite.max() <= 1:  # Rounded ones need not sum to 1.
            settings = settings.model_copy(update={"outputs": "probabilities"})
        return self.task.output_format.adapter(
            _Answered(sample), np.broadcast_to(0, (len(sample), *self.size, 1)), settings
        )


def modality_without_model(test: Scanned) -> ImageModality | TextModality | NoInputs:
    """Return the modality of test data that no model is fed."""
    origin, table = test
    if origin.reading.kind == "texts":
        return TextModality()
    height, width = origin.reading.size or origin.size or usual_size(table)
    if origin.reading.kind == "none":
        return NoInputs(has_inputs=False, size=(height, width) if STRUCTURED_LABEL in table else (1, 1))
    resizing = origin.reading.model_dump(include={"resize", "aspect", "crop_fraction", "loader"}, exclude_none=True)
    return ImageModality(shape=(height, width, origin.channels), eight_bit=origin.eight_bit, **resizing)


def usual_size(images: pd.DataFrame) -> list[int]:
    """Return the median height and width of some images, shrunk to `MAX_SIDE`."""
    sizes = images.reindex(columns=SIZE_COLUMNS).dropna().to_numpy(dtype=float)
    usual = np.median(sizes, axis=0) if len(sizes) else np.ones(2)
    return [int(side) for side in np.ceil(usual * min(1, MAX_SIDE / usual.max()))]


def size_of(form: Modality) -> Sequence[int]:
    return (1, 1) if isinstance(form, TextModality) else form.map_shape
