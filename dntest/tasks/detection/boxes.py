"""The labelled boxes of one input, with their corners as fractions of its width and height."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask

MIN_VISIBLE = 0.25
"""An object of which a crop or a warp leaves less in the frame counts as neither found nor missed."""


class Boxes(NamedTuple):
    corners: Array
    """(k, 4): left, top, right and bottom."""
    labels: Array
    areas: Array
    """Each object's area in the pixels of the user's image, which says whether it is small, medium or large."""
    crowd: Mask
    ignored: Mask
    scale: float
    """The area of the whole input in those pixels."""

    @classmethod
    def of(cls, target: Mapping[str, Any]) -> "Boxes":
        """Read a target, or a prediction, which has no areas and no flags."""
        types = {"labels": np.intp, "areas": np.float64, "crowd": bool, "ignored": bool}
        arrays = {key: np.asarray(target.get(key, [0] * len(target["labels"])), kind) for key, kind in types.items()}
        return cls(
            np.asarray(target["corners"], dtype=np.float64).reshape(-1, 4), scale=target.get("scale", 1), **arrays
        )

    def as_target(self) -> dict[str, Any]:
        """Return flat arrays, which Parquet can store."""
        return self._asdict() | {"corners": self.corners.ravel()}

    @property
    def counted(self) -> Mask:
        """Whether each is an object that a detector must find."""
        return ~(self.crowd | self.ignored)

    def take(self, rows: Array) -> "Boxes":
        return self._replace(**{key: getattr(self, key)[rows] for key in self._fields if key != "scale"})

    def within(self, low: Array | float, high: Array | float) -> "Boxes":
        """Cut the boxes to a frame, and drop those that lie outside it."""
        cut = self.corners.clip(low, high)
        visible = areas_of(cut) / areas_of(self.corners)
        cut_boxes = self._replace(
            corners=cut, areas=self.areas * visible, ignored=self.ignored | (visible < MIN_VISIBLE)
        )
        return cut_boxes.take(visible > 0)

    def warped(self, warp: Array) -> "Boxes":
        """Return the boxes after an affine map.

        A box is taken to hold an ellipse, and the new one bounds that. The box around the four corners would grow far
        more than real objects do when they are turned (Kalra et al. 2021).
        """
        linear, (first, last) = warp[:, :2], np.split(self.corners, 2, axis=1)
        centres = (first + last) / 2 @ linear.T + warp[:, 2]
        halves = np.sqrt(np.square((last - first) / 2) @ np.square(linear).T)
        areas = self.areas * abs(np.linalg.det(linear))
        return self._replace(corners=np.hstack([centres - halves, centres + halves]), areas=areas).within(0, 1)


def areas_of(corners: Array) -> Array:
    return np.asarray((corners[..., 2:4] - corners[..., :2]).clip(0).prod(axis=-1))


def overlaps(found: Array, given: Array, crowd: Mask | bool = False) -> Array:
    """Return the IoU of each found box with each given one. For a crowd, it is the part of the found box inside it."""
    first, last = np.maximum(found[:, None, :2], given[:, :2]), np.minimum(found[:, None, 2:4], given[:, 2:4])
    shared, own = (last - first).clip(0).prod(axis=-1), areas_of(found)[:, None]
    return np.asarray(shared / np.maximum(np.where(crowd, own, own + areas_of(given) - shared), 1e-30))
