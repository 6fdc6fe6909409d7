"""A model's own function from an image to its input, such as a torchvision transform or a Hugging Face processor.

Methods need pixels in 0-1, and such a function returns normalised values. So it is called on a few plain images, which
show its scaling and which part of an image it keeps. The model is still fed exactly what the function returns.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.data.modality import digest
from dntest.data.resizing import Frame, resized

Size = tuple[int, int]
"""Height and width."""


class Levels(NamedTuple):
    """What a transform makes of black and of white, in each of its channels."""

    black: Array
    white: Array
    is_bgr: bool
    channels_first: bool


class ImageTransform:
    def __init__(
        self, function: Callable[..., Any], name: str, size: Size, takes_grey: bool, pads: bool = False
    ) -> None:
        """Wrap a function, which is tried on images of `size`.

        With `pads`, its results may differ in size. They are then padded with zeros at the bottom and on the right.
        """
        self._function, self.name, self._size, self.takes_grey, self.pads = function, name, size, takes_grey, pads
        self.frame = cache(self._measure_frame)

    def pixels(self, image: Array, size: Size | None = None) -> Array:
        """Return the result for an image in 0-1, without its scaling. With `size`, it must come out so large."""
        values, (black, white, is_bgr, _) = self._call(image)[0], self.levels
        if size and self.pads:
            shrunk = min(size[0] / values.shape[0], size[1] / values.shape[1], 1)
            values = resized(values, int(values.shape[0] * shrunk), int(values.shape[1] * shrunk), "area")
            values = np.pad(values, ((0, size[0] - values.shape[0]), (0, size[1] - values.shape[1]), (0, 0)))
        if size and values.shape[:2] != size:
            raise DntestError(
                f"{self.name} gives {_sides(values.shape)} for an image of {_sides(image.shape)}, and {_sides(size)} "
                "for others. A model is fed in batches, so end it with a crop, with padding or with a fixed size."
            )
        return np.asarray((values - black) / (white - black), dtype=np.float32)[..., :: -1 if is_bgr else 1]

    def shape_for(self, size: Sequence[int]) -> tuple[int, ...]:
        """Return the height, width and channels of its result for an image of this size."""
        return self._call(np.zeros((*size, 1), np.float32))[0].shape

    @property
    def scaling(self) -> dict[str, Any]:
        """Its scaling, as a spec's `pixels` would give it."""
        black, white, is_bgr, _ = self.levels
        std = 255 / (white.astype(np.float64) - black)
        return {"mean": (0 - black * std).tolist(), "std": std.tolist(), "order": "bgr" if is_bgr else "rgb"}

    @property
    def scales(self) -> bool:
        """Whether it returns anything but the 256 levels of an image."""
        return bool(self.levels.black.any() or (self.levels.white != 255).any())

    @cached_property
    def levels(self) -> Levels:
        colours = ((0, 0, 0), (1, 1, 1), (1, 0, 0))
        plain = (np.broadcast_to(np.array(colour, np.float32), (*self._size, 3)) for colour in colours)
        (black, channels_first), (white, _), (red, _) = map(self._call, plain)
        change = np.nan_to_num(np.abs(white - black)).min(axis=2)  # It is zero in any padding.
        if not change.any():
            raise DntestError(
                f"{self.name} gives the same for a black image as for a white one, so its result is no picture that "
                "could be changed or shown. If it standardises each image by itself, move that step into the model."
            )
        inside = change > 0.9 * change.max()
        black, white, red = (np.median(values[inside], axis=0) for values in (black, white, red))
        redness = (red - black) / (white - black)
        return Levels(
            np.minimum(black, white), np.maximum(black, white), redness[-1] > redness[0] + 0.5, channels_first
        )

    def fingerprint(self) -> str:
        """Return a digest of what it makes of a fixed image. Raise if that differs from call to call."""
        noise = np.random.default_rng(0).random((*self._size, 3), dtype=np.float32)
        first, *others = (self.pixels(noise) for _ in range(8))
        if not all(other.shape == first.shape and np.allclose(other, first, atol=1e-4) for other in others):
            raise DntestError(
                f"{self.name} gives another result each time, as augmentation for training does. "
                "Name the transform that you use for evaluation."
            )
        return digest(str(first.shape).encode() + np.rint(255 * first).astype(np.int16).tobytes())

    def _measure_frame(self, original: Size, size: Size) -> Frame | None:
        """Return where the result lies in an image, or None if it is no resized, cropped or padded copy of that.

        One image gets brighter to the right and another downwards, so each pixel of their results tells its origin.
        """
        rows, columns = original
        across, down = np.meshgrid(*((np.arange(side, dtype=np.float32) + 0.5) / side for side in (columns, rows)))
        x, y, mirrored = (self.pixels(ramp[..., None], size).mean(axis=2) for ramp in (across, down, 1 - across))
        # Padding is the same in all of them, and it bleeds into its neighbours, as does the image's edge.
        shows_image = (np.abs(x - mirrored) > 1e-4) | (np.abs(x - y) > 1e-4) | (np.abs(x - 0.5) < 0.01)
        margin = 2 * round(2 * max(1, *np.divide(size, original))) + 1
        inside = cv2.erode(shows_image.astype(np.uint8), np.ones((margin, margin), np.uint8), borderValue=[0])
        places = np.nonzero(inside * (np.abs(x - mirrored) > 1e-4))
        edges = []
        for axis, ramp in ((1, x), (0, y)):
            if len(np.unique(places[axis])) < 2:
                return None
            centres = (places[axis] + 0.5) / size[axis]
            slope, start = np.polyfit(centres, ramp[places], 1)
            if slope <= 0 or np.abs(slope * centres + start - ramp[places]).mean() > 0.003 + 0.5 / original[axis]:
                return None
            ends = np.array([start, start + slope])
            # An edge that is within the measurement's error of the image's own is that edge.
            ends = np.where(np.abs(ends - (0, 1)) < 0.6 * slope / size[axis], (0, 1), ends)
            edges.append(ends * original[axis])
        (left, right), (top, bottom) = edges
        return left, top, right, bottom

    def _call(self, image: Array) -> tuple[Array, bool]:
        """Return the function's result with the channels last, and whether it had them first."""
        levels = np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
        picture = Image.fromarray(levels[..., 0] if image.shape[2] == 1 else levels)
        picture = picture.convert("L" if self.takes_grey else "RGB")
        try:
            if any(kind.__module__.startswith("albumentations") for kind in type(self._function).__mro__):
                result = self._function(image=np.array(picture))
            else:
                result = self._function(picture)
            if isinstance(result, Mapping):
                result = result["pixel_values" if "pixel_values" in result else "image"]
            values = np.asarray(result.cpu().float() if hasattr(result, "cpu") else result).astype(np.float32)
        except Exception as error:
            raise DntestError(
                f"{self.name} failed on an image of {_sides(image.shape)} ({short_message(error)}). "
                "It must take one PIL image, and return the model's input for it."
            ) from error
        values = values[0] if values.ndim == 4 and len(values) == 1 else values
        if values.ndim not in (2, 3) or not {values.shape[0], np.atleast_3d(values).shape[2]} & {1, 3}:
            raise DntestError(f"{self.name} gives shape {values.shape}, which is no image with one or three channels.")
        channels_first = np.atleast_3d(values).shape[2] not in (1, 3)
        return np.moveaxis(values, 0, 2) if channels_first else np.atleast_3d(values), channels_first


def _sides(shape: Sequence[int]) -> str:
    return f"{shape[0]} x {shape[1]}"
