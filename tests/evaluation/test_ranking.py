import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dntest.evaluation.case_table import CaseTable, write_case_table
from dntest.evaluation.prioritizer_metrics import (
    Ranking,
    apfd,
    apfd_ceiling,
    argsort_desc,
    detection_curve,
    rauc,
    round_robin,
)


def test_worked_example():
    errors = np.array([0, 1, 0, 0, 1], dtype=bool)[argsort_desc(np.array([0.1, 0.6, 0.7, 0.2, 0.9]))]
    assert errors.tolist() == [1, 0, 1, 0, 0]
    assert (apfd(errors), apfd_ceiling(errors)) == pytest.approx((0.7, 0.8))
    assert detection_curve(errors, np.array([0, 0.4, 0.5, 1])).tolist() == [0, 0.5, 1, 1]


def test_a_perfect_order_reaches_the_ceiling():
    errors = np.arange(50) < 7
    assert apfd(errors) == pytest.approx(apfd_ceiling(errors))


def test_ties_gain_nothing_from_the_order_of_the_suites():
    errors = np.arange(2000) < 500
    assert apfd(errors[argsort_desc(np.zeros(2000))]) == pytest.approx(0.5, abs=0.04)


def test_worked_figures():
    ranking = Ranking(np.array([0.9, 0.7, 0.6, 0.2, 0.1]), np.array([1, 0, 1, 0, 0], dtype=bool))
    figures = [ranking.metrics()[name] for name in ("rauc", "rauc_300", "point_biserial", "spearman")]
    assert figures == pytest.approx([0.888889, 0.888889, 0.672977, 0.577350], abs=1e-6)
    assert rauc(ranking.errors, 3) == 0.8


def test_correlations_agree_with_scipy_under_ties():
    random = np.random.default_rng(0)
    scores = random.integers(5, size=200).astype(float)
    errors = random.random(200) < scores / 8
    figures = Ranking(scores, errors).metrics()
    assert figures["point_biserial"] == pytest.approx(stats.pointbiserialr(errors, scores).statistic)
    assert figures["spearman"] == pytest.approx(stats.spearmanr(errors, scores).statistic)


def test_what_is_undefined_is_left_out():
    assert Ranking(np.arange(3.0), np.zeros(3, dtype=bool)).metrics() == {}
    assert "spearman" not in Ranking(np.ones(3), np.array([True, False, True])).metrics()


def test_worked_rounds():
    assert argsort_desc(round_robin(np.array([0.8, 0.3, 0.9]), np.array([1, 2, 1]))).tolist() == [2, 1, 0]


def test_clusters_take_turns_among_just_the_cases_that_are_ranked(tmp_path):
    cases = pd.DataFrame({"suite": ["a", "b", "b", "b"], "score.m": [0.9, 0.8, 0.3, 0.2], "cluster.m": [1, 1, 2, 2]})
    cases = cases.assign(kept=[True, True, True, False], error=pd.array([False, True, False, False], "boolean"))
    cases = cases.assign(model="tested")
    write_case_table(tmp_path / "cases", [cases[:1], cases[1:]], cases)
    cases = CaseTable(tmp_path / "cases")
    assert Ranking.of(cases, "m", ["b"]).errors.tolist() == [True, False]
    assert Ranking.of(cases, "m", ["a", "b"], filtered=False).errors.tolist() == [False, False, True, False]
