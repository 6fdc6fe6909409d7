"""Finding layers in a Keras model, however it is nested or subclassed, by watching it run."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import pairwise
from typing import Any, NamedTuple

from dntest.core.errors import DntestError, format_list, suggest
from dntest.models.backend import Head
from dntest.models.tensorflow import tf


class Call(NamedTuple):
    name: str
    layer: Any
    output: Any

    @property
    def map_shape(self) -> tuple[int, ...] | None:
        """(height, width, channels), if the output is a spatial map."""
        shape = tuple(self.output.shape)[1:] if tf.is_tensor(self.output) else ()
        return shape if len(shape) == 3 and shape[0] * shape[1] > 1 else None


def named_layers(parent: Any, prefix: str = "") -> dict[str, Any]:
    """Every layer by its path, as in `base/block_1/conv`. Children come before their parent."""
    found: dict[str, Any] = {}
    # Only models have a public `layers`; this also reaches inside custom blocks, in both generations.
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
def record_outputs(layers: Mapping[str, Any]) -> Iterator[list[Call]]:
    """Record these layers' outputs, in the order in which they finish."""
    calls: list[Call] = []

    def recording(name: str, layer: Any) -> Callable[..., Any]:
        call = layer.call

        @wraps(call)
        def record(*arguments: Any, **options: Any) -> Any:
            calls.append(Call(name, layer, call(*arguments, **options)))
            return calls[-1].output

        return record

    with ExitStack() as stack:
        for name, layer in layers.items():
            stack.enter_context(patch_call(layer, recording(name, layer)))
        yield calls


def isinstance_by_name(layer: Any, *class_names: str) -> bool:
    """`isinstance`, for the classes of either Keras."""
    return any(base.__name__ in class_names for base in type(layer).__mro__)


def puts_channels_first(layer: Any) -> bool:
    return hasattr(layer, "kernel_size") and getattr(layer, "data_format", None) == "channels_first"


def find_head(calls: list[Call]) -> tuple[Head, Any] | None:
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


def feature_layer(calls: list[Call], wanted: str | None) -> str:
    maps = [call for call in calls if call.map_shape]
    if wanted is not None:
        return _named(wanted, maps, "has a spatial output")
    convolutions = [at for at, call in enumerate(maps) if hasattr(call.layer, "kernel_size")]
    if not convolutions:
        raise DntestError(
            "the model has no convolutional layer to draw a map from. "
            "Name a layer with a spatial output in `layer`, or remove the explainer."
        )
    # The last convolution, after its normalisation, activation, and any sum or concatenation with other branches.
    last = maps[convolutions[-1]]
    sides = slice(2, 4) if puts_channels_first(last.layer) else slice(1, 3)
    after = [call for call in maps[convolutions[-1] :] if call.output.shape[sides] == last.output.shape[sides]]
    plain = [call for call in after if not isinstance_by_name(call.layer, "Dropout", "BaseSpatialDropout", "Model")]
    return plain[-1].name


def trace_layer(calls: list[Call], wanted: str | None) -> str:
    tensors = [call for call in calls if tf.is_tensor(call.output)]
    if wanted is not None:
        return _named(wanted, tensors, "gives one tensor")
    last = max((at for at, call in enumerate(tensors) if hasattr(call.layer, "kernel")), default=0)
    before = [call for call in tensors[:last] if not isinstance_by_name(call.layer, "Dropout", "Model")]
    if not before:
        raise DntestError("the model has no hidden layer before its last weights. Name one in `layer`.")
    return before[-1].name


def hidden_layers(calls: list[Call]) -> list[tuple[Call, Call]]:
    """Each layer with a kernel, bar the last, and the call at which its normalisation and activation are done."""
    tensors = [
        call for call in calls if tf.is_tensor(call.output) and not isinstance_by_name(call.layer, "Dropout", "Model")
    ]
    starts = [at for at, call in enumerate(tensors) if hasattr(call.layer, "kernel")]
    if len(starts) < 2:
        raise DntestError("the model has no hidden layer, and so no neurons to excite. Use `pgd` instead.")
    reused = {name for name, count in Counter(call.name for call in tensors).items() if count > 1}
    found = []
    for start, stop in pairwise(starts):
        shape = tensors[start].output.shape
        after = [call for call in tensors[start + 1 : stop] if call.output.shape == shape and call.name not in reused]
        found.append((tensors[start], after[-1] if after else tensors[start]))
    return found


def _named(wanted: str, calls: list[Call], quality: str) -> str:
    names = list(dict.fromkeys(call.name for call in calls))
    matches = [wanted] if wanted in names else [name for name in names if name.endswith(f"/{wanted}")]
    if len(matches) > 1:
        raise DntestError(f"several layers are called '{wanted}'. Choose from: {format_list(matches)}.")
    if not matches:
        hint = suggest(wanted, names[::-1])
        others = "" if hint.startswith("Choose") else f" The last are: {format_list(names[::-1], most=8)}."
        raise DntestError(f"no layer called '{wanted}' {quality}. {hint}{others}")
    return matches[0]
