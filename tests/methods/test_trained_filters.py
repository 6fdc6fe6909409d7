import math
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from dntest.core.errors import DntestError
from dntest.evaluation.filter_agreement import EVERYTHING, auroc, recommendation
from dntest.methods.filters import FILTERS
from dntest.methods.filters.calibration import calibrate
from dntest.methods.filters.deepknn import DeepKnn
from dntest.methods.filters.deepsvdd import DeepSvdd
from dntest.methods.filters.energy import Energy
from dntest.methods.filters.mahalanobis import Mahalanobis
from dntest.testing import MethodHarness, run_method

pytestmark = pytest.mark.slow

QUICK = {"vae": {"epochs": 3}, "deepsvdd": {"steps": 60}, "pixelcnn": {"steps": 40, "side": 14}}


@pytest.fixture(scope="module", params=[name for name in FILTERS if name != "encoder"])  # test_encoder.py has that one.
def fitted(request, train, lenet_file):
    method = FILTERS[request.param](**QUICK.get(request.param, {}))
    return method, MethodHarness(method, *train.first(2000), lenet_file).fitted()


def test_the_gradient_matches_finite_differences(fitted, test):
    method, context = fitted
    # Away from black and white, where pixels are clipped, and with no two alike, where pooling has a kink.
    inputs = 0.1 + 0.7 * test.pixels[:24] + 0.1 * np.random.default_rng(0).random((24, 28, 28, 1), np.float32)
    gradient = method.gradient(inputs, context)
    length = np.linalg.norm(gradient.reshape(24, -1), axis=1)
    step = (0.004 * gradient / length[:, None, None, None]).astype(np.float32)
    slope = (method.score(inputs + step, context) - method.score(inputs - step, context)) / 0.008
    assert np.median(np.abs(slope / length - 1)) < 0.02


def test_keep_holds_on_unseen_clean_inputs(fitted, train, test):
    method, context = fitted
    threshold = calibrate(method.score(train.pixels[2000:], context), keep=0.95).threshold
    kept = (method.score(test.pixels, context) <= threshold).mean()
    print(f"{method.method} keeps {kept:.3f}")
    assert 0.93 <= kept <= 0.97


def test_noise_is_stranger_than_digits(fitted, test):
    method, context = fitted
    noise = np.random.default_rng(0).random((100, 28, 28, 1), np.float32)
    scores = method.score(np.concatenate([test.pixels[:100], noise]), context)
    assert auroc(scores, np.arange(200) >= 100) > 0.8


@pytest.mark.parametrize(("k", "expected"), [(1, 0.632456), (2, 0.894427), (3, 1.788854)])
def test_worked_deepknn(k, expected):
    bank = DeepKnn().restore({"traces": np.array([[1.0, 0], [0, 1], [-1, 0]])}, None)
    assert DeepKnn(k=k).measure(np.array([[3.0, 4]]), bank)[0] == pytest.approx([expected], abs=1e-6)


def test_deepknn_agrees_with_scikit_learn():
    bank, queries = np.split(np.random.default_rng(0).random((4200, 16), np.float32), [4003])
    unit = [points / np.linalg.norm(points, axis=1, keepdims=True) for points in (bank, queries)]
    theirs = NearestNeighbors(n_neighbors=50).fit(unit[0]).kneighbors(unit[1])[0][:, -1]
    assert DeepKnn(k=50).measure(queries, DeepKnn().restore({"traces": bank}, None))[0] == pytest.approx(
        theirs, abs=1e-5
    )


def test_worked_energy_and_mahalanobis():
    context = SimpleNamespace(model=SimpleNamespace(predict=np.array))
    assert Energy().score([[2, 1, 0]], context) == pytest.approx([-2.407606], abs=1e-6)
    fitted = {"means": np.array([[0.0, 0], [4, 4]]), "whitening": np.eye(2)}
    assert Mahalanobis().measure(np.array([[3.0, 2]]), fitted)[0] == pytest.approx([5])


def test_energy_refuses_probabilities(test):
    with pytest.raises(DntestError, match="a logit for each class"):
        run_method(Energy(), *test.first(4), lambda batch: np.full((len(batch), 10), 0.1))


def test_worked_pixel_likelihood(keras):
    from dntest.methods.nets.pixelcnn import level_log_probability

    logs = level_log_probability(np.linspace(-1, 1, 256, dtype=np.float32), 0.0, 0.1).numpy()
    assert (np.exp(logs).sum(), logs[128]) == pytest.approx((1, -3.932338), abs=1e-4)


def test_the_likelihood_is_that_of_tfp(keras, test):
    from dntest.methods.nets.pixelcnn import PixelCnnNetwork

    network = PixelCnnNetwork((28, 28, 1), side=28, blocks=1, channels=4, steps=1, seed=0)
    theirs = network.distribution.log_prob(test.x[:4, ..., None].astype(np.float32)).numpy()
    assert network.bits(test.pixels[:4]).numpy() == pytest.approx(-theirs / 784 / math.log(2), rel=1e-3)


@pytest.mark.parametrize("fitted", ["pixelcnn"], indirect=True)
def test_pixelcnn_also_drops_what_is_too_likely(fitted, test):
    method, context = fitted
    assert method.score(0 * test.pixels[:1], context) > np.quantile(method.score(test.pixels[:200], context), 0.95)


@pytest.mark.parametrize("objective", ["soft_boundary", "one_class"])
def test_deepsvdd_does_not_collapse(objective, train):
    method = DeepSvdd(objective=objective, steps=150, side=16)
    context = MethodHarness(method, *train.first(1000), None).context
    stored = method.fit(context)
    scores = method.restore(stored, context).score(train.pixels[:1000])
    assert scores.std() > 0.05 * scores.mean() > 0
    assert 0.03 < (scores > stored["radius"]).mean() < 0.25 if objective == "soft_boundary" else stored["radius"] == 0


def test_worked_auroc():
    assert auroc(np.array([1, 2, 3, 6, 5, 7, 8, 9]), np.arange(8) >= 4) == 0.9375


def test_a_few_marks_recommend_nothing():
    def advice(size):
        good = {"tp": 9 * size, "fn": size, "tn": size, "fp": size, "balanced_accuracy": 0.7, "auroc": 0.8}
        return recommendation({"good": good, EVERYTHING: good | {"balanced_accuracy": 0.5}})

    assert advice(1).startswith("No filter is shown") and advice(20).startswith("Trust good")
