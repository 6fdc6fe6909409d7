"""A few bytes for each input, which hardly change when it is resized, saved again or respelled."""

import zlib
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from scipy.spatial import KDTree

from dntest.core.arrays import Array, Rows
from dntest.data.labels import folded
from dntest.data.texts import WORD

SIDE = 8
LENGTH = SIDE * SIDE
MAX_DIFFERENCE, MAX_DIFFERENCE_BY_NAME = 4, 10
"""The largest root mean square difference, in levels, of two signatures of one input; and if its name is the same."""
RIVAL_FACTOR = 2
"""Another input's signature must be this much further away. Frames of one video are otherwise taken for each other."""
INDEXED, CANDIDATES = 12, 8
"""The search compares this many principal components first, and then the whole signatures of so many candidates."""


def signature(original: Array | str) -> Array:
    """Return an image's grey thumbnail; or for a text, a random projection of its words and pairs of words."""
    if not isinstance(original, str):
        grey = np.ascontiguousarray(original.mean(axis=2))
        small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return np.asarray(np.rint(255 * small.clip(0, 1)), np.uint8).ravel()
    words = WORD.findall(folded(original)) or [original]
    total = np.sum([_direction(term) for term in {*words, *map(" ".join, pairwise(words))}], axis=0)
    return np.asarray(np.rint(128 + 40 * total / max(np.sqrt(np.square(total).mean()), 1e-9)).clip(0, 255), np.uint8)


@lru_cache(maxsize=2**16)
def _direction(term: str) -> Array:
    content = term.encode()
    bits = np.array([zlib.crc32(content), zlib.adler32(content) * 2654435761 % 2**32], dtype="<u4")
    return np.asarray(2 * np.unpackbits(bits.view(np.uint8)).astype(np.int32) - 1)


def differences(first: Array, second: Array) -> Array:
    return np.asarray(np.sqrt(np.square(first.astype(np.float32) - second).mean(axis=-1)))


def match(old: Array, new: Array) -> Rows:
    """Return for each new signature the index of the old one that is the same input's, or -1."""
    found = np.full(len(new), -1)
    if not (len(old) and len(new)):
        return found
    sample = old[:: len(old) // 2000 + 1].astype(np.float32)
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:INDEXED].T
    reach = RIVAL_FACTOR * MAX_DIFFERENCE * SIDE
    _, near = KDTree(old @ axes).query(new @ axes, [*range(1, CANDIDATES + 1)], eps=1, distance_upper_bound=reach)
    gaps = np.column_stack([differences(old[rows.clip(max=len(old) - 1)], new) for rows in near.T])
    gaps[near == len(old)] = np.inf
    best, (least, rival) = near[np.arange(len(new)), gaps.argmin(axis=1)], np.sort(gaps, axis=1).T[:2]
    rows = np.flatnonzero((least <= MAX_DIFFERENCE) & (RIVAL_FACTOR * least <= rival))
    rows = rows[np.argsort(least[rows], kind="stable")]
    rows = rows[np.unique(best[rows], return_index=True)[1]]  # An old row is matched once, with its nearest.
    found[rows] = best[rows]
    return found
