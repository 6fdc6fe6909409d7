"""Wang et al. on their own LeNets: run specs/studies/distxplore.yaml on each under build/, and print its tables."""

from pathlib import Path

import pandas as pd
import typer

from benchmarks.projects import ROOT, inside, place, run, save
from example.prepare import load

SPEC = "specs/studies/distxplore.yaml"
MODELS = ["mnist_lenet4", "mnist_lenet5", "fmnist_lenet4"]
FAMILIES = ["attacks", "fuzzers", "lsc", "distxplore"]


def show(metrics):
    suites = pd.json_normalize(list(metrics["suites"].values())).set_axis(list(metrics["suites"]))
    table = suites.filter(regex="^(cases|errors|robustness|search.*)$").rename(columns=lambda name: name.split(".")[-1])
    for name, defence in metrics["defences"].items():
        table = table.join(pd.DataFrame(defence["suites"]).T[["auroc", "detected"]].add_prefix(f"{name} "))
        print(f"{name}: {defence['false_alarms']:.1%} false alarms")
    print(table.round(3).T.to_string())
    arms = metrics["repair"]["arms"]
    repaired = pd.DataFrame({name: arm["fixed"] for name, arm in arms.items()}).T[FAMILIES]
    facts = pd.DataFrame(arms).T[["added", "accuracy"]].astype(float)
    print(repaired.assign(mean=repaired.mean(axis=1)).join(facts).round(3).to_string(), flush=True)


def main(reference: Path, mnist: str = "", fashion: str = "", model: list[str] = MODELS):
    """REFERENCE holds models/. MNIST and FASHION are paths as in params.yaml."""
    reference = reference.resolve()
    for name in model:
        train, test = load("fashion", fashion) if name.startswith("f") else load("mnist", mnist)
        with inside(f"distxplore-{name}"):
            place(ROOT / SPEC, SPEC)
            place(reference / f"models/{name}_distxplore.h5", "models/classifier.h5")
            save("data/train.npz", *train)
            save("data/test.npz", *test)
            print(name)
            show(run(SPEC, "--no-dvc"))


if __name__ == "__main__":
    typer.run(main)
