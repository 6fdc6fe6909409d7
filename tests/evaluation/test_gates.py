from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from dntest.evaluation.gate_config import Gate
from dntest.evaluation.gates import evaluate_gate
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.references import References
from dntest.evaluation.suite_results import SuiteResults
from dntest.tasks.metrics import Metric, mean


def outcomes(size, wrong=(), dropped=(), wrong_sources=(), stuck=(), distance=1.0):
    """A case for each source. The class of case i is i % 10."""
    rows = np.arange(size)
    sources = pd.DataFrame({"source": rows, "label": rows % 10})
    cases = sources.assign(case=rows.astype(str), error=pd.array(np.isin(rows, wrong), "boolean"), distance=distance)
    sources = sources.assign(error=np.isin(rows, wrong_sources), zero_gradient=np.isin(rows, stuck))
    return SuiteResults(cases, ~np.isin(rows, dropped), METRICS, sources)


def verdict(tested, baseline=None, peers=(), anchor=None, **gate):
    references = References(baseline, {f"peer{index}": peer for index, peer in enumerate(peers)}, anchor=anchor)
    return evaluate_gate(Gate(**gate), tested, references, list("0123456789"))


def test_broken_unjudged_and_robust():
    # 0 has a kept error and 1 is wrong itself; 2 lost its error, 3 its only case, and 4 has no gradient.
    figures = outcomes(10, wrong=[0, 2], dropped=[1, 2, 3], wrong_sources=[1], stuck=[4]).values()
    expected = {"kept": 7, "errors": 1, "accuracy": 5 / 6, "accuracy_all": 7 / 9, "unjudged": 3, "zero_gradient": 1}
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


def test_a_drop_within_the_spread_of_the_peers_is_an_unlucky_seed():
    tested, baseline = outcomes(1000, wrong=range(140)), outcomes(1000, wrong=range(100))
    noisy, steady = ([outcomes(1000, wrong=range(100 + step * one)) for one in (-1, 1, 2, 0)] for step in (20, 1))
    lucky = verdict(tested, baseline, noisy, max_drop=0.02)
    assert (lucky.verdict, lucky.change, lucky.seed) == ("pass", "worse", "explains") and lucky.allowance > lucky.drop
    assert "an unlucky seed: going by 4 peers" in lucky.reason and lucky.seed_measured_on == {"peers": 4}
    assert verdict(tested, baseline, noisy, max_drop=0.02, unlucky_seed="fail").verdict == "fail"
    assert verdict(tested, baseline, steady, max_drop=0.02).verdict == "fail"


def test_seeds_earn_no_pass_on_a_test_set_that_is_too_small_for_the_limit():
    tested, baseline, *peers = (harmless(seed, size=100) for seed in range(6))
    result = verdict(tested, baseline, peers, max_drop=0.01)
    assert (result.verdict, result.seed) == ("inconclusive", "explains") and "add test cases" in result.reason


def test_a_model_that_is_shown_to_be_better_is_called_better():
    result = verdict(outcomes(1000, wrong=range(50)), outcomes(1000, wrong=range(100)), max_drop=0.01)
    assert (result.verdict, result.change) == ("pass", "better") and "better, by 5.00 points" in result.reason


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
    assert result.verdict == "inconclusive" and "too few sources of class 7 were judged" in result.reason


def sevens(first, last):
    return list(range(10 * first + 7, 10 * last, 10))


def test_a_class_that_lost_more_than_its_limit_by_chance_passes():
    tested, baseline = outcomes(2000, wrong=sevens(0, 16)), outcomes(2000, wrong=[*sevens(20, 27), *range(0, 300, 10)])
    result = verdict(tested, baseline, max_drop=0.01, per_class=True)
    assert result.verdict == "pass" and "no class is shown to have lost more than 1.00 points" in result.reason
    assert result.classes["7"].drop == pytest.approx(0.045)


def test_a_class_drop_that_the_seed_may_explain_neither_fails_nor_passes():
    # Class 7 loses 120 cases and wins 50, and class 0 wins as many as that costs.
    tested = outcomes(10_000, wrong=[*sevens(0, 120), *range(1000, 1500, 10)])
    baseline = outcomes(10_000, wrong=[*sevens(120, 170), *range(0, 1200, 10)])
    result = verdict(tested, baseline, max_drop=0.01, per_class=True)
    assert result.verdict == "inconclusive" and "a new seed alone may do that" in result.reason
    assert verdict(tested, baseline, max_drop=0.01, class_max_drop=0.1).verdict == "pass"


def test_class_max_drop_still_fails_a_dead_class_of_twenty_cases():
    result = verdict(outcomes(200, wrong=sevens(0, 20)), outcomes(200), max_drop=0.2, class_max_drop=0.15)
    assert result.verdict == "fail" and "class 7 worsened by 100.00 points" in result.reason


