"""Train two DAVE-2 style models on time blocks of the Udacity frames, and run specs/studies/steering.yaml on them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.frameworks import keras
from benchmarks.papers.records import command
from benchmarks.projects import ROOT, inside, run

BLOCK, GAP = 100, 10
"""In frames, at 20 a second. Neighbouring frames are near-copies, so a gap parts each test block from the rest."""


def split(frames):
    place = np.arange(len(frames)) % (5 * BLOCK)
    return frames[(place >= GAP) & (place < 4 * BLOCK - GAP)], frames[place >= 4 * BLOCK]


def train(frames, seed, epochs=6):
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    shapes = [(24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1)]
    convolutions = [layers.Conv2D(*shape, activation="relu") for shape in shapes]
    dense = [layers.Dense(width, "relu") for width in (100, 50, 10)]
    model = keras.Sequential([keras.Input((66, 200, 3)), *convolutions, layers.Flatten(), *dense, layers.Dense(1)])
    images = np.array([Image.open(file) for file in frames["file"]], dtype=np.float32) / 127.5 - 1
    mirrored = np.arange(len(images)) % 2 == 1
    images[mirrored] = images[mirrored, :, ::-1]
    angles = np.where(mirrored, -1, 1) * frames["steering_angle"].to_numpy()
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-3, epochs * len(images) // 32)), "mse"
    )
    model.fit(images, angles, batch_size=32, epochs=epochs, verbose=0)
    return model


def measure(reference, seed):
    """udacity_ch2.zip holds frames of 66 x 200, and a labels.csv of `file` and `steering_angle` in time order."""
    with inside(f"steering-{seed}"):
        if not Path("tested.keras").exists():
            shutil.unpack_archive(reference.folder / "udacity_ch2.zip")
            training, testing = split(pd.read_csv("labels.csv"))
            training.to_csv("train.csv", index=False)
            testing.to_csv("test.csv", index=False)
            for number, name in enumerate(("baseline", "tested")):
                train(training, 2 * seed + number).save(f"{name}.keras")
        shutil.copy(ROOT / "specs/studies/steering.yaml", ".")
        metrics = run("steering.yaml", "--no-dvc")
        straight = np.sqrt(np.mean(pd.read_csv("test.csv")["steering_angle"] ** 2))
    yield "rmse", {"model": "tested", "rmse": metrics["suites"]["test"]["rmse"]}
    yield "rmse", {"model": "straight", "rmse": straight}
    for name, pools in metrics["prioritizers"].items():
        yield "apfd", {"strategy": name, "apfd": pools["test"]["apfd"], "ceiling": pools["test"]["ceiling"]}


if __name__ == "__main__":
    command("steering", measure, seeds=(0,))
