"""Randomness keyed by names, so that nothing depends on order, batching or what else is in the spec."""

import hashlib
from collections.abc import Iterable

import numpy as np

from dntest.core.arrays import Scores


def derive_seed(*keys: object) -> int:
    """A 63-bit seed."""
    return int.from_bytes(_digest("\0".join(map(str, keys))), "big") >> 1


def rng_for(*keys: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*keys))


def hash_uniform(ids: Iterable[str], *keys: object) -> Scores:
    """A uniform draw in 0-1 for each id: its `derive_seed`, after the keys."""
    start = "".join(f"{key}\0" for key in keys)
    digests = b"".join([_digest(f"{start}{one}") for one in ids])
    return np.asarray((np.frombuffer(digests, ">u8") >> 1) / 2**63)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
