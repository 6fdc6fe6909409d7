"""TensorFlow and Keras, started as dntest starts them, so that every tool in a race has the same settings."""

from dntest.models.tensorflow import start_tensorflow

start_tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

__all__ = ["keras", "tf"]
