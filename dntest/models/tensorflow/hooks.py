"""Finding layers in a Keras model, however it is nested or subclassed, by watching it run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dntest.models.axes import AxisTracker
from dntest.models.backend import Head
from dntest.models.layers import INPUT, Layer, LayerKind

POOLING = ("GlobalAveragePooling2D", "GlobalMaxPooling2D", "GlobalAveragePooling1D", "Flatten")


class LayerCall(NamedTuple):
    name: str
    layer: Any
    output: Any


def named_layers(parent: Any, prefix: str = "") -> dict[str, Any]:
    """Return every layer by its path, as in `base/block_1/conv`. Children come before their parent."""
    found: dict[str, Any] = {}
    # Only models have a public `layers`; this also reaches inside custom blocks, in Keras 2 and 3.
    for layer in parent._flatten_layers(include_self=False, recursive=False):
        found |= named_layers(layer, f"{prefix}{layer.name}/")
        found[prefix + layer.name] = layer
    return found


@contextmanager
def patch_call(layer: Any, call: Callable[..., Any]) -> Iterator[None]:
    original = layer.call
    layer.call = call
    try:
        yield
    finally:
        layer.call = original


@contextmanager
def record_outputs(layers: Mapping[str, Any]) -> Iterator[list[LayerCall]]:
    """Record these layers' outputs, in the order in which they finish. Each follows the layer's input, if it pools."""
    calls: list[LayerCall] = []

    def recording(name: str, layer: Any) -> Callable[..., Any]:
        call = layer.call

        @wraps(call)
        def record(*arguments: Any, **options: Any) -> Any:
            if arguments and isinstance_by_name(layer, *POOLING):
                calls.append(LayerCall(name + INPUT, layer, arguments[0]))
            calls.append(LayerCall(name, layer, call(*arguments, **options)))
            return calls[-1].output

        return record

    with ExitStack() as stack:
        for name, layer in layers.items():
            stack.enter_context(patch_call(layer, recording(name, layer)))
        yield calls


def isinstance_by_name(layer: Any, *class_names: str) -> bool:
    """Like `isinstance`, but by class name, so that it works for both Keras 2 and Keras 3."""
    return any(base.__name__ in class_names for base in type(layer).__mro__)


def puts_channels_first(layer: Any) -> bool:
    return hasattr(layer, "kernel_size") and getattr(layer, "data_format", None) == "channels_first"


def track_axes(images: Any, channel_axis: int) -> AxisTracker:
    """Follow the axes of a batch of images through the graph that is being traced. Tensors go by their names."""
    tracker = AxisTracker(images.name, channel_axis)
    for operation in images.graph.get_operations():
        sources = [tensor.name for tensor in operation.inputs]
        for output in (tensor.name for tensor in operation.outputs if tensor.shape.rank == 4):
            if operation.type in ("Conv2D", "DepthwiseConv2dNative"):
                tracker.convolve(sources[0], output, operation.get_attr("data_format").index(b"C"))
            elif operation.type == "Transpose":
                order = tf.get_static_value(operation.inputs[1])
                tracker.transpose(sources[0], output, [] if order is None else (order % 4).tolist())
            elif operation.type not in ("Reshape", "Einsum"):
                tracker.keep(sources, output)
    return tracker


def find_head(calls: list[LayerCall]) -> tuple[Head, Any] | None:
    for call in reversed(calls):
        activation = getattr(getattr(call.layer, "activation", None), "__name__", None)
        if activation == "softmax" or isinstance_by_name(call.layer, "Softmax"):
            return "softmax", call.layer
        if activation == "sigmoid":
            return "sigmoid", call.layer
    return None


def strip_head(layer: Any) -> Callable[[], None]:
    """Make the head pass its logits through. Returns a function that puts it back."""
    attribute = "call" if isinstance_by_name(layer, "Softmax") else "activation"
    original = getattr(layer, attribute)
    setattr(layer, attribute, lambda inputs, mask=None: inputs)
    return lambda: setattr(layer, attribute, original)


def describe(call: LayerCall, shape: tuple[int, ...]) -> Layer:
    kinds: dict[LayerKind, bool] = {
        "pooled": call.name.endswith(INPUT),
        "attention": type(call.layer).__name__.endswith("Attention"),
        "convolution": hasattr(call.layer, "kernel_size"),
        "dropout": isinstance_by_name(call.layer, "Dropout", "BaseSpatialDropout"),
        "container": isinstance_by_name(call.layer, "Model"),
        "other": True,
    }
    kernel = np.asarray(call.layer.kernel) if hasattr(call.layer, "kernel") else None
    means = None if kernel is None else kernel.reshape(-1, kernel.shape[-1]).mean(axis=0)
    return Layer(call.name, next(kind for kind, holds in kinds.items() if holds), shape, means)
