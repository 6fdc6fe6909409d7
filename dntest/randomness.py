"""Randomness keyed by names, so that nothing depends on order, batching or what else is in the spec."""

import hashlib
from collections.abc import Iterable

import numpy as np

from dntest.arrays import Scores


def seed_of(*keys: object) -> int:
    """A 63-bit seed."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


def stream(*keys: object) -> np.random.Generator:
    return np.random.default_rng(seed_of(*keys))


def lottery(ids: Iterable[str], *keys: object) -> Scores:
    """A uniform draw in 0-1 for each id."""
    return np.array([seed_of(*keys, one) / 2**63 for one in ids], dtype=np.float64)
