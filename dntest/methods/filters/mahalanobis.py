"""The Mahalanobis distance in a hidden layer (Lee et al. 2018)."""

from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Scores
from dntest.methods.context import Context
from dntest.methods.filters.base import ActivationFilter
from dntest.methods.neighbors import NeighborIndex

RIDGE = 1e-3
"""Regularisation added to every variance, as a fraction of the mean variance."""


class Mahalanobis(ActivationFilter):
    """Scores by squared distance to the nearest class's mean activations, with tied covariance (Lee et al. 2018)."""

    method: Literal["mahalanobis"] = "mahalanobis"

    def fit(self, context: Context) -> Fitted:
        reference = super().fit(context)
        activations = reference["traces"].astype(np.float64)
        # Predicted classes serve as well as labels, which the training data may not have.
        groups = np.unique(reference["predictions"], return_inverse=True)[1]
        means = np.array([activations[groups == group].mean(axis=0) for group in range(groups.max() + 1)])
        residuals = activations - means[groups]
        variances, directions = np.linalg.eigh(residuals.T @ residuals / len(activations))
        whitening = directions / np.sqrt(np.maximum(variances, 0) + RIDGE * (variances.mean() or 1))
        return {"means": means @ whitening, "whitening": whitening}

    def measure(self, activations: Array, fitted: Fitted) -> tuple[Scores, Array]:
        whitened = activations @ fitted["whitening"]
        offset = whitened - NeighborIndex(fitted["means"]).nearest(whitened)
        return np.square(offset).sum(axis=1), 2 * offset @ fitted["whitening"].T
