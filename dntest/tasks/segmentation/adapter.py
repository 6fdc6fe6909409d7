"""Turning whatever a segmenter returns into logits of shape (n, height, width, classes), at the size of the input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dntest.core.arrays import Array, Outputs
from dntest.core.errors import DntestError
from dntest.data.resizing import resized
from dntest.models.backend import Backend
from dntest.models.config import OutputKind
from dntest.models.outputs import OutputAdapter, probe_outputs, remove_head
from dntest.models.preprocessing import image_shape
from dntest.tasks.logits import LogitAdapter

MAX_CLASSES = 255
CHOSEN_LOGIT = 20.0
"""The lead of the class that a model names, if it gives no scores."""


@dataclass(frozen=True)
class PixelAdapter(OutputAdapter):
    """Reads each pixel as a classifier's adapter reads an input."""

    is_dense = True

    pixels: LogitAdapter = LogitAdapter()  # noqa: RUF009 - It is frozen.
    size: tuple[int, int] = (1, 1)
    channels_first: bool = False
    named_classes: int | None = None
    """For a model that gives each pixel's class and no scores, the number of its classes."""
    is_matched: bool = False
    """Whether the classes have been named. Until then, such a model's number of classes is a guess."""

    @classmethod
    def detect(cls, backend: Backend, x: Array, declared: OutputKind | None) -> Self:
        raw, (height, width, _) = probe_outputs(backend, x), image_shape(x.shape[1:])
        sides = [raw.shape[1:3], raw.shape[2:4] if raw.ndim == 4 else (0, 0)]
        fits = [len(one) == 2 and min(one) > 1 and _has_proportions(one, (height or 0, width or 0)) for one in sides]
        if raw.ndim not in (3, 4) or not any(fits) or not (height and width):
            raise DntestError(
                f"the model gives shape {raw.shape[1:]} for each input, and a segmenter gives (height, width, classes)."
            )
        adapter = cls(size=(height, width), channels_first=fits[1] and (not fits[0] or sides[1] > sides[0]))
        if head := remove_head(backend, x, adapter._channels_last):
            adapter, raw = replace(adapter, head=head), probe_outputs(backend, x)
        scores, declared = adapter._channels_last(raw), declared or ("logits" if backend.published.task else None)
        if scores.shape[3] == 1 and head is None and declared is None and not (scores % 1).any() and scores.min() >= 0:
            return replace(adapter, named_classes=int(scores.max()) + 1)
        is_bounded = head is None and scores.min() >= 0 and scores.max() <= 1 + 1e-3
        kind = "logits" if head else declared or ("probabilities" if is_bounded else "logits")
        return replace(adapter, kind=kind, pixels=LogitAdapter(kind=kind))

    def class_count(self, raw: Array) -> int | None:
        return None if self.named_classes else max(2, self._channels_last(raw).shape[3])

    def reordered(self, own: Sequence[str], wanted: Sequence[str]) -> Self:
        if len({*own, *wanted}) > MAX_CLASSES:
            raise DntestError(f"a segmenter may have up to {MAX_CLASSES} classes, and this has {len({*own, *wanted})}.")
        pixels = self.pixels.reordered(own, wanted)
        return replace(self, pixels=pixels, named_classes=self.named_classes and len(own), is_matched=True)

    def read(self, raw: Array) -> Outputs:
        scores, pixels = self._channels_last(raw), self.pixels
        if self.named_classes:
            if scores.max(initial=0) >= self.named_classes and self.is_matched:
                raise DntestError(
                    f"the model gives the class {scores.max():g}, but only {self.named_classes} are named."
                )
            chosen = scores == np.arange(max(2, self.named_classes))
            scores, pixels = chosen * np.float32(CHOSEN_LOGIT), replace(pixels, kind="logits")
        logits = pixels.read(scores.reshape(-1, scores.shape[3]))
        return self._resized(logits.reshape(*scores.shape[:3], logits.shape[1]), scores.shape[1:3], back=False)

    def pull(self, raw: Array, cotangent: Outputs) -> Array:
        if self.named_classes:
            return np.zeros(raw.shape, dtype=np.float32)
        scores = self._channels_last(raw)
        cotangent = self._resized(cotangent, scores.shape[1:3], back=True)
        gradient = self.pixels.pull(scores.reshape(-1, scores.shape[3]), cotangent.reshape(-1, cotangent.shape[3]))
        gradient = gradient.reshape(scores.shape)
        return (gradient.transpose(0, 3, 1, 2) if self.channels_first else gradient).reshape(raw.shape)

    def _channels_last(self, raw: Array) -> Array:
        return raw[..., None] if raw.ndim == 3 else raw.transpose(0, 2, 3, 1) if self.channels_first else raw

    def _resized(self, values: Array, own: tuple[int, ...], back: bool) -> Array:
        """Resize bilinearly from the model's own size to the input's, or with `back` carry a gradient the other way."""
        if own == self.size:
            return values
        down, across = (
            resized(np.eye(old, dtype=np.float32)[..., None], new, old)[..., 0]
            for old, new in zip(own, self.size, strict=True)
        )
        down, across = (down.T, across.T) if back else (down, across)
        wide = across @ values.astype(np.float32)
        taller = down @ wide.reshape(*wide.shape[:2], wide.shape[2] * wide.shape[3])
        return np.asarray(taller.reshape(len(values), len(down), *wide.shape[2:]))


def _has_proportions(sides: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Return whether a map is the image at some scale, but for the rounding of its sides."""
    return abs(sides[0] * size[1] - sides[1] * size[0]) <= sum(size)
