from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.data.images import ImageModality, shift_images
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import Committee, Unlabelled
from dntest.methods.prioritizers.dissent import Dissent
from dntest.methods.prioritizers.mcp import Mcp
from dntest.methods.prioritizers.uncertainty import DeepGini, Entropy, LeastConfidence, Margin
from dntest.tasks import Classification, Regression
from tests.support import as_model

SCORES = (Entropy, LeastConfidence, Margin, DeepGini)


def logits(probabilities):
    return np.log(np.maximum(probabilities, 1e-30))


def score(prioritizer, outputs, members=None):
    cases = Unlabelled(["a"] * len(outputs), np.array(outputs), lambda: None, {"ensemble": lambda _: np.array(members)})
    return prioritizer.score(cases, SimpleNamespace(task=Classification(), form=None))


@pytest.mark.parametrize(
    ("prioritizer", "expected"),
    [(Entropy, (0.801819, 0.693147)), (LeastConfidence, (0.3, 0.5)), (Margin, (0.5, 1)), (DeepGini, (0.46, 0.5))],
)
def test_worked_scores(prioritizer, expected):
    assert score(prioritizer(), logits([[0.7, 0.2, 0.1], [0.5, 0.5, 0]])) == pytest.approx(expected, abs=1e-6)


def test_samples_are_scored_and_then_averaged():
    members = logits([[[0.9, 0.1]], [[0.1, 0.9]]])
    assert score(Entropy(using="ensemble"), [[0, 0]], members) == pytest.approx([0.325083], abs=1e-6)
    pooled = Entropy(using="ensemble", average="probabilities")
    assert score(pooled, [[0, 0]], members) == pytest.approx([0.693147], abs=1e-6)


@pytest.mark.parametrize("prioritizer", SCORES)
def test_identical_members_reproduce_the_model(prioritizer):
    outputs = np.random.default_rng(0).normal(size=(5, 4))
    assert score(prioritizer(using="ensemble"), outputs, [outputs] * 3) == pytest.approx(score(prioritizer(), outputs))


@pytest.mark.parametrize("prioritizer", SCORES)
def test_saturation_causes_no_ties(prioritizer):
    scores = score(prioritizer(), [[gap, 0.0] for gap in (0.1, 20, 40, 200, 900, 5000)])
    assert (np.diff(scores) < 0).all()


def test_worked_dissent():
    outputs, members = logits([[0.6, 0.4], [0.3, 0.7]]), logits([[[0.1, 0.9]] * 2, [[0.3, 0.7]] * 2])
    assert score(Dissent(using="ensemble"), outputs, members) == pytest.approx([0.8, 0.2])
    assert score(Dissent(using=["ensemble", "model"]), outputs, members) == pytest.approx([2 / 3, 0.7 / 3])
    assert (np.diff(score(Dissent(using="model"), [[gap, 0.0] for gap in (20, 40, 900, 5000)])) < 0).all()


def test_a_shift_repeats_the_edge():
    image = np.arange(6).reshape(1, 2, 3, 1)
    assert shift_images(image, (-1, 1))[0, ..., 0].tolist() == [[3, 3, 4], [3, 3, 4]]


def test_mcp_clusters_by_the_ordered_pair():
    outputs = logits([[0.5, 0.4, 0.1], [0.4, 0.5, 0.1], [0.8, 0.2, 0]])
    assert np.exp(score(Mcp(), outputs)) == pytest.approx([0.8, 0.8, 0.25])
    first, second, third = Mcp().clusters(Unlabelled([], outputs, None))
    assert first == third != second


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_dropout_alone_is_switched_on(library, keras, test):
    layers, x = __import__(library).layers, test.pixels[:4]

    def model(*middle):
        front = [layers.Input((28, 28, 1)), layers.RandomRotation(0.5), layers.BatchNormalization()]
        return as_model(
            __import__(library).Sequential([*front, *middle, layers.Flatten()]), x, task=Regression(tolerance=1)
        )

    still = model(layers.Dropout(0.0))
    assert np.array_equal(still.thinned(x, 1), still.predict(x))
    halved = model(layers.Dropout(0.5))
    assert np.array_equal(halved.thinned(x, 1)[2:], halved.thinned(x[2:], 1))
    draws = np.array([halved.thinned(x, seed) for seed in range(400)])
    assert draws.mean(axis=0) == pytest.approx(halved.predict(x), abs=0.25)
    assert draws.std(axis=0) == pytest.approx(halved.predict(x), abs=0.05)
    by_channel = model(layers.SpatialDropout2D(0.5))
    assert {round(by_channel.thinned(x, seed).sum() / x.sum()) for seed in range(20)} == {0, 2}
    with pytest.raises(DntestError, match="no Dropout layer"):
        model().thinned(x, 1)


def shifted_cases(own, shifted):
    """Cases of two classes with these probabilities of the second. An input is the number of its case."""
    asked = []

    def logits(probabilities):
        return np.log(np.stack([1 - probabilities, probabilities], axis=1))

    def member(number, inputs):
        asked.extend(inputs)
        return logits(np.array(shifted)[inputs, number])

    committee = Committee([partial(member, number) for number in range(8)])
    return Unlabelled([""] * len(own), logits(np.array(own)), lambda: np.arange(len(own)), {"shifts": committee}), asked


@pytest.mark.parametrize(
    ("side", "settings", "passes"),
    [(224, {}, [1, 5]), (224, {"tolerance": 0}, [8, 8]), (32, {}, [8, 8]), (32, {"tolerance": 0.1}, [1, 5])],
)
def test_dissent_stops_shifting_a_large_image_whose_answers_agree(side, settings, passes):
    cases, asked = shifted_cases([0.1, 0.01], [[0.12] * 8, [0.5] * 8])
    scores = Dissent(**settings).score(cases, Context(Classification(), ImageModality(shape=(side, side, 3)), 0))
    # After four shifts, the second case's standard error is 0.272 * sqrt(4 / 7 / 4) = 0.103.
    assert np.bincount(asked).tolist() == passes
    settled = [(0.12 + 7 * 0.11) / 8, (5 * 0.5 + 3 * 2.51 / 6) / 8]
    assert scores == pytest.approx([0.12, 0.5] if passes == [8, 8] else settled)
