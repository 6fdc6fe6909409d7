"""From a spec's description of a model to its backend."""

import sys
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from dntest.core import user_code
from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.models import onnx, tensorflow, tflite, torch
from dntest.models.backend import Backend, CallableBackend
from dntest.models.config import ModelFile


class Framework(Protocol):
    """The interface of a framework's package, which imports the framework only when one of its models is loaded."""

    def prepare(self, packages: Collection[str]) -> None:
        """Start the framework if it is among the packages that a user's loader imports."""

    def open_file(self, path: Path, settings: ModelFile) -> Backend | None:
        """Load a model's file or folder, or return None if it is another framework's."""

    def wrap(self, loaded: Any, path: str | None, device: str | None) -> Backend | None:
        """Wrap what a user's loader returned for a path, or return None if it is another framework's."""


FRAMEWORKS: list[Framework] = [onnx, tflite, torch, tensorflow]
"""The frameworks, tried in order. The last one takes any remaining file, and reports what is wrong with it."""
PYTORCH = {"torch", "torchvision", "timm"}
PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib", ".ckpt")


def open_backend(settings: ModelFile) -> Backend:
    """Load a model afresh, so that the caller may edit it."""
    if settings.code_root and settings.code:
        backend = _with_code_of_checkout(settings)
    elif settings.load is not None:
        backend = _from_function(settings.load, settings.path, settings.device)
    elif Path(settings.name).suffix.lower() in PICKLES:
        raise DntestError(
            "a file like this is a pickle, which can run any code as it loads, so dntest does not open it. Name a "
            "function under `load` that builds the model and reads these weights, or export the model to ONNX."
        )
    else:
        backend = next(filter(None, (one.open_file(Path(settings.name), settings) for one in FRAMEWORKS)))
    if settings.device not in (None, backend.device):
        raise DntestError(
            f"`device: {settings.device}` is for PyTorch, and dntest does not choose where {backend.kind} runs. "
            "Write `device: null` for this model."
        )
    backend.reopen = partial(open_backend, settings)
    return backend


def _with_code_of_checkout(settings: ModelFile) -> Backend:
    path = settings.path and str(Path(settings.path).absolute())
    # Keras has one register of custom layers, in which the checkout's would replace the workspace's.
    registered = sys.modules["keras"].saving.get_custom_objects() if "keras" in sys.modules else {}
    own = dict(registered)
    try:
        with user_code.imported_from(settings.code_root):
            if settings.load is None:
                return open_backend(settings.model_copy(update={"path": path}).with_code_from(None))
            return _from_function(settings.load, path, settings.device, has_own_modules=True)
    finally:
        registered.update(own)


def as_backend(loaded: Any) -> Backend:
    """Wrap a model that is in memory already."""
    return _own_backend(loaded, None, None) or CallableBackend(loaded)


def _own_backend(loaded: Any, path: str | None, device: str | None) -> Backend | None:
    if isinstance(loaded, Backend):
        return loaded
    return next(filter(None, (framework.wrap(loaded, path, device) for framework in FRAMEWORKS)), None)


def _from_function(reference: str, path: str | None, device: str | None, has_own_modules: bool = False) -> Backend:
    """Call a user's loader. If its modules were imported for this call alone, no later call can change the result."""
    for framework in FRAMEWORKS:
        framework.prepare(user_code.imported_packages(reference))
    loaded = _call_loader(reference, path)
    if backend := _own_backend(loaded, path, device):
        return backend
    backend = CallableBackend(loaded) if has_own_modules else LoadedCallable(loaded, reference, path)
    backend.loader = "pillow" if PYTORCH & user_code.imported_packages(reference) else None
    return backend


def _call_loader(reference: str, path: str | None) -> Any:
    function = user_code.resolve(reference)
    try:
        loaded = function() if path is None else function(path)
    except Exception as error:
        call = f"{reference}({'' if path is None else repr(path)})"
        raise DntestError(f"{call} failed ({short_message(error)}).") from error
    if not (callable(loaded) or isinstance(loaded, Backend)):
        raise DntestError(f"{reference} must return a callable, but returned {type(loaded).__name__}.")
    LoadedCallable.latest = (reference, path), loaded
    return loaded


class LoadedCallable(CallableBackend):
    """A callable that is loaded again if loading another model may have overwritten it.

    Many loaders put the weights into one network object that their module keeps, and return that each time.
    """

    latest: ClassVar[tuple[tuple[str, str | None], Any]]
    """The loader and the path of the latest load in this process, and what it returned."""

    def __init__(self, function: Any, reference: str, path: str | None) -> None:
        super().__init__(function)
        self._source = self._checked_after = reference, path
        self._probe: tuple[Array, Array] | None = None

    def forward(self, x: Array) -> Array:
        if self._checked_after != LoadedCallable.latest[0]:
            if not self._is_intact():
                self._function = _call_loader(*self._source)
            self._checked_after = LoadedCallable.latest[0]
        scores = super().forward(x)
        self._probe = self._probe or (x.copy(), scores.copy())
        return scores

    def _is_intact(self) -> bool:
        """Return whether the callable still gives its earlier outputs on the probe batch.

        That proves nothing, and so the result is false, if the model that was loaded last gives the same outputs.
        """
        if self._probe is None or not np.allclose(super().forward(self._probe[0]), self._probe[1], rtol=1e-4):
            return False
        with suppress(DntestError, ValueError):  # That model may take or give another shape.
            latest_outputs = CallableBackend(LoadedCallable.latest[1]).forward(self._probe[0])
            return not np.allclose(latest_outputs, self._probe[1], rtol=1e-4)
        return True
