"""Generative adversarial networks, trained on the training data, and a user's own generator model.

Their samples have no source and no label, so none is an error until a person labels it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from dntest.core.arrays import Array, Fitted
from dntest.core.config import LatentSize, Side, Steps, invalid
from dntest.core.console import track
from dntest.core.errors import DntestError
from dntest.methods import nets
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.generators.base import GenerativeSampler, Samples
from dntest.models.config import ModelFile

BATCH_SIZE = 64


def _latents(random: Sequence[np.random.Generator], shape: tuple[int, ...]) -> Array:
    return np.array([one.standard_normal(shape) for one in random], dtype=np.float32).reshape(-1, *shape)


class GanSampler(GenerativeSampler):
    needs: ClassVar[tuple[Need, ...]] = ("training data",)
    convolutional: ClassVar[bool] = True
    conditional: ClassVar[bool] = False

    steps: Steps = 3000
    """Number of training steps (batch size 64)."""
    latent: LatentSize = 100
    """Dimension of the latent vector."""
    side: Side = 32
    """Maximum length of an image's longer side in training, in pixels. Samples are upscaled to the data's size."""

    def fit(self, context: Context) -> Fitted:
        train = context.train.labelled() if self.conditional else context.train
        if not len(train):
            raise DntestError("it learns each class from `data.train`, which has no labels.")
        classes = np.unique(train.labels) if self.conditional else np.zeros(0, dtype=np.int64)
        networks, random = self._build(context, classes), context.random("training")
        for _ in track(range(self.steps), f"Training the {self.method.upper()}"):
            rows = random.integers(len(train), size=BATCH_SIZE)
            latents = random.standard_normal((BATCH_SIZE, self.latent), dtype=np.float32)
            conditions = np.searchsorted(classes, train.labels[rows]) if self.conditional else np.zeros_like(rows)
            networks.train_step(train.read(rows), conditions, latents)
        return {"classes": classes, **networks.state_dict()}

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self._build(context, fitted["classes"]).load_state_dict(fitted), fitted["classes"]

    def sample(self, random: Sequence[np.random.Generator], context: Context) -> Samples:
        networks, classes = context.fitted
        conditions = np.array([one.integers(max(1, len(classes))) for one in random])
        images = networks.sample(_latents(random, (self.latent,)), conditions)
        return Samples(
            np.array([context.images.conform(image) for image in images]), classes[conditions] if len(classes) else None
        )

    def _build(self, context: Context, classes: Array) -> Any:
        return nets.load("gan").GanNetworks(
            context.images.shape, self.side, self.latent, self.convolutional, len(classes), context.seed
        )


class Gan(GanSampler):
    """A GAN of dense layers (Goodfellow et al. 2014)."""

    method: Literal["gan"] = "gan"
    convolutional = False
    steps: Steps = 10_000
    """Number of training steps (batch size 64)."""


class Dcgan(GanSampler):
    """A GAN of strided convolutions (Radford et al. 2016)."""

    method: Literal["dcgan"] = "dcgan"


class Acgan(GanSampler):
    """A class-conditional DCGAN (Odena et al. 2017). The requested class is recorded as a hint, not as a label."""

    method: Literal["acgan"] = "acgan"
    needs = ("training data", "classes")
    conditional = True


class Pretrained(GenerativeSampler, ModelFile):
    """Your own generator, from standard normal latent vectors to images. `pixels` says how its output is scaled."""

    method: Literal["pretrained"] = "pretrained"

    latent: LatentSize | None = None
    """Dimension of the latent vector, for a model that does not state its input shape."""

    @model_validator(mode="after")
    def _described(self) -> Self:
        if not self.name:
            raise invalid("needs `path`, a model file, or `load`, a function that returns the model.")
        if self.pixels is None:
            raise invalid("needs `pixels`, the scaling of what it draws: 0-1, or for tanh {mean: 127.5, std: 127.5}.")
        return self

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"path": [Path(self.path)] if self.path else [], "code": self.code_files()}

    def restore(self, fitted: Fitted, context: Context) -> Any:
        from dntest.models.loading import open_backend

        return open_backend(self)

    def sample(self, random: Sequence[np.random.Generator], context: Context) -> Samples:
        shape = (self.latent,) if self.latent else context.fitted.input_shape
        if not shape or None in shape:
            raise DntestError("the model does not say what size its latent vector has. Set `latent`.")
        drawn = context.fitted.forward(_latents(random, shape))
        drawn = drawn[..., None] if drawn.ndim == 3 else drawn
        if drawn.ndim == 4 and drawn.shape[1] in (1, 3) and drawn.shape[3] > 4:
            drawn = drawn.transpose(0, 2, 3, 1)
        if drawn.ndim != 4 or drawn.shape[3] not in (1, 3, context.images.shape[2]):
            raise DntestError(f"the model must give images, but gives shape {drawn.shape[1:]} per latent vector.")
        assert self.pixels is not None
        images = ((drawn * self.pixels.std + self.pixels.mean) / 255).astype(np.float32)
        if images.min() < -0.25 or images.max() > 1.25:
            raise DntestError(f"the model draws values from {drawn.min():.3g} to {drawn.max():.3g}. Check `pixels`.")
        ordered = images[..., ::-1] if self.pixels.order == "bgr" else images
        return Samples(np.array([context.images.conform(np.ascontiguousarray(image)) for image in ordered]))
