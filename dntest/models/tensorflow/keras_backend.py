"""Keras models of either generation, whose layers can be tapped and edited."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from dntest.core.arrays import Array, flatten, softmax
from dntest.models.backend import Head, Layered, Weigh, WeighTraces
from dntest.models.tensorflow import dropout, hooks, keras, paired, tf
from dntest.models.tensorflow.function import TensorFlowBackend


class KerasBackend(TensorFlowBackend, Layered):
    """Owns its Keras model, and edits it."""

    kind = "a Keras model"

    def __init__(self, model: Any) -> None:
        self.model, self.autograph = model, type(model).__call__ is not keras.Model.__call__
        super().__init__(self._apply, list(getattr(model, "inputs", None) or []))

    def _apply(self, fed: Any, training: bool = False) -> Any:
        return self.model(fed, training=training)

    @cached_property
    def layers(self) -> dict[str, Any]:
        return hooks.named_layers(self.model)

    def expose_logits(self, fed: Array) -> Head | None:
        original = self.forward(fed)
        found = hooks.find_head(self._calls(fed))
        if found is None:
            return super().expose_logits(fed)
        head, layer = found
        undo = hooks.strip_head(layer)
        self._compiled.clear()
        logits = flatten(self.forward(fed))
        restored = softmax(logits) if head == "softmax" else (1 + np.tanh(logits / 2)) / 2
        # Anything after the head, such as the average of an ensemble, makes the two differ.
        if np.allclose(restored, flatten(original), atol=1e-2) and not np.array_equal(logits, flatten(original)):
            return head
        undo()
        self._compiled.clear()
        return super().expose_logits(fed)

    def feature_layer(self, fed: Array, wanted: str | None) -> str:
        return hooks.feature_layer(self._calls(fed), wanted)

    def layer_backward(self, fed: Array, layer: str, weigh: Weigh) -> tuple[Array, Array]:
        def differentiate(batch: Any) -> Any:
            with (
                tf.GradientTape(watch_accessed_variables=False) as tape,
                hooks.record_outputs({layer: self.layers[layer]}) as calls,
            ):
                tape.watch(batch)
                outputs = self.call(batch)
            features = [call.output for call in calls if call.map_shape][-1]  # A layer may be used several times.
            return self._channels_last(features), self._channels_last(self._gradient(tape, outputs, features))

        features, gradient = self._run(("layer", layer), differentiate, fed, weigh)
        return features.numpy(), gradient.numpy()

    def trace_layer(self, fed: Array, wanted: str | None) -> str:
        return hooks.trace_layer(self._calls(fed), wanted)

    def traces(self, fed: Array, layers: Sequence[str], scaled: bool) -> tuple[Array, Array]:
        outputs, traces = self._run(("traces", scaled, *layers), partial(self._traced, layers, scaled=scaled), fed)
        return outputs.numpy(), traces.numpy()

    def neuron_layers(self, fed: Array) -> dict[str, Array]:
        found = {}
        for weighted, end in hooks.hidden_layers(self._calls(fed)):
            kernel, width = np.asarray(weighted.layer.kernel), self._channels_last(end.output).shape[-1]
            found[end.name] = np.resize(kernel.reshape(-1, kernel.shape[-1]).mean(axis=0), width)
        return found

    def traces_backward(self, fed: Array, layers: Sequence[str], weigh: WeighTraces) -> tuple[Array, Array, Array]:
        def differentiate(batch: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(batch)
                found = self._traced(layers, batch)
            weights = tf.numpy_function(lambda *values: self._weigh(*values), found, [tf.float32] * 2)
            shaped = [tf.ensure_shape(weight, value.shape) for weight, value in zip(weights, found, strict=True)]
            return *found, tape.gradient(list(found), batch, shaped, unconnected_gradients="zero")

        outputs, traces, gradient = self._run(("traces backward", *layers), differentiate, fed, weigh)
        return outputs.numpy(), traces.numpy(), gradient.numpy()

    def _traced(self, layers: Sequence[str], batch: Any, scaled: bool = False) -> tuple[Any, Any]:
        with hooks.record_outputs({layer: self.layers[layer] for layer in layers}) as calls:
            outputs = self.call(batch)
        last = {call.name: self._channels_last(call.output) for call in calls}
        return outputs, tf.concat([_channel_means(last[layer], scaled) for layer in layers], 1)

    def _channels_last(self, values: Any) -> Any:
        turned = len(values.shape) == 4 and any(map(hooks.puts_channels_first, self.layers.values()))
        return tf.cast(tf.transpose(values, (0, 2, 3, 1)) if turned else values, tf.float32)

    def thinned(self, fed: Array, seed: int) -> Array:
        def thin(batch: Any) -> Any:
            with dropout.mc_dropout(self.layers, self._dropout_seed):
                return self.call(batch)

        self._dropout_seed.assign(seed)
        return np.asarray(self._run("thinned", thin, fed))

    @cached_property
    def _dropout_seed(self) -> Any:
        return tf.Variable(0, dtype=tf.int64)

    def _calls(self, fed: Array) -> list[hooks.Call]:
        with hooks.record_outputs(self.layers) as calls:
            self.call(tf.constant(paired(fed[:1])))
        return calls


def _channel_means(values: Any, scaled: bool) -> Any:
    within = list(range(1, len(values.shape)))
    means = tf.reduce_mean(values, within[:-1])
    if not scaled:
        return means
    low, high = (reduce(values, within)[:, None] for reduce in (tf.reduce_min, tf.reduce_max))
    return tf.math.divide_no_nan(means - low, high - low)
