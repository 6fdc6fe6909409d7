"""Cheap attacks that need no gradient, against which every gradient attack is checked (Athalye et al. 2018).

A model can mask its gradients, by rounding its inputs or saturating its outputs. A gradient attack then fails, although
the errors are still there. Another model's adversarial examples, or plain noise, find them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dntest.core.arrays import Inputs, Mask
from dntest.data.images import ImageModality
from dntest.data.modality import Norm

NOISE_DRAWS = 3


def noisy_copies(
    inputs: Inputs, streams: Sequence[np.random.Generator], radius: float, norm: Norm, form: ImageModality
) -> Iterator[Inputs]:
    """Yield the inputs with noise of random signs, as large as the radius allows."""
    step = radius if norm == "linf" else radius / math.sqrt(math.prod(form.shape))
    step = math.floor(step * 255 + 1e-3) / 255 if form.eight_bit else step
    for _ in range(NOISE_DRAWS if step else 0):
        signs = np.array([2 * random.integers(2, size=form.shape, dtype=np.int8) - 1 for random in streams])
        yield form.settle(inputs + np.float32(step) * signs)


def is_masked(by_gradient: Mask, by_black_box: Mask) -> bool:
    """Return whether the black-box attacks broke significantly more sources than the gradient attack (McNemar)."""
    more, fewer = (by_black_box & ~by_gradient).sum(), (by_gradient & ~by_black_box).sum()
    return bool(more - fewer > 3 * math.sqrt(more + fewer))
