"""TensorFlow and Keras, imported without their start-up noise and set to repeat exactly."""

import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if platform.machine() == "x86_64":
    # TensorFlow turns oneDNN on for recent processors alone, but it also makes older ones three times as fast.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["KERAS_BACKEND"] = "tensorflow"

with _silenced():
    import keras
    import tensorflow as tf

    # On a GPU, some gradients have no deterministic kernel and would raise.
    if not tf.config.list_physical_devices("GPU"):
        tf.config.experimental.enable_op_determinism()

gc.freeze()  # Otherwise Python spends over a second at exit on what TensorFlow has just created.
tf.get_logger().setLevel("ERROR")
tf.random.set_seed(0)  # Deterministic kernels refuse to draw without a seed.

__all__ = ["keras", "tf"]
