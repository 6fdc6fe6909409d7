"""How many labels decide a limit of one point on other people's predictions, and how often the decision is wrong."""

from dataclasses import replace
from itertools import combinations, pairwise, permutations
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from scipy.special import softmax

from benchmarks.verdicts.meter import meter
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.few_labels.sequential import SequentialTest
from dntest.evaluation.gate_config import ALPHA, Gate
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.suite_results import SuiteResults

LIMIT, ORDERS = 0.01, 10


def histories(data):
    """Yield each set's name, labels, pairs of models, and every model's predictions and confidences."""
    bert, imagenet = (np.load(data / f"{name}.npz") for name in ("bert_seeds", "imagenet_top1"))
    scores = softmax(bert["mnli_logits"].astype(float), axis=2)
    yield "BERT seeds, MNLI", bert["mnli_labels"], permutations(range(10), 2), scores.argmax(axis=2), scores.max(axis=2)
    scores, _, labels, _ = meter(data)
    yield "Meter releases", labels, pairwise(range(41)), scores.argmax(axis=2), scores.max(axis=2)
    pairs = [pair[:: 1 - 2 * (sum(pair) % 2)] for pair in combinations(range(14), 2)]
    yield "ImageNet models", imagenet["labels"], pairs, imagenet["prediction"], imagenet["confidence"]


def disagreements(labels, predictions, confidences, key):
    """The first of each pair is the baseline's."""
    ids = np.arange(len(labels)).astype(str)
    table = pd.DataFrame({"case": ids, "label": labels, "baseline_prediction": predictions[0]})
    baseline, tested = (
        SuiteResults(table.assign(prediction=own, confidence=sure), np.ones(len(ids), bool), METRICS)
        for own, sure in zip(predictions, confidences, strict=True)
    )
    return Disagreements.of(Gate(max_drop=LIMIT), tested, baseline, None, key)


def first_decision(test):
    """Return what a user sees who looks after each label and stops at the first verdict, and after how many."""
    stops = {}
    for (name, side), unknown in zip(
        test.sides(test.values).items(), test.sides(test.values * np.nan).values(), strict=True
    ):
        is_certain = np.cumsum(np.append(unknown.values.sum(), side.values - unknown.values)) > side.limit
        if (decided := is_certain | (np.append(0, side.fortune()) >= -np.log(test.risk))).any():
            stops[name] = decided.argmax()
    return min(stops.items(), key=lambda stop: stop[1])


def main(data: Annotated[Path, typer.Argument(help="The folder with the three sets of predictions.")]):
    rng, trials = np.random.default_rng(0), []
    for name, labels, pairs, predictions, confidences in histories(data):
        for pair in map(list, pairs):
            losses = (predictions[pair] == labels).T @ [1, -1] / len(labels)
            for order in range(ORDERS):
                found = disagreements(labels, predictions[pair], confidences[pair].astype(float), order)
                test, reach = found.test, np.full(len(labels), 1 / len(labels))
                at_random = SequentialTest(-reach, reach, 0 * reach, rng.permutation(losses), test.limits, ALPHA)
                decision, count = first_decision(test)
                unlabelled = replace(test, values=test.values * np.nan)
                trials.append(
                    {
                        "data": name,
                        "disagreement": found.disagreeing / len(labels),
                        "labels": count,
                        "without confidences": first_decision(replace(test, guess=0 * test.guess))[1],
                        "random labels": first_decision(at_random)[1],
                        "forecast": 0 if unlabelled.decision else unlabelled.forecast(np.ones(len(test.low), bool)),
                        "wrong": decision != test.certain,
                    }
                )
    by_data = pd.DataFrame(trials).groupby("data", sort=False)
    print(by_data.median().assign(wrong=by_data["wrong"].mean(), trials=by_data.size()).round(4).to_string())


if __name__ == "__main__":
    typer.run(main)
