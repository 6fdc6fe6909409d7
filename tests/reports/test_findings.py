"""The sentences that lead the terminal, the comment and the report."""

import numpy as np

from dntest.evaluation.verdict import GateResult, Verdict
from dntest.reports import tables
from tests.support import SPEC


def test_a_pass_that_saw_a_large_drop_says_so_first(sandbox):
    """Half of a class of twenty is lost, which is too few cases to confirm."""
    weights = np.load("linear.npy")
    np.save("old.npy", weights)
    weights[:, 7] *= 0.5
    np.save("linear.npy", weights)
    sandbox.spec(baseline={"path": "old.npy"}, gates={"clean": {"max_drop": 0.2, "class_max_drop": 0.15}})
    text = " ".join(sandbox.dntest("run", SPEC).text.split())
    assert "not a DVC project" in text and sandbox.verdict["verdict"] == "pass"
    assert "PASS: every gate is met, but a drop that could not be confirmed needs a look" in text
    assert 'The gate "clean" passes, with a doubt: accuracy of class 7 worsened' in text


def test_limits_keep_their_digits():
    def limits(metric, in_percent, **given):
        gate = GateResult(verdict="pass", reason="", suite="test", metric=metric, is_fraction=in_percent, limits=given)
        verdict = Verdict(verdict="pass", gates={"a": gate}, checks={}, inputs={}, metrics="", dntest="")
        return tables.gates(verdict).rows[0]["Limits"]

    assert limits("mae", False, max_drop=0.005) == "drop 0.005"
    assert limits("accuracy", True, min=0.9, max_drop=0.005) == "at least 90%, drop 0.50 points"
