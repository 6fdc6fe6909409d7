"""Reconstruction probability (An and Cho 2015), as Dola et al. (2021) and Demir et al. (2023) use it.

A variational autoencoder gives each pixel a mean and a spread, and a case is as strange as it is unlikely
under them. We floor the spread, since pixels that never vary would otherwise make faint noise look alien.
"""

from typing import Any, Literal

from dntest.core.arrays import Fitted
from dntest.core.config import LatentSize, PixelShare, Repeats, Side
from dntest.methods import nets
from dntest.methods.context import Context
from dntest.methods.filters.base import NetworkFilter


class Vae(NetworkFilter):
    """Drops what a variational autoencoder of the training data reconstructs badly."""

    method: Literal["vae"] = "vae"

    network: Literal["dense", "convolutional"] | None = None
    """By default dense up to 32 x 32 grey pixels, and convolutional beyond."""
    epochs: Repeats | None = None
    """By default, as many as make 1,500 batches of 128, and at most 100."""
    latent: LatentSize = 32
    """The size of the code."""
    samples: Repeats = 10
    """The number of codes over which a score is averaged."""
    min_std: PixelShare = 0.05
    """The least spread of a pixel. Lower is more sensitive to faint noise."""
    side: Side = 64
    """Larger images are shrunk to this before the autoencoder sees them."""

    def fit(self, context: Context) -> Fitted:
        fitted: Fitted = self._build(context).fit(context.train, self.epochs, context.random("training"))
        return fitted

    def restore(self, fitted: Fitted, context: Context) -> Any:
        # Every case gets the same noise, so that its score does not depend on its batch.
        noise = context.random("scoring").standard_normal((self.samples, self.latent))
        return self._build(context).restored(fitted).scorer(noise)

    def _build(self, context: Context) -> Any:
        dense = None if self.network is None else self.network == "dense"
        return nets.load("vae").Autoencoder(
            context.images.shape, dense, self.side, self.latent, self.min_std, context.seed
        )
