"""The network behind the `vae` filter. Importing this imports TensorFlow."""

import math
from typing import Any

import numpy as np

from dntest.arrays import Array, Inputs, Scores
from dntest.models.runtime import keras, tf

# isort: split
from tensorflow_probability import distributions

HALVINGS = 3


def pixel_log_probability(images: Any, mean: Any, std: Any) -> Any:
    """Summed over each image."""
    return distributions.Independent(distributions.Normal(mean, std), len(images.shape) - 1).log_prob(images)


class Autoencoder:
    def __init__(
        self, shape: tuple[int, int, int], dense: bool, side: int, latent: int, min_std: float, seed: int
    ) -> None:
        keras.utils.set_random_seed(seed % 2**31)
        shrink = min(1.0, side / max(shape[:2]))
        self._size = [max(1, round(length * shrink)) for length in shape[:2]]
        self._latent = latent
        self._min_std = min_std
        build = _dense if dense else _convolutional
        self._encoder, self._decoder = build((*self._size, shape[2]), latent)
        self._optimizer = keras.optimizers.Adam(1e-3)

        signature = [tf.TensorSpec((None, *shape), tf.float32), tf.TensorSpec((None, latent), tf.float32)]
        self._learn = tf.function(self._learning_step, input_signature=signature)
        self._score = tf.function(self._mean_log_probability, input_signature=signature)

    def learn(self, inputs: Inputs, random: np.random.Generator) -> None:
        self._learn(inputs, random.standard_normal((len(inputs), self._latent), dtype=np.float32))

    def log_probability(self, inputs: Inputs, noise: Array) -> Scores:
        """Averaged over one code for each row of `noise`."""
        return np.asarray(self._score(inputs, noise.astype(np.float32))) if len(inputs) else np.empty(0)

    def get_weights(self) -> list[Array]:
        return [*self._encoder.get_weights(), *self._decoder.get_weights()]

    def set_weights(self, weights: list[Array]) -> None:
        split = len(self._encoder.weights)
        self._encoder.set_weights(weights[:split])
        self._decoder.set_weights(weights[split:])

    def _learning_step(self, inputs: Any, noise: Any) -> None:
        images = self._shrunk(inputs)
        with tf.GradientTape() as tape:
            code = self._posterior(images)
            divergence = tf.reduce_sum(distributions.kl_divergence(code, distributions.Normal(0.0, 1.0)), 1)
            loss = tf.reduce_mean(divergence - self._reconstruction(images, code, noise))
        weights = self._encoder.trainable_weights + self._decoder.trainable_weights
        self._optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    def _mean_log_probability(self, inputs: Any, noise: Any) -> Any:
        images = self._shrunk(inputs)
        code = self._posterior(images)
        samples = tf.map_fn(lambda row: self._reconstruction(images, code, row), noise, parallel_iterations=1)
        return tf.reduce_mean(samples, 0)

    def _shrunk(self, inputs: Any) -> Any:
        return inputs if list(inputs.shape[1:3]) == self._size else tf.image.resize(inputs, self._size, "area")

    def _posterior(self, images: Any) -> Any:
        mean, spread = tf.split(self._encoder(images), 2, axis=-1)
        return distributions.Normal(mean, tf.nn.softplus(spread) + 1e-4)

    def _reconstruction(self, images: Any, code: Any, noise: Any) -> Any:
        mean, spread = tf.split(self._decoder(code.loc + code.scale * noise), 2, axis=-1)
        return pixel_log_probability(images, tf.sigmoid(mean), self._min_std + tf.nn.softplus(spread - 2))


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
