from functools import cache

import numpy as np
import pytest
from scipy import stats

from dntest.evaluation.intervals import BootstrapInterval, TangoInterval, seed_allowance


@cache
def bounds(broken, fixed, pairs):
    return TangoInterval(broken, fixed, pairs).bounds(0.05)


@pytest.mark.parametrize("pairs", [20, 100, 1000, 10_000])
@pytest.mark.parametrize("shares", [(0, 0), (0.001, 0), (0.01, 0), (0.01, 0.01), (0.04, 0.03), (0.3, 0.05)])
def test_each_bound_holds_its_coverage(pairs, shares):
    draws = np.random.default_rng(0).multinomial(pairs, [*shares, 1 - sum(shares)], size=1500)
    low, high = np.array([bounds(int(broken), int(fixed), pairs) for broken, fixed, _ in draws]).T
    truth = shares[0] - shares[1]
    assert (low > truth).mean() <= 0.06
    assert (high < truth).mean() <= 0.06


def test_the_bounds_are_no_wider_than_they_need_be():
    error = np.sqrt(400 + 300 - 100**2 / 10_000) / 10_000
    assert bounds(400, 300, 10_000) == pytest.approx((0.01 - 1.645 * error, 0.01 + 1.645 * error), abs=1e-4)


def test_no_disagreement_still_leaves_doubt():
    low, high = bounds(0, 0, 100)
    assert high == -low > 1 - 0.05 ** (1 / 100)


def test_the_size_that_settles_does():
    needed = TangoInterval(5, 5, 200).required_sample_size(0.01, 0.05)
    assert bounds(needed / 40, needed / 40, needed)[1] <= 0.01 < bounds(needed / 44, needed / 44, needed / 1.1)[1]


def test_the_least_drop_that_is_shown():
    broken = round(TangoInterval(5, 5, 1000).min_detectable_drop(0.01, 0.05) * 1000) + 5
    assert bounds(broken - 1, 5, 1000)[0] <= 0.01 < bounds(broken, 5, 1000)[0]


def test_the_bootstrap_agrees_with_a_paired_t_interval():
    random = np.random.default_rng(0)
    baseline = random.normal(size=400)
    tested = baseline - random.normal(0.1, 0.3, size=400)
    expected = stats.ttest_rel(baseline, tested).confidence_interval(0.9)
    assert BootstrapInterval(tested, baseline, np.mean).bounds(0.05) == pytest.approx(expected, abs=2e-3)


def test_one_more_seed_exceeds_the_allowance_about_as_often_as_promised():
    runs = np.random.default_rng(0).normal(0.9, 0.01, size=(3000, 5))
    exceeded = [baseline - tested > seed_allowance(baseline, peers, 0.05) for baseline, tested, *peers in runs]
    assert 0.03 < np.mean(exceeded) < 0.06
