"""From a spec's description of a model to a network."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from dntest import usercode
from dntest.errors import DntestError, summarise
from dntest.models.networks import CallableNetwork, Network
from dntest.models.settings import ModelSettings


def open_network(settings: ModelSettings) -> Network:
    """A fresh copy each time, which the caller may edit."""
    if settings.load is not None:
        return _from_function(settings.load, settings.path)

    from dntest.models.graphs import SavedModelNetwork
    from dntest.models.keras_files import load_keras_file
    from dntest.models.layered import KerasNetwork

    assert settings.path is not None
    path = Path(settings.path)
    if not path.is_dir():
        return KerasNetwork(load_keras_file(path, settings))
    if not (path / "saved_model.pb").is_file():
        raise DntestError("the folder has no saved_model.pb, so it is not a SavedModel. Name the model's file.")
    try:
        return SavedModelNetwork(path)
    except DntestError:
        raise
    except Exception as error:
        raise DntestError(f"the SavedModel cannot be loaded ({summarise(error)}). Export it again.") from error


def _from_function(reference: str, path: str | None) -> Network:
    if usercode.imported_packages(reference) & {"keras", "tensorflow", "tf_keras"}:
        import_module("dntest.models.runtime")  # First, or TensorFlow would start with all its noise.
    function = usercode.resolve(reference)
    try:
        loaded = function() if path is None else function(path)
    except Exception as error:
        call = f"{reference}({'' if path is None else repr(path)})"
        raise DntestError(f"{call} failed ({summarise(error)}).") from error
    if not callable(loaded):
        raise DntestError(f"{reference} must return a callable, but returned {type(loaded).__name__}.")
    return as_network(loaded)


def as_network(loaded: Any) -> Network:
    libraries = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    if not any(library and isinstance(loaded, library.Model) for library in libraries):
        return CallableNetwork(loaded)

    from dntest.models.layered import KerasNetwork

    return KerasNetwork(loaded)
