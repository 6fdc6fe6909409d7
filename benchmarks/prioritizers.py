"""`dissent` against the 13 strategies of Demir et al., on test data that played no part in choosing it.

Its form was chosen on the last 10,000 training images of MNIST and Fashion-MNIST, with other models, and on
CIFAR-10's test images from the 2,500th on. No filter runs, so every generated case counts.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from ruamel.yaml import YAML

from benchmarks.projects import ROOT, inside, lenet, run, save
from example.prepare import load

SEEDS = (1, 2, 3)
POOLS = {"clean": "test", "transformed": "transformed", "attacked": "attacked"}
CIFAR = {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]}


def spec(seed, model, epsilon, count, trained):
    study = YAML(typ="safe").load(ROOT / "specs/studies/demir.yaml")
    transforms = {
        "rotated": {"method": "rotation", "degrees": 30},
        "shifted": {"method": "translation", "amount": 0.15},
        "blurred": {"method": "blur"},
        "brightened": {"method": "brightness", "amount": 0.3},
    }
    attacks = {
        "fgsm": {"method": "fgsm", "epsilon": epsilon},
        "pgd": {"method": "pgd", "epsilon": epsilon, "steps": 10},
        "nearest": {"method": "carlini_wagner", "steps": 40, "searches": 1, "constant": 5},
    }
    attacks["nearest"]["learning_rate"] = 0.1 if trained else 0.01
    generators = {name: one | {"count": count} for name, one in transforms.items()}
    generators |= {name: one | {"count": count // 2} for name, one in attacks.items()}
    return {
        "version": 1,
        "seed": seed,
        "model": model,
        "data": {"train": "train.npz", "test": "test.npz"},
        "generators": generators | {"originals": {"method": "original", "count": count}},
        "groups": {"transformed": [*transforms], "attacked": [*attacks, "originals"]},
        "uncertainty": study["uncertainty"] if trained else {},
        "prioritizers": {name: one for name, one in study["prioritizers"].items() if trained or "using" not in one},
    }


def measure(name, splits, epsilon, count, published=None):
    """APFD by seed, strategy and pool. A seed that has run is not run again."""
    for seed in SEEDS:
        with inside(f"prioritizers/{name}"):
            if not (stored := Path(f"results/seed{seed}/metrics.json")).exists():
                save("train.npz", *splits[0])
                save("test.npz", *splits[1])
                if published is None:
                    lenet(splits[0], seed).save("model.keras")
                model = published or {"path": "model.keras", "pixels": "0-1"}
                Path(f"seed{seed}.yaml").write_text(json.dumps(spec(seed, model, epsilon, count, not published)))
                run(f"seed{seed}.yaml", "--no-dvc")
            found = json.loads(stored.read_text())["prioritizers"]
        for column, pool in POOLS.items():
            scores = {strategy: pools[pool]["apfd"] for strategy, pools in found.items()}
            for strategy, apfd in (scores | {"ceiling": found["random"][pool]["ceiling"]}).items():
                yield {"data": name, "seed": seed, "pool": column, "strategy": strategy, "apfd": apfd}


def main(mnist: str = "", fashion: str = "", cifar: Path | None = None, resnet: Path | None = None):
    """MNIST and FASHION are paths as in params.yaml. CIFAR is a Keras .npz file, and RESNET a model trained on it."""
    rows = [
        *measure("mnist", load("mnist", mnist), epsilon=0.1, count=1000),
        *measure("fashion", load("fashion", fashion), epsilon=8 / 255, count=1000),
    ]
    if cifar and resnet:
        arrays = np.load(cifar)
        splits = (arrays["x_train"], arrays["y_train"]), (arrays["x_test"][:2500], arrays["y_test"][:2500])
        rows += measure("cifar10", splits, 2 / 255, 300, {"path": str(resnet.resolve()), "pixels": CIFAR})

    table = pd.DataFrame(rows).pivot_table("apfd", "strategy", ["data", "pool", "seed"], sort=False)
    print(table.T.groupby(["data", "pool"], sort=False).mean().T.round(3).to_string())
    ours = [name for name in table.index if name.startswith("dissent")]
    leads = table.loc[ours] - table.drop([*ours, "random", "ceiling"]).max()
    print("\nThe lead over the best of the paper's strategies, seed by seed:")
    print(leads.T.unstack("seed", sort=False).round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
