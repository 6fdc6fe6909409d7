"""TensorFlow and Keras, imported without their start-up noise and set to repeat exactly."""

import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dntest.core.arrays import Array

KERAS_EXTRAS = ("scipy.signal", "matplotlib", "matplotlib.pyplot", "sklearn")
"""For its audio data sets, plots and estimators. They take a third of its import."""


@contextmanager
def _silenced() -> Iterator[None]:
    """Some lines are written from C++ before logging is set up, so only the descriptor can stop them."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)


@contextmanager
def _hurried() -> Iterator[None]:
    """Keras finds its extras missing, and the collector does not look through what is here to stay."""
    hidden = [name for name in KERAS_EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # Otherwise Python also spends over a second on it at exit.
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def paired(batch: Array) -> Array:
    """A lone row, twice. With AVX2, oneDNN convolves a batch of one up to 350 times as slowly as a batch of two."""
    return batch.repeat(2, axis=0) if len(batch) == 1 else batch


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if platform.machine() == "x86_64":
    # TensorFlow turns oneDNN on for recent processors alone, but it also makes older ones three times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["KERAS_BACKEND"] = "tensorflow"

with _silenced(), _hurried():
    import keras
    import tensorflow as tf

    # On a GPU, some gradients have no deterministic kernel and would raise.
    if not tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_op_determinism()

tf.get_logger().setLevel("ERROR")
tf.random.set_seed(0)  # Deterministic kernels refuse to draw without a seed.

__all__ = ["keras", "paired", "tf"]
