"""The search, on simulated models: each case has a margin, which a retrain moves at random and a fault lowers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from dntest.data.metadata import GROUP
from dntest.data.privacy import Disclosure
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.gates import evaluate_gate
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.references import References
from dntest.evaluation.slices import search
from dntest.evaluation.slices.finder import SliceFinder
from dntest.evaluation.slices.naming import CLASS
from dntest.evaluation.suite_results import CORRECTNESS, SuiteResults
from dntest.methods.slicers.base import Slice
from dntest.methods.slicers.conditions import Attribute

COUNT = 4000
ROWS = np.arange(COUNT)
IDS = pd.Series(ROWS).astype(str)
CLASSES = ROWS // 400
WINDOWS = [Slice(ROWS[start : start + size]) for size in (40, 80, 160) for start in range(0, COUNT - size + 1, 20)]
FAULT = (ROWS >= 1000) & (ROWS < 1080)


def margins(seed, groups=ROWS):
    random = np.random.default_rng(seed)
    shared = random.normal(2, 2, COUNT)
    return tuple((shared + random.normal(0, 0.4, COUNT))[groups] for _ in range(2))


def results(margin, groups):
    columns = {"case": IDS, "source": IDS, "label": CLASSES, "error": margin < 0, GROUP: groups}
    return SuiteResults(pd.DataFrame(columns | {CORRECTNESS: expit(margin) ** 0.5}), np.ones(COUNT, bool), METRICS)


def find(baseline, tested, slices=WINDOWS, groups=ROWS, accepted=0.02, peers=(), **attributes):
    known = {CLASS: pd.Series(CLASSES).astype(str)}
    for name, values in attributes.items():
        known[Attribute("property" if name == "brightness" else "metadata", name)] = pd.Series(values)
    cases, shown = pd.DataFrame({"case": IDS, GROUP: groups}), Disclosure(frozenset(one.name for one in known))
    finder = SliceFinder(cases, CLASSES, known, {"any": slices}, "images", disclosure=shown)
    gate = Gate(slices=["any"], max_drop=accepted)
    peers = {str(index): results(peer, groups) for index, peer in enumerate(peers)}
    return finder.find(
        gate, results(tested, groups), References((baseline is not None and results(baseline, groups)) or None, peers)
    )


def condition(found):
    """Return the condition on slices of a gate whose search found these."""
    same, gate = results(margins(0)[0], ROWS), Gate(slices=["any"], max_drop=0.02)
    return evaluate_gate(gate, same, References(same), [], found).conditions[-1]


def rows_of(found):
    return np.array(found.cases, dtype=int)


def test_a_planted_slice_is_confirmed_once_with_its_worst_cases_first():
    baseline, tested = margins(0)
    first, *others = find(baseline, tested := tested - 2.5 * FAULT).slices
    rows = rows_of(first)
    assert first.confirmed and sorted(rows) == ROWS[FAULT].tolist() and first.name == "similar images of class 2"
    assert (first.baseline, first.value) == ((baseline[FAULT] >= 0).mean(), (tested[FAULT] >= 0).mean())
    assert 0.02 < first.interval[0] < first.drop == pytest.approx(first.baseline - first.value)
    assert (tested[rows[:10]] < 0).all() and not any(one.confirmed or FAULT[rows_of(one)].any() for one in others)
    assert not any(one.confirmed for one in find(baseline, tested, accepted=first.drop).slices)


def test_two_faults_are_two_slices():
    (baseline, tested), second = margins(1), (ROWS >= 3000) & (ROWS < 3160)
    result = find(baseline, tested - 3 * FAULT - 2 * second)
    assert {CLASSES[rows_of(one)[0]] for one in result.slices if one.confirmed} == {2, 7}
    assert "1 more slice" in condition(result).reason


def test_a_small_slice_that_every_fold_missed_is_confirmed(monkeypatch):
    monkeypatch.setattr(search, "HELD_OUT_RISK", ())
    baseline, tested = margins(2)
    assert find(baseline, tested - 6 * FAULT).slices[0].confirmed


@pytest.mark.parametrize("size", [1, 10])
def test_the_lower_bound_keeps_its_risk_although_the_worst_slice_is_chosen(size):
    """Every slice truly loses the accepted drop, and the cases of a group change together."""
    groups, beyond, naive = ROWS // size, 0, 0
    for seed in range(40):
        change = np.random.default_rng(seed).choice([1, -1, 0], COUNT, p=[0.12, 0.1, 0.78])[groups]
        slices = find(np.where(change < 0, -2.0, 2), np.where(change > 0, -2.0, 2), groups=groups).slices
        beyond += any(one.interval[0] > 0.02 for one in slices)
        flips = (change[one.rows] for one in WINDOWS)
        naive += any(own.sum() - 0.02 * len(own) > 1.96 * np.abs(own).sum() ** 0.5 for own in flips)
    assert beyond <= 2 and naive >= 30


def test_copies_of_a_few_cases_confirm_nothing():
    baseline, tested = margins(3, groups := ROWS // 40 * 40)
    baseline[FAULT], tested[FAULT] = 3, -3
    assert find(baseline, tested).slices[0].confirmed
    assert not any(one.confirmed for one in find(baseline, tested, groups=groups).slices)


def test_a_slicer_whose_slices_each_lie_in_one_group_cannot_pass():
    result = find(*margins(3), [Slice(ROWS[FAULT], "one patient")], groups=np.where(FAULT, 0, ROWS + 1))
    assert condition(result).verdict == "inconclusive"


@pytest.mark.parametrize(("sessions", "verdict"), [(1, "pass"), (2, "inconclusive"), (4, "inconclusive")])
def test_a_camera_that_collapses_in_a_few_groups_is_always_named(sessions, verdict):
    baseline, tested = margins(3)
    baseline[FAULT], tested[FAULT] = 3, -3
    groups = np.where(FAULT, ROWS % sessions, 10 + ROWS // 40)
    cameras = [Slice(ROWS[FAULT], "night"), *(Slice(ROWS[2000 + one :: 5], f"day {one}") for one in range(5))]
    first = (found := find(baseline, tested, cameras, groups)).slices[0]
    assert (first.name, first.drop, first.groups) == ("night" if sessions > 1 else "images of one group", 1, sessions)
    assert condition(found).verdict == verdict


def test_videos_that_flip_whole_by_chance_seldom_stop_a_harmless_retrain():
    groups = ROWS // 40 * 40
    videos = [Slice(ROWS[start : start + size], str(start)) for size in (40, 80, 120) for start in ROWS[:-80:40]]
    found = [find(*margins(seed, groups), videos, groups).slices for seed in range(40)]
    assert (
        sum(map(bool, found)) > 15
        and sum(any(one.outcome in ("fail", "inconclusive") for one in slices) for slices in found) <= 2
    )


def test_a_drop_that_other_classes_mirror_waits_for_the_seed_to_be_measured():
    (baseline, tested), shifts = margins(4), np.array([1.2, -1.2, 0.8, -0.8, 0.5, -0.5, 0, 0, 0, 0])
    alone = condition(find(baseline, tested - shifts[CLASSES]))
    assert (alone.verdict, alone.change, alone.seed) == ("inconclusive", "worse", "unclear")
    assert find(baseline, tested - shifts.clip(0)[CLASSES]).slices[0].confirmed

    random = np.random.default_rng(0)
    noisy, steady = ([baseline + random.normal(0, one, 10)[CLASSES] for _ in range(4)] for one in (0.6, 0.02))
    assert condition(find(baseline, tested - shifts[CLASSES], peers=noisy)).is_unlucky_seed
    assert condition(find(baseline, tested - shifts[CLASSES], peers=steady)).verdict == "fail"


def test_a_gain_everywhere_else_excuses_nothing():
    baseline, tested = margins(5)
    assert find(baseline, tested + np.where(FAULT, -2.5, 1)).slices[0].confirmed


def test_a_drop_that_is_spread_evenly_is_blamed_on_no_slice():
    (baseline, tested), sites = margins(5), [Slice(ROWS[site == ROWS % 4], f"site {site}") for site in range(4)]
    assert find(baseline, tested - 1, sites).slices == []
    assert [one.name for one in find(baseline, tested - 1 - 2 * (ROWS % 4 == 3), sites).slices] == ["site 3"]


def test_a_model_that_is_only_less_confident_has_no_slice():
    baseline, _ = margins(6)
    assert find(baseline, np.where(FAULT, baseline / 10, baseline)).slices == []


def test_without_a_baseline_the_weakest_slice_is_found_and_never_confirmed():
    tested = margins(7)[1] - 3 * FAULT
    first = find(None, tested).slices[0]
    assert sorted(rows_of(first)) == ROWS[FAULT].tolist() and not first.confirmed and first.baseline is None
    assert 0 < first.interval[0] < first.drop == pytest.approx((tested >= 0).mean() - (tested[FAULT] >= 0).mean())


def test_a_slice_is_named_by_what_sets_it_apart():
    (baseline, tested), random, night = margins(8), np.random.default_rng(0), ROWS % 12 == 0
    known = {
        "brightness": np.where(night, 0.1, 0.5) + random.normal(0, 0.01, COUNT),
        "site": random.choice([*"AB"], COUNT),
    }
    first = find(baseline, tested - 2 * night, [Slice(ROWS[night])], **known).slices[0]
    assert first.name == "dark images" and first.rule.startswith("brightness up to 0.1")
    camera = np.where(night | (ROWS % 100 == 1), "night", "day")
    first = find(baseline, tested - 2 * night, [Slice(ROWS[night])], camera=camera, **known).slices[0]
    assert first.name == "dark images, nearly all with camera = night"


def test_a_name_is_refused_if_the_cases_that_it_describes_did_not_get_worse():
    (baseline, tested), slices = margins(9), [Slice(ROWS[FAULT])]
    others = (ROWS >= 1100) & (ROWS < 1180)
    baseline[FAULT | others], tested[FAULT], tested[others] = 2, -2, 2
    camera = np.where(FAULT | others, "side", "front")
    assert find(baseline, tested, slices, camera=camera).slices[0].name.startswith("images with camera = side")
    baseline[others] = -2  # Now the camera's other cases gained what the slice lost.
    assert find(baseline, tested, slices, camera=camera).slices[0].name == "similar images of class 2"
