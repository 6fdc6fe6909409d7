"""The rules that choose a layer where the spec names none. They read a list of layers, and so suit every framework."""

from collections import Counter
from itertools import pairwise
from typing import Literal, NamedTuple

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, format_list, suggest

LayerKind = Literal["convolution", "dropout", "container", "other"]


class Layer(NamedTuple):
    name: str
    """The layer's path, as in `base/block_1/conv`."""
    kind: LayerKind
    shape: tuple[int, ...]
    """The shape of its output for one input, with the channels last."""
    mean_weights: Array | None = None
    """The mean incoming weight of each channel, for a layer that has a weight matrix or a kernel."""

    @property
    def is_spatial(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] * self.shape[1] > 1


def cam_layer(layers: list[Layer], wanted: str | None) -> str:
    """Return the full name of `wanted`, or by default of the last layer of the final convolutional block."""
    spatial = [layer for layer in layers if layer.is_spatial]
    if wanted is not None:
        return _find(wanted, spatial, "has a spatial output")
    convolutions = [index for index, layer in enumerate(spatial) if layer.kind == "convolution"]
    if not convolutions:
        raise DntestError(
            "the model has no convolutional layer to draw a map from. "
            "Name a layer with a spatial output in `layer`, or remove the explainer."
        )
    # The block ends after its normalisation, its activation, and any sum or concatenation with other branches.
    rest = _without_passthrough(spatial[convolutions[-1] :])
    return [layer for layer in rest if layer.shape[:2] == rest[0].shape[:2]][-1].name


def embedding_layer(layers: list[Layer], wanted: str | None) -> str:
    """Return the full name of `wanted`, or else of the layer that feeds the model's last weights."""
    if wanted is not None:
        return _find(wanted, layers, "gives one tensor")
    last = max((index for index, layer in enumerate(layers) if layer.mean_weights is not None), default=0)
    if not (before := _without_passthrough(layers[:last])):
        raise DntestError("the model has no hidden layer before its last weights. Name one in `layer`.")
    return before[-1].name


def hidden_layers(layers: list[Layer]) -> list[tuple[Layer, Layer]]:
    """Return a pair for each layer with weights but the last: that layer, and the one that outputs its activations."""
    layers = _without_passthrough(layers)
    starts = [index for index, layer in enumerate(layers) if layer.mean_weights is not None]
    if len(starts) < 2:
        raise DntestError("the model has no hidden layer, and so no neurons to excite. Use `pgd` instead.")
    calls, found = Counter(layer.name for layer in layers), []
    for start, stop in pairwise(starts):
        first, *after = layers[start:stop]
        found.append((first, [first, *(one for one in after if one.shape == first.shape and calls[one.name] == 1)][-1]))
    return found


def _without_passthrough(layers: list[Layer]) -> list[Layer]:
    """Leave out the layers that, at inference, only repeat another's output."""
    return [layer for layer in layers if layer.kind not in ("dropout", "container")]


def _find(wanted: str, layers: list[Layer], quality: str) -> str:
    names = list(dict.fromkeys(layer.name for layer in layers))
    matches = [wanted] if wanted in names else [name for name in names if name.endswith(f"/{wanted}")]
    if len(matches) > 1:
        raise DntestError(f"several layers are called '{wanted}'. Choose from: {format_list(matches)}.")
    if not matches:
        hint = suggest(wanted, names[::-1])
        others = "" if hint.startswith("Choose") else f" The last are: {format_list(names[::-1], limit=8)}."
        raise DntestError(f"no layer called '{wanted}' {quality}. {hint}{others}")
    return matches[0]
