"""Reconstruction probability (An and Cho 2015), as Dola et al. (2021) and Demir et al. (2023) use it.

A variational autoencoder gives each pixel a mean and a standard deviation, and a case's score is its negative
log-likelihood under them. The deviation has a floor, or pixels that never vary would make faint noise look anomalous.
"""

from typing import Any, Literal

from dntest.core.arrays import Fitted
from dntest.core.config import LatentSize, PixelFraction, Repeats, Side
from dntest.methods import nets
from dntest.methods.context import Context
from dntest.methods.filters.base import NetworkFilter


class Vae(NetworkFilter):
    """Drops cases that a variational autoencoder of the training data reconstructs badly."""

    method: Literal["vae"] = "vae"

    network: Literal["dense", "convolutional"] | None = None
    """The VAE's architecture. By default, dense for up to 1,024 values (32 x 32 grey), and convolutional above."""
    epochs: Repeats | None = None
    """Number of training epochs. By default, enough for 1,500 batches of 128, and at most 100."""
    latent: LatentSize = 32
    """Dimension of the latent space."""
    samples: Repeats = 10
    """Number of latent samples over which each score is averaged."""
    min_std: PixelFraction = 0.05
    """Minimum standard deviation of a reconstructed pixel. Lower is more sensitive to faint noise."""
    side: Side = 64
    """Maximum length of an image's longer side, in pixels. Larger images are downscaled for the network."""
    drop: bool = False
    """Whether to drop cases, and not only mark them. This filter agrees with people no better than chance."""

    def fit(self, context: Context) -> Fitted:
        fitted: Fitted = self._build(context).fit(context.train, self.epochs, context.random("training"))
        return fitted

    def restore(self, fitted: Fitted, context: Context) -> Any:
        # Every case gets the same noise, so that its score does not depend on its batch.
        noise = context.random("scoring").standard_normal((self.samples, self.latent))
        return self._build(context).load_state_dict(fitted).scorer(noise)

    def _build(self, context: Context) -> Any:
        dense = None if self.network is None else self.network == "dense"
        return nets.load("vae").Autoencoder(
            context.images.shape, dense, self.side, self.latent, self.min_std, context.seed
        )
