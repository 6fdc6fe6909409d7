from types import SimpleNamespace

import numpy as np
import pytest
from dnn_tip import surprise as peer

from dntest.methods.prioritizers.base import Unlabelled
from dntest.methods.prioritizers.surprise import Dsa, Lsa
from dntest.tasks import Classification
from dntest.testing import run_method
from tests.support import as_model

pytestmark = pytest.mark.filterwarnings("ignore:The version of scipy")


def surprise(method, bank, classes, queries, predicted):
    """Straight from traces: the model hands its inputs back."""
    model = SimpleNamespace(trace_layer=str, traces=lambda inputs, _: SimpleNamespace(values=inputs))
    context = SimpleNamespace(task=Classification(), model=model)
    context.fitted = method.restore({"traces": np.float32(bank), "predictions": np.array(classes)}, context)
    return method.score(Unlabelled(predicted, np.eye(10)[predicted], lambda: np.float32(queries)), context)


def test_worked_values():
    assert surprise(Lsa(), [[0], [1], [2]], [0] * 3, [[1], [4]], [0, 0]) == pytest.approx(
        [1.145213, 4.880983], abs=1e-6
    )
    assert surprise(Dsa(), [[0], [1], [4]], [0, 0, 1], [[2]], [0]) == pytest.approx([1 / 3])


@pytest.fixture
def traced(lenet, train, test):
    model = as_model(lenet, test.pixels)
    assert model.trace_layer() == lenet.layers[-2].name
    bank, queries = (model.traces(digits.pixels, model.trace_layer()) for digits in (train, test.first(100)))
    return bank.values, bank.outputs.argmax(axis=1), queries.values, queries.outputs.argmax(axis=1)


@pytest.mark.slow
def test_dsa_agrees_with_dnn_tip(traced):
    assert surprise(Dsa(), *traced) == pytest.approx(peer.DSA(*traced[:2])(*traced[2:]), rel=1e-4)


def test_lsa_agrees_with_dnn_tip(traced):
    bank, classes, queries, predicted = traced
    # The peer cannot take dead units, nor ones that are zero for all but a few inputs.
    alive = np.min([(bank[classes == one] > 0).sum(axis=0) for one in range(10)], axis=0) > 20
    bank, queries = bank[:, alive], queries[:, alive]
    theirs = np.empty(len(queries))
    for one in range(10):
        theirs[predicted == one] = peer.LSA(np.float64(bank[classes == one]))(np.float64(queries[predicted == one]))
    finite = np.isfinite(theirs)
    assert alive.sum() >= 5 and finite.mean() > 0.9
    assert surprise(Lsa(), bank, classes, queries, predicted)[finite] == pytest.approx(theirs[finite], rel=1e-4)


@pytest.mark.parametrize("method", [Lsa(), Dsa()], ids=["lsa", "dsa"])
def test_finite_on_dead_units_few_samples_and_unseen_classes(method):
    random = np.random.default_rng(0)
    queries, predicted = random.random((4, 20)), [0, 1, 2, 3]
    half_dead = random.random((7, 20)) * (np.arange(20) < 10)
    for bank, classes in ((half_dead, [0, 0, 0, 1, 1, 1, 2]), (np.zeros((5, 20)), [0, 0, 1, 1, 1]), (queries[:1], [0])):
        assert np.isfinite(surprise(method, bank, classes, queries, predicted)).all()


def test_a_convolution_is_averaged_for_each_channel(keras, lenet, test):
    maps = keras.Model(lenet.inputs, lenet.get_layer("conv2").output)(test.pixels[:5]).numpy()
    assert run_method(Dsa(layer="conv2"), *test.first(20), lenet) == pytest.approx(0, abs=1e-3)
    model = as_model(lenet, test.pixels)
    assert model.traces(test.pixels[:5], "conv2").values == pytest.approx(maps.mean(axis=(1, 2)), abs=1e-5)
