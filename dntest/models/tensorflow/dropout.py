"""Monte Carlo dropout (Gal and Ghahramani 2016). Only Dropout layers are switched to training behaviour."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from dntest.core.errors import DntestError
from dntest.models.tensorflow.hooks import isinstance_by_name, patch_call


def dropout_layers(layers: Mapping[str, Any]) -> list[Any]:
    found = {id(layer): layer for layer in layers.values() if isinstance_by_name(layer, "Dropout")}
    if not found:
        raise DntestError("the model has no Dropout layer. Use `shifts`, `flipout` or `ensemble` instead.")
    return list(found.values())


@contextmanager
def mc_dropout(layers: Mapping[str, Any], seed: Any) -> Iterator[None]:
    """Switch dropout on. The batch shares each mask, so that a case's samples do not depend on the other cases."""
    with ExitStack() as stack:
        for number, layer in enumerate(dropout_layers(layers)):
            stack.enter_context(patch_call(layer, partial(_drop, layer, tf.stack([seed, number]))))
        yield


def _drop(layer: Any, seed: Any, inputs: Any, training: bool | None = None) -> Any:
    shape = inputs.shape[1:]
    if layer.noise_shape:
        shape = [asked or side for asked, side in zip(layer.noise_shape[1:], shape, strict=True)]
    elif "Spatial" in type(layer).__name__:  # Keras 2 does not state the shape.
        shape = shape[-1:]
    kept = tf.random.stateless_uniform(shape, seed) >= layer.rate
    return inputs * tf.cast(kept, inputs.dtype) / (1 - layer.rate)
