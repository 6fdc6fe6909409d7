"""What gates say of retrains. Each model is simulated: a seed offsets each class's logit, and moves every case."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import dntest
from dntest.core.errors import DntestError

COUNT, CLASSES = 3000, 10
LABELS = np.arange(COUNT) % CLASSES
QUIET, NOISY = 0.03, 0.55
"""The deviations of a class's offset with which classes move as at a decaying and at a constant learning rate."""


def retrain(seed, offsets=QUIET, labels=LABELS, skill=3.2, harm=0):
    """Return logits. `harm` is taken off each case's own class."""
    classes, random = labels.max() + 1, np.random.default_rng([1, seed])
    shared = np.random.default_rng(0).normal(0, 1, (len(labels), classes))
    logits = shared + random.normal(0, 0.3, shared.shape) + random.normal(0, offsets / 2, classes)
    logits[np.arange(len(labels)), labels] += skill - harm
    return 2 * logits


def verdicts(seeds, **options):
    return [dntest.compare(retrain(seed, NOISY), retrain(seed + 100, NOISY), LABELS, **options) for seed in seeds]


def test_a_noisy_recipe_never_fails_alone_and_passes_once_its_seed_is_measured():
    gates = {"clean": {"max_drop": 0.02, "class_max_drop": 0.03}}
    alone = verdicts(range(12), gates=gates)
    assert {result.verdict for result in alone} == {"pass", "inconclusive"}
    stopped = [seed for seed, result in enumerate(alone) if result.verdict != "pass"]
    assert len(stopped) >= 5 and all("`peers`" in str(alone[seed]) for seed in stopped)

    peers = [retrain(200 + seed, NOISY) for seed in range(4)]
    for known, evidence in (({"peers": peers}, "4 peers"), ({"history": alone[4:]}, "8 past promotions")):
        passed = [result for result in verdicts(stopped, gates=gates, **known) if result.verdict == "pass"]
        assert len(passed) >= len(stopped) - 2
        assert all(f"an unlucky seed: going by {evidence}" in str(result) for result in passed)


def test_two_classes_that_trade_cases_do_not_fail():
    """As BERT does on HANS: it nearly always answers one class, and each seed sets that bias anew."""
    labels, found = np.arange(COUNT) % 2, []
    for first, second in [(2.2, 2.9), (2.9, 2.2), (2.4, 3.1), (2.0, 2.6)]:
        baseline, tested = (
            retrain(int(10 * bias), 0, labels, skill=1) + np.array([2 * bias, 0]) for bias in (first, second)
        )
        found.append(dntest.compare(tested, baseline, labels, gates={"clean": {"max_drop": 0.01, "per_class": True}}))
    gates = [result.gates["clean"] for result in found]
    assert "fail" not in [gate.verdict for gate in gates] and gates[0].change == "worse"


def test_few_uneven_sources_keep_the_gates_power():
    sizes = np.r_[780, 330, 200, 160, np.full(29, 53)]
    source, labels = np.repeat(np.arange(33), sizes)[:COUNT], LABELS
    difficulty = np.random.default_rng(2).normal(0, 0.5, 33)[source]
    baseline, harmless = (retrain(seed, skill=3.6, harm=difficulty) for seed in (0, 1))
    passed = dntest.compare(harmless, baseline, labels, group_by=source)
    gate = passed.gates["clean"]
    assert passed.verdict == "pass" and gate.claim == "these_groups" and gate.limits["max_drop"] < 0.04
    assert gate.interval_on_new_groups[1] > 0.1 and "the same 33 groups. On new groups" in str(passed)
    damaged = retrain(2, skill=3.6, harm=difficulty + 1.4)
    assert dntest.compare(damaged, baseline, labels, group_by=source).verdict == "fail"
    on_new = {"clean": {"max_drop": 0.04, "claim": "new_groups"}}
    assert dntest.compare(harmless, baseline, labels, group_by=source, gates=on_new).verdict == "inconclusive"


@pytest.mark.parametrize("peers", [0, 4])
def test_a_hidden_kind_that_collapses_fails_although_the_other_cases_gain(peers):
    kind = (LABELS == 3) & (np.arange(COUNT) < 600)
    embeddings = np.random.default_rng(3).normal(0, 1, (COUNT, 8)) + 6 * kind[:, None]
    baseline, *others = (retrain(seed, harm=1.1 * kind) for seed in range(1 + peers))
    tested = retrain(9, harm=np.where(kind, 3.6, -0.15))
    result = dntest.compare(tested, baseline, LABELS, embeddings=embeddings, peers=others)
    first = result.slices[0]
    assert result.verdict == "fail" and result.gates["clean"].drop < 0.01
    assert first.baseline > 0.55 and first.value < 0.15 and kind[list(map(int, first.cases))].mean() > 0.8


