from functools import cache

import numpy as np
import pytest
from scipy import stats

from dntest.evaluation.intervals import BootstrapInterval, TangoInterval, design_effect
from dntest.evaluation.seed_model import EXTREME_RISK, USUAL_RISK, Subset
from dntest.evaluation.seed_records import Spread
from dntest.tasks.metrics import Metric, mean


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


def test_the_bootstrap_is_a_little_wider_than_a_paired_t_interval():
    random = np.random.default_rng(0)
    baseline = random.normal(size=(4000, 1))
    tested = baseline - random.normal(0.1, 0.3, size=(4000, 1))
    low, high = stats.ttest_rel(baseline[:, 0], tested[:, 0]).confidence_interval(0.9)
    found = BootstrapInterval(Metric("", mean), tested, baseline, np.arange(4000)).bounds(0.05)
    assert found == pytest.approx((low, high), abs=0.15 * (high - low) / 2)


def test_a_metric_that_most_resamples_leave_undefined_has_no_finite_bound():
    statistics = np.eye(50)[:, :1]
    needs_first_row = Metric("", lambda rows: 1.0 if rows.any() else np.nan)
    assert BootstrapInterval(needs_first_row, statistics, statistics, np.arange(50)).bounds(0.05) == (-np.inf, np.inf)


def test_the_design_effect_follows_how_alike_a_groups_members_are():
    random, groups = np.random.default_rng(0), np.arange(20_000) // 10
    assert design_effect(random.normal(size=2000)[groups], groups) == pytest.approx(10, rel=0.01)
    assert design_effect(random.normal(size=20_000), groups) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("peers", [0, 4, 10])
def test_one_more_seed_exceeds_the_allowance_about_as_often_as_promised(peers):
    """The runs differ by 0.1 in log-odds, which their family has shown on eight degrees of freedom."""
    random, exceeded = np.random.default_rng(0), []
    for levels in random.normal(2, 0.1, size=(3000, 2 + peers)):
        values, spread = 1 / (1 + np.exp(-levels)), Spread(variance=2 * 0.1**2 * random.chisquare(8) / 8, degrees=8)
        usual, extreme, _ = Subset(values, 10**6, noise=0).allowance(spread, share=1, is_measured=True)
        exceeded.append([values[0] - values[1] > allowance for allowance in (usual, extreme)])
    usual, extreme = np.mean(exceeded, axis=0)
    assert USUAL_RISK / 2 < usual < 2 * USUAL_RISK and extreme < 3 * EXTREME_RISK
