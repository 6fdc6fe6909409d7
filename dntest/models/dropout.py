"""Monte Carlo dropout (Gal and Ghahramani 2016). Dropout alone is switched on, and nothing else that training does."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from dntest.errors import DntestError
from dntest.models.anatomy import is_a, replaced_call
from dntest.models.runtime import tf


@contextmanager
def switched_on(layers: Mapping[str, Any], seed: Any) -> Iterator[None]:
    """A whole batch shares each mask, so that a case's opinions do not depend on its neighbours."""
    found = {id(layer): layer for layer in layers.values() if is_a(layer, "Dropout")}
    if not found:
        raise DntestError("the model has no Dropout layer. Use `shifts`, `flipout` or `ensemble` instead.")
    with ExitStack() as stack:
        for number, layer in enumerate(found.values()):
            stack.enter_context(replaced_call(layer, partial(_drop, layer, tf.stack([seed, number]))))
        yield


def _drop(layer: Any, seed: Any, inputs: Any, training: bool | None = None) -> Any:
    shape = inputs.shape[1:]
    if layer.noise_shape:
        shape = [asked or side for asked, side in zip(layer.noise_shape[1:], shape, strict=True)]
    elif "Spatial" in type(layer).__name__:  # Keras 2 does not state the shape.
        shape = shape[-1:]
    kept = tf.random.stateless_uniform(shape, seed) >= layer.rate
    return inputs * tf.cast(kept, inputs.dtype) / (1 - layer.rate)
