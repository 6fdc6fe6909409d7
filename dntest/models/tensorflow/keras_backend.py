"""The backend for Keras 2 and Keras 3 models."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import expit

from dntest.core.arrays import Array, flatten, softmax
from dntest.core.errors import DntestError
from dntest.models.axes import Axes
from dntest.models.backend import Backend, Capability, Head, Pooling, Posterior, TrainStep
from dntest.models.layers import INPUT, Layer
from dntest.models.preprocessing import channels_first
from dntest.models.tensorflow import dropout, hooks, training
from dntest.models.tensorflow.flipout import FlipoutPosterior, convertible_layers
from dntest.models.tensorflow.function import TensorFlowBackend, pad_single


def _taking_floats(model: Any, inputs: list[Any]) -> Any:
    """Return a model of images as integers with a float input instead, since integers have no gradient.

    It shares its layers with the original. Any other model, or one that cannot take floats, is returned as it is.
    """
    if len(inputs) != 1 or len(inputs[0].shape) < 3 or not tf.as_dtype(inputs[0].dtype).is_integer:
        return model
    library = keras if isinstance(model, keras.Model) else import_module("tf_keras")
    try:
        return library.models.clone_model(model, library.Input(inputs[0].shape[1:]), clone_function=lambda layer: layer)
    except (TypeError, ValueError):
        return model


def _by_class(outputs: Array) -> Array:
    """Return outputs with the classes on the last axis: those of each input, or for a segmenter of each pixel."""
    return outputs if sum(side > 1 for side in outputs.shape[1:]) > 1 else flatten(outputs)


class KerasBackend(TensorFlowBackend):
    """A backend for a Keras model, which it may edit in place."""

    kind = "a Keras model"
    loader = "keras"

    def __init__(self, model: Any) -> None:
        self.model, self.autograph = model, type(model).__call__ is not keras.Model.__call__
        inputs = list(getattr(model, "inputs", None) or [])
        twin = _taking_floats(model, inputs)
        super().__init__(lambda x, training=False: twin(x, training=training), inputs)
        self._dtype = self._dtype if twin is model else tf.float32
        self._axes: dict[str, Axes] = {}

    def require(self, capability: Capability) -> None:
        if capability == "dropout":
            dropout.dropout_layers(self._layers)
        if capability not in ("training", "flipout"):
            return
        if not self.model.trainable_weights:
            raise DntestError(
                "every layer of the model is frozen, so nothing can be trained. Save it with its head trainable. "
                "An ensemble can also list trained models, under `uncertainty.ensemble.paths`."
            )
        if getattr(self.reopen(), "model", None) is self.model:
            raise DntestError("this trains copies of the model, so `model.load` must build a new one at each call.")
        if capability == "flipout":
            convertible_layers(self._layers)

    def expose_logits(self, x: Array) -> Head | None:
        original = _by_class(self.forward(x))
        if (found := hooks.find_head(self._calls(x))) is None:
            return super().expose_logits(x)
        head, layer = found
        undo = hooks.strip_head(layer)
        self._compiled.clear()
        logits = _by_class(self.forward(x))
        # Anything after the head, such as the average of an ensemble, makes the two differ.
        restored = softmax(logits) if head == "softmax" else expit(logits)
        if np.allclose(restored, original, atol=1e-2) and not np.array_equal(logits, original):
            return head
        undo()
        self._compiled.clear()
        return super().expose_logits(x)

    def layers(self, x: Array) -> list[Layer]:
        calls = [call for call in self._calls(x) if tf.is_tensor(call.output)]
        made = {id(call.output) for call in calls if not call.name.endswith(INPUT)}
        calls = [call for call in calls if not (call.name.endswith(INPUT) and id(call.output) in made)]
        if maps := [call.name for call in calls if len(call.output.shape) == 4]:  # Tracing them finds their axes.
            self._compile(lambda batch: self.call_with_layers(batch, maps)[0], x).get_concrete_function()
        return [hooks.describe(call, tuple(self._channels_last(call.name, call.output).shape[1:])) for call in calls]

    def activations(self, x: Array, layers: Sequence[str], pooling: Pooling) -> tuple[Array, Sequence[Array]]:
        def compute(batch: Any) -> Any:
            outputs, tensors = self.call_with_layers(batch, layers)
            return outputs, [self.pooled(layer, tensors[layer], pooling) for layer in layers]

        outputs, activations = self.run(("activations", pooling, *layers), compute, x)
        return outputs, activations

    def call_with_layers(self, x: Any, layers: Sequence[str]) -> tuple[Any, dict[str, Any]]:
        names = (layer.removesuffix(INPUT) for layer in layers)
        with hooks.record_outputs({name: self._layers[name] for name in names}) as calls:
            outputs = self.call(x)
        calls = [call for call in calls if tf.is_tensor(call.output)]
        # Of a layer that is called several times, the last call counts. A call with a spatial output is preferred.
        tensors = {call.name: call.output for call in sorted(calls, key=lambda call: call.output.shape.rank == 4)}
        if tensors:
            tracker = hooks.track_axes(x, 1 if channels_first(self.input_shape) else 3)
            usual = 1 if any(map(hooks.puts_channels_first, self._layers.values())) else 3
            self._axes |= {name: tracker.axes(tensor.name, usual) for name, tensor in tensors.items()}
        return outputs, tensors

    def pooled(self, layer: str, values: Any, pooling: Pooling) -> Any:
        values = tf.cast(self._channels_last(layer, values), tf.float32)
        if pooling == "none":
            return values
        within = list(range(1, len(values.shape)))
        means = tf.reduce_mean(values, within[:-1])
        if pooling == "mean":
            return means
        low, high = (reduce(values, within)[:, None] for reduce in (tf.reduce_min, tf.reduce_max))
        return tf.math.divide_no_nan(means - low, high - low)

    def sample_dropout(self, x: Array, seed: int) -> Array:
        def compute(batch: Any) -> Any:
            with dropout.mc_dropout(self._layers, self._dropout_seed):
                return self.call(batch)

        self._dropout_seed.assign(seed)
        return np.asarray(self.run("dropout", compute, x))

    def clone(self, seed: int | None = None) -> Backend:
        if seed is not None:  # Layers take their seeds when they are built.
            keras.utils.set_random_seed(seed % 2**31)
        return super().clone()

    def start_training(self, learning_rate: float) -> TrainStep:
        return training.adam_step(self, self.model, learning_rate)

    def reset(self, random: np.random.Generator) -> None:
        training.reinitialise(self.model, self._layers.values(), random)

    def get_weights(self) -> list[Array]:
        return list(self.model.get_weights())

    def set_weights(self, weights: list[Array]) -> None:
        self.model.set_weights(weights)

    def save(self, stem: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # Keras 2 advises against the only format that it reads back.
            self.model.save(stem.with_suffix(".keras" if isinstance(self.model, keras.Model) else ".h5"))

    def flipout(self, scale: float, seed: int, learning_rate: float, data_size: int) -> Posterior:
        return FlipoutPosterior(self, self.model, scale, seed, learning_rate, data_size)

    @cached_property
    def _layers(self) -> dict[str, Any]:
        return hooks.named_layers(self.model)

    @cached_property
    def _dropout_seed(self) -> Any:
        return tf.Variable(0, dtype=tf.int64)

    def _channels_last(self, layer: str, values: Any) -> Any:
        return tf.transpose(values, self._axes[layer]) if len(values.shape) == 4 else values

    def _calls(self, x: Array) -> list[hooks.LayerCall]:
        with hooks.record_outputs(self._layers) as calls:
            self.call(tf.constant(pad_single(x[:1])))
        return calls
