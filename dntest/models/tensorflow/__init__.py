"""The backends for Keras models and SavedModels. Importing this package is quick; its modules import TensorFlow."""

import os
import platform
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError
from dntest.models.backend import Backend
from dntest.models.config import ModelFile

_paths: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()
"""The path for which a user's loader returned each Keras model."""


@cache
def start_tensorflow() -> None:
    """Import TensorFlow without its start-up messages, and make it deterministic. This affects the whole process."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise it reserves nearly all of a GPU, which PyTorch or another worker may share.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() == "x86_64":
        # TensorFlow turns oneDNN on for recent processors alone, but it also makes older ones three times as fast.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with suppress_stderr():
        import tensorflow as tf

        # On a GPU, some gradients have no deterministic kernel and would raise.
        if not tf.config.list_physical_devices("GPU"):
            tf.config.experimental.enable_op_determinism()
    tf.get_logger().setLevel("ERROR")
    tf.random.set_seed(0)  # Deterministic kernels refuse to draw without a seed.


def prepare(packages: Collection[str]) -> None:
    if {"keras", "tensorflow", "tf_keras"}.intersection(packages):
        start_tensorflow()


def open_file(path: Path, settings: ModelFile) -> Backend:
    start_tensorflow()
    from dntest.models.tensorflow.keras_backend import KerasBackend
    from dntest.models.tensorflow.keras_loading import load_keras_file
    from dntest.models.tensorflow.saved_model import SavedModelBackend

    is_saved_model = (path / "saved_model.pb").exists() or (path.is_dir() and not (path / "metadata.json").exists())
    return SavedModelBackend(path) if is_saved_model else KerasBackend(load_keras_file(path, settings))


def wrap(loaded: Any, path: str | None, device: str | None) -> Backend | None:
    libraries = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    if not any(library and isinstance(loaded, library.Model) for library in libraries):
        return None
    if _paths.setdefault(loaded, path) != path:
        raise DntestError("`load` returned one Keras model for two files. It must build a new one at each call.")
    start_tensorflow()
    from dntest.models.tensorflow.keras_backend import KerasBackend

    return KerasBackend(loaded)
