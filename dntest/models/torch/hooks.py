"""Finding the layers and the logits of a PyTorch module, by watching it run."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from dntest.models.axes import Axes, AxisTracker
from dntest.models.backend import Head
from dntest.models.layers import INPUT, Layer, LayerKind

DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d)
HEADS: dict[str, Head] = {"softmax": "softmax", "log_softmax": "softmax", "sigmoid": "sigmoid"}
RESHAPES = ("view", "reshape", "view_as", "reshape_as", "einsum")


class ModuleCall(NamedTuple):
    name: str
    """The module's name, which ends in `INPUT` if the tensor is what the module was given."""
    module: Any
    tensor: Any


@contextmanager
def record_tensors(root: Any, names: Collection[str] | None = None) -> Iterator[list[ModuleCall]]:
    """Record the outputs and inputs with these names, by default all, in order.

    The model carries on with a copy of each, since an in-place ReLU or sum would change what was recorded.
    """
    calls: list[ModuleCall] = []

    def record(name: str, module: Any, value: Any) -> Any:
        tensor = value[0] if isinstance(value, tuple) and value else value
        if not (torch.is_tensor(tensor) and tensor.is_floating_point() and tensor.ndim > 1):
            return value
        calls.append(ModuleCall(name, module, tensor))
        return (tensor.clone(), *value[1:]) if isinstance(value, tuple) else tensor.clone()

    def after(name: str, module: Any, inputs: Any, output: Any) -> Any:
        return record(name, module, output)

    with ExitStack() as stack:
        for name, module in root.named_modules():
            if not name or isinstance(module, torch.jit.ScriptModule):  # That takes no hooks.
                continue
            if names is None or name in names:
                stack.enter_context(module.register_forward_hook(partial(after, name)))
            if _is_leaf(module) if names is None else name + INPUT in names:
                stack.enter_context(module.register_forward_pre_hook(partial(record, name + INPUT)))
        yield calls


def describe(calls: list[ModuleCall], x: Any, tracker: AxisTracker) -> Iterator[tuple[Layer, Axes]]:
    """Yield each recorded call as a layer, with the order of axes that puts its channels last.

    An input is a layer only if a plain function made it, as `F.relu` or a residual sum does.
    """
    seen, grid = [x], tuple(x.shape[2:])
    for name, module, tensor in (call for call in calls if len(call.tensor) == len(x)):
        is_new = not any(one.shape == tensor.shape and torch.equal(one, tensor) for one in seen)
        seen.append(tensor)
        if name.endswith(INPUT) and not is_new:
            continue
        kind: LayerKind = "other" if name.endswith(INPUT) else _kind(module, is_new)
        shape = tuple(tensor.shape[1:])
        grid = shape[1:] if kind == "convolution" else grid
        axes = tuple(range(tensor.ndim))
        if tensor.ndim == 4:
            axes = tracker.axes(id(tensor), 3 if _has_channels_last(shape, grid, module) else 1)
        weights = module.weight if isinstance(module, nn.Linear | nn.Conv2d) and not name.endswith(INPUT) else None
        means = None if weights is None else weights.detach().float().flatten(1).mean(dim=1).cpu().numpy()
        yield Layer(name, kind, tuple(tensor.shape[axis] for axis in axes[1:]), means), axes


def _is_leaf(module: Any) -> bool:
    return next(module.children(), None) is None


def _kind(module: Any, is_new: bool) -> LayerKind:
    kinds: dict[LayerKind, bool] = {
        "convolution": isinstance(module, nn.Conv2d),
        "dropout": isinstance(module, DROPOUTS),
        "attention": type(module).__name__.endswith("Attention"),
        "container": not is_new and (not _is_leaf(module) or isinstance(module, nn.Identity)),
        "other": True,
    }
    return next(kind for kind, holds in kinds.items() if holds)


def _has_channels_last(shape: tuple[int, ...], grid: tuple[int, ...], module: Any) -> bool:
    """Return whether a map was permuted, as inside ConvNeXt and Swin. `grid` is the size of the last convolution's."""
    grids = [tuple(side // 2**halvings for side in grid) for halvings in range(5)]
    return shape[:2] in grids and (shape[1:] not in grids or isinstance(module, nn.Linear))


def _name(function: Callable[..., Any]) -> str:
    """Return one name for a function, its form in `torch.special`, and its operator in an exported graph."""
    return str(getattr(function, "__name__", "")).partition(".")[0].lstrip("_").removeprefix("special_")


class AxisFinder(TorchFunctionMode):  # type: ignore[misc]
    """Follows the axes of a batch of images through every function that is called."""

    def __init__(self, images: Any) -> None:
        super().__init__()
        self.tracker = AxisTracker(id(images), 1)
        self._results = [images]  # Keeping them alive keeps their ids unique.

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        result, name = function(*arguments, **(options or {})), _name(function)
        # Of a second tensor, `to` and `type_as` take only the type, and `expand_as` the shape.
        sources = _maps_in(arguments[:1] if name == "to" or name.endswith("_as") else arguments)
        for output in _maps_in([result]) if sources else ():
            self._results.append(output)
            if name in ("conv2d", "conv_transpose2d"):
                self.tracker.convolve(id(sources[0]), id(output), 1)
            elif order := _permutation(sources[0], output):
                self.tracker.transpose(id(sources[0]), id(output), order)
            elif name not in RESHAPES:
                self.tracker.keep(map(id, sources), id(output))
        return result


def _maps_in(values: Any) -> list[Any]:
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if torch.is_tensor(item) and item.ndim == 4]


def _permutation(source: Any, output: Any) -> list[int]:
    """Return the order of axes if the output is a permuted view of the source, whichever function made it."""
    before, after = (list(zip(tensor.shape, tensor.stride(), strict=True)) for tensor in (source, output))
    if source.data_ptr() != output.data_ptr() or sorted(before) != sorted(after):
        return []
    old, new = (sorted(range(4), key=sides.__getitem__) for sides in (before, after))
    return [old[new.index(axis)] for axis in range(4)]


class HeadFinder(TorchFunctionMode):  # type: ignore[misc]
    """Notes the input of the last softmax or sigmoid, be it a module or a plain function."""

    def __init__(self) -> None:
        super().__init__()
        self.head: Head | None = None
        self.logits: Any = None
        self.result: Any = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        result = function(*arguments, **(options or {}))
        if (head := HEADS.get(_name(function))) and arguments:
            self.head, self.logits, self.result = head, arguments[0], result
        return result

    def logits_of(self, outputs: Any) -> Any:
        """Return the logits if these outputs are the head's result or its logarithm or exponential, or else None."""
        forms = () if self.result is None else (self.result, self.result.log(), self.result.exp())
        is_head = any(torch.equal(form.flatten(), outputs.flatten()) for form in forms)
        return self.logits.reshape(outputs.shape) if is_head else None
