"""A user who looks after every label, and stops at the first verdict, is seldom told the wrong one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from dntest.data.metadata import GROUP
from dntest.evaluation.few_labels.disagreements import Disagreements
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.suite_results import SuiteResults
from dntest.tasks import Classification

INPUTS, TRIALS = 2000, 400
METRIC = METRICS | dict(Classification(positive="1").for_model(["0", "1", "2"]).define_metrics())


def pool(random, losses=None):
    """Two models that differ on a fifth of the inputs. The baseline is right on the `losses` among those."""
    labels, rows = random.integers(3, size=INPUTS), np.arange(INPUTS)
    wrong = np.where(rows < 400, (labels + 1 + rows % 2) % 3, labels)
    losses = rows < 230 if losses is None else losses
    columns = {"baseline_prediction": np.where(losses, labels, wrong), "prediction": np.where(losses, wrong, labels)}
    return pd.DataFrame({"case": rows.astype(str), "label": labels, GROUP: rows // 20, **columns})


def found(table, gate, key, misleading=False):
    sure = np.random.default_rng(0).uniform(0.4, 1, (2, INPUTS))
    if misleading:  # Each model is sure just where it is wrong.
        sure = 0.5 + 0.49 * (table["label"].to_numpy() != table[["prediction", "baseline_prediction"]].to_numpy().T)
    tested, baseline = (SuiteResults(table.assign(confidence=own), np.ones(INPUTS, bool), METRIC) for own in sure)
    return Disagreements.of(gate, tested, baseline, None, key)


def drop(table, metric):
    before, now = (
        (table[name] == table["label"])[
            {"accuracy": table["label"] >= 0, "recall": table["label"] == 1}.get(metric, table[name] == 1)
        ].mean()
        for name in ("baseline_prediction", "prediction")
    )
    return before - now


def ever_decides(test, decision):
    """Whether a fortune wins at any look. The last labels make any sum certain, so that is no evidence."""
    return bool((test.sides(test.values)[decision].fortune() >= -np.log(test.risk)).any())


def are_few(count, trials=TRIALS):
    return count <= binom.ppf(0.99, trials, 0.05)


@pytest.mark.parametrize("metric", ["accuracy", "recall", "precision"])
def test_the_terms_add_up_to_the_metrics_drop(metric):
    table = pool(np.random.default_rng(0), np.arange(INPUTS) < 300)
    for excess, expected in ((1e-4, "pass"), (-1e-4, "fail")):
        assert found(table, Gate(metric=metric, max_drop=drop(table, metric) + excess), 0).test.certain == expected


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "recall", "precision"])
@pytest.mark.parametrize(
    "user", ["labels all", "misled by confidence", "skips losses", "skips gains", "has old labels"]
)
def test_at_the_limit_itself_each_wrong_decision_is_rare(metric, user):
    table, wrong = pool(np.random.default_rng(1), np.arange(INPUTS) < 260), {"pass": 0, "fail": 0}
    is_lost = (table["baseline_prediction"] == table["label"]) & (table["prediction"] != table["label"])
    hidden = {"skips losses": is_lost, "skips gains": ~is_lost}.get(user, is_lost & False) & (table.index % 8 == 0)
    for decision, excess in (("pass", -1e-6), ("fail", 1e-6)):
        gate = Gate(metric=metric, max_drop=drop(table, metric) + excess)
        for key in range(TRIALS // 2):
            test = found(table.assign(label=table["label"].mask(hidden)), gate, key, user.startswith("misled")).test
            if user == "has old labels":  # Another model's errors were labelled, and only then some of the picks.
                is_known = (test.values > 0) | (np.arange(len(test.values)) < key)
                test = replace(test, values=np.where(is_known, test.values, np.nan))
            wrong[decision] += ever_decides(test, decision)
    assert all(are_few(count, TRIALS // 2) for count in wrong.values()), wrong


@pytest.mark.slow
def test_a_claim_about_new_groups_holds_where_whole_groups_win_or_lose():
    random, wrong = np.random.default_rng(2), {"pass": 0, "fail": 0, "these inputs": 0}
    for key in range(TRIALS):
        table = pool(random, np.repeat(random.random(INPUTS // 20) < 0.6, 20))  # The true drop is 4 points.
        decision = found(table, Gate(max_drop=0.04, claim="new_groups"), key).test.decision
        wrong[decision or "pass"] += bool(decision)
        wrong["these inputs"] += found(table, Gate(max_drop=0.04), key).test.decision == "fail"
    assert are_few(wrong["pass"]) and are_few(wrong["fail"]) and not are_few(wrong["these inputs"])
