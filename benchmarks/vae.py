"""How well the VAE filter, with its defaults, tells Fashion-MNIST from MNIST.

It is fitted and calibrated on the training splits, by a real run, and judged on the two test splits.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from example.prepare import load
from example.train import train

SPEC = """\
version: 1
model: {path: model.keras, pixels: 0-1}
data: {train: train.npz, test: test.npz}
generators:
  clothes: {method: collected, path: clothes.npz}
filters:
  by_f1: {method: vae, outliers: outliers.npz}
  by_keep: {method: vae, keep: 0.99}
"""


def main(mnist: str = "", fashion: str = ""):
    """MNIST and FASHION are paths as in params.yaml. Without them, Keras downloads the data."""
    (digits, test), (outliers, clothes) = load("mnist", mnist), load("fashion", fashion)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        np.savez("train.npz", x=digits[0], y=digits[1])
        np.savez("test.npz", x=test[0], y=test[1])
        np.savez("outliers.npz", x=outliers[0][:5000])
        np.savez("clothes.npz", x=clothes[0])
        train(*digits, seed=0, epochs=1, batch_size=128, learning_rate=0.003, shift=0).save("model.keras")
        Path("vae.yaml").write_text(SPEC)
        subprocess.run([sys.executable, "-m", "dntest", "run", "vae.yaml", "--no-dvc"], check=True, stdout=sys.stderr)
        cases = pd.read_parquet("results/vae/cases.parquet")
        filters = json.loads(Path("results/vae/metrics.json").read_text())["filters"]

    foreign = cases["suite"] == "clothes"
    for name, calibration in filters.items():
        dropped = cases[f"filter.{name}.score"] > calibration["threshold"]
        f1 = 2 * (dropped & foreign).sum() / (dropped.sum() + foreign.sum())
        kept = 1 - dropped[~foreign].mean()
        print(f"{name}: F1 {f1:.4f}, digits kept {kept:.2%}, clothes dropped {dropped[foreign].mean():.2%}")


if __name__ == "__main__":
    typer.run(main)
