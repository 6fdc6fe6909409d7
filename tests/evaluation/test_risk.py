"""A smaller run of `benchmarks.verdicts.risk`: each metric's bounds miss the true drop at most 5% of the time."""

import pytest
from scipy import stats

from benchmarks.verdicts import risk
from dntest.evaluation import intervals

TRIALS = 80


@pytest.mark.slow
@pytest.mark.parametrize("title", ["60 groups", "20 positives"])
def test_every_metrics_bounds_keep_their_risk_where_a_plain_bootstrap_does_not(title, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 120)
    setting = risk.SETTINGS[title]
    rates = {name: risk.misses(setting, name, TRIALS) for name in setting.metrics}
    most = stats.binom.ppf(0.995, TRIALS, risk.ALPHA) / TRIALS
    assert {name: rate[:2] for name, rate in rates.items() if max(rate[:2]) > most} == {}
    assert max(max(rate[2:]) for rate in rates.values()) > most
