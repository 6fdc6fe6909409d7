import numpy as np
import pytest

from dntest.prioritizers.base import Unlabelled
from dntest.prioritizers.uncertainty import DeepGini, Entropy, LeastConfidence, Margin

SCORES = (Entropy, LeastConfidence, Margin, DeepGini)


def logits(probabilities):
    return np.log(np.maximum(probabilities, 1e-30))


def score(prioritizer, outputs, members=None):
    cases = Unlabelled(["a"] * len(outputs), np.array(outputs), lambda: None, {"ensemble": lambda _: np.array(members)})
    return prioritizer.score(cases, None)


@pytest.mark.parametrize(
    ("prioritizer", "expected"),
    [(Entropy, (0.801819, 0.693147)), (LeastConfidence, (0.3, 0.5)), (Margin, (0.5, 1)), (DeepGini, (0.46, 0.5))],
)
def test_worked_scores(prioritizer, expected):
    assert score(prioritizer(), logits([[0.7, 0.2, 0.1], [0.5, 0.5, 0]])) == pytest.approx(expected, abs=1e-6)


def test_samples_are_scored_and_then_averaged():
    members = logits([[[0.9, 0.1]], [[0.1, 0.9]]])
    assert score(Entropy(using="ensemble"), [[0, 0]], members) == pytest.approx([0.325083], abs=1e-6)


@pytest.mark.parametrize("prioritizer", SCORES)
def test_identical_members_reproduce_the_model(prioritizer):
    outputs = np.random.default_rng(0).normal(size=(5, 4))
    assert score(prioritizer(using="ensemble"), outputs, [outputs] * 3) == pytest.approx(score(prioritizer(), outputs))


@pytest.mark.parametrize("prioritizer", SCORES)
def test_saturation_causes_no_ties(prioritizer):
    scores = score(prioritizer(), [[gap, 0.0] for gap in (0.1, 20, 40, 200, 900, 5000)])
    assert (np.diff(scores) < 0).all()
