"""Deep SVDD (Ruff et al. 2018): an encoder learns to draw the training data toward one centre."""

from typing import Any, Literal

from pydantic import Field

from dntest.core.arrays import Fitted
from dntest.core.config import LatentSize, Side, Steps
from dntest.core.console import track
from dntest.methods import nets
from dntest.methods.context import Context
from dntest.methods.filters.base import NetworkFilter

BATCH_SIZE = 128
WARM_UP = 0.2
"""The share of the training during which the radius stays at zero."""


class DeepSvdd(NetworkFilter):
    """Drops what lands far from the centre."""

    method: Literal["deepsvdd"] = "deepsvdd"

    objective: Literal["soft_boundary", "one_class"] = "soft_boundary"
    """Shrink a sphere that may leave a share `nu` outside, or shrink the mean distance."""
    nu: float = Field(default=0.1, gt=0, lt=1)
    steps: Steps = 1000
    """Of 128 images: so many inside an autoencoder, and so many more toward the centre."""
    latent: LatentSize = 32
    """The size of the embedding."""
    side: Side = 32
    """Larger images are shrunk to this."""

    def fit(self, context: Context) -> Fitted:
        sphere, train, random = self._build(context), context.train, context.random("training")
        for _ in track(range(self.steps), "Pretraining Deep SVDD"):
            sphere.pretrain(train.draw(BATCH_SIZE, random))
        sphere.place_centre([train.draw(BATCH_SIZE, random) for _ in range(20)])
        for step in track(range(self.steps), "Fitting Deep SVDD"):
            sphere.learn(train.draw(BATCH_SIZE, random), moves_radius=step >= WARM_UP * self.steps)
        fitted: Fitted = sphere.stored()
        return fitted

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self._build(context).scorer(fitted)

    def _build(self, context: Context) -> Any:
        nu = self.nu if self.objective == "soft_boundary" else None
        return nets.load("deep_svdd").DeepSvddNetwork(context.images.shape, self.side, self.latent, nu, context.seed)
