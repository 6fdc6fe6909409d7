"""`dntest.compare` with the default gates, beside scikit-learn's report and log loss for both models."""

import time
import warnings

import numpy as np
import typer
from scipy.special import softmax
from sklearn.metrics import classification_report, log_loss

from dntest import compare


def probabilities(labels, classes, shared, seed):
    """A model that is about 80% right, and shares most of its errors with the others."""
    logits = shared + 0.4 * np.random.default_rng(seed).standard_normal(shared.shape, dtype=np.float32)
    logits[np.arange(len(labels)), labels] += 1.7 * np.log10(classes) - 0.7
    return softmax(3 * logits, axis=1)


def main(cases: int = 50_000, classes: int = 1000, repeats: int = 3):
    labels = np.arange(cases) % classes
    shared = np.random.default_rng(0).standard_normal((cases, classes), dtype=np.float32)
    tested, baseline = (probabilities(labels, classes, shared, seed) for seed in (1, 2))

    def scikit_learn():
        for scores in (tested, baseline):
            classification_report(labels, scores.argmax(axis=1))
            log_loss(labels, scores)

    warnings.filterwarnings("ignore", "The y_p.* values do not sum to one")
    contestants = {"dntest.compare": lambda: compare(tested, baseline, labels).verdict, "scikit-learn": scikit_learn}
    seconds = {name: [] for name in contestants}
    for _ in range(repeats):
        for name, contestant in contestants.items():
            started = time.perf_counter()
            contestant()
            seconds[name].append(time.perf_counter() - started)
    for name, own in seconds.items():
        print(
            f"{name}: median {np.median(own):.1f} s, from {min(own):.1f} to {max(own):.1f}, on {cases:,} x {classes:,}"
        )


if __name__ == "__main__":
    typer.run(main)
