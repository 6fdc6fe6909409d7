from pkgutil import resolve_name

import numpy as np
import pytest

from dntest.methods.explainers.gradcam import GradCam, GradCamPlusPlus, ScoreCam
from dntest.models.model import Features
from dntest.testing import run_method
from tests.support import as_model, context_of

MAPS = np.stack([[[1, 2], [3, 4]], [[4, 0], [0, 0]]], axis=-1)[None].astype(np.float32)


def toy(keras, weights):
    """Passes its two channels through, and scores the weighted sum of their means against a constant."""
    layers = keras.layers
    head = [layers.GlobalAveragePooling2D(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((2, 2, 2)), layers.Conv2D(2, 1, use_bias=False), *head])
    kernel = np.array([[weights[0], 0], [weights[1], 0]])
    model.set_weights([4 * np.eye(2).reshape(1, 1, 2, 2), kernel, np.array([0, -100])])
    return model


def test_worked_weights():
    features = Features(MAPS, np.broadcast_to([0.25, -0.5], MAPS.shape))
    assert GradCam().weights(features, MAPS, None)[0] == pytest.approx([0.25, -0.5])
    assert GradCamPlusPlus().weights(features, MAPS, None)[0] == pytest.approx([0.222222, 0], abs=1e-6)


def test_worked_map(keras):
    made = run_method(GradCam(), MAPS / 4, np.array([0]), toy(keras, (1, -2)))
    assert made[0] == pytest.approx(np.array([[0, 0.5], [0.75, 1]]))


@pytest.mark.parametrize("cam", [GradCam, GradCamPlusPlus])
def test_no_support_gives_a_blank_map(cam, keras):
    assert not run_method(cam(), MAPS / 4, np.array([0]), toy(keras, (-1, -2))).any()


def test_worked_score_cam():
    # The masks are (0, 1/3, 2/3, 1) and (1, 0, 0, 0), so a white image scores 2 and 1.
    white = np.ones((1, 2, 2, 1), dtype=np.float32)
    model = as_model(lambda batch: batch.sum(axis=(1, 2)), white)
    weights = ScoreCam().weights(Features(MAPS, None), white, context_of(model, white))
    assert weights[0] == pytest.approx([0.731059, 0.268941], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cam", "peer"),
    [
        (GradCam(), "gradcam.Gradcam"),
        (GradCamPlusPlus(normalise=True), "gradcam_plus_plus.GradcamPlusPlus"),
        (ScoreCam(weighting="probability"), "scorecam.Scorecam"),
    ],
    ids=lambda value: getattr(value, "method", ""),
)
def test_agrees_with_tf_keras_vis(cam, peer, keras, train, test):
    from tf_keras_vis.utils.scores import CategoricalScore

    # The maps keep the input's size, since the two libraries align corners differently when they enlarge one.
    keras.utils.set_random_seed(0)
    layers, inputs = keras.layers, keras.Input((28, 28, 1))
    maps = layers.Conv2D(8, 5, padding="same", activation="relu")(inputs)
    model = keras.Model(inputs, layers.Dense(10)(layers.Flatten()(layers.AveragePooling2D(4)(maps))))
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(train.pixels[:1000], train.y[:1000], verbose=0)

    digits = test.first(20)
    predicted = CategoricalScore(np.argmax(model(digits.pixels), axis=1).tolist())
    theirs = resolve_name(f"tf_keras_vis.{peer}")(model, clone=False)(predicted, digits.pixels)
    ours = run_method(cam, *digits, model)
    assert ours.any(axis=(1, 2)).sum() >= 8
    assert ours == pytest.approx(theirs, abs=0.01)
