"""How often gates at `max_drop: 0.01` fail a harmless retrain, and how often they catch a damaged one.

Each comparison has two gates, overall and for each class: accuracy on the test split, and robustness to shifts.
"""

from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.retrains import FAULTS, GRADED, SEEDS, errors
from dntest.evaluation.gate_config import METRICS, Gate
from dntest.evaluation.gates import evaluate_gate
from dntest.evaluation.metrics import SuiteResults
from dntest.evaluation.verdict import worst
from dntest.reports.style import BLUE, GREEN, GREY, VERMILION, figure

MAX_DROP = 0.01
GATES = {
    "test": Gate(max_drop=MAX_DROP, per_class=True),
    "shifted": Gate(suite="shifted", metric="robustness", max_drop=MAX_DROP, per_class=True),
}
CLASSES = list("0123456789")
RULES = {"point value": VERMILION, "interval": BLUE, "interval and peers": GREEN}
BINS = [-1, 0.5, 1, 1.5, 2, 3, 100]
"""Of the true drop, in points."""


def outcomes(labels, wrong):
    sources = pd.DataFrame({"source": range(len(labels)), "label": labels, "error": wrong["test"]})
    kept = np.ones(len(labels), dtype=bool)
    return {
        "test": SuiteResults(sources, kept, METRICS),
        "shifted": SuiteResults(
            sources.assign(error=wrong["shifted"]), kept, METRICS, sources.assign(zero_gradient=False)
        ),
    }


def by_point_value(gate, tested, baseline):
    new, old = tested.statistics(gate.metric), baseline.statistics(gate.metric)
    drops = pd.Series((old.values - new.values)[:, 0])
    return "fail" if max(drops.mean(), drops.groupby(new.labels).mean().max()) > MAX_DROP else "pass"


def comparisons(name, path):
    """Each seed-only retrain is the baseline in turn, and the others, bar the tested one, are its peers."""
    labels, wrong = errors(name, path)
    runs = {recipe: outcomes(labels, found) for recipe, found in wrong.items()}
    for tested, baseline in [*permutations(SEEDS, 2), *product([*FAULTS, *GRADED], SEEDS)]:
        row = {
            "data": name,
            "group": "seed only" if tested in SEEDS else "faults" if tested in FAULTS else "graded",
            "kind": tested.kind,
            "drop": 100 * (wrong[tested]["held_out"].mean() - wrong[baseline]["held_out"].mean()),
        }
        verdicts = {rule: [] for rule in RULES}
        for suite, gate in GATES.items():
            pair = runs[tested][suite], runs[baseline][suite]
            peers = [runs[peer][suite] for peer in SEEDS if peer not in (tested, baseline)]
            verdicts["point value"].append(by_point_value(gate, *pair))
            verdicts["interval"].append(evaluate_gate(gate, *pair, [], CLASSES).verdict)
            verdicts["interval and peers"].append(evaluate_gate(gate, *pair, peers, CLASSES).verdict)
        yield from (row | {"rule": rule, "verdict": worst(found)} for rule, found in verdicts.items())


def plot(table, path):
    with figure(path, height=5.4, rows=2) as panels:
        for axes, (name, rows) in zip(panels, table.groupby("data", sort=False), strict=True):
            bins = pd.cut(rows["drop"].clip(lower=BINS[0] + 1e-9), BINS)
            failed = (rows["verdict"] == "fail").groupby([bins, rows["rule"]], observed=False)
            shares, sizes = failed.mean().unstack(), failed.size().unstack().iloc[:, 0]
            names = ["below 0.5", "0.5 to 1", "1 to 1.5", "1.5 to 2", "2 to 3", "above 3"]
            names = [f"{name}\nn = {size}" for name, size in zip(names, sizes, strict=True)]
            for (rule, colour), marker in zip(RULES.items(), "so^", strict=True):
                axes.plot(names, 100 * shares[rule], marker=marker, color=colour, label=rule)
            axes.axvline(1.5, color=GREY, linestyle="--", linewidth=1)
            axes.set(title=name, ylabel="comparisons that fail, %", ylim=(-4, 104))
        panels[0].legend(loc="lower right")
        panels[1].set_xlabel("true drop in clean accuracy, in points (the dashed line is max_drop)")


def main(mnist: str = "", fashion: str = "", picture: Path = Path("docs/detection.png")):
    """MNIST and FASHION are paths as in params.yaml. Without them, Keras downloads the data."""
    table = pd.DataFrame([*comparisons("mnist", mnist), *comparisons("fashion", fashion)])
    for keys in (["data", "group", "rule"], ["data", "kind", "rule"]):
        counts = pd.crosstab([table[key] for key in keys], table["verdict"])
        print(counts.assign(total=counts.sum(axis=1)).to_string(), end="\n\n")
    # A fault in one class is caught at any overall drop, so it would flatter the curve.
    plot(table[table["kind"].isin(["seed only", "less data", "a tenth of the data"])], picture)


if __name__ == "__main__":
    typer.run(main)