def test_a_class_of_thirty_that_loses_ten_and_gains_none_does_not_pass():
    labels = np.r_[np.arange(1980) % 9, np.full(30, 9)]
    baseline, tested = (retrain(seed, labels=labels, skill=3.6).argmax(axis=1) for seed in (0, 1))
    baseline[-30:], tested[-30:] = 9, [9] * 20 + [0] * 10
    result = dntest.compare(tested, baseline, labels, gates={"clean": {"max_drop": 0.02, "class_max_drop": 0.05}})
    assert result.verdict == "inconclusive" and "class 9 worsened by 33.33 points" in str(result)


def test_a_harmless_week_a_better_one_and_one_with_swapped_labels_each_have_their_own_headline():
    swapped = retrain(2)
    rows = np.isin(LABELS, (1, 2)) & (np.arange(COUNT) % 40 < 10)
    swapped[np.ix_(rows, [1, 2])] = swapped[np.ix_(rows, [2, 1])]
    weeks = (dntest.compare(tested, retrain(0), LABELS) for tested in (retrain(4), retrain(3, skill=3.6), swapped))
    assert [str(result).splitlines()[0] for result in weeks] == [
        "PASS: every gate is met.",
        "PASS: the model is better, and every gate is met.",
        "FAIL: do not ship this model.",
    ]


def test_one_black_image_for_each_patient_does_not_make_them_one_group():
    patient, images = np.arange(COUNT) // 30, np.random.default_rng(0).integers(256, size=(COUNT, 4, 4, 1), dtype="u1")
    images[::30] = 0
    options = {"inputs": images, "group_by": patient, "gates": {"clean": {"max_drop": 0.02}}}
    gate = dntest.compare(retrain(1, harm=1.4), retrain(0), LABELS, **options).gates["clean"]
    assert (gate.verdict, gate.groups, gate.claim) == ("fail", 100, "new_groups")


def test_history_learns_nothing_from_failures_repeats_or_a_steady_gain():
    gates, baseline = {"clean": {"max_drop": 0.01}}, retrain(0)
    gaining = [retrain(10 + week, skill=1.6 + 0.2 * week) for week in range(9)]
    gains = [dntest.compare(new, old, LABELS, gates=gates) for old, new in pairwise(gaining)]
    failures = [dntest.compare(retrain(seed, harm=seed / 4), baseline, LABELS, gates=gates) for seed in range(3, 9)]

    def judged(history):
        gate = dntest.compare(retrain(1, harm=0.3), baseline, LABELS, gates=gates, history=history).gates["clean"]
        return gate.verdict, gate.seed_measured_on

    assert judged(gains) == ("fail", {"promotions": 8})
    assert judged(failures) == judged(gains[:1] * 8) == ("fail", None)
    with pytest.raises(DntestError, match="history: must be a list of results"):
        judged([baseline])
    with pytest.raises(DntestError, match="history: a result has the class 3, 4, 5"):
        dntest.compare(retrain(1, labels=LABELS % 3), retrain(0, labels=LABELS % 3), LABELS % 3, history=gains)


def test_a_metadata_slice_of_a_noisy_site_is_excused_by_the_peers_own_values():
    site = pd.DataFrame({"site": np.where(np.arange(COUNT) < 500, "night", np.where(LABELS < 5, "a", "b"))})
    night = (site["site"] == "night").to_numpy()
    baseline, tested, *peers = (
        retrain(seed, harm=night * harm) for seed, harm in enumerate([0.6, 1.1, 0.2, 1.2, 0.5, 0.9])
    )
    assert dntest.compare(tested, baseline, LABELS, metadata=site, peers=peers).verdict == "pass"
    assert dntest.compare(tested, baseline, LABELS, metadata=site).verdict != "pass"


def test_a_rare_class_that_a_seed_trades_for_the_common_one_is_no_failing_slice():
    labels = (np.arange(COUNT) % 10 == 0).astype(int)
    embeddings = np.random.default_rng(3).normal(0, 1, (COUNT, 8)) + 6 * labels[:, None]
    baseline, tested = (retrain(seed, 0, labels, skill=1.5) + np.array([bias, 0]) for seed, bias in enumerate([1, 3]))
    gates = {"anywhere": {"max_drop": 0.05, "slices": ["similar"]}}
    first = dntest.compare(tested, baseline, labels, embeddings=embeddings, gates=gates).slices[0]
    assert first.drop > 0.2 and (first.change, first.outcome) == ("worse", "inconclusive")
