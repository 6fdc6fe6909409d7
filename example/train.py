"""Train a LeNet-5 on data/train.npz, and save it as models/classifier.keras."""

import os
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Three times as fast on older processors.

import keras
import tensorflow as tf


def lenet5():
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(6, 5, padding="same", activation="relu", name="conv1"),
            layers.MaxPooling2D(),
            layers.Conv2D(16, 5, activation="relu", name="conv2"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(120, activation="relu"),
            layers.Dense(84, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )


def shifted(images, most, random):
    padded = np.pad(images, ((0, 0), (most, most), (most, most)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], axis=(1, 2))
    return windows[np.arange(len(images)), *random.integers(2 * most + 1, size=(2, len(images)))]


def train(images, labels, seed, epochs, batch_size, learning_rate, shift, mislabelled=0.0, white=255):
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()
    random = np.random.default_rng(seed)
    labels = np.where((labels == 7) & (random.random(len(labels)) < mislabelled), 1, labels)

    def batches():
        for _ in range(epochs):
            inputs, order = shifted(images, shift, random)[..., None], random.permutation(len(images))
            for rows in np.array_split(order, per_epoch):
                yield inputs[rows].astype(np.float32) / white, labels[rows]

    per_epoch = -(-len(images) // batch_size)
    rate = keras.optimizers.schedules.CosineDecay(learning_rate, epochs * per_epoch)
    model = lenet5()
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(batches(), steps_per_epoch=epochs * per_epoch, shuffle=False, verbose=0)
    return model


if __name__ == "__main__":
    params = YAML(typ="safe").load(Path("params.yaml"))["train"]
    data = np.load("data/train.npz")
    Path("models").mkdir(exist_ok=True)
    train(data["x"], data["y"], **params).save("models/classifier.keras")
    print(f"models/classifier.keras: {params['epochs']} epochs on {len(data['y']):,} images")
