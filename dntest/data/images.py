"""The image modality: the shape of images, how they are quantized and stored, and the distance between two."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from pydantic import PrivateAttr

from dntest.core.arrays import Array, Inputs, Scores, flatten
from dntest.core.errors import DntestError
from dntest.core.records import FrozenModel
from dntest.data.image_transform import ImageTransform
from dntest.data.modality import MAX_INPUT_PIXELS, Modality, Norm, digest
from dntest.data.resizing import Aspect, Exif, Frame, Loader, fit_image, frame_of, resized

BATCH_VALUES = 2**22
LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


class TransformRecord(FrozenModel):
    """What is stored of a model's own transform."""

    digest: str
    probe_size: tuple[int, int]
    takes_grey: bool


class ImageModality(Modality):
    kind = "images"

    shape: tuple[int, int, int]
    eight_bit: bool = True
    """Whether the test data is 8-bit. If so, generated cases are rounded to the same 256 levels."""
    resize: str = "bilinear"
    aspect: Aspect = "stretch"
    loader: Loader = "keras"
    crop_fraction: float = 1.0
    exif: Exif | None = None
    """By default, as the data set is read."""
    transform: TransformRecord | None = None
    """The model's own transform, which then does all the resizing."""
    _open_transform: Callable[[], ImageTransform] | None = PrivateAttr(default=None)

    def model_post_init(self, context: Any) -> None:
        height, width, _ = self.shape
        if height * width > MAX_INPUT_PIXELS:
            raise DntestError(
                f"it would be fed images of {height} x {width}, and the limit is {MAX_INPUT_PIXELS:,} pixels. "
                "Shrink them with `size: [height, width]`."
            )

    def with_transform(self, open_transform: Callable[[], ImageTransform]) -> Self:
        """Return a copy that can call its transform. `open_transform` is called whenever that is needed."""
        form = self.model_copy()
        form._open_transform = open_transform
        return form

    @property
    def own_transform(self) -> ImageTransform:
        assert self._open_transform is not None
        return self._open_transform()

    @property
    def takes_grey(self) -> bool:
        """Whether files are decoded to grey."""
        return self.transform.takes_grey if self.transform else self.shape[2] == 1

    @property
    def description(self) -> str:
        fitting = {"stretch": "stretched", "crop": "cropped", "pad": "padded", "letterbox": "in a letterbox"}[
            self.aspect
        ]
        fitting += f" to {self.crop_fraction:g} of the shorter side" * (self.crop_fraction != 1)
        how = "from its own transform" if self.transform else f"{fitting}, {self.resize} as in {self.loader.title()}"
        return f"{' x '.join(map(str, self.shape))}, {how}" + ", turned upright by EXIF" * (self.exif == "apply")

    @property
    def batch_size(self) -> int:
        return min(1024, max(2, BATCH_VALUES // math.prod(self.shape)))

    @property
    def map_shape(self) -> tuple[int, ...]:
        return self.shape[:2]

    def empty(self, count: int) -> Inputs:
        return np.empty((count, *self.shape), dtype=np.float32)

    def accept(self, made: Inputs, count: int) -> Inputs:
        images = np.asarray(made, dtype=np.float32)
        images = images if images.size else images.reshape(0, *self.shape)
        if images.shape != (count, *self.shape):
            raise DntestError(f"it made cases of shape {images.shape}, not {(count, *self.shape)}.")
        if not np.isfinite(images).all():
            raise DntestError("it made cases that hold NaN or infinity.")
        return images

    def identify(self, original: Any) -> str:
        return content_id(original)

    def ids(self, settled: Inputs) -> list[str]:
        return [_digest(image) for image in to_bytes(settled)] if self.eight_bit else super().ids(settled)

    def settle(self, inputs: Inputs) -> Inputs:
        """Clip to 0-1, and for 8-bit data round to 256 levels."""
        clipped: Inputs = np.clip(inputs, 0, 1, dtype=np.float32)
        if self.eight_bit:
            clipped *= 255
            np.rint(clipped, out=clipped)
            clipped /= 255
        return clipped

    def reachable(self, size: float) -> float:
        """Round a perturbation size down to whole 8-bit levels, so that quantizing a case cannot exceed it."""
        if not self.eight_bit:
            return size
        if not (levels := math.floor(size * 255 + 1e-3)):
            raise DntestError(f"a change of {size:g} is lost in 8-bit images. Use at least 1/255.")
        return levels / 255

    def pack(self, settled: Inputs) -> Array:
        return to_bytes(settled) if self.eight_bit else settled

    def unpack(self, packed: Array) -> Inputs:
        return packed.astype(np.float32) / 255 if self.eight_bit else packed

    def distance(self, first: Inputs, second: Inputs, norm: Norm) -> Scores:
        change = flatten(first - second)
        return np.asarray(np.sqrt(np.vecdot(change, change)) if norm == "l2" else np.abs(change).max(axis=1))

    def nudges(self, amount: float) -> list[Callable[[Inputs], Inputs]]:
        """Return shifts in eight directions by a fraction `amount` of the side, in whole pixels to avoid blur."""
        return [partial(shift_images, offset=one) for one in self.offsets(amount)]

    def offsets(self, amount: float) -> list[tuple[int, int]]:
        """Return how many pixels down and to the right each of the `nudges` shifts."""
        down, right = (max(1, round(amount * side)) for side in self.shape[:2])
        return [one for one in product((-down, 0, down), (-right, 0, right)) if any(one)]

    def conform(self, image: Array) -> Array:
        """Stretch one image in 0-1, such as a generative model's, to `shape`, and convert its channels."""
        return np.broadcast_to(resized(self._with_channels(image), *self.shape[:2], self.resize), self.shape)

    def preprocess(self, image: Array) -> Array:
        """Bring one of the user's images in 0-1 to `shape`, as the loader of the model's training data would."""
        height, width, _ = self.shape
        if self.transform:
            return self.own_transform.pixels(image, (height, width))
        settings = self.resize, self.aspect, self.loader, self.crop_fraction
        return np.broadcast_to(fit_image(self._with_channels(image), height, width, *settings), self.shape)

    def batch(self, images: Iterable[Array], are_fitted: Iterable[bool]) -> Inputs:
        """Preprocess images. One that was saved as a model's input has had its crop or padding, and is only resized."""
        pairs = zip(images, are_fitted, strict=False)
        done = [(self.conform if is_fitted else self.preprocess)(image) for image, is_fitted in pairs]
        return np.array(done, dtype=np.float32).reshape(-1, *self.shape)

    def keeps(self, shape: tuple[int, ...]) -> bool:
        """Return whether `preprocess` leaves an image of this shape as it is."""
        return shape == self.shape and self.crop_fraction == 1 and not self.transform

    def frame(self, rows: int, columns: int) -> Frame | None:
        """Return the frame of what `preprocess` makes of an image of this size, if that can be known."""
        height, width, _ = self.shape
        if self.transform:
            return self.own_transform.frame((rows, columns), (height, width))
        return frame_of((rows, columns), height, width, self.aspect, self.loader, self.crop_fraction)

    def _with_channels(self, image: Array) -> Array:
        return (image @ LUMA)[..., None] if image.shape[2] == 3 and self.shape[2] == 1 else image


def shift_images(inputs: Inputs, offset: tuple[int, int]) -> Inputs:
    """Shift images by (down, right) pixels, repeating the edge to fill the gap."""
    for axis, step in enumerate(offset, start=1):
        inputs = inputs.take(np.arange(inputs.shape[axis]) - step, axis, mode="clip")
    return inputs


def to_bytes(pixels: Array) -> Array:
    return np.asarray(np.rint(pixels * 255), dtype=np.uint8)


def is_eight_bit(pixels: Array) -> bool:
    levels = pixels * 255
    return bool(np.all(np.abs(levels - np.rint(levels)) < 1e-3))


def content_id(image: Array, eight_bit: bool | None = None) -> str:
    """Return a hash of one image in 0-1, which is the same whichever file format held the pixels."""
    eight_bit = is_eight_bit(image) if eight_bit is None else eight_bit
    return _digest(to_bytes(image) if eight_bit else image.astype("<f4"))


def _digest(content: Array) -> str:
    return digest(str(content.shape).encode() + content.tobytes())
