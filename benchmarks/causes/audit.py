"""How often the audit flags a batch of new rows: honest ones, shifted ones among them, and ones with wrong labels."""

import argparse
from functools import cache

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, rotate

from benchmarks.causes.causes import namer, read, search, signatures
from benchmarks.causes.weeks import BASELINES, DEVELOPMENT, JUDGED
from dntest.evaluation.causes.search import Reading, TrainingSet
from dntest.evaluation.causes.training_rows import TrainingRows

SIZES = (300, 1000)
IMAGE_SHIFTS = {
    "darker": lambda x, rng: x * rng.uniform(0.3, 0.7),
    "hazy": lambda x, rng: 200 + (x - 200.0) * rng.uniform(0.4, 0.8),
    "noisy": lambda x, rng: x + rng.normal(0, rng.uniform(10, 40), x.shape),
    "blurred": lambda x, rng: gaussian_filter(x, rng.uniform(0.8, 1.6), axes=(1, 2)),
    "turned": lambda x, rng: rotate(x, rng.uniform(10, 30), (1, 2), reshape=False, order=1, mode="nearest"),
}
TEXT_SHIFTS = {
    "shorter": lambda words, rng: words[: max(3, len(words) // 4)],
    "misspelt": lambda words, rng: [word + "x" * (rng.random() < 0.5) for word in words],
    "with a footer": lambda words, rng: [
        *words[:30],
        *["read", "more", "about", "the", "best", "games", "and", "prices", "of", "the", "week"],
    ],
}
SWAPPED = ("a quarter swapped", "a quarter swapped, shifted")
WRONG = (*SWAPPED, "a quarter at random")


def batch(study, kind, number):
    """Return the inputs and the labels of one batch of rows that the baseline has not seen."""
    rng, (inputs, truth) = np.random.default_rng([number, len(kind)]), study.splits[0]
    rows, shifts = (
        rng.permutation(np.flatnonzero(study.old_labels < 0)),
        TEXT_SHIFTS if study.has_texts else IMAGE_SHIFTS,
    )
    if kind == "one class":
        rows = rows[truth[rows] == truth[rows[0]]]
    if kind == "the baseline's errors":
        rows = rows[read(study, number, inputs[rows]).outputs.argmax(axis=1) != truth[rows]]
    rows = rows[: SIZES[number // BASELINES % 2]]
    inputs, labels = inputs[rows], truth[rows].copy()
    if shift := shifts.get(rng.choice([*shifts]) if kind.endswith("shifted") else kind):
        texts = (
            np.array([" ".join(shift(text.split(), rng)) for text in inputs], dtype=object) if study.has_texts else None
        )
        inputs = texts if study.has_texts else shift(inputs, rng).clip(0, 255).astype(np.uint8)
    if kind in SWAPPED:  # Classes are paired off, and whole pairs are swapped until a quarter of the rows are.
        order = rng.permutation(study.classes)
        partner = order[np.argsort(order) ^ 1]
        wrong = np.argsort(np.argsort(order)[labels] // 2, kind="stable")[: len(rows) // 4]
        labels[wrong] = partner[labels[wrong]]
    elif kind in WRONG:
        labels[: len(rows) // 4] = (labels + rng.integers(1, study.classes, len(rows)))[
            : len(rows) // 4
        ] % study.classes
    return inputs, labels


@cache
def _without_a_drop(study, number):
    return search(study, number, read(study, number, study.splits[1][0]).outputs)


def audited(study, kind, number):
    """Return whether the audit finds wrong labels, and whether a trivial rule does: ten points more errors."""
    (inputs, labels), finder = batch(study, kind, number), _without_a_drop(study, number % BASELINES)
    (outputs, features), signed, test = read(study, number, inputs), signatures(study, inputs), finder.test
    names = np.arange(len(labels))
    table = pd.DataFrame({"id": names, "label": [f"c{label}" for label in labels], "file": names}).astype("string")
    new = TrainingSet(table, labels, lambda rows: Reading(outputs[rows], features[rows]), signed.__getitem__)
    old = TrainingRows(table[:0], signed[:0], np.empty((0, 5), np.uint32))
    excess = (outputs.argmax(axis=1) != labels).mean() - (test.baseline.argmax(axis=1) != test.targets).mean()
    return bool(finder.run(old, new, namer(new)).causes.wrong_labels), excess > 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="Use the data on which the constants were chosen.")
    parser.add_argument("--batches", type=int, default=12, help="How many of each kind.")
    arguments, table = parser.parse_args(), {}
    for study in DEVELOPMENT if arguments.development else JUDGED:
        shifts = TEXT_SHIFTS if study.has_texts else IMAGE_SHIFTS
        for kind in ("honest", "one class", "the baseline's errors", *shifts, *WRONG):
            ours, trivial = np.sum([audited(study, kind, number) for number in range(arguments.batches)], axis=0)
            table.setdefault(kind, {})[study.name] = f"{ours} ({trivial})"
    print(f"Flagged of {arguments.batches}, and in brackets by the trivial rule")
    print(pd.DataFrame(table).T.fillna("").to_string())


if __name__ == "__main__":
    main()
