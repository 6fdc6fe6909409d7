"""From a spec's description of a model to a network."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from dntest.core import user_code
from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Backend, CallableBackend
from dntest.models.config import ModelSettings

_keras_paths: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()
"""The path that each Keras model from a function was loaded from."""


def open_backend(settings: ModelSettings) -> Backend:
    """A fresh copy each time, which the caller may edit."""
    if settings.load is not None:
        return _from_function(settings.load, settings.path)

    from dntest.models.tensorflow.function import SavedModelBackend
    from dntest.models.tensorflow.keras_backend import KerasBackend
    from dntest.models.tensorflow.keras_loading import load_keras_file

    assert settings.path is not None
    path = Path(settings.path)
    if not path.is_dir():
        return KerasBackend(load_keras_file(path, settings))
    if not (path / "saved_model.pb").is_file():
        raise DntestError("the folder has no saved_model.pb, so it is not a SavedModel. Name the model's file.")
    try:
        return SavedModelBackend(path)
    except DntestError:
        raise
    except Exception as error:
        raise DntestError(f"the SavedModel cannot be loaded ({short_message(error)}). Export it again.") from error


def _from_function(reference: str, path: str | None) -> Backend:
    if user_code.imported_packages(reference) & {"keras", "tensorflow", "tf_keras"}:
        import_module("dntest.models.tensorflow")  # First, or TensorFlow would start with all its noise.
    loaded = _call_loader(reference, path)
    if not _is_keras(loaded):
        return LoadedCallable(loaded, reference, path)
    if _keras_paths.setdefault(loaded, path) != path:
        raise DntestError(f"{reference} returned one Keras model for two files. It must build a new one at each call.")
    return as_backend(loaded)


def _call_loader(reference: str, path: str | None) -> Any:
    function = user_code.resolve(reference)
    LoadedCallable.last_loaded = reference, path
    try:
        loaded = function() if path is None else function(path)
    except Exception as error:
        call = f"{reference}({'' if path is None else repr(path)})"
        raise DntestError(f"{call} failed ({short_message(error)}).") from error
    if not callable(loaded):
        raise DntestError(f"{reference} must return a callable, but returned {type(loaded).__name__}.")
    return loaded


class LoadedCallable(CallableBackend):
    """A callable that is loaded again if loading another model has overwritten it.

    Many loaders put the weights into one network object that their module keeps, and return that each time.
    """

    last_loaded: ClassVar[tuple[str, str | None]]
    """The function and the path of the latest load in this process."""

    def __init__(self, function: Any, reference: str, path: str | None) -> None:
        super().__init__(function)
        self._source = self._checked_after = reference, path
        self._probe: tuple[Array, Array] | None = None

    def forward(self, fed: Array) -> Array:
        if self._checked_after != LoadedCallable.last_loaded:
            if self._probe is None or not np.allclose(super().forward(self._probe[0]), self._probe[1], rtol=1e-4):
                self._function = _call_loader(*self._source)
            self._checked_after = LoadedCallable.last_loaded
        scores = super().forward(fed)
        self._probe = self._probe or (fed.copy(), scores.copy())
        return scores


def _is_keras(loaded: Any) -> bool:
    libraries = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(library and isinstance(loaded, library.Model) for library in libraries)


def as_backend(loaded: Any) -> Backend:
    if not _is_keras(loaded):
        return CallableBackend(loaded)

    from dntest.models.tensorflow.keras_backend import KerasBackend

    return KerasBackend(loaded)
