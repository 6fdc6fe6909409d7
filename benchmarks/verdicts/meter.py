"""A replay of the 41 releases of a meter reader: for each, whether it is better, an unlucky seed or worse, and why."""

import tempfile
import zipfile
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import dntest
from dntest.evaluation.gate_config import ALPHA
from dntest.evaluation.intervals import paired_difference
from dntest.evaluation.metrics import METRICS

DRAWS = 100


def meter(data):
    test = dict(np.load(data / "meter_history/test.npz"))
    kept = test["nearest_train_correlation"] <= 0.98
    releases = np.load(data / "meter_history/test_probabilities.npz")["probabilities"][:, kept].astype(float)
    return releases, test["images"][kept], test["labels"][kept].astype(int), test["source"][kept]


def training_sets(data):
    images = np.load(data / "meter_history/train_images.npz")["images"]
    rows = pd.read_parquet(data / "meter_history/train_manifest.parquet").groupby("version")
    return [(images[own["image"]], own["label"].to_numpy()) for _, own in rows]


def updates(data, models):
    """Every release was shipped, so each is the next one's baseline, whatever its verdict."""
    (releases, images, labels, sources), train, history = meter(data), training_sets(data), []
    for number, (old, new) in enumerate(pairwise(releases), start=1):
        options = {"inputs": images, "embeddings": new, "group_by": sources, "classes": range(11)}
        sets = {"train": train[number], "baseline_train": train[number - 1]}
        alone = dntest.compare(new, old, labels, **options)
        result = dntest.compare(new, models / f"{number - 1:02}.tflite", labels, history=history, **options, **sets)
        found = result.record.causes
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
            **found.training_data.model_dump(include={"added", "removed", "relabelled", "saved_again"}),
            "retrained": "model:retrained" not in result.record.checks,
            "cause": "; ".join(cause.name for cause in found.causes if cause.confirmed),
            "audit": "; ".join(f"{batch.finding}: {batch.name}" for batch in found.audit or ()),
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


def main(data: Annotated[Path, typer.Argument(help="The folder that holds meter_history.")]):
    with tempfile.TemporaryDirectory() as models:
        zipfile.ZipFile(data / "meter_history/models.zip").extractall(models)
        table = pd.DataFrame(updates(data, Path(models)))
    releases, _, labels, sources = meter(data)
    print(table.round(3).to_string(index=False))
    print(pd.crosstab(table["the pair alone"], table["with its history"]), table["max_drop"].describe(), sep="\n")
    print("The first release after the best:", dntest.compare(releases[0], releases[37], labels, group_by=sources))
    print(pd.DataFrame(misses(releases, labels, sources)).groupby(["drawn from", "claim"]).mean().mul(100).round(1))


if __name__ == "__main__":
    typer.run(main)
