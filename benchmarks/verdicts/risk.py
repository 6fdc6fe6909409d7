"""How often each metric's 95% bounds miss the true drop, in a simulation where the truth is known.

Two models see the same cases. Each one's logits are a signal for the label, plus noise that the models share, plus
noise of its own. In a group, the label and most of both kinds of noise are the same for all members.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import typer
from scipy.special import ndtri

from dntest.evaluation.intervals import paired_difference
from dntest.evaluation.metrics import METRICS
from dntest.tasks import Classification
from dntest.tasks.metrics import mean

ALPHA = 0.05
POPULATION = 400_000
SIGNALS = {"tested": 2.2, "baseline": 2.5}


class Setting(NamedTuple):
    classes: int
    groups: int
    largest_group: int = 1
    positives: int | None = None
    """How many of the groups have class 1. By default the classes are equally likely."""

    @property
    def task(self):
        positive = None if self.positives is None else "1"
        return Classification(positive=positive).for_model([str(one) for one in range(self.classes)])

    @property
    def metrics(self):
        plain = {name: METRICS[name] for name in ("accuracy", "agreement", "negative_flip_rate")}
        return plain | dict(self.task.define_metrics())


SETTINGS = {
    "500 cases": Setting(8, 500),
    "60 groups": Setting(8, 60, largest_group=15),
    "20 positives": Setting(2, 400, positives=20),
    "20 positive groups": Setting(2, 150, largest_group=7, positives=20),
}


def draw(setting, random, scale=1):
    """Return each model's outputs, the labels, and the groups."""
    count = setting.groups * scale
    of_group = random.integers(setting.classes, size=count)
    of_group = of_group if setting.positives is None else (np.arange(count) < setting.positives * scale).astype(int)
    groups = np.repeat(np.arange(count), random.integers(1, setting.largest_group + 1, size=count))

    def noise():
        shared, own = random.normal(size=(count, setting.classes)), random.normal(size=(len(groups), setting.classes))
        return 0.8 * shared[groups] + 0.6 * own

    labels, common = of_group[groups], 0.85 * noise()
    prior = np.log(np.bincount(of_group, minlength=setting.classes).clip(1) / count) * (setting.positives is not None)
    # The baseline is about calibrated, which is the hardest case for ECE.
    outputs = {
        role: SIGNALS["baseline"] * (signal * np.eye(setting.classes)[labels] + common + 0.527 * noise()) + prior
        for role, signal in SIGNALS.items()
    }
    return outputs, labels, groups


def statistics(setting, name, outputs, labels, groups):
    """Return the tested model's and the baseline's statistics, and the groups, as a gate would pair them."""
    metric, answers = setting.metrics[name], {role: one.argmax(axis=1) for role, one in outputs.items()}
    plain = {
        "accuracy": lambda role: answers[role] == labels,
        "agreement": lambda role: answers[role] == answers["baseline"],
        "negative_flip_rate": lambda role: (answers[role] != labels) & (answers["baseline"] == labels),
    }
    rows = labels == metric.label if metric.label is not None and metric.reduce is mean else slice(None)
    found = (
        plain[name](role)[:, None] if name in plain else metric.statistics(outputs[role], labels) for role in SIGNALS
    )
    return *(one[rows].astype(float) for one in found), groups[rows]


def misses(setting, name, trials):
    """Return the fractions of the trials in which the lower and the upper bound miss, and a plain bootstrap's do."""
    metric, random = setting.metrics[name], np.random.default_rng(0)
    tested, baseline, _ = statistics(
        setting, name, *draw(setting, random, POPULATION // setting.groups // setting.largest_group)
    )
    truth, missed = metric.signed_value(baseline) - metric.signed_value(tested), []
    for _ in range(trials):
        tested, baseline, groups = statistics(setting, name, *draw(setting, random))
        drop = paired_difference(metric, tested, baseline, groups)
        low, high = drop.bounds(ALPHA)
        resamples = random.integers(len(groups), size=(100, len(groups)))
        error = np.nanstd(
            [metric.signed_value(baseline[rows]) - metric.signed_value(tested[rows]) for rows in resamples]
        )
        naive = np.array([1, -1]) * (drop.observed - truth) > ndtri(1 - ALPHA) * error
        missed.append([low > truth, high < truth, *naive])
    return np.mean(missed, axis=0)


def main(trials: int = 200):
    rows = {}
    for title, setting in SETTINGS.items():
        for name in setting.metrics:
            low, high, *naive = 100 * misses(setting, name, trials)
            rows[name, title] = f"{max(low, high):.1f} ({max(naive):.0f})"
            print(title, name, f"{low:.1f} {high:.1f}", rows[name, title], flush=True)
    print("Percent of misses of the worse bound (and of a bootstrap's standard error that ignores groups):")
    print(pd.Series(rows).unstack(sort=False).to_string())


if __name__ == "__main__":
    typer.run(main)
