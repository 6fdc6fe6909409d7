"""What the default gates say of other people's real retrains: ten seeds of BERT."""

from itertools import permutations
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from scipy.optimize import brentq

import dntest

PLANTED = 0.03
ONE_POINT = {"clean": {"max_drop": 0.01, "per_class": True}}


def with_loss(logits, labels, seed):
    """Add as much noise to the logits as costs three points."""
    noise, accuracy = np.random.default_rng(seed).normal(size=logits.shape), (logits.argmax(axis=1) == labels).mean()
    scale = brentq(lambda scale: ((logits + scale * noise).argmax(axis=1) == labels).mean() - accuracy + PLANTED, 0, 20)
    return logits + scale * noise


def bert(data):
    arrays = dict(np.load(data / "bert_seeds.npz"))
    mnli, hans = (arrays[f"{name}_logits"].astype(float) for name in ("mnli", "hans"))
    labels = {name: arrays[f"{name}_labels"].astype(int) for name in ("mnli", "hans")}
    # HANS has two classes: entailment, and the likelier of the other two.
    hans = np.stack([hans[..., 1], hans[..., ::2].max(axis=-1)], axis=-1)
    subcases = pd.DataFrame({"subcase": [f"subcase {row // 1000}" for row in range(hans.shape[1])]})
    damaged = [with_loss(logits, labels["mnli"], seed) for seed, logits in enumerate(mnli)]
    for name, tested, baseline, own, options in (
        ("HANS", hans, hans, labels["hans"], {}),
        ("HANS, with its subcases as metadata", hans, hans, labels["hans"], {"metadata": subcases}),
        ("HANS, with a limit of one point", hans, hans, labels["hans"], {"gates": ONE_POINT}),
        ("MNLI", mnli, mnli, labels["mnli"], {}),
        ("MNLI, 3 points lost", damaged, mnli, labels["mnli"], {}),
    ):
        for new, old in permutations(range(len(mnli)), 2):
            result = dntest.compare(tested[new], baseline[old], own, **options)
            yield {"data": name, result.verdict: 1, "point value fails": result.gates["clean"].drop > 0.01}


def main(data: Annotated[Path, typer.Argument(help="The folder with bert_seeds.npz.")]):
    print(pd.DataFrame(bert(data)).groupby("data").sum().astype(int).to_string())


if __name__ == "__main__":
    typer.run(main)
