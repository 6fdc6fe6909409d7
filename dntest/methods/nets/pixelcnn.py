"""The network behind `pixelcnn`."""

import math
from itertools import combinations
from typing import Any

import tensorflow as tf

from dntest.core.arrays import Fitted
from dntest.methods.nets import training
from dntest.models.training import pack_weights, unpack_weights

# isort: split
import tf_keras
from tensorflow_probability import distributions

COMPONENTS = 3
HALF_LEVEL = 1 / 255
"""Half the width of an 8-bit level, for pixels that are scaled to -1 to 1."""


def level_log_probability(values: Any, mean: Any, scale: Any) -> Any:
    """Return a logistic's log-mass in the 8-bit bin around each value. The first and last bins take the tails.

    TensorFlow Probability's own rounds the value first, which leaves it no gradient.
    """
    upper, lower = (values - mean + HALF_LEVEL) / scale, (values - mean - HALF_LEVEL) / scale
    below, above = -tf.nn.softplus(-upper), -tf.nn.softplus(lower)
    between = below + above + tf.math.log(-tf.math.expm1(-2 * HALF_LEVEL / scale))
    return tf.where(values < HALF_LEVEL - 1, below, tf.where(values > 1 - HALF_LEVEL, above, between))


class PixelCnnNetwork:
    def __init__(
        self, shape: tuple[int, int, int], side: int, blocks: int, channels: int, steps: int, seed: int
    ) -> None:
        tf_keras.utils.set_random_seed(seed % 2**31)
        self._shape, self._size = shape, training.working_size(shape, side, multiple=2)
        self.distribution = distributions.PixelCNN(
            (*self._size, shape[2]),
            num_resnet=blocks,
            num_hierarchies=2,
            num_filters=channels,
            num_logistic_mix=COMPONENTS,
            dropout_p=0.0,
            use_weight_norm=False,  # It works only eagerly.
            use_data_init=False,
        )
        self._network = self.distribution.network
        rate = tf_keras.optimizers.schedules.CosineDecay(3e-3, steps)
        self._optimizer = training.OptimizerStep(tf_keras.optimizers.Adam(rate, clipnorm=1), self._network)
        self.train_step, self.bits = (
            training.tf_function(function, shape) for function in (self._train_step, self._bits)
        )

    def state_dict(self) -> Fitted:
        return pack_weights(self._network.get_weights())

    def scorer(self, fitted: Fitted) -> training.Scorer:
        self._network.set_weights(unpack_weights(fitted))
        low, median, high = map(float, fitted["centiles"])

        def score(inputs: Any) -> Any:
            excess = self._bits(inputs) - median
            return tf.maximum(excess / max(high - median, 1e-6), -excess / max(median - low, 1e-6))

        return training.Scorer(score, self._shape)

    def _bits(self, inputs: Any) -> Any:
        """Return each image's negative log-likelihood, in bits per dimension."""
        values = 2 * training.resize(inputs, self._size) - 1
        weights, mean, scale, *mixing = self._network(values, training=False)
        values = values[..., None, :]
        means = tf.unstack(mean, axis=-1)
        # Green's mean follows red, and blue's follows both.
        for i, (earlier, later) in enumerate(combinations(range(len(means)), 2)):
            means[later] += mixing[0][..., i] * values[..., earlier]
        components = tf.reduce_sum(level_log_probability(values, tf.stack(means, -1), scale), -1)
        pixels = tf.reduce_logsumexp(tf.nn.log_softmax(weights) + components, -1)
        return -tf.reduce_mean(pixels, (1, 2)) / (len(means) * math.log(2))

    def _train_step(self, inputs: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self._bits(inputs))
        self._optimizer.step(tape, loss)