def test_a_dead_class_that_lies_in_two_groups_does_not_pass():
    def grouped(wrong):
        suite = outcomes(200, wrong=wrong)
        suite.cases["group_id"] = np.where(suite.cases["label"] == 7, -1 - suite.cases.index // 100, range(200))
        return suite

    result = verdict(grouped(sevens(0, 20)), grouped(()), max_drop=0.9, class_max_drop=0.15)
    assert result.verdict == "inconclusive" and "too few cases or groups" in result.reason


def harmless(seed, size=2000, also_wrong=()):
    return outcomes(size, wrong=[*np.flatnonzero(np.random.default_rng(seed).random(size) < 0.03), *also_wrong])


@pytest.mark.parametrize("lost", [40, 200], ids=["a fifth of the class", "the whole class"])
@pytest.mark.parametrize(
    ("good", "bad", "outlying"),
    [(1, 0, None), (0, 1, None), (1, 1, None), (3, 1, ["peer3"]), (2, 2, ["peer2", "peer3"])],
)
def test_too_few_or_bad_peers_excuse_no_damaged_class(good, bad, outlying, lost):
    peers = [harmless(10 + index, also_wrong=sevens(0, 200) if index >= good else ()) for index in range(good + bad)]
    result = verdict(harmless(1, also_wrong=sevens(0, lost)), harmless(0), peers, max_drop=0.01, per_class=True)
    assert (result.verdict, result.outlying_peers) == ("fail", outlying)


def test_peers_that_agree_with_the_damage_excuse_no_dead_class():
    peers = [harmless(10 + index, also_wrong=sevens(0, 200)) for index in range(4)]
    assert (
        verdict(harmless(1, also_wrong=sevens(0, 200)), harmless(0), peers, max_drop=0.2, per_class=True).verdict
        == "fail"
    )


def test_drops_that_add_up_are_stopped_by_the_anchor():
    weeks = [outcomes(10_000, wrong=range(34 * week)) for week in range(21)]
    alone = [verdict(new, old, max_drop=0.01) for old, new in pairwise(weeks)]
    assert {one.verdict for one in alone} == {"pass"} and alone[-1].value == pytest.approx(1 - 0.068)
    anchored = [verdict(new, old, anchor=weeks[0], max_drop=0.01, anchor_max_drop=0.02) for old, new in pairwise(weeks)]
    assert [one.verdict for one in anchored[4:8]] == ["pass", "inconclusive", "fail", "fail"]
    assert "since the anchor" in anchored[6].reason and anchored[6].anchor.drop == pytest.approx(0.0238)


def test_a_class_that_decays_is_stopped_by_the_anchor():
    anchor, last_week, today = (outcomes(10_000, wrong=sevens(0, lost)) for lost in (0, 200, 300))
    gate = {"max_drop": 0.02, "class_max_drop": 0.12, "anchor_max_drop": 0.04}
    result = verdict(today, last_week, anchor=anchor, **gate)
    assert result.verdict == "fail" and "since the anchor, accuracy of class 7 worsened by 30.00" in result.reason


def test_a_dead_class_of_eight_cases_is_no_pass():
    assert verdict(outcomes(80, wrong=sevens(0, 8)), outcomes(80), max_drop=0.2, class_max_drop=0.15).verdict != "pass"


def with_losses(scale, seed, groups=None):
    suite = outcomes(400)
    losses = scale * np.random.default_rng(0).exponential(size=(400, 1)) + np.random.default_rng(seed).normal(
        0, 0.1, (400, 1)
    )
    cases = suite.cases if groups is None else suite.cases.assign(group_id=groups)
    metrics = METRICS | {"loss": Metric("", mean, np.copy, higher_is_better=False)}
    return SuiteResults(cases, suite.kept, metrics, task_statistics=lambda metric: losses)


def test_a_peer_with_the_same_errors_and_a_far_higher_loss_excuses_nothing():
    peers = [with_losses(scale, seed) for seed, scale in enumerate([1, 1, 1, 30], start=3)]
    result = verdict(with_losses(2, 1), with_losses(1, 2), peers, metric="loss", max_drop=0.05)
    assert (result.verdict, result.outlying_peers) == ("fail", ["peer3"])


@pytest.mark.parametrize("scale", [0.5, 2])
def test_one_group_shows_nothing_of_new_groups(scale):
    tested, baseline = with_losses(scale, 1, groups="site"), with_losses(1, 2, groups="site")
    assert verdict(tested, baseline, metric="loss", max_drop=0, claim="new_groups").verdict == "inconclusive"
    result = verdict(tested, baseline, metric="loss", max_drop=0)
    assert (result.claim, result.change) == ("these_groups", "worse" if scale > 1 else "better")


def test_peers_excuse_no_disagreement():
    def disagreeing(count):
        suite = outcomes(1000)
        cases = suite.cases.assign(prediction=np.arange(1000) < count, baseline_prediction=False, baseline_error=False)
        return SuiteResults(cases, suite.kept, METRICS)

    result = verdict(
        disagreeing(200), disagreeing(0), map(disagreeing, (190, 200, 210)), metric="agreement", max_drop=0.15
    )
    assert (result.verdict, result.allowance) == ("fail", None)


def test_an_inconclusive_verdict_names_the_settings_that_would_end_it():
    reason = verdict(outcomes(500, wrong=range(3)), outcomes(500), max_drop=0.01).reason
    assert "`count`" in reason and "`max_drop`" in reason and "500 are usable now" in reason


def test_too_many_errors_are_named():
    result = verdict(outcomes(100, wrong=[3, 14, 15], dropped=[14]), metric="errors", max=1)
    assert result.failed_cases == ["3", "15"] and "(cases 3, 15)" in result.reason


def test_copies_are_no_evidence():
    def with_copies(wrong, copies):
        suite = outcomes(200, wrong=wrong)
        cases = suite.cases.loc[suite.cases.index.repeat(copies)].reset_index(drop=True)
        return SuiteResults(cases, np.ones(len(cases), dtype=bool), METRICS)

    once, repeated = (verdict(with_copies(range(6), n), with_copies([8, 9], n), max_drop=0.01) for n in (1, 10))
    assert (repeated.verdict, repeated.groups, repeated.drop) == ("inconclusive", 200, once.drop)
    assert repeated.interval == pytest.approx(once.interval, abs=3e-4)
