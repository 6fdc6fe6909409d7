"""Flipout (Wen et al. 2018): each weight is a Gaussian, and random signs give each input of a batch its own draw.

The posterior starts from the tested model's weights, where Demir et al. train one from scratch. The signs only
decorrelate a batch's gradients, so predictions use plain draws of the weights, which no batch can change.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from dntest.core.arrays import Array
from dntest.core.errors import DntestError
from dntest.models.tensorflow.function import TensorFlowBackend
from dntest.models.tensorflow.hooks import named_layers, patch_call
from dntest.models.tensorflow.training import adam_step, tf_variable


class FlipoutLayer:
    """Stands in for the `call` of a Dense or Conv2D layer, whose kernel becomes the posterior's mean."""

    def __init__(self, layer: Any, scale: float, random: Any) -> None:
        self._layer = layer
        self._random = random
        self.mean = tf_variable(layer.kernel)
        self.rho = tf.Variable(tf.fill(self.mean.shape, np.float32(np.log(np.expm1(scale)))))

    @property
    def scale(self) -> Any:
        return tf.nn.softplus(self.rho)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        noise = self.scale * self._random.normal(self.mean.shape)
        outputs = self._linear(inputs, self.mean)
        outputs += self._linear(inputs * self._signs(inputs), noise) * self._signs(outputs)
        if self._layer.use_bias:
            outputs += tf.cast(self._layer.bias, outputs.dtype)
        return self._layer.activation(outputs)

    def divergence(self) -> Any:
        """Return the Kullback-Leibler divergence from a standard normal prior."""
        from tensorflow_probability import distributions

        posterior = distributions.Normal(tf.cast(self.mean, tf.float32), self.scale)
        return tf.reduce_sum(distributions.kl_divergence(posterior, distributions.Normal(0.0, 1.0)))

    def _linear(self, inputs: Any, kernel: Any) -> Any:
        kernel = tf.cast(kernel, inputs.dtype)
        if hasattr(self._layer, "convolution_op"):
            return self._layer.convolution_op(inputs, kernel)
        return tf.matmul(inputs, kernel)

    def _signs(self, like: Any) -> Any:
        """Return a random sign for each input and channel."""
        shape = [tf.shape(like)[0], *[1] * (len(like.shape) - 2), like.shape[-1]]
        return tf.cast(2 * self._random.uniform(shape, 0, 2, dtype=tf.int32) - 1, like.dtype)


def convertible_layers(named: Mapping[str, Any]) -> list[Any]:
    """Return the trainable Dense and Conv2D layers. Subclasses are left out, since their `call` may do anything."""
    layers = {id(layer): layer for layer in named.values()}.values()
    found = [
        layer
        for layer in layers
        if type(layer).__name__ in ("Dense", "Conv2D")
        and layer.trainable_weights
        and getattr(layer, "data_format", "channels_last") == "channels_last"
    ]
    if not found:
        raise DntestError(
            "the model has no trainable Dense or Conv2D layer. "
            "Save it with its head trainable, or use `uncertainty.ensemble`."
        )
    return found


class FlipoutPosterior:
    """A Gaussian posterior over a model's kernels. `step` trains the kernels as its means, and their deviations."""

    def __init__(
        self, backend: TensorFlowBackend, model: Any, scale: float, seed: int, learning_rate: float, data_size: int
    ) -> None:
        random, self._model = tf.random.Generator.from_seed(seed), model
        layers = convertible_layers(named_layers(model))
        self._pairs = [(layer, FlipoutLayer(layer, scale, random)) for layer in layers]
        self.step = adam_step(
            backend,
            model,
            learning_rate,
            extra_variables=[flipout.rho for _, flipout in self._pairs],
            penalty=lambda: tf.add_n([flipout.divergence() for _, flipout in self._pairs]) / data_size,
            mode=self._with_flipout,
        )

    def sample(self, random: np.random.Generator) -> list[Array]:
        drawn = {
            id(flipout.mean): random.normal(flipout.mean.numpy(), flipout.scale.numpy()) for _, flipout in self._pairs
        }
        pairs = zip(self._model.weights, self._model.get_weights(), strict=True)
        return [drawn.get(id(tf_variable(weight)), values).astype(values.dtype) for weight, values in pairs]

    @contextmanager
    def _with_flipout(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer, flipout in self._pairs:
                stack.enter_context(patch_call(layer, flipout.call))
            yield
