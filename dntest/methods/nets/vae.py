"""The variational autoencoder behind `vae` and `sinvad`."""

import math
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from dntest.core.arrays import Array, Fitted, Inputs
from dntest.core.console import track
from dntest.data.suite import Suite
from dntest.methods.nets import training
from dntest.models.training import pack_weights, unpack_weights

# isort: split
from tensorflow_probability import distributions

BATCH_SIZE = 128
DEFAULT_BATCHES = 1500
MAX_DENSE_VALUES = 1024
HALVINGS = 3


def pixel_log_probability(images: Any, mean: Any, std: Any) -> Any:
    """Return the Gaussian log-probability of each image, summed over its pixels."""
    return distributions.Independent(distributions.Normal(mean, std), len(images.shape) - 1).log_prob(images)


class Autoencoder:
    def __init__(
        self, shape: tuple[int, int, int], dense: bool | None, side: int, latent: int, min_std: float, seed: int
    ) -> None:
        keras.utils.set_random_seed(seed % 2**31)
        self._shape, self._size = shape, training.working_size(shape, side)
        self._latent = latent
        self._min_std = min_std
        build = _dense if (math.prod(shape) <= MAX_DENSE_VALUES if dense is None else dense) else _convolutional
        self._encoder, self._decoder = build((*self._size, shape[2]), latent)
        self._optimizer = training.OptimizerStep(keras.optimizers.Adam(1e-3), self._encoder, self._decoder)
        self._decode = training.tf_function(self._decoder, (latent,))

    def fit(self, train: Suite, epochs: int | None, random: np.random.Generator) -> Fitted:
        train_step = training.tf_function(self._train_step, self._shape, (self._latent,))
        epochs = epochs or min(100, math.ceil(DEFAULT_BATCHES / math.ceil(len(train) / BATCH_SIZE)))
        for rows in track(train.shuffled_rows(BATCH_SIZE, epochs, random), "Fitting the VAE"):
            train_step(train.read(rows), random.standard_normal((len(rows), self._latent), dtype=np.float32))
        return pack_weights(self.get_weights())

    def load_state_dict(self, fitted: Fitted) -> Self:
        self.set_weights(unpack_weights(fitted))
        return self

    def get_weights(self) -> list[Array]:
        return [*self._encoder.get_weights(), *self._decoder.get_weights()]

    def set_weights(self, weights: list[Array]) -> None:
        split = len(self._encoder.weights)
        self._encoder.set_weights(weights[:split])
        self._decoder.set_weights(weights[split:])

    def encode(self, inputs: Inputs) -> Array:
        return np.asarray(self._posterior(training.resize(inputs, self._size)).loc)

    def decode(self, latents: Array) -> Inputs:
        return np.asarray(tf.sigmoid(self._decode(latents)[..., : self._shape[2]]))

    def scorer(self, noise: Array) -> training.Scorer:
        """Return a scorer of the negative reconstruction log-probability, averaged over a sample per row of `noise`."""

        def score(inputs: Any) -> Any:
            images = training.resize(inputs, self._size)
            posterior = self._posterior(images)
            rows = tf.constant(noise, tf.float32)
            samples = tf.map_fn(lambda row: self._reconstruction(images, posterior, row), rows, parallel_iterations=1)
            return -tf.reduce_mean(samples, 0)

        return training.Scorer(score, self._shape)

    def _train_step(self, inputs: Any, noise: Any) -> None:
        images = training.resize(inputs, self._size)
        with tf.GradientTape() as tape:
            posterior = self._posterior(images)
            divergence = tf.reduce_sum(distributions.kl_divergence(posterior, distributions.Normal(0.0, 1.0)), 1)
            loss = tf.reduce_mean(divergence - self._reconstruction(images, posterior, noise))
        self._optimizer.step(tape, loss)

    def _posterior(self, images: Any) -> Any:
        mean, raw_std = tf.split(self._encoder(images), 2, axis=-1)
        return distributions.Normal(mean, tf.nn.softplus(raw_std) + 1e-4)

    def _reconstruction(self, images: Any, posterior: Any, noise: Any) -> Any:
        mean, raw_std = tf.split(self._decoder(posterior.loc + posterior.scale * noise), 2, axis=-1)
        return pixel_log_probability(images, tf.sigmoid(mean), self._min_std + tf.nn.softplus(raw_std - 2))


def _dense(shape: tuple[int, ...], latent: int) -> tuple[Any, Any]:
    layers = keras.layers
    encoder = [keras.Input(shape), layers.Flatten(), layers.Dense(400, "relu"), layers.Dense(2 * latent)]
    decoder = [
        keras.Input((latent,)),
        layers.Dense(400, "relu"),
        layers.Dense(2 * math.prod(shape)),
        layers.Reshape((*shape[:2], 2 * shape[2])),
    ]
    return keras.Sequential(encoder), keras.Sequential(decoder)


def _convolutional(shape: tuple[int, ...], latent: int) -> tuple[Any, Any]:
    layers = keras.layers
    height, width, channels = shape
    rows, columns = (math.ceil(length / 2**HALVINGS) for length in (height, width))
    encoder = [
        keras.Input(shape),
        *(layers.Conv2D(16 * 2**level, 3, 2, "same", activation="relu") for level in range(HALVINGS)),
        layers.Flatten(),
        layers.Dense(2 * latent),
    ]
    decoder = [
        keras.Input((latent,)),
        layers.Dense(rows * columns * 64, "relu"),
        layers.Reshape((rows, columns, 64)),
        layers.Conv2DTranspose(32, 4, 2, "same", activation="relu"),
        layers.Conv2DTranspose(16, 4, 2, "same", activation="relu"),
        layers.Conv2DTranspose(2 * channels, 4, 2, "same"),
        layers.Cropping2D(((0, rows * 2**HALVINGS - height), (0, columns * 2**HALVINGS - width))),
    ]
    return keras.Sequential(encoder), keras.Sequential(decoder)
