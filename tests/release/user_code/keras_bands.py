"""`bands.load` as a Keras model, for what needs gradients and layers."""

import json
from pathlib import Path

import keras
import numpy as np


def load(path):
    weights = np.array(json.loads(Path(path).read_text()))
    model = keras.Sequential(
        [
            keras.Input((8, 9, 1)),
            keras.layers.Conv2D(2, 1, activation="relu", use_bias=False, name="copies"),
            keras.layers.Flatten(name="flat"),
            keras.layers.Dropout(0.5, name="dropout"),
            keras.layers.Dense(3, activation="relu", use_bias=False, name="sums"),
            keras.layers.Dense(3, activation="softmax", use_bias=False, name="scores"),
        ]
    )
    in_band = np.indices((8, 9, 2))[1].reshape(-1, 1) // 3 == np.arange(3)
    model.set_weights([np.full((1, 1, 1, 2), 0.5), in_band * 1.0, np.diag(weights / 2**14)])
    return model
