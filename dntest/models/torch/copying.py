"""Copying a user's module to a device, so that nothing which dntest does can reach the original."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dntest.core.errors import DntestError, short_message


def device_of(module: Any) -> Any:
    return next((tensor.device for tensor in (*module.parameters(), *module.buffers())), torch.device("cpu"))


def choose_device(wanted: str | None, current: Any = None) -> Any:
    """Return the stated device. By default it is the accelerator that a module is on, or else CUDA if there is one."""
    if wanted is None and current is not None and current.type != "cpu":
        return current
    name = wanted or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(1, device=name).device
    except Exception as error:  # PyTorch raises another class for each reason.
        raise DntestError(
            f"PyTorch cannot use the device '{name}' here ({short_message(error)}). Choose another under `device`."
        ) from error


def copy_module(module: Any, device: Any) -> Any:
    """Return a copy of a module on a device, in inference mode."""
    try:
        # With gradients on, the copies of TorchScript's weights would pass theirs back to the originals.
        with torch.no_grad(), _Copier(device_of(module), device) as copier:
            twin = copier.copy(module)
        for weight, original in zip(twin.parameters(), module.parameters(), strict=False):
            weight.requires_grad_(original.requires_grad)
        registered = set(twin.modules())
        for other in copier.modules:  # A plain list or a closure hides a module from `to` and `eval`.
            if other not in registered:
                other.to(device).eval()
        twin.to(device).eval()
    except Exception as error:
        raise DntestError(
            f"the module cannot be copied ({short_message(error)}). Return a function that runs it instead."
        ) from error
    return twin


@contextmanager
def never_running(originals: Iterable[Any]) -> Iterator[None]:
    """Raise before any of these modules runs within the block."""
    guarded = set(originals)

    def refuse(module: Any, inputs: Any) -> None:
        if module in guarded:
            raise DntestError(
                f"a copy of the module calls the original's {type(module).__name__}, as through a global variable. "
                "Let it reach its layers through `self`, or return a function that runs it."
            )

    with torch.nn.modules.module.register_module_forward_pre_hook(refuse), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*global hooks")  # A compiled part calls the hook twice, which is harmless.
        yield


class _Copier(TorchFunctionMode):  # type: ignore[misc]
    """Does what `deepcopy` does, and also copies computed tensors, and the functions that refer to what was copied."""

    def __init__(self, source: Any, target: Any) -> None:
        super().__init__()
        self._source, self._target = source, target
        self._memo: dict[int, Any] = {}
        self._originals = self._memo[id(self._memo)] = list[Any]()  # Keeping them alive keeps their ids unique.
        self.modules: list[Any] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is torch.Tensor.__deepcopy__:  # It refuses the weights that pruning and `weight_norm` compute.
            return self._moved(arguments[0].detach().clone())
        return function(*arguments, **(options or {}))

    def copy(self, module: Any) -> Any:
        count = len(self._memo)
        twin = copy.deepcopy(module, self._memo)
        made = list(self._memo.values())[count:]
        self._memo |= {id(part): part for part in made}
        self.modules += [part for part in made if isinstance(part, torch.nn.Module)]
        for part in made:
            holder: Any = part if isinstance(part, dict | list) else getattr(part, "__dict__", {})
            for key, value in list(enumerate(holder) if isinstance(holder, list) else holder.items()):
                if isinstance(value, FunctionType | MethodType | partial | tuple) and (
                    (rebound := self._rebound(value)) is not value
                ):
                    holder[key] = rebound
        return twin

    def _moved(self, tensor: Any) -> Any:
        return tensor.to(self._target) if tensor.device == self._source else tensor

    def _rebound(self, value: Any) -> Any:
        """Return a value that refers to the copies wherever this one refers to the originals."""
        if isinstance(value, MethodType):
            return MethodType(self._rebound(value.__func__), self._rebound(value.__self__))
        if type(value) is partial:
            options = {name: self._rebound(option) for name, option in value.keywords.items()}
            return partial(self._rebound(value.func), *self._rebound(value.args), **options)
        if type(value) is tuple:
            return tuple(map(self._rebound, value))
        if id(value) in self._memo:
            return self._memo[id(value)]
        if isinstance(value, FunctionType | CellType):
            self._originals.append(value)
            self._memo[id(value)] = value  # A function may refer to itself.
            new = self._function(value) if isinstance(value, FunctionType) else self._cell(value)
            self._memo[id(value)] = self._memo[id(new)] = new
            return new
        if isinstance(value, torch.nn.Module):
            return self.copy(value)
        return self._moved(value) if torch.is_tensor(value) else value

    def _cell(self, cell: CellType) -> CellType:
        with suppress(ValueError):  # The variable has no value yet.
            if (contents := self._rebound(cell.cell_contents)) is not cell.cell_contents:
                return CellType(contents)
        return cell

    def _function(self, function: FunctionType) -> FunctionType:
        scope, code = function.__globals__, function.__code__
        used = {name: scope[name] for name in code.co_names if not isinstance(scope.get(name), FunctionType | None)}
        changed = {name: new for name, old in used.items() if (new := self._rebound(old)) is not old}
        defaults, closure = self._rebound((function.__defaults__, function.__closure__))
        twin = FunctionType(code, scope | changed if changed else scope, function.__name__, defaults, closure)
        twin.__kwdefaults__ = {name: self._rebound(old) for name, old in (function.__kwdefaults__ or {}).items()}
        vars(twin).update(vars(function))
        return twin
