"""PixelCNN++ (Salimans et al. 2017): each pixel's likelihood, given those before it.

Likelihood is not validity: a black image is likelier than any real one. So the score is how far a case's bits per
value lie from the training data's median, on either side. Zhang et al. cut on one side only.
"""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Fitted
from dntest.core.config import Side, Steps, limit_product
from dntest.core.console import track
from dntest.methods import nets
from dntest.methods.context import Context
from dntest.methods.filters.base import NetworkFilter

BATCH_SIZE = 32
MEASURED_BATCHES = 30


class PixelCnn(NetworkFilter):
    """Drops cases far less or far more likely than the training data. A score of 1 is the 5th or 95th percentile."""

    method: Literal["pixelcnn"] = "pixelcnn"

    steps: Steps = 600
    """Number of training steps (batch size 32)."""
    blocks: int = Field(default=1, ge=1, le=100)
    """Number of residual blocks at each of the two resolutions."""
    channels: int = Field(default=16, ge=1, le=1024)
    """Number of filters in each convolution."""
    side: Side = 32
    """Maximum length of an image's longer side, in pixels. Larger images are downscaled for the network."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        limit_product(self, "blocks", "channels", 4096)
        return self

    drop: bool = False
    """Whether to drop cases, and not only mark them. This filter agrees with people no better than chance."""

    def fit(self, context: Context) -> Fitted:
        network, train, random = self._build(context), context.train, context.random("training")
        for _ in track(range(self.steps), "Fitting the PixelCNN"):
            network.train_step(train.draw(BATCH_SIZE, random))
        bits = [network.bits(train.draw(BATCH_SIZE, random)) for _ in range(min(self.steps, MEASURED_BATCHES))]
        fitted: Fitted = network.state_dict() | {"centiles": np.quantile(bits, [0.05, 0.5, 0.95])}
        return fitted

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self._build(context).scorer(fitted)

    def _build(self, context: Context) -> Any:
        return nets.load("pixelcnn").PixelCnnNetwork(
            context.images.shape, self.side, self.blocks, self.channels, self.steps, context.seed
        )
