"""A GAN's two networks, and their training step."""

import math
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from dntest.core.arrays import Array, Fitted, Inputs
from dntest.methods.nets import training
from dntest.models.training import pack_weights, unpack_weights

SLOPE = 0.2


def discriminator_loss(real: Any, fake: Any) -> Any:
    """-log D(x) - log(1 - D(G(u))), from the discriminator's logits."""
    return tf.reduce_mean(tf.nn.softplus(-real) + tf.nn.softplus(fake))


def generator_loss(fake: Any) -> Any:
    """-log D(G(u)), which does not saturate while the samples are poor."""
    return tf.reduce_mean(tf.nn.softplus(-fake))


class GanNetworks:
    def __init__(
        self, shape: tuple[int, int, int], side: int, latent: int, convolutional: bool, classes: int, seed: int
    ) -> None:
        """Build both networks.

        With `classes` above 0, the generator is conditional and the discriminator classifies.
        """
        keras.utils.set_random_seed(seed % 2**31)
        self._size = training.working_size(shape, side)
        self._classes = classes
        build = _convolutional if convolutional else _dense
        self._generator, self._discriminator = build((*self._size, shape[2]), latent + classes, 1 + classes)
        self._optimizers = [
            training.OptimizerStep(keras.optimizers.Adam(4e-4 if convolutional else 2e-4, beta_1=0.5), network)
            for network in (self._generator, self._discriminator)
        ]
        self.train_step = training.tf_function(self._train_step, shape, tf.TensorSpec((None,), tf.int64), (latent,))

    def state_dict(self) -> Fitted:
        return pack_weights(self._generator.get_weights())

    def load_state_dict(self, fitted: Fitted) -> Self:
        self._generator.set_weights(unpack_weights(fitted))
        return self

    def sample(self, latents: Array, classes: Array) -> Inputs:
        return np.asarray((self._generate(latents, classes, training=False) + 1) / 2)

    def _generate(self, latents: Any, classes: Any, training: bool) -> Any:
        return self._generator(tf.concat([latents, 3 * tf.one_hot(classes, self._classes)], 1), training=training)

    def _train_step(self, inputs: Any, classes: Any, latents: Any) -> None:
        images = 2 * training.resize(inputs, self._size) - 1
        with tf.GradientTape(persistent=True) as tape:
            real = self._discriminator(images, training=True)
            fake = self._discriminator(self._generate(latents, classes, training=True), training=True)
            losses = [
                generator_loss(fake[:, 0]) + self._class_loss(fake, classes),
                # Real images alone teach the classes, or the two networks would agree on a code of their own.
                discriminator_loss(real[:, 0], fake[:, 0]) + self._class_loss(real, classes),
            ]
        gradients = [optimizer.gradients(tape, loss) for optimizer, loss in zip(self._optimizers, losses, strict=True)]
        for optimizer, gradient in zip(self._optimizers, gradients, strict=True):
            optimizer.apply(gradient)

    def _class_loss(self, logits: Any, classes: Any) -> Any:
        if not self._classes:
            return 0.0
        return -tf.reduce_mean(tf.reduce_sum(tf.one_hot(classes, self._classes) * tf.nn.log_softmax(logits[:, 1:]), 1))


def _dense(shape: tuple[int, ...], latent: int, outputs: int) -> tuple[Any, Any]:
    layers = keras.layers
    generator = [keras.Input((latent,))]
    for width in (256, 512):
        generator += [layers.Dense(width), layers.LeakyReLU(SLOPE), layers.BatchNormalization(momentum=0.9)]
    generator += [layers.Dense(math.prod(shape), "tanh"), layers.Reshape(shape)]
    discriminator = [keras.Input(shape), layers.Flatten()]
    for width in (512, 256):
        discriminator += [layers.Dense(width), layers.LeakyReLU(SLOPE), layers.Dropout(0.3)]
    return keras.Sequential(generator), keras.Sequential([*discriminator, layers.Dense(outputs)])


def _convolutional(shape: tuple[int, ...], latent: int, outputs: int) -> tuple[Any, Any]:
    layers = keras.layers
    height, width, channels = shape
    rows, columns = math.ceil(height / 4), math.ceil(width / 4)
    generator = [
        keras.Input((latent,)),
        layers.Dense(rows * columns * 64),
        layers.Reshape((rows, columns, 64)),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.Conv2DTranspose(32, 4, 2, "same"),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.Conv2DTranspose(channels, 4, 2, "same", activation="tanh"),
        layers.Cropping2D(((0, 4 * rows - height), (0, 4 * columns - width))),
    ]
    discriminator = [keras.Input(shape)]
    for filters in (16, 32, 64):
        discriminator += [layers.Conv2D(filters, 4, 2, "same"), layers.LeakyReLU(SLOPE)]
    return keras.Sequential(generator), keras.Sequential([*discriminator, layers.Flatten(), layers.Dense(outputs)])
