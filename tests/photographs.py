"""A stand-in for a team with a large model: JPEG class folders, and a MobileNetV2 behind augmentation layers.

Nothing is downloaded. The pictures are tinted digits, and the base has random weights, with a trained head.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SIDE = 224


def save_photographs(folder, images, names):
    """Each at a size of its own. Returns the files."""
    files = [Path(folder, str(name), f"{at:04}.jpg") for at, name in enumerate(names)]
    for at, (file, image) in enumerate(zip(files, images, strict=True)):
        file.parent.mkdir(parents=True, exist_ok=True)
        tinted = ImageOps.colorize(Image.fromarray(image), black=(20, 40, 60), white=(250, 200, 90))
        tinted.resize((260 + 7 * (at % 9), 300 - 11 * (at % 5))).save(file, quality=90)
    return files


def mobilenet(keras, images, labels, width):
    layers, shape = keras.layers, (SIDE, SIDE, 3)
    keras.utils.set_random_seed(0)
    base = keras.applications.MobileNetV2(shape, width, include_top=False, weights=None)
    # Untrained, its features are about 1e-10. One pass sets the normalisation to suit the data.
    for layer in base.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    features = base(images / 127.5 - 1, training=True).numpy().mean(axis=(1, 2))
    base.trainable = False

    centred, targets = features - features.mean(axis=0), np.eye(labels.max() + 1)[labels]
    kernel = 5 * centred.T @ np.linalg.solve(centred @ centred.T + np.eye(len(labels)), targets)
    augmentation = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)], name="augmentation")
    head = layers.Dense(targets.shape[1], activation="softmax")
    middle = [augmentation, layers.Rescaling(1 / 127.5, -1), base, layers.GlobalAveragePooling2D(), layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input(shape), *middle, head])
    head.set_weights([kernel, -features.mean(axis=0) @ kernel])
    return model


def build(keras, train, test, count=36, width=1.0):
    """Write train/, test/ and mobilenet.keras here. Returns the accuracy that Keras itself reports."""
    names = np.array(["zero", "one", "two"])
    for folder, (x, y) in (("train", train), ("test", test)):
        rows = np.concatenate([np.flatnonzero(y == digit)[: count // 3] for digit in range(3)])
        save_photographs(folder, x[rows].astype(np.uint8), names[y[rows]])
    training, testing = (
        keras.utils.image_dataset_from_directory(folder, image_size=(SIDE, SIDE), batch_size=count, verbose=False)
        for folder in ("train", "test")
    )
    model = mobilenet(keras, *(part.numpy() for part in next(iter(training))), width)
    model.save("mobilenet.keras")
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    return model.evaluate(testing, verbose=0)[1]
