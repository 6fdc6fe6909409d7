"""What the backends for exported models share: optional runtimes, and a fixed batch size."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from dntest.core.arrays import Array, batch_slices
from dntest.core.errors import DntestError


def import_runtime(module: str, extra: str, packages: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise DntestError(f"this format needs dntest's extra `{extra}`. Run `pip install {packages}`.") from None


def require_one(kind: str, names: Sequence[str]) -> None:
    """Raise unless a model has exactly one input or output."""
    if len(names) != 1:
        raise DntestError(
            f"the model has {len(names)} {kind}s ({', '.join(names)}), and dntest takes one. "
            "Export it with one, or wrap it in a function and name that in `load`."
        )


def as_input(x: Array, dtype: Any) -> Array:
    """Convert a batch to a model's input type. For integers, values are rounded and clipped to the type's range."""
    if (x.dtype == object) != (np.dtype(dtype) == object):
        raise DntestError(f"the model takes {np.dtype(dtype)}, which does not suit `data.kind`. For texts, use `load`.")
    if np.issubdtype(dtype, np.integer):
        x = np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(x, dtype=dtype)


def in_fixed_batches(run: Callable[[Array], list[Array]], x: Array, size: int | None) -> list[Array]:
    """Run a function that takes exactly `size` inputs, or any number if that is None, and join each of its results."""
    if size is None:
        return run(x)
    padded = np.concatenate([x, x[-1:].repeat(-len(x) % size, axis=0)])
    results = [run(padded[rows]) for rows in batch_slices(len(padded), size)]
    return [np.concatenate(parts)[: len(x)] for parts in zip(*results, strict=True)]
