"""The maximum mean discrepancy between suites and a target set, as DistXplore's code measures it.

It is the biased, squared estimate under a sum of five Gaussian kernels, whose middle bandwidth is the mean squared
distance within both sets together. So it ignores the scale of the logits, and lies below 10.
"""

import numpy as np

from dntest.core.arrays import Array, Scores, batch_slices, flatten

KERNELS = 5
BLOCK_VALUES = 2**16
"""What the processor's cache holds."""


class Mmd:
    def __init__(self, target: Array) -> None:
        self._centre = target.mean(axis=0)
        self._target = self.placed(target)
        self._size = len(target)
        self._within = _squared(self._target, self._target)[np.triu_indices(self._size, 1)][None]

    def placed(self, points: Array) -> Array:
        """Near the origin, where products keep small distances."""
        return np.asarray(points - self._centre, dtype=np.float32)

    def reach(self, placed: Array) -> Array:
        """Each point's squared distance to each of the target's. It holds for as long as the point stays."""
        return _squared(placed, self._target)

    def of(self, suites: Array, placed: Array, reach: Array) -> Scores:
        """`suites` has a row of point numbers for each suite."""
        own, other = suites.shape[1], self._size
        found, within_sum = np.empty(len(suites)), 2 * self._within.sum()
        for rows in batch_slices(len(suites), max(1, BLOCK_VALUES // (own * max(own, other)))):
            points = placed[suites[rows]]
            inner, across = flatten(_squared(points, points)), flatten(reach[suites[rows]])
            mean = (inner.sum(axis=1) + 2 * across.sum(axis=1) + within_sum) / ((own + other) * (own + other - 1))
            rate = (-1 / (4 * np.maximum(mean, 1e-12)))[:, None]
            theirs = 2 * _kernel_sums(self._within * rate) + KERNELS * other
            found[rows] = (
                _kernel_sums(inner * rate) / own**2
                + theirs / other**2
                - 2 * _kernel_sums(across * rate) / (own * other)
            )
        return found


def _squared(first: Array, second: Array) -> Array:
    """One matrix product, with the norms as two more coordinates."""

    def extended(points: Array, order: int) -> Array:
        norms = np.einsum("...c,...c->...", points, points)[..., None]
        return np.concatenate([points * (1 if order > 0 else -2), *[norms, np.ones_like(norms)][::order]], axis=-1)

    squared: Array = extended(first, 1) @ np.ascontiguousarray(extended(second, -1).swapaxes(-1, -2))
    return np.asarray(np.abs(squared, out=squared))  # Rounding can leave a zero just below.


def _kernel_sums(exponents: Array) -> Array:
    """Of the widest kernel. Each next one is half as wide, and so is its square."""
    values = np.exp(exponents, out=exponents)
    sums = (values @ np.ones(values.shape[1], values.dtype)).astype(np.float64) + np.vecdot(values, values)
    for _ in range(KERNELS - 2):
        values *= values
        sums += np.vecdot(values, values)
    return np.asarray(sums)
