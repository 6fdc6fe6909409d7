"""Cheap attacks that need no gradient, against which every gradient attack is checked (Athalye et al. 2018).

A model can mask its gradients, by rounding its inputs or saturating its outputs. A gradient attack then fails, although
the errors are still there. Another model's adversarial examples, or plain noise, find them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dntest.core.arrays import Inputs, Mask, per_sample
from dntest.data.images import ImageModality
from dntest.data.modality import Norm

NOISE_DRAWS = 3
UNBOUNDED_FACTOR = 3
"""How much a transferred perturbation is enlarged if the attack has no radius."""


def noisy_copies(
    inputs: Inputs, streams: Sequence[np.random.Generator], radius: float, norm: Norm, form: ImageModality
) -> Iterator[Inputs]:
    """Yield the inputs with noise of random signs, as large as the radius allows."""
    step = radius if norm == "linf" else radius / math.sqrt(math.prod(form.shape))
    step = math.floor(step * 255 + 1e-3) / 255 if form.eight_bit else step
    for _ in range(NOISE_DRAWS if step else 0):
        signs = np.array([2 * random.integers(2, size=form.shape, dtype=np.int8) - 1 for random in streams])
        yield form.settle(inputs + np.float32(step) * signs)


def enlarged(cases: Inputs, sources: Inputs, radius: float | None, form: ImageModality) -> Inputs:
    """Scale each perturbation up to an L2 radius. A minimal one ends on its own model's boundary, and seldom transfers.

    A case that rounding would carry beyond the radius is left as it is.
    """
    lengths = form.distance(cases, sources, "l2")
    factors = np.full(len(cases), UNBOUNDED_FACTOR) if radius is None else 0.95 * radius / np.maximum(lengths, 1e-9)
    larger = form.settle(sources + per_sample(factors.astype(np.float32), cases) * (cases - sources))
    return np.where(per_sample(form.distance(larger, sources, "l2") <= (radius or np.inf), cases), larger, cases)


def is_masked(gradient_wins: Mask, black_box_wins: Mask) -> bool:
    """Return whether the black-box attacks did better than the gradient attack on significantly more sources."""
    more, fewer = black_box_wins.sum(), gradient_wins.sum()
    return bool(more - fewer > 2 * math.sqrt(more + fewer))
