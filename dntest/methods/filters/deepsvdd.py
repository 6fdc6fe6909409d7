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
"""Fraction of the training steps during which the radius stays at zero."""


class DeepSvdd(NetworkFilter):
    """Drops cases whose learnt embedding lies far from the centre of the training data."""

    method: Literal["deepsvdd"] = "deepsvdd"

    objective: Literal["soft_boundary", "one_class"] = "soft_boundary"
    """The training objective.

    `soft_boundary` minimises a sphere that may leave a fraction `nu` of the data outside. `one_class` minimises the
    mean squared distance to the centre.
    """
    nu: float = Field(default=0.1, gt=0, lt=1)
    """Fraction of the training data that may lie outside the sphere, for `soft_boundary`."""
    steps: Steps = 1000
    """Training steps (batch size 128) for each of the two phases: autoencoder pretraining, then Deep SVDD."""
    latent: LatentSize = 32
    """Dimension of the embedding."""
    side: Side = 32
    """Maximum length of an image's longer side, in pixels. Larger images are downscaled for the network."""

    def fit(self, context: Context) -> Fitted:
        network, train, random = self._build(context), context.train, context.random("training")
        for _ in track(range(self.steps), "Pretraining Deep SVDD"):
            network.pretrain(train.draw(BATCH_SIZE, random))
        network.init_centre([train.draw(BATCH_SIZE, random) for _ in range(20)])
        for step in track(range(self.steps), "Fitting Deep SVDD"):
            network.train_step(train.draw(BATCH_SIZE, random), moves_radius=step >= WARM_UP * self.steps)
        fitted: Fitted = network.state_dict()
        return fitted

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self._build(context).scorer(fitted)

    def _build(self, context: Context) -> Any:
        nu = self.nu if self.objective == "soft_boundary" else None
        return nets.load("deep_svdd").DeepSvddNetwork(context.images.shape, self.side, self.latent, nu, context.seed)
