"""A detector's answers as one array, which is how a backend hands them over."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, format_list

MAX_DETECTIONS = 300
"""The number of detections that are kept for an image by default, those with the highest scores."""
SCORE, LABEL = 4, 5
"""A detection is a row of left, top, right, bottom, score and class. A row that only pads has the class -1."""
KEYS = ("boxes", "scores", "labels")


def are_detections(returned: Any) -> bool:
    return isinstance(returned, Sequence) and len(returned) > 0 and all(isinstance(one, Mapping) for one in returned)


def require_keys(found: Mapping[str, Any]) -> None:
    if missing := [key for key in KEYS if key not in found]:
        raise DntestError(
            f"a detector gives `boxes`, `scores` and `labels` for each image, but lacks {format_list(missing)}."
        )


def no_detections(count: int, limit: int) -> Array:
    rows = np.zeros((count, limit, 6), dtype=np.float32)
    rows[..., LABEL] = -1
    return rows


def pack_detections(images: Sequence[Mapping[str, Any]], limit: int = MAX_DETECTIONS) -> Array:
    """Return (n, limit, 6), from a mapping of `boxes`, `scores` and `labels` for each image."""
    packed = no_detections(len(images), limit)
    for rows, found in zip(packed, images, strict=True):
        require_keys(found)
        try:
            boxes, scores, labels = (np.asarray(found[key], dtype=np.float32) for key in KEYS)
            every = np.column_stack([boxes.reshape(scores.size, 4), scores.ravel(), labels.ravel()])
        except (TypeError, ValueError, RuntimeError):
            raise DntestError(
                "an image's `boxes` must be (k, 4) numbers, with k `scores`, and k `labels` that are numbers too."
            ) from None
        if (labels < 0).any() or (labels % 1 != 0).any():
            raise DntestError("a detector's `labels` must be places in `classes`: whole numbers, from 0.")
        best = np.argsort(-np.nan_to_num(every[:, SCORE], nan=np.inf), kind="stable")[:limit]
        rows[: len(best)] = every[best]
    return packed
