"""The maximum mean discrepancy between suites and a target set, as DistXplore's code measures it.

It is the biased, squared estimate under a sum of five Gaussian kernels, whose middle bandwidth is the mean squared
distance within both sets together. So it ignores the scale of the logits, and lies below 10.
"""

import numpy as np

from dntest.core.arrays import Array, Scores, batch_slices, flatten

KERNELS = 5
BLOCK_VALUES = 2**16
"""Distances per block, chosen to fit in the CPU cache."""


class Mmd:
    def __init__(self, target: Array) -> None:
        self._centre = target.mean(axis=0)
        self._target = self.centre(target)
        self._size = len(target)
        self._within = _squared_distances(self._target, self._target)[np.triu_indices(self._size, 1)][None]

    def centre(self, points: Array) -> Array:
        """Return the points centred on the target's mean, where matrix products do not round small distances away."""
        return np.asarray(points - self._centre, dtype=np.float32)

    def distances_to_target(self, centred: Array) -> Array:
        """Return each centred point's squared distance to each target point, which the caller can cache."""
        return _squared_distances(centred, self._target)

    def of(self, suites: Array, centred: Array, target_distances: Array) -> Scores:
        """Return the MMD of each suite. A suite is a row of indexes into `centred` and `target_distances`."""
        m, n = suites.shape[1], self._size
        discrepancies, within_sum = np.empty(len(suites)), 2 * self._within.sum()
        for rows in batch_slices(len(suites), max(1, BLOCK_VALUES // (m * max(m, n)))):
            points = centred[suites[rows]]
            inner, across = flatten(_squared_distances(points, points)), flatten(target_distances[suites[rows]])
            mean = (inner.sum(axis=1) + 2 * across.sum(axis=1) + within_sum) / ((m + n) * (m + n - 1))
            rate = (-1 / (4 * np.maximum(mean, 1e-12)))[:, None]
            target_sums = 2 * _kernel_sums(self._within * rate) + KERNELS * n
            discrepancies[rows] = (
                _kernel_sums(inner * rate) / m**2 + target_sums / n**2 - 2 * _kernel_sums(across * rate) / (m * n)
            )
        return discrepancies


def _squared_distances(first: Array, second: Array) -> Array:
    """Return pairwise squared distances by one matrix product, with the norms as two more coordinates."""

    def extended(points: Array, order: int) -> Array:
        norms = np.einsum("...c,...c->...", points, points)[..., None]
        return np.concatenate([points * (1 if order > 0 else -2), *[norms, np.ones_like(norms)][::order]], axis=-1)

    squared: Array = extended(first, 1) @ np.ascontiguousarray(extended(second, -1).swapaxes(-1, -2))
    return np.asarray(np.abs(squared, out=squared))  # Rounding can leave a zero just below.


def _kernel_sums(exponents: Array) -> Array:
    """Return each row's sum over all kernels, from the widest one's exponents. Halving a bandwidth squares a kernel."""
    values = np.exp(exponents, out=exponents)
    sums = (values @ np.ones(values.shape[1], values.dtype)).astype(np.float64) + np.vecdot(values, values)
    for _ in range(KERNELS - 2):
        values *= values
        sums += np.vecdot(values, values)
    return np.asarray(sums)
