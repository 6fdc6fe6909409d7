from itertools import islice

import numpy as np
import pandas as pd
import pytest

from dntest.evaluation.label_sampling import choose, estimate_accuracy


def simulate(random, rate, budgets, size=1500, skipped=0.0, retrained=False):
    """Label a new population over several sheets. Returns the estimates, and the true accuracy."""
    errors = random.random(size) < rate
    cases = pd.DataFrame({"case": random.integers(2**62, size=size).astype(str), "pick": None})
    scores, labelled = 1.5 * errors + random.normal(size=size), np.zeros(size, dtype=bool)
    for budget in budgets:
        picks = list(islice(choose(cases["case"].tolist(), scores, labelled, 0.25), budget))
        rows, kinds = zip(*(pick for pick in picks if random.random() >= skipped), strict=True)
        labelled[list(rows)], cases.loc[list(rows), "pick"] = True, kinds
    if retrained:
        errors ^= random.random(size) < 0.05
        scores = 1.5 * errors + random.normal(size=size)
    cases["error"] = pd.Series(errors, dtype="boolean").where(labelled)
    return estimate_accuracy(cases, [scores]), 1 - errors.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"rate": 0.1, "budgets": [400]}, 0.985),
        ({"rate": 0.3, "budgets": [100, 100, 100]}, 0.985),
        ({"rate": 0.2, "budgets": [300], "retrained": True}, 0.985),
        ({"rate": 0.03, "budgets": [200]}, 1),
        ({"rate": 0.2, "budgets": [300], "skipped": 0.05}, 1),
    ],
    ids=["one sheet", "three sheets", "another model", "few errors", "rows left empty"],
)
def test_the_estimate_is_unbiased_and_its_interval_covers(settings, most):
    random = np.random.default_rng(0)
    runs = pd.DataFrame(found | {"truth": truth} for found, truth in (simulate(random, **settings) for _ in range(400)))
    coverage, miss = runs["truth"].between(runs["low"], runs["high"]).mean(), runs["accuracy"] - runs["truth"]
    print(f"coverage {coverage:.3f}, bias {miss.mean():+.4f}")
    assert 0.93 <= coverage <= most
    assert abs(miss.mean()) < 3 * miss.sem()
    assert runs["ranked_hit_rate"].mean() > 1.5 * runs["random_hit_rate"].mean()


def test_labelling_everything_leaves_no_doubt():
    found, truth = simulate(np.random.default_rng(0), 0.2, [60], size=50)
    assert found["low"] == found["high"] == pytest.approx(truth)


def test_ranked_picks_alone_give_no_estimate():
    found, _ = simulate(np.random.default_rng(0), 0.2, [3])
    assert found["ranked_picks"] == 3 and "accuracy" not in found
