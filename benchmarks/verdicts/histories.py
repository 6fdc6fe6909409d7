"""What the default gates say of other people's real retrains: ten seeds of BERT, and 41 releases of a meter reader."""

from itertools import pairwise, permutations
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from scipy.optimize import brentq

import dntest
from dntest.evaluation.gate_config import ALPHA
from dntest.evaluation.intervals import paired_difference
from dntest.evaluation.metrics import METRICS

PLANTED, DRAWS = 0.03, 100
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


def meter(data):
    test = dict(np.load(data / "meter_history/test.npz"))
    kept = test["nearest_train_correlation"] <= 0.98
    releases = np.load(data / "meter_history/test_probabilities.npz")["probabilities"][:, kept].astype(float)
    return releases, test["images"][kept], test["labels"][kept].astype(int), test["source"][kept]


def updates(releases, images, labels, sources):
    """Every release was shipped, so each is the next one's baseline, whatever its verdict."""
    history = []
    for number, (old, new) in enumerate(pairwise(releases), start=1):
        options = {"inputs": images, "embeddings": new, "group_by": sources}
        alone, result = (dntest.compare(new, old, labels, history=past, **options) for past in ((), history))
        history.append(result)
        gate, conditions = result.gates["clean"], [one for gate in result.gates.values() for one in gate.conditions]
        is_unlucky = any(condition.is_unlucky_seed for condition in conditions)
        word = (
            "unlucky seed"
            if is_unlucky and gate.change != "better"
            else "better"
            if gate.change == "better"
            else "pass"
        )
        yield {
            "release": number,
            "before": gate.baseline,
            "after": gate.value,
            "max_drop": gate.limits["max_drop"],
            "the pair alone": alone.verdict,
            "with its history": word if result.verdict == "pass" else result.verdict,
            "by": " ".join(sorted({one.kind for one in conditions if one.verdict == result.verdict != "pass"})),
        }


def misses(releases, labels, sources):
    """Draw test sets from each update's outcomes, and count how often a bound misses the drop on all of them."""
    rng, right = np.random.default_rng(0), 1.0 * (releases.argmax(axis=2) == labels)
    members = [np.flatnonzero(sources == source) for source in np.unique(sources)]
    for old, new in pairwise(right):
        for _ in range(DRAWS):
            within = [rng.choice(rows, len(rows)) for rows in members]
            across = [members[index] for index in rng.integers(len(members), size=len(members))]
            for drawn, parts in (("these groups", within), ("new groups", across)):
                rows, groups = np.concatenate(parts), np.repeat(np.arange(len(parts)), [*map(len, parts)])
                for claim, units in (("these", np.arange(len(rows))), ("new", groups)):
                    drop = paired_difference(METRICS["accuracy"], new[rows, None], old[rows, None], units)
                    low, high = drop.bounds(ALPHA)
                    truth = (old - new).mean()
                    yield {"drawn from": drawn, "claim": claim, "lower": low > truth, "upper": high < truth}


def main(data: Annotated[Path, typer.Argument(help="The folder with bert_seeds.npz and meter_history.")]):
    print(pd.DataFrame(bert(data)).groupby("data").sum().astype(int).to_string())
    releases, images, labels, sources = meter(data)
    table = pd.DataFrame(updates(releases, images, labels, sources))
    print(table.round(3).to_string(index=False))
    print(pd.crosstab(table["the pair alone"], table["with its history"]), table["max_drop"].describe(), sep="\n")
    print("The first release after the best:", dntest.compare(releases[0], releases[37], labels, group_by=sources))
    print(pd.DataFrame(misses(releases, labels, sources)).groupby(["drawn from", "claim"]).mean().mul(100).round(1))


if __name__ == "__main__":
    typer.run(main)
