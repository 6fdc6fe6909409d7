"""DeepHunter's image mutations (Xie et al. 2019), a batch at a time, under its rule for keeping an image's meaning.

A chain of mutations takes one affine step at most. All its other changes together either touch few pixels, or
change none by much. The authors' code exempts contrast, brightness and blur from that; the paper does not.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Protocol, get_args

import cv2
import numpy as np

from dntest.core.arrays import Array, Inputs, Mask, flatten, per_sample
from dntest.data.images import ImageModality

Operator = Literal["translation", "scale", "shear", "rotation", "contrast", "brightness", "blur", "noise"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)
AFFINE = OPERATORS[:4]

MAX_DRAWS = 50
UNCHANGED = -1
LEVEL = 1 / 255

Mutants = Array
"""A structured array with the fields `inputs`, `operator` (of the last step), and the mutator's own state."""

Random = np.random.Generator


class Mutator(Protocol):
    @property
    def operators(self) -> Sequence[str]: ...

    def start(self, inputs: Inputs) -> Mutants: ...

    def mutate(self, mutants: Mutants, random: Random) -> None:
        """Mutate each record in place. One for which no allowed change is found stays as it is."""


class ImageMutator:
    def __init__(self, form: ImageModality, operators: Sequence[Operator], few: float, faint: float) -> None:
        """`few` is a fraction of an image's values, and `faint` is a fraction of the pixel range."""
        self.operators: Sequence[str] = sorted(set(operators), key=OPERATORS.index)
        self._form = form
        self._first_non_affine = sum(name in AFFINE for name in self.operators)
        self._few, self._faint = int(few * np.prod(form.shape)), faint - 1e-6

    def start(self, inputs: Inputs) -> Mutants:
        image = (np.float32, self._form.shape)
        spent = [("changed", np.int32), ("largest", np.float32)]  # Before the affine step.
        fields = [("inputs", *image), ("reference", *image), *spent, ("operator", np.int16), ("moved", np.int16)]
        mutants = np.zeros(len(inputs), fields)
        mutants["inputs"], mutants["reference"], mutants["operator"] = inputs, inputs, UNCHANGED
        return mutants

    def mutate(self, mutants: Mutants, random: Random) -> None:
        mutants["operator"] = UNCHANGED
        lowest = np.where(mutants["moved"], self._first_non_affine, 0)
        pending = np.flatnonzero(lowest < len(self.operators))
        for _ in range(MAX_DRAWS):
            drawn = random.integers(lowest[pending], len(self.operators))
            for operator in np.unique(drawn):
                self._apply(operator, mutants, pending[drawn == operator], random)
            if not len(pending := pending[mutants["operator"][pending] == UNCHANGED]):
                return

    def allows(self, changed: Array, largest: Array) -> Mask:
        return np.asarray((changed < self._few) | (largest < self._faint))

    def _apply(self, operator: int, mutants: Mutants, rows: Array, random: Random) -> None:
        name, before = self.operators[operator], mutants["inputs"][rows]
        after = self._form.settle(CHANGES[name](before, random).reshape(before.shape))
        change = flatten(mutants["reference"][rows])
        change -= flatten(before if name in AFFINE else after)
        np.abs(change, out=change)
        changed = mutants["changed"][rows] + np.bitwise_count(np.packbits(change > 0, axis=1)).sum(
            axis=1, dtype=np.int32
        )
        largest = np.maximum(mutants["largest"][rows], change.max(axis=1))
        if name in AFFINE:
            mutants["reference"][rows], mutants["moved"][rows] = after, True
            mutants["changed"][rows], mutants["largest"][rows] = changed, largest
        else:
            allowed = self.allows(changed, largest)
            rows, after = rows[allowed], after[allowed]
        mutants["inputs"][rows], mutants["operator"][rows] = after, operator


def _warp(name: str, images: Inputs, random: Random) -> Array:
    count, height, width = images.shape[:3]
    size = np.array([width, height])
    draws = random.random((count,))
    maps = np.tile(np.eye(2, 3), (count, 1, 1))
    if name == "translation":  # Up to 3 pixels of 28.
        maps[:, :, 2] = np.rint((2 * draws[:, None] - 1) * size * 3 / 28)
    elif name == "scale":
        maps *= per_sample(0.7 + 0.4 * draws, maps)
    elif name == "shear":
        maps[:, 0, 1] = -0.6 + 1.1 * draws
    else:
        angles = np.radians(100 * draws - 50)
        maps[:, :, :2] = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).T
    maps[:, :, 2] += (np.eye(2) - maps[:, :, :2]) @ (size - 1) / 2
    return np.array([cv2.warpAffine(image, one, (width, height)) for image, one in zip(images, maps, strict=True)])


def _contrast(images: Inputs, random: Random) -> Array:
    return np.asarray(images * per_sample(0.5 + 0.7 * random.random(len(images), np.float32), images))


def _brightness(images: Inputs, random: Random) -> Array:
    return np.asarray(images + per_sample(20 * LEVEL * (2 * random.random(len(images), np.float32) - 1), images))


BLURS: list[Callable[[Array], Array]] = [
    *(partial(cv2.blur, ksize=(side, side)) for side in (3, 4, 5)),
    *(partial(cv2.GaussianBlur, ksize=(side, side), sigmaX=0) for side in (3, 5, 7)),
    *(partial(cv2.medianBlur, ksize=side) for side in (3, 5)),
]


def _blur(images: Inputs, random: Random) -> Array:
    # OpenCV's median takes only grey and colour images.
    kinds = random.integers(len(BLURS) - 2 * (images.shape[3] not in (1, 3)), size=len(images))
    return np.array([BLURS[kind](image) for kind, image in zip(kinds, images, strict=True)])


def _noise(images: Inputs, random: Random) -> Array:
    """Add one of three kinds of noise to each image: faint Gaussian, speckle, or salt and pepper."""
    noisy, kinds = flatten(images).copy(), random.integers(3, size=len(images))
    faint, speckled, salted = (np.flatnonzero(kinds == kind) for kind in range(3))
    noisy[faint] += 0.1**0.5 * LEVEL * random.standard_normal((len(faint), noisy.shape[1]), np.float32)
    noisy[speckled] *= 1 + random.standard_normal((len(speckled), noisy.shape[1]), np.float32)
    grains = random.integers(noisy.shape[1], size=(len(salted), max(1, round(0.004 * noisy.shape[1]))))
    noisy[salted[:, None], grains] = random.integers(2, size=grains.shape)
    return noisy


CHANGES: dict[str, Callable[[Inputs, Random], Array]] = {
    **{name: partial(_warp, name) for name in AFFINE},
    **{"contrast": _contrast, "brightness": _brightness, "blur": _blur, "noise": _noise},
}
