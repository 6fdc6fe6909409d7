"""Reconstruction probability (An and Cho 2015), as Dola et al. (2021) and Demir et al. (2023) use it.

A variational autoencoder gives each pixel a mean and a spread, and a case is as strange as it is unlikely
under them. We floor the spread, since pixels that never vary would otherwise make faint noise look alien.
"""

import math
from typing import Any, Literal

from pydantic import Field

from dntest.arrays import Fitted, Inputs, Scores
from dntest.context import Context
from dntest.filters.base import Filter
from dntest.progress import track
from dntest.settings import Count, PixelShare

BATCH_SIZE = 128
DEFAULT_BATCHES = 1500
MOST_DENSE_VALUES = 1024


class Vae(Filter):
    """Drops what a variational autoencoder of the training data reconstructs badly."""

    method: Literal["vae"] = "vae"

    network: Literal["dense", "convolutional"] | None = None
    """By default dense up to 32 x 32 grey pixels, and convolutional beyond."""
    epochs: Count | None = None
    """By default, as many as make 1,500 batches of 128, and at most 100."""
    latent: Count = 32
    """The size of the code."""
    samples: Count = 10
    """The number of codes over which a score is averaged."""
    min_std: PixelShare = 0.05
    """The least spread of a pixel. Lower is more sensitive to faint noise."""
    side: int = Field(default=64, ge=8)
    """Larger images are shrunk to this before the autoencoder sees them."""

    def fit(self, context: Context) -> Fitted:
        train, autoencoder = context.train, self._build(context)
        epochs = self.epochs or min(100, math.ceil(DEFAULT_BATCHES / math.ceil(len(train) / BATCH_SIZE)))
        random = context.random("training")
        for rows in track(train.shuffled_rows(BATCH_SIZE, epochs, random), "Fitting the VAE"):
            autoencoder.learn(train.read(rows), random)
        return {str(at): weights for at, weights in enumerate(autoencoder.get_weights())}

    def restore(self, fitted: Fitted, context: Context) -> Any:
        autoencoder = self._build(context)
        autoencoder.set_weights([fitted[str(at)] for at in range(len(fitted))])
        return autoencoder

    def score(self, inputs: Inputs, context: Context) -> Scores:
        # Every case gets the same noise, so that its score does not depend on its batch.
        noise = context.random("scoring").standard_normal((self.samples, self.latent))
        scores: Scores = -context.fitted.log_probability(inputs, noise)
        return scores

    def _build(self, context: Context) -> Any:
        from dntest.filters.autoencoder import Autoencoder

        shape = context.form.shape
        dense = self.network == "dense" if self.network else math.prod(shape) <= MOST_DENSE_VALUES
        return Autoencoder(shape, dense, self.side, self.latent, self.min_std, context.seed)
