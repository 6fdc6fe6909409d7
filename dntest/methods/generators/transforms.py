"""DeepHunter's eight image transforms (Xie et al. 2019), each at a strength drawn uniformly up to a limit."""

from abc import abstractmethod
from typing import ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field

from dntest.core.arrays import Array
from dntest.core.config import Fraction, PixelFraction
from dntest.methods.base import ANY_KIND
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Reproducible, Sources

BORDERS = {"edge": cv2.BORDER_REPLICATE, "black": cv2.BORDER_CONSTANT, "reflect": cv2.BORDER_REFLECT}


class Transform(Reproducible):
    strengths = ("amount", "degrees")
    moves_pixels: ClassVar[bool | None] = False

    @abstractmethod
    def apply(self, image: Array, random: np.random.Generator) -> Array: ...

    def generate(self, sources: Sources, context: Context) -> Cases:
        images = [self.apply(*source) for source in zip(sources.inputs, sources.random, strict=True)]
        return Cases(np.array(images, dtype=np.float32).reshape(sources.inputs.shape))


class Original(Reproducible):
    """The sources themselves: a sample of the test data, to pool with other suites."""

    method: Literal["original"] = "original"
    takes = ANY_KIND
    moves_pixels = False

    def generate(self, sources: Sources, context: Context) -> Cases:
        return Cases(sources.inputs)


class Blur(Transform):
    """Gaussian blur."""

    method: Literal["blur"] = "blur"
    amount: Fraction = Field(default=0.04, gt=0)
    """Maximum standard deviation of the blur, as a fraction of the image's shorter side."""

    def apply(self, image: Array, random: np.random.Generator) -> Array:
        sigma = self.amount * (1 - random.random()) * min(image.shape[:2])
        return cv2.GaussianBlur(image, (0, 0), sigma)


class Brightness(Transform):
    """Adds the same value to every pixel."""

    method: Literal["brightness"] = "brightness"
    amount: PixelFraction = 0.2
    """Maximum change in brightness, up or down, as a fraction of the pixel range."""

    def apply(self, image: Array, random: np.random.Generator) -> Array:
        return image + random.uniform(-self.amount, self.amount)


class Contrast(Transform):
    """Multiplies every pixel by the same factor."""

    method: Literal["contrast"] = "contrast"
    amount: Fraction = Field(default=0.4, gt=0)
    """Maximum relative change: the factor is drawn from 1 ± amount."""

    def apply(self, image: Array, random: np.random.Generator) -> Array:
        return image * (1 + random.uniform(-self.amount, self.amount))


class Noise(Transform):
    """Adds Gaussian noise."""

    method: Literal["noise"] = "noise"
    amount: PixelFraction = 0.1
    """Maximum standard deviation of the noise, as a fraction of the pixel range."""

    def apply(self, image: Array, random: np.random.Generator) -> Array:
        return image + random.normal(0, random.uniform(0, self.amount), image.shape)


class Warp(Transform):
    moves_pixels = True

    fill: Literal["edge", "black", "reflect"] = "edge"
    """How to fill the pixels that come from outside the image."""

    @abstractmethod
    def affine_map(self, random: np.random.Generator, size: Array) -> list[list[float]]:
        """Draw a 2 x 3 affine map of (x, y) in pixels, with the origin at the centre. `size` is (width, height)."""

    def apply(self, image: Array, random: np.random.Generator) -> Array:
        return self._warp(image, random)[0]

    def generate(self, sources: Sources, context: Context) -> Cases:
        made = [self._warp(*source) for source in zip(sources.inputs, sources.random, strict=True)]
        images = np.array([image for image, _ in made], dtype=np.float32).reshape(sources.inputs.shape)
        return Cases(images, warps=np.reshape([warp for _, warp in made], (-1, 2, 3)))

    def _warp(self, image: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Return the warped image, and its map as `Cases.warps` takes it."""
        height, width = image.shape[:2]
        size = np.array([width, height])
        matrix = np.array(self.affine_map(random, size), dtype=np.float64)

        def about(centre: Array) -> Array:
            return np.column_stack([matrix[:, :2], matrix[:, 2] + (centre - matrix[:, :2] @ centre)])

        # OpenCV counts from the middle of the first pixel, and targets from its corner.
        warped = cv2.warpAffine(image, about((size - 1) / 2), (width, height), borderMode=BORDERS[self.fill])
        return warped, about(size / 2) * [width, height, 1] / size[:, None]


class Translation(Warp):
    """Shifts the image along both axes."""

    method: Literal["translation"] = "translation"
    amount: Fraction = Field(default=0.1, gt=0)
    """Maximum shift, as a fraction of the image's width or height."""

    def affine_map(self, random: np.random.Generator, size: Array) -> list[list[float]]:
        right, down = random.uniform(-self.amount, self.amount, 2) * size
        return [[1, 0, right], [0, 1, down]]


class Rotation(Warp):
    """Rotates the image about its centre."""

    method: Literal["rotation"] = "rotation"
    degrees: float = Field(default=20, gt=0, le=180)
    """Maximum angle of rotation, in either direction."""

    def affine_map(self, random: np.random.Generator, size: Array) -> list[list[float]]:
        angle = np.radians(random.uniform(-self.degrees, self.degrees))
        return [[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0]]


class Scale(Warp):
    """Zooms in or out."""

    method: Literal["scale"] = "scale"
    amount: Fraction = Field(default=0.2, gt=0, lt=1)
    """Maximum relative change: the factor is drawn from 1 ± amount."""

    def affine_map(self, random: np.random.Generator, size: Array) -> list[list[float]]:
        factor = 1 + random.uniform(-self.amount, self.amount)
        return [[factor, 0, 0], [0, factor, 0]]


class Shear(Warp):
    """Slants the image sideways."""

    method: Literal["shear"] = "shear"
    amount: Fraction = Field(default=0.3, gt=0)
    """Maximum shear factor: the horizontal shift per pixel of height."""

    def affine_map(self, random: np.random.Generator, size: Array) -> list[list[float]]:
        return [[1, random.uniform(-self.amount, self.amount), 0], [0, 1, 0]]
