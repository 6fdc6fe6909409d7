import numpy as np
import pandas as pd
import pytest

from dntest.evaluation.gate_config import METRICS, Gate
from dntest.evaluation.gates import evaluate_gate
from dntest.evaluation.metrics import SuiteResults


def outcomes(size, wrong=(), dropped=(), wrong_sources=(), stuck=(), distance=1.0):
    """A case for each source. The class of case i is i % 10."""
    rows = np.arange(size)
    sources = pd.DataFrame({"source": rows, "label": rows % 10})
    cases = sources.assign(error=pd.array(np.isin(rows, wrong), "boolean"), distance=distance)
    sources = sources.assign(error=np.isin(rows, wrong_sources), zero_gradient=np.isin(rows, stuck))
    return SuiteResults(cases, ~np.isin(rows, dropped), METRICS, sources)


def verdict(tested, baseline=None, peers=(), **gate):
    return evaluate_gate(Gate(**gate), tested, baseline, peers, list("0123456789"))


def test_broken_unjudged_and_robust():
    # 0 has a kept error and 1 is wrong itself; 2 lost its error, 3 its only case, and 4 has no gradient.
    figures = outcomes(10, wrong=[0, 2], dropped=[1, 2, 3], wrong_sources=[1], stuck=[4]).values()
    expected = {"kept": 7, "errors": 1, "accuracy": 6 / 7, "accuracy_all": 0.8, "unjudged": 3, "zero_gradient": 1}
    assert figures == pytest.approx(figures | expected | {"robustness": 5 / 7, "robustness_all": 6 / 9})


def test_a_source_without_a_find_lies_farthest():
    assert outcomes(5, wrong=[0, 1, 2], distance=[1.0, 2, 3, 0, 0]).value("median_distance") == 3
    assert "median_distance" not in outcomes(5, wrong=[0]).values()


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ({"min": 0.95}, "pass"),
        ({"min": 0.951}, "fail"),
        ({"metric": "errors", "max": 5}, "pass"),
        ({"metric": "errors", "max": 4}, "fail"),
        ({"class_min": 0.5}, "pass"),
        ({"class_min": 0.6}, "fail"),
        ({"metric": "kept", "min": 101}, "fail"),
    ],
)
def test_point_limits(gate, expected):
    assert verdict(outcomes(100, wrong=range(3, 50, 10)), **gate).verdict == expected


def test_dropping_most_cases_is_no_way_to_pass():
    tested = outcomes(100, wrong=range(60), dropped=range(60))
    assert verdict(tested, min=0.9).verdict == "inconclusive"
    assert verdict(tested, min=0.9, min_kept=0.3).verdict == "pass"
    assert verdict(tested, min=0.9, cases="all").verdict == "fail"


def test_an_attack_without_gradients_passes_no_gate():
    assert verdict(outcomes(100, stuck=range(90)), min=0.9).verdict == "inconclusive"


def test_no_data_is_an_error():
    assert verdict(outcomes(0), metric="errors", max=5).verdict == "error"
    assert verdict(outcomes(10, dropped=range(10)), min=0.5, min_kept=0).verdict == "error"


@pytest.mark.parametrize(
    ("size", "broken", "expected"),
    [(1000, 0, "pass"), (1000, 3, "pass"), (1000, 12, "inconclusive"), (1000, 30, "fail"), (50, 0, "inconclusive")],
)
def test_max_drop(size, broken, expected):
    result = verdict(outcomes(size, wrong=range(broken)), outcomes(size), max_drop=0.01)
    assert (result.verdict, result.drop) == (expected, broken / size)
    assert (result.cases_to_settle or 0) > size or expected != "inconclusive"


def test_errors_get_worse_by_rising():
    few, many = outcomes(1000), outcomes(1000, wrong=range(50))
    assert verdict(many, few, metric="errors", max_drop=10).verdict == "fail"
    assert verdict(few, many, metric="errors", max_drop=10).verdict == "pass"


def test_a_class_can_fail_a_gate_that_the_whole_passes():
    tested, baseline = outcomes(10_000, wrong=range(7, 500, 10)), outcomes(10_000)
    assert verdict(tested, baseline, max_drop=0.01).verdict == "pass"
    result = verdict(tested, baseline, max_drop=0.01, per_class=True)
    assert result.verdict == "fail"
    assert "class 7 worsened by 5.00 points" in result.reason
    assert result.only_a_class_dropped


def test_a_drop_within_the_spread_of_the_peers_does_not_fail():
    tested, baseline = outcomes(1000, wrong=range(40)), outcomes(1000)
    lucky = verdict(tested, baseline, [outcomes(1000, wrong=range(count)) for count in (20, 40, 30)], max_drop=0.01)
    assert lucky.verdict == "inconclusive"
    assert lucky.allowance > lucky.drop
    steady = verdict(tested, baseline, [outcomes(1000, wrong=range(count)) for count in (2, 4, 3)], max_drop=0.01)
    assert steady.verdict == "fail"


def test_without_a_baseline_the_floor_still_decides():
    tested = outcomes(100, wrong=range(10))
    assert verdict(tested, min=0.8, max_drop=0.01).awaits_baseline
    assert verdict(tested, min=0.95, max_drop=0.01).verdict == "fail"


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ({"metric": "errors", "max": 19}, "fail"),
        ({"metric": "errors", "max": 20}, "inconclusive"),
        ({"min": 0.81}, "fail"),
        ({"min": 0.8}, "inconclusive"),
        ({"class_min": 0.81}, "fail"),
        ({"class_min": 0.8}, "inconclusive"),
        ({"max_drop": 0.05}, "fail"),
        ({"max_drop": 0.19}, "inconclusive"),
    ],
)
def test_a_failure_that_no_dropped_case_could_undo_outranks_too_few_cases(gate, expected):
    assert verdict(outcomes(100, wrong=range(20), dropped=range(30, 100)), outcomes(100), **gate).verdict == expected


@pytest.mark.parametrize("gate", [{"class_min": 0.5}, {"max_drop": 0.01, "per_class": True}])
def test_a_class_with_next_to_nothing_left_is_no_pass(gate):
    result = verdict(outcomes(1000, dropped=range(17, 1000, 10)), outcomes(1000), **gate)
    assert (result.verdict, result.reason) == ("inconclusive", "too few sources of class 7 were judged")
