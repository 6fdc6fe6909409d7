"""Loading a `.keras` file or folder, or an `.h5` file, with the Keras that saved it, running no code unasked."""

import builtins
import inspect
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import keras

from dntest.core import user_code
from dntest.core.errors import DntestError, format_list, short_message
from dntest.models.config import ModelFile

OWN_PACKAGES = ("keras", "tf_keras", "tensorflow")


def load_keras_file(path: Path, settings: ModelFile) -> Any:
    saved_by, config = _describe(path)
    # Keras 2 runs a Lambda from an .h5 file even in safe mode, so the refusal has to be ours.
    if (lambdas := list(_layers_with_code(config))) and not settings.allow_code:
        raise DntestError(
            f"the file holds code, in {format_list(lambdas)}, which would run on loading. "
            "If you trust the file, set `allow_code: true` beside its path."
        )
    library = import_module("tf_keras") if saved_by.startswith(("1.", "2.")) else keras
    custom = _custom_objects(settings.imports, library)
    # Keras 3 imports only its own modules in safe mode, but Keras 2 imports any that the file names.
    if library is not keras and not settings.allow_code:
        _refuse_foreign_modules(config, library, custom, settings.imports)
    try:
        return library.models.load_model(path, custom, compile=False, safe_mode=not settings.allow_code)
    except Exception as error:
        unknown = sorted(set(_unknown_layers(config, library, custom)))
        operations = {name.replace("_", "") for name in dir(keras.ops)}
        if library is keras and (own := [name for name in unknown if name.lower() in operations]):
            raise DntestError(
                f"Keras 3 cannot load its own operations ({format_list(own)}) from an .h5 file. Save it as `.keras`."
            ) from error
        if unknown:
            base = (
                "" if library is keras else " Keras 2 saved this file, so they must subclass the layers of `tf_keras`."
            )
            raise DntestError(
                f"the model has custom layers: {format_list(unknown)}. "
                f"List the modules that define them under `imports`, beside its path.{base}"
            ) from error
        raise DntestError(
            f"Keras {library.__version__} cannot load this file from Keras {saved_by} ({short_message(error)}). "
            "If it has custom functions, list their modules under `imports`; or load it yourself with `load`."
        ) from error


def _describe(path: Path) -> tuple[str, Any]:
    """Return the version of Keras that saved the file, and the model's configuration."""
    try:
        # A file can be both, and what is inspected must be what Keras will load.
        if h5py.is_hdf5(path) and not (path.suffix == ".keras" and zipfile.is_zipfile(path)):
            with h5py.File(path, "r") as file:
                saved_by, config = file.attrs.get("keras_version", "2"), file.attrs.get("model_config")
            if config is None:
                raise DntestError(
                    "the file holds weights only, and no architecture. Save the whole model with "
                    "`model.save`, or name a function under `load` that builds it and loads these weights."
                )
            return saved_by.decode() if isinstance(saved_by, bytes) else str(saved_by), dict(json.loads(config))
        with nullcontext(path) if path.is_dir() else zipfile.ZipFile(path) as opened:
            root = zipfile.Path(opened) if isinstance(opened, zipfile.ZipFile) else path
            saved_by = json.loads((root / "metadata.json").read_bytes())["keras_version"]
            return str(saved_by), dict(json.loads((root / "config.json").read_bytes()))
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error):
        raise DntestError(
            "this is not a whole `.keras` or `.h5` model. Save it again, or for another "
            "framework's file name a function under `load` that returns a callable."
        ) from None


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def _layers_with_code(config: Any) -> Iterator[str]:
    for node in _objects(config):
        inner = node["config"] if isinstance(node.get("config"), dict) else {}
        # Going by content as well as by class also catches a subclass of Lambda.
        if node.get("class_name") == "Lambda" or "function_type" in inner:
            yield f"the Lambda layer '{inner.get('name')}'"
        elif node.get("class_name") == "TFSMLayer":
            yield f"the TFSMLayer '{inner.get('name')}'"
        elif node.get("class_name") == "__lambda__":
            yield "a lambda function"


def _refuse_foreign_modules(config: Any, library: Any, custom: dict[str, Any], imports: list[str]) -> None:
    """Refuse a Keras 2 configuration that names a class or function outside Keras, TensorFlow and `imports`."""
    foreign = set()
    for node in _objects(config | {"compile_config": None}):  # The loss and metrics are never loaded.
        if not (node.get("module") and "class_name" in node):
            continue
        module, is_function = str(node["module"]), node["class_name"] == "function"
        name = str(node.get("config") if is_function else node.get("spec_name", node["class_name"]))
        registered = name if is_function else str(node.get("registered_name", name))
        # Keras files its own activations under `builtins`. A dotted name reaches whatever a module has imported.
        is_own = not hasattr(builtins, name) if module == "builtins" else module.partition(".")[0] in OWN_PACKAGES
        is_known = module in imports or library.saving.get_registered_object(registered, custom)
        if not (is_known or (is_own and "." not in name)):
            foreign.add(f"{module}.{name}")
    if foreign:
        raise DntestError(
            f"the model refers to {format_list(sorted(foreign))}, and loading it would run code from there. "
            "If you trust those modules, list them under `imports`, beside its path."
        )


def _unknown_layers(config: Any, library: Any, custom: dict[str, Any]) -> Iterator[str]:
    layers = [config, *(layer for node in _objects(config) for layer in node.get("layers", []))]
    for layer in layers:
        name = str(layer.get("class_name", "Model"))
        built_in = str(layer.get("module")).startswith("keras") or hasattr(library.layers, name)
        known = name in custom or library.saving.get_registered_object(layer.get("registered_name") or name)
        if not (built_in or known or name in ("Functional", "Model", "Sequential", "TFOpLambda")):
            yield name


def _custom_objects(modules: list[str], library: Any) -> dict[str, Any]:
    """Return the layer classes in these modules and the functions that they define, registered with Keras or not."""
    return {
        name: value
        for module in map(user_code.import_module, modules)
        for name, value in vars(module).items()
        if (inspect.isclass(value) and issubclass(value, library.layers.Layer))
        or (getattr(value, "__module__", None) == module.__name__ and not hasattr(value, "compute_output_shape"))
    }
