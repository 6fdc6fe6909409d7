"""Randomness keyed by names, so that nothing depends on order, batching or what else is in the spec."""

import hashlib
from collections.abc import Iterable

import numpy as np

from dntest.core.arrays import Scores


def derive_seed(*keys: object) -> int:
    """Return a 63-bit seed that depends only on the keys."""
    return int.from_bytes(_digest("\0".join(map(str, keys))), "big") >> 1


def rng_for(*keys: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*keys))


def hash_uniform(ids: Iterable[str], *keys: object) -> Scores:
    """Return a uniform number in 0-1 for each id, equal to `derive_seed(*keys, id) / 2**63`."""
    prefix = "".join(f"{key}\0" for key in keys)
    digests = np.fromiter((_digest(f"{prefix}{one}") for one in ids), "S8")
    return np.asarray((digests.view(">u8") >> 1) / 2**63)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
