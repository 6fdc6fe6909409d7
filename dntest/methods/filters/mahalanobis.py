"""The Mahalanobis distance in a hidden layer (Lee et al. 2018)."""

from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Scores
from dntest.methods.context import Context
from dntest.methods.filters.base import ActivationFilter
from dntest.methods.neighbors import NeighborIndex

RIDGE = 1e-3
"""Added to every variance, as a share of the mean one."""


class Mahalanobis(ActivationFilter):
    """The squared distance to the nearest class's mean trace, under one pooled covariance (Lee et al. 2018)."""

    method: Literal["mahalanobis"] = "mahalanobis"

    def fit(self, context: Context) -> Fitted:
        found = super().fit(context)
        traces = found["traces"].astype(np.float64)
        # Predicted classes serve as well as labels, which the training data may not have.
        groups = np.unique(found["predictions"], return_inverse=True)[1]
        means = np.array([traces[groups == group].mean(axis=0) for group in range(groups.max() + 1)])
        spread = traces - means[groups]
        variances, directions = np.linalg.eigh(spread.T @ spread / len(traces))
        whitening = directions / np.sqrt(np.maximum(variances, 0) + RIDGE * (variances.mean() or 1))
        return {"means": means @ whitening, "whitening": whitening}

    def measure(self, traces: Array, fitted: Fitted) -> tuple[Scores, Array]:
        whitened = traces @ fitted["whitening"]
        away = whitened - NeighborIndex(fitted["means"]).nearest(whitened)
        return np.square(away).sum(axis=1), 2 * away @ fitted["whitening"].T
