"""The rules that choose a layer where the spec names none. They read a list of layers, and so suit every framework."""

import math
from collections import Counter
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, format_list, suggest

LayerKind = Literal["convolution", "dropout", "attention", "container", "pooled", "other"]
"""`pooled` is what a pooling layer is given, where no layer made that, as after a plain residual sum."""
INPUT = ":input"
"""Ends the name under which a layer's input is listed."""
MAX_EXTRA_TOKENS = 5
"""How many class and register tokens a transformer may put before those of its patches."""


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


def map_sizes(layers: list[Layer]) -> dict[int, tuple[int, int]]:
    """Return the height and width of each layer that can be drawn on the image, by its index.

    That is a spatial output, or a transformer's tokens, which lie on the grid of the last convolution or a coarser one.
    """
    sizes, tokens, grid = {}, set[int](), (0, 0)
    for index, layer in enumerate(layers):
        grids = ((grid[0] // 2**halvings, grid[1] // 2**halvings) for halvings in range(5))
        if len(layer.shape) == 2:
            fitting = (
                one for one in grids if math.prod(one) > 1 and 0 <= layer.shape[0] - math.prod(one) <= MAX_EXTRA_TOKENS
            )
            if size := next(fitting, None):
                sizes[index] = size
                tokens.add(layer.shape[0])
        # Inside attention, an output can be tokens by heads by channels, which is no image.
        elif layer.is_spatial and (
            layer.kind == "convolution" or layer.shape[:2] == grid or tokens.isdisjoint(layer.shape[:2])
        ):
            sizes[index] = layer.shape[0], layer.shape[1]
            grid = sizes[index] if layer.kind == "convolution" else grid
    return sizes


def as_maps(values: Array, layers: list[Layer], name: str) -> Array:
    """Return a layer's output, or its gradient, as (n, height, width, channels). Extra tokens are left out."""
    if values.ndim == 4:
        return values
    height, width = [size for index, size in map_sizes(layers).items() if layers[index].name == name][-1]
    return values[:, -height * width :].reshape(len(values), height, width, -1)


def cam_layer(layers: list[Layer], wanted: str | None) -> str:
    """Return the full name of `wanted`, or by default of the last features that still have a place in the image."""
    sizes = _still_read(layers, map_sizes(layers))
    if wanted is not None:
        return _find(wanted, [layers[index] for index in sizes], "has a spatial output")
    if not any(layers[index].kind == "convolution" for index in sizes):
        raise DntestError(
            "the model has no convolutional layer to draw a map from. "
            "Name a layer with a spatial output in `layer`, or remove the explainer."
        )
    # The block ends after its normalisation, its activation, and any sum or concatenation with other branches.
    last = max(
        index for index in sizes if layers[index].kind == "convolution" or layers[index].mean_weights is not None
    )
    has_tokens = any(layer.kind == "attention" for layer in layers[last:]) or not layers[last].is_spatial
    return [
        layers[index]
        for index in sizes
        if index >= last
        and layers[index].kind not in ("dropout", "container")
        and sizes[index] == sizes[last]
        and (has_tokens or layers[index].is_spatial)
    ][-1].name


def _still_read(layers: list[Layer], sizes: dict[int, tuple[int, int]]) -> dict[int, tuple[int, int]]:
    """Leave out the tokens from the last attention on, if there is a class token. Only that is read at the end."""
    attention = [index for index, layer in enumerate(layers) if layer.kind == "attention"]
    tokens = [index for index in sizes if len(layers[index].shape) == 2]
    if not (attention and tokens and layers[tokens[-1]].shape[0] > math.prod(sizes[tokens[-1]])):
        return sizes
    name, width = layers[attention[-1]].name, layers[tokens[-1]].shape[1]
    before = [
        index
        for index in sizes
        if index < attention[-1] and not layers[index].name.startswith((f"{name}/", f"{name}."))
    ]
    # An exported graph does not say where an attention starts, but its projections are wider than the tokens.
    end = max((index for index in before if layers[index].shape[-1] == width), default=attention[-1])
    return {index: sizes[index] for index in before if index <= end}


def embedding_layer(layers: list[Layer], wanted: str | None) -> str:
    """Return the full name of `wanted`, or else of the layer that feeds the model's last weights."""
    if wanted is not None:
        return _find(wanted, layers, "gives one tensor")
    last = max((index for index, layer in enumerate(layers) if layer.mean_weights is not None), default=0)
    if not (before := _without_passthrough(layers[:last])):
        raise DntestError("the model has no hidden layer before its last weights. Name one in `layer`.")
    return before[-1].name


def encoder_layer(layers: list[Layer]) -> str:
    """Return the end of a detector's or a segmenter's encoder: the first convolution block with the most channels."""
    layers = _without_passthrough(layers)
    calls = Counter(layer.name for layer in layers)
    # The last convolution gives the answers, and can be the widest where the classes are many.
    found = [i for i, one in enumerate(layers) if one.kind == "convolution" and one.is_spatial and calls[one.name] == 1]
    if not found:
        raise DntestError("the model has no convolutional layer to take features from. Name a layer in `layer`.")
    start = max(found[:-1] or found, key=lambda index: layers[index].shape[-1])
    block = takewhile(lambda one: one.shape == layers[start].shape and one.mean_weights is None, layers[start + 1 :])
    return [layers[start], *(one for one in block if calls[one.name] == 1)][-1].name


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


def _without_passthrough(
    layers: list[Layer], skipped: tuple[str, ...] = ("dropout", "container", "pooled")
) -> list[Layer]:
    """Leave out the layers that, at inference, only repeat another's output, and those that only maps need."""
    return [layer for layer in layers if layer.kind not in skipped]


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
