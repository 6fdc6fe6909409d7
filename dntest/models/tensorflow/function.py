"""Networks that TensorFlow runs, as compiled graphs; and SavedModels, which are nothing more."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Differentiable, Head, Weigh
from dntest.models.tensorflow import paired, tf

HEADS: dict[str, Head] = {"Softmax": "softmax", "Sigmoid": "sigmoid"}


def signature(fed: Array) -> Any:
    """For batches like this one, of any size."""
    return tf.TensorSpec((None, *fed.shape[1:]), tf.string if fed.dtype == object else tf.float32)


def _head_operation(output: Any) -> Any:
    while output.op.type in ("Identity", "Cast"):
        output = output.op.inputs[0]
    return output.op if output.op.type in HEADS else None


class TensorFlowBackend(Differentiable):
    """Compiles each pass once, for every batch size."""

    autograph = False
    """It takes up to a second in each stage, and Keras 3's own `__call__` shields a model from it anyway."""

    def __init__(self, function: Callable[[Any], Any], inputs: list[Any]) -> None:
        if len(inputs) > 1:
            raise DntestError(
                f"the model takes {len(inputs)} inputs, and dntest feeds one. "
                "Wrap it in a function that supplies the others, and name that in `load`."
            )
        self._function = function
        self._dtype = tf.as_dtype(inputs[0].dtype) if inputs else None
        self.input_shape = tuple(inputs[0].shape)[1:] if inputs else ()
        self._compiled: dict[tuple[object, ...], Any] = {}
        self._weigh: Any = None
        self._skips_head = False

    def call(self, fed: Any, **options: Any) -> Any:
        """Uncompiled, from a tensor of float32 or of strings to one of float32."""
        if self._dtype not in (None, fed.dtype):
            if tf.string in (self._dtype, fed.dtype):
                raise DntestError(
                    f"the model takes {self._dtype.name}, and the data holds {fed.dtype.name}. Texts need "
                    "`data.kind: texts`, and a model that starts with its TextVectorization layer, or `load`."
                )
            fed = tf.cast(tf.round(fed) if self._dtype.is_integer else fed, self._dtype)
        outputs = tf.nest.flatten(self._function(fed, **options))
        if len(outputs) != 1:
            raise DntestError(
                f"the model gives {len(outputs)} outputs, and dntest judges one. "
                "Return a model with just that output from a function, and name that in `load`."
            )
        head = _head_operation(outputs[0]) if self._skips_head and not tf.executing_eagerly() else None
        return tf.cast(outputs[0] if head is None else head.inputs[0], tf.float32)

    def compile(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Something that calls this network."""
        return tf.function(lambda *batch: function(*batch), input_signature=inputs, autograph=self.autograph)

    def expose_logits(self, fed: Array) -> Head | None:
        """Finds a head that is no layer, such as `keras.ops.softmax`, in the compiled graph."""
        head = _head_operation(self.compile(self.call, signature(fed)).get_concrete_function().outputs[0])
        if head is None:
            return None
        self._skips_head = True
        self._compiled.clear()
        return HEADS[head.type]

    def forward(self, fed: Array) -> Array:
        return np.asarray(self._run("forward", self.call, fed))

    def backward(self, fed: Array, weigh: Weigh) -> tuple[Array, Array]:
        def differentiate(batch: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(batch)
                outputs = self.call(batch)
            return outputs, self._gradient(tape, outputs, batch)

        outputs, gradient = self._run("backward", differentiate, fed, weigh)
        return outputs.numpy(), gradient.numpy()

    def jacobian(self, fed: Array, weigh: Weigh, count: int) -> Array:
        def differentiate(batch: Any) -> Any:
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(batch)
                outputs = self.call(batch)
            stacked = tf.numpy_function(lambda raw: self._weigh(raw), [outputs], tf.float32)
            weights = tf.unstack(tf.ensure_shape(stacked, (None, count, *outputs.shape[1:])), axis=1)
            return tf.stack([tape.gradient(outputs, batch, one, unconnected_gradients="zero") for one in weights], 1)

        return np.asarray(self._run(("jacobian", count), differentiate, fed, weigh))

    def _gradient(self, tape: Any, outputs: Any, source: Any) -> Any:
        # The graph calls back for the objective, so methods are plain NumPy and one trace serves them all.
        weights = tf.numpy_function(lambda raw: self._weigh(raw), [outputs], tf.float32)
        weights.set_shape(outputs.shape)
        return tape.gradient(outputs, source, weights, unconnected_gradients="zero")

    def _run(self, name: object, function: Callable[[Any], Any], fed: Array, weigh: Any = None) -> Any:
        """All that `function` and `weigh` return has a row for each input."""
        if len(fed) == 1:

            def weigh_first(*found: Array) -> Any:
                return tf.nest.map_structure(paired, weigh(*(one[:1] for one in found)))

            return tf.nest.map_structure(lambda both: both[:1], self._run(name, function, paired(fed), weigh_first))
        key, self._weigh = (name, fed.shape[1:]), weigh
        try:
            if key not in self._compiled:
                self._compiled[key] = self.compile(function, signature(fed))
            return self._compiled[key](fed)
        except DntestError:
            raise
        except Exception as error:
            remedy = "If it expects another size, set `data.size`."
            if isinstance(error, NameError):
                remedy = "A Lambda layer loses its module's names when it is saved. Build the model under `load`."
            raise DntestError(
                f"the model failed on a batch of shape {fed.shape} ({short_message(error)}). {remedy}"
            ) from error


class SavedModelBackend(TensorFlowBackend):
    kind = "a SavedModel"

    def __init__(self, folder: Path) -> None:
        self._loaded = tf.saved_model.load(str(folder))  # The signature does not keep its variables alive.
        if "serving_default" not in self._loaded.signatures:
            raise DntestError("the SavedModel has no signature called 'serving_default'. Export it with one.")
        serve = self._serve = self._loaded.signatures["serving_default"]
        inputs = serve.structured_input_signature[1]
        super().__init__(lambda fed: serve(**dict.fromkeys(inputs, fed)), list(inputs.values()))

    def expose_logits(self, fed: Array) -> Head | None:
        """The head lies inside nested functions, which freezing inlines. TensorFlow has no public way to do that."""
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        self.forward(fed)
        try:
            frozen = convert_variables_to_constants_v2(self._serve, lower_control_flow=False)
            head = _head_operation(frozen.outputs[0])
            logits = head and frozen.prune(frozen.inputs[0], head.inputs[0])
        except Exception:  # Too large to freeze, or it holds tables. Its probabilities still serve.
            return None
        if head is None:
            return None
        self._function = logits
        self._compiled.clear()
        return HEADS[head.type]
