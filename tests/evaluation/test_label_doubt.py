import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from dntest.core.arrays import softmax
from dntest.evaluation.label_doubt import label_doubt
from dntest.tasks import Classification, Regression

ROWS = np.arange(2000)


@pytest.fixture
def noisy():
    """Labels of which 2% are wrong, which those are, and a good model's logits."""
    random = np.random.default_rng(0)
    truth, wrong = random.integers(5, size=len(ROWS)), ROWS % 50 == 0
    return (truth + wrong) % 5, wrong, 3 * (3 * np.eye(5)[truth] + random.normal(size=(len(ROWS), 5)))


def test_a_confident_junk_model_does_not_drown_a_good_one(noisy):
    labels, wrong, good = noisy
    junk = 20 * np.random.default_rng(1).normal(size=good.shape)
    alone, pooled = (label_doubt(Classification(), models, ROWS, labels) for models in ([good], [good, junk]))
    averaged = 1 - (softmax(good) + softmax(junk))[ROWS, labels] / 2
    scores = [average_precision_score(wrong, one) for one in (alone, pooled, averaged)]
    assert scores[0] > 0.85 and scores[1] == pytest.approx(scores[0], abs=0.02) and scores[2] < 0.75


def test_outputs_that_are_no_numbers_doubt_nothing_in_particular(noisy):
    labels, _, good = noisy
    both = label_doubt(Classification(), [good, np.full_like(good, np.nan)], ROWS, labels)
    assert both == pytest.approx(label_doubt(Classification(), [good], ROWS, labels), abs=0.02)


def test_a_number_is_doubted_by_its_distance_from_every_model():
    outputs = [np.array([[9.0], [1], [1]]), np.array([[9.0], [1], [3]])]
    doubts = label_doubt(Regression(tolerance=1), outputs, np.array([1, 2]), np.array([1.0, 0]))
    assert doubts == pytest.approx([0, 1 - (1 / 2 + 1 / 10) / 2])
