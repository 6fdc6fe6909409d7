"""Networks that TensorFlow runs: Keras models of either generation, and SavedModels."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from dntest.arrays import Array, flat, softmax
from dntest.errors import DntestError, summarise
from dntest.models import anatomy, dropout
from dntest.models.networks import Differentiable, Head, Layered, Weigh
from dntest.models.runtime import tf


class GraphNetwork(Differentiable):
    """Compiles each pass once, for every batch size."""

    def __init__(self, function: Callable[[Any], Any], inputs: list[Any]) -> None:
        if len(inputs) > 1:
            raise DntestError(
                f"the model takes {len(inputs)} inputs, and dntest feeds one. "
                "Wrap it in a function that supplies the others, and name that in `load`."
            )
        self._function = function
        self._dtype = tf.as_dtype(inputs[0].dtype if inputs else "float32")
        self.input_shape = tuple(inputs[0].shape)[1:] if inputs else ()
        self._compiled: dict[tuple[object, ...], Any] = {}
        self._weigh: Weigh = np.ones_like

    def call(self, fed: Any, **options: Any) -> Any:
        """Uncompiled, from a float32 tensor to a float32 tensor."""
        fed = tf.cast(tf.round(fed) if self._dtype.is_integer else fed, self._dtype)
        outputs = tf.nest.flatten(self._function(fed, **options))
        if len(outputs) != 1:
            raise DntestError(
                f"the model gives {len(outputs)} outputs, and dntest judges one. "
                "Return a model with just that output from a function, and name that in `load`."
            )
        return tf.cast(outputs[0], tf.float32)

    def forward(self, fed: Array) -> Array:
        return np.asarray(self._run("forward", self.call, fed))

    def backward(self, fed: Array, weigh: Weigh) -> tuple[Array, Array]:
        def differentiate(batch: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(batch)
                outputs = self.call(batch)
            return outputs, self._gradient(tape, outputs, batch)

        self._weigh = weigh
        outputs, gradient = self._run("backward", differentiate, fed)
        return outputs.numpy(), gradient.numpy()

    def _gradient(self, tape: Any, outputs: Any, source: Any) -> Any:
        # The graph calls back for the objective, so methods are plain NumPy and one trace serves them all.
        weights = tf.numpy_function(lambda raw: self._weigh(raw), [outputs], tf.float32)
        weights.set_shape(outputs.shape)
        return tape.gradient(outputs, source, weights, unconnected_gradients="zero")

    def _run(self, name: object, function: Callable[[Any], Any], fed: Array) -> Any:
        key = (name, fed.shape[1:])
        try:
            if key not in self._compiled:
                signature = tf.TensorSpec((None, *fed.shape[1:]), tf.float32)
                self._compiled[key] = tf.function(lambda batch: function(batch), input_signature=[signature])
            return self._compiled[key](fed)
        except (ValueError, TypeError, LookupError, tf.errors.InvalidArgumentError) as error:
            raise DntestError(
                f"the model failed on a batch of shape {fed.shape} ({summarise(error)}). "
                "If it expects another size, set `data.size`."
            ) from error


class SavedModelNetwork(GraphNetwork):
    kind = "a SavedModel"

    def __init__(self, folder: Path) -> None:
        self._loaded = tf.saved_model.load(str(folder))  # The signature does not keep its variables alive.
        if "serving_default" not in self._loaded.signatures:
            raise DntestError("the SavedModel has no signature called 'serving_default'. Export it with one.")
        serve = self._loaded.signatures["serving_default"]
        inputs = serve.structured_input_signature[1]
        super().__init__(lambda fed: serve(**dict.fromkeys(inputs, fed)), list(inputs.values()))


class KerasNetwork(GraphNetwork, Layered):
    """Owns its Keras model, and edits it."""

    kind = "a Keras model"

    def __init__(self, model: Any) -> None:
        self.model = model
        super().__init__(self._apply, list(getattr(model, "inputs", None) or []))

    def _apply(self, fed: Any, training: bool = False) -> Any:
        return self.model(fed, training=training)

    @cached_property
    def layers(self) -> dict[str, Any]:
        return anatomy.named_layers(self.model)

    def expose_logits(self, fed: Array) -> Head | None:
        original = self.forward(fed)
        found = anatomy.find_head(self._calls(fed))
        if found is None:
            return None
        head, layer = found
        undo = anatomy.strip_head(layer)
        self._compiled.clear()
        logits = flat(self.forward(fed))
        restored = softmax(logits) if head == "softmax" else (1 + np.tanh(logits / 2)) / 2
        # Anything after the head, such as the average of an ensemble, makes the two differ.
        if np.allclose(restored, flat(original), atol=1e-2) and not np.array_equal(logits, flat(original)):
            return head
        undo()
        self._compiled.clear()
        return None

    def feature_layer(self, fed: Array, wanted: str | None) -> str:
        return anatomy.feature_layer(self._calls(fed), wanted)

    def layer_backward(self, fed: Array, layer: str, weigh: Weigh) -> tuple[Array, Array]:
        def differentiate(batch: Any) -> Any:
            with (
                tf.GradientTape(watch_accessed_variables=False) as tape,
                anatomy.tapped({layer: self.layers[layer]}) as calls,
            ):
                tape.watch(batch)
                outputs = self.call(batch)
            features = calls[-1].output
            return tf.cast(features, tf.float32), tf.cast(self._gradient(tape, outputs, features), tf.float32)

        self._weigh = weigh
        features, gradient = self._run(("layer", layer), differentiate, fed)
        return features.numpy(), gradient.numpy()

    def trace_layer(self, fed: Array, wanted: str | None) -> str:
        return anatomy.trace_layer(self._calls(fed), wanted)

    def traces(self, fed: Array, layer: str) -> tuple[Array, Array]:
        outputs, traces = self._run(("traces", layer), partial(self._traced, layer), fed)
        return outputs.numpy(), traces.numpy()

    def _traced(self, layer: str, batch: Any) -> tuple[Any, Any]:
        with anatomy.tapped({layer: self.layers[layer]}) as calls:
            outputs = self.call(batch)
        values = tf.cast(calls[-1].output, tf.float32)
        return outputs, tf.reduce_mean(values, list(range(1, len(values.shape) - 1)))

    def thinned(self, fed: Array, seed: int) -> Array:
        def thin(batch: Any) -> Any:
            with dropout.switched_on(self.layers, self._dropout_seed):
                return self.call(batch)

        self._dropout_seed.assign(seed)
        return np.asarray(self._run("thinned", thin, fed))

    @cached_property
    def _dropout_seed(self) -> Any:
        return tf.Variable(0, dtype=tf.int64)

    def _calls(self, fed: Array) -> list[anatomy.Call]:
        with anatomy.tapped(self.layers) as calls:
            self.call(tf.constant(fed[:1]))
        return calls
