"""The labelled mask of one input. It stays in its file, or compressed, until it is needed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

import cv2
import numpy as np

from dntest.core.arrays import Array, Labels, Mask
from dntest.core.errors import error_context
from dntest.data.formats.masks import encode_mask, palette_of, read_mask
from dntest.data.modality import digest

IGNORED = 255


def stored_mask(source: str | Array) -> dict[str, Any]:
    """Return a mask's file or array as a table stores it."""
    with error_context(source if isinstance(source, str) else "a mask"):
        mask = read_mask(source) if isinstance(source, str) else source
    counts = np.bincount(mask.ravel())
    return {
        "source": source if isinstance(source, str) else encode_mask(mask),
        "hash": digest(mask.tobytes()),
        "size": list(mask.shape),
        "values": np.flatnonzero(counts).tolist(),
        "pixels": counts[counts > 0].tolist(),
    }


def named_mask(mask: Array, names: Sequence[str]) -> dict[str, Any]:
    """Return a mask whose values only stand for names. Its hash stays when other names join them, or move."""
    stored = stored_mask(mask)
    used = sorted(
        (normalize("NFC", names[value]) if value < len(names) else f"#{value}", value) for value in stored["values"]
    )
    ranks = np.zeros(256, dtype=np.uint8)
    ranks[[value for _, value in used]] = np.arange(len(used))
    return stored | {"hash": digest(repr([name for name, _ in used]).encode() + ranks[mask].tobytes()), "named": True}


def palette_faults(stored: Labels) -> dict[str, Mask]:
    """Return which palette masks give a value another colour than most do. Without palettes, there is no such fault."""

    def colours(mask: Mapping[str, Any]) -> set[tuple[int, tuple[int, ...]]]:
        palette = palette_of(mask["source"])
        return {
            (value, tuple(palette[value])) for value in mask["values"] if palette is not None and value < len(palette)
        }

    by_mask = list(map(colours, stored))
    usual = dict(pair for pair, _ in reversed(Counter(pair for pairs in by_mask for pair in pairs).most_common()))
    return {"other_palette": np.array([not pairs <= usual.items() for pairs in by_mask])} if usual else {}


def placed_mask(stored: Mapping[str, Any], classes: Array, window: Array, shape: tuple[int, int]) -> dict[str, Any]:
    """Return a target. `classes` gives each value's class, and `window` is the input's frame, in fractions."""
    values = np.asarray(stored["values"], dtype=np.intp)
    own = classes[values]
    return {
        "source": stored["source"],
        "changes": np.column_stack([values, own])[values != own].ravel(),
        "window": window,
        "shape": np.array(shape),
        "labels": own[own != IGNORED].astype(np.intp),
        "pixels": np.asarray(stored["pixels"], dtype=np.int64)[own != IGNORED],
    }


def from_array(mask: Array) -> dict[str, Any]:
    """Return a target, from a mask of the input's size that holds class indexes."""
    return placed_mask(stored_mask(mask), np.arange(256), np.array([0.0, 0, 1, 1]), (mask.shape[0], mask.shape[1]))


def whole_mask(target: Mapping[str, Any]) -> Array:
    """Return a target's class indexes, at the size of its file."""
    classes, changes = np.arange(256, dtype=np.uint8), np.asarray(target["changes"], dtype=np.intp).reshape(-1, 2)
    classes[changes[:, 0]] = changes[:, 1]
    return np.asarray(classes[read_mask(target["source"])])


def as_array(target: Mapping[str, Any], shape: tuple[int, ...] | None = None) -> Array:
    """Return the class at the centre of each of the input's pixels, or of a picture of it. Padding is ignored."""
    mask, (left, top, right, bottom) = whole_mask(target), target["window"]
    height, width = shape or target["shape"]

    def places(start: float, end: float, count: int, side: int) -> Array:
        return np.asarray(
            np.floor((start + (np.arange(count) + 0.5) * (end - start) / count) * side).clip(-1, side), np.intp
        )

    rows, columns = places(top, bottom, height, mask.shape[0]), places(left, right, width, mask.shape[1])
    return np.asarray(np.pad(mask, (0, 1), constant_values=IGNORED)[rows][:, columns], order="C")


def warped(target: Mapping[str, Any], warp: Array) -> dict[str, Any]:
    """Return the target after an affine map. What comes from outside the image is ignored, however it is filled."""
    height, width = (mask := as_array(target)).shape
    matrix = warp * [[width], [height]] / [width, height, 1]
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV counts from the middle of the first pixel.
    return from_array(cv2.warpAffine(mask, matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=[IGNORED]))
