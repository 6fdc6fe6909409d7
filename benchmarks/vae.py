"""How well the VAE filter, with its defaults, tells a foreign data set from its own.

It is fitted and calibrated by a real run, and judged on equally many own and foreign images that it never saw.
"""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.projects import run, save
from dntest.evaluation.filter_agreement import auroc
from dntest.methods.filters.calibration import calibrate
from example.prepare import load, local

# The filter does not read the model, so the simplest one that beats chance will do: the nearest class mean.
MODEL = """\
import numpy as np

def load(path):
    x, y = (np.load(path)[key] for key in "xy")
    means = np.array([x[y.ravel() == label].mean(axis=0).ravel() for label in range(10)])
    return lambda batch: batch.reshape(len(batch), -1) @ means.T - (means**2).sum(axis=1) / 2
"""
SPEC = """\
version: 1
model: {path: train.npz, load: means:load, pixels: 0-255}
data: {train: train.npz, test: test.npz}
generators:
  foreign: {method: collected, path: foreign.npz}
filters:
  by_f1: {method: vae, outliers: outliers.npz}
  by_keep: {method: vae, keep: 0.99}
"""


def measure(title, train, test, outliers, foreign):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        save("train.npz", *train)
        save("test.npz", *(part[: len(foreign)] for part in test))
        save("outliers.npz", outliers)
        save("foreign.npz", foreign)
        Path("means.py").write_text(MODEL)
        Path("vae.yaml").write_text(SPEC)
        filters = run("vae.yaml", "--no-dvc")["filters"]
        cases = pd.read_parquet("results/vae/cases.parquet")

    is_foreign = cases["suite"] == "foreign"
    for name, calibration in filters.items():
        dropped = cases[f"filter.{name}.score"] > calibration["threshold"]
        f1 = 2 * (dropped & is_foreign).sum() / (dropped.sum() + is_foreign.sum())
        shares = f"own kept {1 - dropped[~is_foreign].mean():.2%}, foreign dropped {dropped[is_foreign].mean():.2%}"
        scores = cases[f"filter.{name}.score"]
        area = auroc(scores.to_numpy(), is_foreign.to_numpy())
        # What the best threshold would give if the likelier images were taken for the foreign ones.
        turned = calibrate(-scores[~is_foreign].to_numpy(), 1, -scores[is_foreign].to_numpy()).f1
        print(f"{title}, {name}: F1 {f1:.4f}, {shares}, AUROC {area:.3f}, F1 reversed {turned:.3f}", flush=True)


def main(mnist: str = "", fashion: str = "", cifar: str = "", svhn: str = ""):
    """MNIST, FASHION and CIFAR are paths as in params.yaml. SVHN is an .npz file with the images `x`."""
    outliers, clothes = load("fashion", fashion)
    measure("MNIST against Fashion-MNIST", *load("mnist", mnist), outliers[0][:5000], clothes[0])
    if cifar and svhn:
        numbers = np.load(svhn)["x"]
        measure("CIFAR-10 against SVHN", *local(Path(cifar)), numbers[::2], numbers[1::2])


if __name__ == "__main__":
    typer.run(main)
