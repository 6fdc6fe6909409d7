"""The network behind `deepsvdd`.

It has no biases, no learnt normalisation and no bounded activation, and its centre is never trained: each of
those would let it map everything to the centre.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dntest.core.arrays import Fitted, Inputs
from dntest.methods.nets import training
from dntest.models.training import pack_weights, unpack_weights

MIN_COORDINATE = 0.1


class DeepSvddNetwork:
    def __init__(self, shape: tuple[int, int, int], side: int, latent: int, nu: float | None, seed: int) -> None:
        """Build the network. With `nu` the objective is soft-boundary, and with None it is one-class."""
        keras.utils.set_random_seed(seed % 2**31)
        self._shape, self._size, self._nu = shape, training.working_size(shape, side, multiple=4), nu
        layers, seen = keras.layers, (*self._size, shape[2])
        encoder = [keras.Input(seen)]
        for channels in (8, 4):
            encoder += [
                layers.Conv2D(channels, 5, padding="same", use_bias=False),
                layers.BatchNormalization(momentum=0.9, center=False, scale=False),
                layers.LeakyReLU(0.1),
                layers.MaxPooling2D(),
            ]
        self._encoder = keras.Sequential([*encoder, layers.Flatten(), layers.Dense(latent, use_bias=False)])
        decoder = [keras.Input((latent,)), layers.Dense(256, "relu"), layers.Dense(math.prod(seen))]
        self._decoder = keras.Sequential([*decoder, layers.Reshape(seen)])
        self._centre, self._radius = tf.Variable(tf.zeros(latent)), tf.Variable(0.0)
        self._pretraining, self._training = (
            training.OptimizerStep(keras.optimizers.Adam(1e-3, weight_decay=1e-6), *networks)
            for networks in ([self._encoder, self._decoder], [self._encoder])
        )
        self.pretrain, self._compiled_step = (
            training.tf_function(step, shape) for step in (self._pretrain, self._train_step)
        )

    def init_centre(self, batches: Sequence[Inputs]) -> None:
        mean = np.mean([self._encoder(self._normalised(batch), training=False) for batch in batches], axis=(0, 1))
        # Keep each coordinate away from zero, which all-zero weights would match trivially.
        self._centre.assign(np.where(mean < 0, -1, 1) * np.maximum(np.abs(mean), MIN_COORDINATE).astype(np.float32))

    def train_step(self, inputs: Inputs, moves_radius: bool) -> None:
        squared = self._compiled_step(inputs)
        if self._nu and moves_radius:
            self._radius.assign(np.sqrt(np.quantile(squared, 1 - self._nu)))

    def state_dict(self) -> Fitted:
        return pack_weights(self._encoder.get_weights()) | {
            "centre": self._centre.numpy(),
            "radius": self._radius.numpy(),
        }

    def scorer(self, fitted: Fitted) -> training.Scorer:
        self._encoder.set_weights(unpack_weights(fitted))
        self._centre.assign(fitted["centre"])
        return training.Scorer(
            lambda inputs: tf.sqrt(self._squared_distance(inputs, training=False) + 1e-12), self._shape
        )

    def _normalised(self, inputs: Any) -> Any:
        """Resize each image, and scale it to a mean of zero and a mean absolute value of one."""
        images = training.resize(inputs, self._size)
        centred = images - tf.reduce_mean(images, (1, 2, 3), keepdims=True)
        return centred / (tf.reduce_mean(tf.abs(centred), (1, 2, 3), keepdims=True) + 1e-3)

    def _squared_distance(self, inputs: Any, training: bool) -> Any:
        return tf.reduce_sum((self._encoder(self._normalised(inputs), training=training) - self._centre) ** 2, 1)

    def _pretrain(self, inputs: Any) -> None:
        images = self._normalised(inputs)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self._decoder(self._encoder(images, training=True)) - images) ** 2)
        self._pretraining.step(tape, loss)

    def _train_step(self, inputs: Any) -> Any:
        with tf.GradientTape() as tape:
            squared = self._squared_distance(inputs, training=True)
            loss = tf.reduce_mean(tf.nn.relu(squared - self._radius**2) / self._nu if self._nu else squared)
        self._training.step(tape, loss)
        return squared
