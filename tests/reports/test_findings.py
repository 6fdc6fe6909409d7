"""The sentences that lead the terminal, the comment and the report."""

import numpy as np

from dntest.evaluation.verdict_records import GateResult, Verdict
from dntest.reports import tables
from tests.support import SPEC


def test_a_drop_that_may_be_the_seed_says_so_first_and_names_the_next_step(sandbox, test):
    """Class 7 loses cases to all the others, as it would under a new seed."""
    weights = np.load("linear.npy")
    np.save("old.npy", weights)
    weights[:, 7] *= 0.75
    np.save("linear.npy", weights)
    np.savez("test.npz", x=test.x, y=test.y)
    sandbox.spec(baseline={"path": "old.npy"}, gates={"clean": {"max_drop": 0.2, "class_max_drop": 0.01}})
    text = " ".join(sandbox.dntest("run", SPEC).text.split())
    assert "not a DVC project" in text
    assert "INCONCLUSIVE: the model is worse, and that may be a regression or an unlucky seed" in text
    assert "accuracy of class 7 worsened" in text and f"`dntest calibrate {SPEC}`" in text


def test_limits_keep_their_digits():
    def limits(metric, in_percent, **given):
        gate = GateResult(verdict="pass", reason="", suite="test", metric=metric, is_fraction=in_percent, limits=given)
        verdict = Verdict(verdict="pass", gates={"a": gate}, checks={}, inputs={}, metrics="", dntest="")
        return tables.gates(verdict).rows[0]["Limits"]

    assert limits("mae", False, max_drop=0.005) == "drop 0.005"
    assert limits("accuracy", True, min=0.9, max_drop=0.005) == "at least 90%, drop 0.50 points"
