"""Outputs that hold logits for each pixel, or packed, its class and that class's probability."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dntest.core.arrays import Array, Outputs, are_whole
from dntest.core.errors import DntestError
from dntest.data.formats.masks import as_mask
from dntest.data.frames import FRAME, reframed
from dntest.data.images import shift_images
from dntest.data.suite import Suite
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks.annotations import (
    AnnotationOutputs,
)
from dntest.tasks.logits import class_order
from dntest.tasks.segmentation import masks
from dntest.tasks.segmentation.adapter import PixelAdapter
from dntest.tasks.segmentation.masks import IGNORED


@dataclass(frozen=True)
class PixelScores(AnnotationOutputs):
    class_count: int

    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return PixelAdapter.detect(backend, x, settings.outputs)

    def holds_scores(self, given: Array) -> bool:
        return super().holds_scores(given) and (given.ndim != 3 or not are_whole(given))

    def read_answers(self, answers: Array, own: Sequence[str], tested: Sequence[str], cases: Suite) -> Outputs:
        """Read a mask of each whole image, at any size: an array, or the name of a file."""
        if not all(isinstance(answer, str) or np.ndim(answer) == 2 for answer in answers):
            raise DntestError(
                "a segmenter's predictions are scores, or a mask of shape (height, width) for each image."
            )
        order = {index: place for place, index in enumerate(class_order(own, tested))}
        classes = np.array([order.get(value, IGNORED) for value in range(256)])
        classes[255] = classes[1] if len(own) == 2 else IGNORED
        sizes = cases.table[["width", "height"]].fillna(1).to_numpy(dtype=float)
        packed = np.full((len(answers), *cases.form.map_shape, 2), 255, dtype=np.uint8)
        for own_pixels, answer, frame, size in zip(packed, answers, cases.table[FRAME], sizes, strict=True):
            stored = masks.stored_mask(answer if isinstance(answer, str) else as_mask(answer))
            if unknown := [value for value in stored["values"] if classes[value] == IGNORED]:
                raise DntestError(
                    f"a predicted mask holds the value {unknown[0]}, which is none of the tested model's {len(tested)} "
                    "classes. List each model's own under `classes`."
                )
            mask = masks.as_array(masks.placed_mask(stored, classes, frame / np.tile(size, 2), own_pixels.shape[:2]))
            own_pixels[..., 0] = np.where(mask == IGNORED, 0, mask)  # Padding, which the label ignores too.
        return packed

    def pack(self, outputs: Outputs) -> Array:
        """Return two bytes for each pixel: its class, and that class's probability. NaN gives (255, 0)."""
        if outputs.dtype == np.uint8:
            return outputs
        packed = np.full((*outputs.shape[:-1], 2), (IGNORED, 0), dtype=np.uint8)
        for index in np.ndindex(outputs.shape[:-3]):
            if np.isfinite(logits := outputs[index]).all():
                best = logits.argmax(axis=2)[..., None]
                odds = np.exp(logits - np.take_along_axis(logits, best, axis=2))
                packed[index] = np.dstack([best, np.rint(255 / np.einsum("hwc->hw", odds))])
        return packed

    def comparable(self, outputs: Outputs) -> Outputs:
        """Return the fraction of each image that each class takes."""
        classes, count = self.pack(outputs)[..., 0], max(self.class_count, 1)
        images = classes.reshape(-1, classes.shape[-2] * classes.shape[-1])
        return np.reshape(
            [np.bincount(one, minlength=256)[:count] / len(one) for one in images], (*classes.shape[:-2], count)
        )

    def shift(self, outputs: Outputs, down: float, right: float) -> Outputs:
        return shift_images(self.pack(outputs), (round(down * outputs.shape[1]), round(right * outputs.shape[2])))

    def reframed(self, outputs: Outputs, own: Array, frames: Array, size: tuple[int, ...]) -> Outputs:
        """Give the pixels that the model's crop left out the class 255, which is never right."""
        images = zip(self.pack(outputs), own, frames, strict=True)
        moved = [reframed(*image, size, "nearest", outside=IGNORED) for image in images]
        return np.array(moved, dtype=np.uint8).reshape(-1, *size, 2)
