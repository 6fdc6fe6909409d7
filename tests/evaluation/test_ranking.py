import numpy as np
import pytest

from dntest.evaluation.ranking import apfd, apfd_ceiling, detection_curve, ranked


def test_worked_example():
    errors = np.array([0, 1, 0, 0, 1], dtype=bool)[ranked(np.array([0.1, 0.6, 0.7, 0.2, 0.9]))]
    assert errors.tolist() == [1, 0, 1, 0, 0]
    assert (apfd(errors), apfd_ceiling(errors)) == pytest.approx((0.7, 0.8))
    assert detection_curve(errors, np.array([0, 0.4, 0.5, 1])).tolist() == [0, 0.5, 1, 1]


def test_a_perfect_order_reaches_the_ceiling():
    errors = np.arange(50) < 7
    assert apfd(errors) == pytest.approx(apfd_ceiling(errors))


def test_ties_gain_nothing_from_the_order_of_the_suites():
    errors = np.arange(2000) < 500
    assert apfd(errors[ranked(np.zeros(2000))]) == pytest.approx(0.5, abs=0.04)
