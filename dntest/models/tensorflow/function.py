"""Running and differentiating any TensorFlow function from one batch to one tensor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Backend, CotangentFn, Head, Pooling, Vjp

HEADS: dict[str, Head] = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}


def pad_single(batch: Array) -> Array:
    """Pad a batch of one to two rows. With AVX2, oneDNN convolves one row up to 350 times as slowly as two."""
    return batch.repeat(2, axis=0) if len(batch) == 1 else batch


def in_fixed_batches(function: Callable[[Any], Any], size: int | None) -> Callable[[Any], Any]:
    """Return a function that takes any number of inputs, from one that takes exactly `size`."""

    def looped(x: Any) -> Any:
        count = tf.shape(x)[0]
        padded = tf.concat([x, tf.repeat(x[-1:], -count % size, axis=0)], axis=0)
        batches = tf.reshape(padded, (-1, size, *x.shape[1:]))
        kinds = tf.nest.map_structure(lambda one: one.dtype, function(batches[0]))
        outputs = tf.map_fn(function, batches, fn_output_signature=kinds)
        return tf.nest.map_structure(lambda one: tf.reshape(one, (-1, *one.shape[2:]))[:count], outputs)

    return function if size is None else looped


def head_operation(output: Any) -> Any:
    """Return the softmax or sigmoid operation that gives a graph's output, or its logarithm or exponential."""
    while output.op.type in ("Identity", "Cast", "Log", "Exp"):
        output = output.op.inputs[0]
    return output.op if output.op.type in HEADS else None


class TensorFlowBackend(Backend):
    """A backend for a TensorFlow function. It compiles each kind of pass once, for all batch sizes."""

    autograph = False
    """Whether to use AutoGraph. It takes up to a second per stage, and Keras 3's own `__call__` bypasses it anyway."""

    def __init__(self, function: Callable[..., Any], inputs: list[Any]) -> None:
        if len(inputs) > 1:
            raise DntestError(
                f"the model takes {len(inputs)} inputs, and dntest feeds one. "
                "Wrap it in a function that supplies the others, and name that in `load`."
            )
        self._function = function
        self._dtype = tf.as_dtype(inputs[0].dtype) if inputs else None
        self.input_shape = tuple(inputs[0].shape)[1:] if inputs else ()
        self._compiled: dict[tuple[object, ...], Any] = {}
        self._cotangent: Any = None
        self._skips_head = False
        self._rounds = bool(self._dtype and self._dtype.is_integer)

    def call(self, x: Any, **options: Any) -> Any:
        """Run the model uncompiled, from a tensor of float32 or of strings to one of float32."""
        if self._rounds and x.dtype != tf.string:  # Rounding has no gradient, so that passes straight through.
            x += tf.stop_gradient(tf.round(x) - x)
        if self._dtype not in (None, x.dtype):
            if tf.string in (self._dtype, x.dtype):
                raise DntestError(
                    f"the model takes {self._dtype.name}, and the data holds {x.dtype.name}. Texts need "
                    "`data.kind: texts`, and a model that starts with its TextVectorization layer, or `load`."
                )
            x = tf.cast(x, self._dtype)
        outputs = tf.nest.flatten(self._function(x, **options))
        if len(outputs) != 1:
            raise DntestError(
                f"the model gives {len(outputs)} outputs, and dntest judges one. "
                "Return a model with just that output from a function, and name that in `load`."
            )
        head = head_operation(outputs[0]) if self._skips_head and not tf.executing_eagerly() else None
        return tf.cast(outputs[0] if head is None else head.inputs[0], tf.float32)

    def call_with_layers(self, x: Any, layers: Sequence[str]) -> tuple[Any, dict[str, Any]]:
        """As `call`, but also return the tensor that each of these layers gives."""
        if layers:
            self._refuse("activations")
        return self.call(x), {}

    def pooled(self, layer: str, values: Any, pooling: Pooling) -> Any:
        """Return a layer's output, or its gradient, pooled and as float32 with the channels last."""
        return values

    def expose_logits(self, x: Array) -> Head | None:
        """Remove a softmax or sigmoid that is not a layer, such as `keras.ops.softmax`, from the compiled graph."""
        head = head_operation(self._compile(self.call, x).get_concrete_function().outputs[0])
        if head is None:
            return None
        self._skips_head = True
        self._compiled.clear()
        return HEADS[head.type]

    def forward(self, x: Array) -> Array:
        return np.asarray(self.run("forward", self.call, x))

    def vjp(self, x: Array, cotangent: CotangentFn, layers: Sequence[str] = (), wrt: str | None = None) -> Vjp:
        def differentiate(batch: Any) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(batch)
                outputs, tensors = self.call_with_layers(batch, [*layers, wrt] if wrt else layers)
                means = [self.pooled(layer, tensors[layer], "mean") for layer in layers]
            source, targets = tensors[wrt] if wrt else batch, [outputs, *means]
            gradient = tape.gradient(targets, source, self.cotangents(targets), unconnected_gradients="zero")
            if wrt:
                return outputs, [*means, self.pooled(wrt, source, "none")], self.pooled(wrt, gradient, "none")
            return outputs, means, gradient

        return Vjp(*self.run(("vjp", wrt, *layers), differentiate, x, cotangent))

    def jacobian(self, x: Array, cotangents: Callable[[Array], Array], count: int) -> Array:
        """Return the same gradients as `Backend.jacobian`, from a single forward pass."""

        def differentiate(batch: Any) -> Any:
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(batch)
                outputs = self.call(batch)
            each = self.cotangents([outputs], like=[outputs] * count)
            return tf.stack([tape.gradient(outputs, batch, one, unconnected_gradients="zero") for one in each], 1)

        return np.asarray(self.run(("jacobian", count), differentiate, x, lambda raw: cotangents(raw).swapaxes(0, 1)))

    def cotangents(self, values: list[Any], like: list[Any] | None = None) -> list[Any]:
        """Call the current cotangent function from inside a graph. So one compiled graph serves every method."""
        like = like or values
        found = tf.numpy_function(lambda *arrays: list(self._cotangent(*arrays)), values, [tf.float32] * len(like))
        return [tf.ensure_shape(one, other.shape) for one, other in zip(tf.nest.flatten(found), like, strict=True)]

    def run(self, name: object, function: Callable[[Any], Any], x: Array, cotangent: Any = None) -> Any:
        """Compile a function under a name, and run it. All that it returns must have a row for each input."""
        if len(x) == 1:

            def of_first(*values: Array) -> list[Array]:
                return [pad_single(one) for one in cotangent(*(one[:1] for one in values))]

            return tf.nest.map_structure(lambda both: both[:1], self.run(name, function, pad_single(x), of_first))
        key, self._cotangent = (name, x.shape[1:]), cotangent
        try:
            if key not in self._compiled:
                self._compiled[key] = self._compile(function, x)
            return tf.nest.map_structure(lambda tensor: tensor.numpy(), self._compiled[key](x))
        except DntestError:
            raise
        except Exception as error:
            remedy = "If it expects another size, set its `size` in the spec."
            if isinstance(error, NameError):
                remedy = "A Lambda layer loses its module's names when it is saved. Build the model under `load`."
            raise DntestError(
                f"the model failed on a batch of shape {x.shape} ({short_message(error)}). {remedy}"
            ) from error

    def _compile(self, function: Callable[[Any], Any], like: Array) -> Any:
        signature = tf.TensorSpec((None, *like.shape[1:]), tf.string if like.dtype == object else tf.float32)
        return tf.function(lambda batch: function(batch), input_signature=[signature], autograph=self.autograph)
