"""Training a Keras model in place, so that any architecture works."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dntest.core.arrays import Array
from dntest.models.backend import TrainStep
from dntest.models.tensorflow.function import TensorFlowBackend


def tf_variable(weight: Any) -> Any:
    """Return the `tf.Variable` behind a weight of Keras 2 or Keras 3."""
    return weight if isinstance(weight, tf.Variable) else weight.value


def adam_step(
    backend: TensorFlowBackend,
    model: Any,
    learning_rate: float,
    extra_variables: Sequence[Any] = (),
    penalty: Callable[[], Any] = lambda: 0.0,
    mode: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> TrainStep:
    """Return a training step. `penalty` is added to the loss, and the model is called inside `mode`."""
    variables = [*map(tf_variable, model.trainable_weights), *extra_variables]
    optimizer = keras.optimizers.Adam(learning_rate)
    optimizer.build(variables)

    def update(batch: Any) -> tuple[()]:
        with tf.GradientTape() as tape, mode():
            outputs = backend.call(batch, training=True)
            # The task's loss is computed in NumPy. This sum has the same gradient.
            loss = tf.reduce_sum(outputs * tf.stop_gradient(backend.cotangents([outputs])[0]))
            loss = loss + sum(tf.cast(term, tf.float32) for term in model.losses) + penalty()
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return ()

    def step(x: Array, loss_gradient: Callable[[Array], Array]) -> None:
        copies = 2 if len(x) == 1 else 1  # A batch of one is padded to two, and must not count twice.
        backend.run(update, update, x, lambda outputs: [loss_gradient(outputs) / copies])

    return step


def reinitialise(model: Any, layers: Iterable[Any], random: np.random.Generator) -> None:
    trainable = {id(weight) for weight in model.trainable_weights}
    seen = set()
    for layer in [*layers, model]:
        for weight in layer.weights:
            if id(weight) in seen:
                continue
            seen.add(id(weight))
            role = weight.name.rpartition("/")[2].partition(":")[0]
            initializer = getattr(layer, f"{role}_initializer", None)
            if layer.trainable and hasattr(initializer, "get_config"):
                weight.assign(_reseeded(initializer, random)(weight.shape, dtype=weight.dtype))
            elif id(weight) in trainable:
                # With no initializer to ask, shuffling keeps the scale and destroys what was learnt.
                weight.assign(random.permutation(weight.numpy().ravel()).reshape(weight.shape))


def _reseeded(initializer: Any, random: np.random.Generator) -> Any:
    config = initializer.get_config()
    if "seed" in config:
        config["seed"] = int(random.integers(2**31))
    return type(initializer).from_config(config)
