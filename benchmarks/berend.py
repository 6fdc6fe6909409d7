"""Berend on MNIST with a LeNet-5, and on a CIFAR-10 ResNet-20: run both specs under build/, and print the tables."""

from pathlib import Path

import pandas as pd
import typer

from benchmarks.projects import ROOT, inside, place, run, set_up_mnist_study
from example.prepare import load

MNIST, CIFAR = "specs/studies/berend.yaml", "specs/studies/berend-cifar.yaml"


def table_one(spec):
    metrics = run(spec, "--no-dvc")
    cases = pd.read_parquet(Path("results", Path(spec).stem, "cases.parquet"))
    table = pd.DataFrame({name: suite["search"] for name, suite in metrics["suites"].items() if "search" in suite}).T
    table["distinct"] = cases.groupby("suite").size()
    table["in distribution"] = cases.groupby("suite")["filter.exposure.kept"].sum()
    print(table.round(3).to_string())
    return metrics


def main(reference: Path, mnist: str = "", fashion: str = ""):
    """REFERENCE holds cifar10.npz, svhn_sample.npz and models/. MNIST and FASHION are paths as in params.yaml."""
    reference, digits, clothes = reference.resolve(), load("mnist", mnist), load("fashion", fashion)
    with inside("berend"):
        set_up_mnist_study(MNIST, *digits, clothes[0][0])
        arms = table_one(MNIST)["repair"]["arms"]
        print(pd.json_normalize(list(arms.values())).set_axis(list(arms)).round(4).T.to_string())
    with inside("berend-cifar"):
        place(ROOT / CIFAR, CIFAR)
        place(reference / "models/cifar10_resnet20_epoch171.h5", "models/classifier.h5")
        place(reference / "cifar10.npz", "data/cifar10.npz")
        place(reference / "svhn_sample.npz", "data/svhn.npz")
        table_one(CIFAR)


if __name__ == "__main__":
    typer.run(main)
