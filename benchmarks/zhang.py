"""Zhang et al. on MNIST with a LeNet-5: run specs/studies/zhang.yaml in build/zhang, and print its tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.projects import inside, run, save, set_up_mnist_study
from dntest.evaluation.filter_agreement import agreement, auroc
from example.prepare import load

SPEC = "specs/studies/zhang.yaml"
RESAMPLES = 2000


def against_people(cases, verdicts, filters):
    """`verdicts` holds 1 for valid, 0 for invalid, and -1 where the two assessors disagreed."""
    marked = cases.assign(valid=verdicts == 1)[verdicts >= 0]
    table, invalid = pd.DataFrame(agreement(marked, filters)).T, ~marked["valid"].to_numpy()
    random = np.random.default_rng(0)
    sides = np.flatnonzero(invalid), np.flatnonzero(~invalid)
    draws = [np.concatenate([random.choice(side, len(side)) for side in sides]) for _ in range(RESAMPLES)]
    for name in filters:
        scores = marked[f"filter.{name}.score"].to_numpy()
        areas = [auroc(scores[rows], invalid[rows]) for rows in draws]
        table.loc[name, ["low", "high"]] = np.quantile(areas, [0.025, 0.975])
    return table.round(3)


def main(mnist: str = "", fashion: str = "", validity: Path | None = None):
    """MNIST and FASHION are paths as in params.yaml. VALIDITY is an .npz file with `x_mnist` and `human_mnist`."""
    digits, clothes, judged = load("mnist", mnist), load("fashion", fashion), validity and np.load(validity)
    with inside("zhang"):
        set_up_mnist_study(SPEC, *digits, clothes[0][0])
        if judged:
            save("data/judged.npz", np.clip(judged["x_mnist"], 0, 1))
            with Path(SPEC).open("a") as spec:
                spec.write("  judged: {method: collected, path: data/judged.npz}\n")
        metrics = run(SPEC, "--no-dvc")
        cases = pd.read_parquet("results/zhang/cases.parquet")

    filters = list(metrics["filters"])
    made = cases[cases["distance"].notna()].groupby("suite", sort=False)
    kept = (100 * made[[f"filter.{name}.kept" for name in filters]].mean()).round().set_axis(filters, axis=1)
    print(kept.assign(cases=made.size(), sources=made["source"].nunique()).to_string())
    if judged:
        print(against_people(cases[cases["suite"] == "judged"], judged["human_mnist"], filters).to_string())


if __name__ == "__main__":
    typer.run(main)
