"""The same weights give the same results, however the model ends and however it is fed."""

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.methods.explainers.gradcam import GradCam, GradCamPlusPlus, ScoreCam
from dntest.methods.generators.attacks.pgd import Bim, Fgsm
from dntest.methods.prioritizers.uncertainty import Entropy
from dntest.testing import run_method
from tests.support import as_model, context_of


def ending(keras, lenet, *head, change=lambda weights: weights):
    """The LeNet with another last layer, and whatever follows it."""
    model = keras.Sequential([keras.Input((28, 28, 1)), *lenet.layers[:-1], *head])
    head[0].set_weights([change(weights) for weights in lenet.layers[-1].get_weights()])
    return model


def results(model, inputs, labels, **options):
    methods = (Fgsm(epsilon=0.1), Entropy(), GradCam())
    return [run_method(method, inputs, labels, model, **options) for method in methods]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert np.isclose(one, other, rtol=1e-2, atol=1e-3).mean() > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("head", ["logits", "Softmax", "Activation"])
def test_every_head_gives_the_same(head, keras, lenet, test):
    layers = keras.layers
    after = {"logits": [], "Softmax": [layers.Softmax()], "Activation": [layers.Activation("softmax")]}[head]
    twin = ending(keras, lenet, layers.Dense(10), *after)
    assert_same(results(twin, *test.first(20)), results(lenet, *test.first(20)))


def test_a_saturated_softmax_is_attacked_and_ranked_as_before(keras, lenet, test):
    x, y = test.first(40)
    sure = ending(keras, lenet, keras.layers.Dense(10, "softmax"), change=lambda weights: 100 * weights)
    assert (sure(test.pixels[:40]).numpy().max(axis=1) == 1).mean() > 0.9
    attacked = run_method(Bim(epsilon=0.3), x, y, sure)
    assert (sure(attacked).numpy().argmax(axis=1) != y).mean() > 0.95
    assert len(set(run_method(Entropy(), x, y, sure))) == 40


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_is_two_classes(activation, keras, lenet, test):
    def ones_against_zeros(weights):
        return weights[..., 1:2] - weights[..., :1]

    x, y = test.x[test.y < 2][:20], test.y[test.y < 2][:20]
    single = ending(keras, lenet, keras.layers.Dense(1, activation), change=ones_against_zeros)
    double = ending(keras, lenet, keras.layers.Dense(2), change=lambda w: ones_against_zeros(w) * np.array([0, 1]))
    ours = results(single, x, y)
    assert_same(ours, results(double, x, y))
    assert ours[2][y == 0].any() and ours[2][y == 1].any()
    assert not np.allclose(ours[2][y == 0].mean(axis=0), ours[2][y == 1].mean(axis=0), atol=0.1)


def test_multi_label_output_is_refused(keras, lenet, test):
    with pytest.raises(DntestError, match="multi-label"):
        as_model(ending(keras, lenet, keras.layers.Dense(10, "sigmoid")), test.pixels)


def test_averaged_probabilities_are_recognised_by_their_values(keras, lenet, lenet_file, test):
    other = ending(keras, keras.models.load_model(lenet_file), keras.layers.Dense(10, "softmax"), change=np.sign)
    inputs = keras.Input((28, 28, 1))
    averaged = keras.Model(inputs, keras.layers.Average()([lenet(inputs), other(inputs)]))
    expected = averaged(test.pixels[:20]).numpy()
    model = as_model(averaged, test.pixels)
    assert np.exp(model.predict(test.pixels[:20])) == pytest.approx(expected, abs=1e-5)
    assert as_model(averaged, test.pixels, outputs="logits").predict(test.pixels[:20]) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "offset", "pixels"), [(1 / 255, 0, "0-255"), (0.5, 0.5, {"mean": 127.5, "std": 127.5})]
)
def test_rescaling_inside_the_model_or_in_the_spec(scale, offset, pixels, keras, lenet, test):
    inside = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Rescaling(scale, offset), lenet])
    assert_same(results(inside, *test.first(20), pixels=pixels), results(lenet, *test.first(20)))


@pytest.mark.slow
def test_bgr_with_a_mean_subtracted(keras, lenet, test):
    coloured = test.pixels[:20] * np.array([1, 0.5, 0], np.float32)
    coloured, mean = np.rint(coloured * 255) / 255, np.array([103.939, 116.779, 123.68])

    def reading(kernel, bias):
        grey = keras.layers.Conv2D(1, 1)
        model = keras.Sequential([keras.Input((28, 28, 3)), grey, lenet])
        grey.set_weights([kernel.reshape(1, 1, 3, 1), np.array([bias])])
        return model

    rgb = np.array([0.8, 0.4, -0.1])
    caffe = reading(rgb[::-1] / 255, rgb[::-1] @ mean / 255)
    ours = results(caffe, coloured, test.y[:20], pixels={"mean": mean.tolist(), "order": "bgr"})
    theirs = results(reading(rgb, 0), coloured, test.y[:20])
    # Rounding errors move ReLUs that sit at zero on the blank background, so the attacks differ in a few pixels.
    assert np.isclose(ours[0], theirs[0]).mean() > 0.9
    assert_same(ours[1:], theirs[1:])


@pytest.mark.slow
def test_random_layers_are_switched_off(keras, lenet, test):
    layers = keras.layers
    front = [layers.RandomRotation(0.5), layers.Dropout(0.5), layers.BatchNormalization(epsilon=1e-12)]
    noisy = keras.Sequential([keras.Input((28, 28, 1)), *front, lenet])
    assert_same(results(noisy, *test.first(20)), results(lenet, *test.first(20)))


def test_mixed_precision_gives_finite_float32(keras, lenet, test):
    def halved(layer):
        return type(layer).from_config(layer.get_config() | {"dtype": "mixed_float16"})

    half = keras.models.clone_model(lenet, clone_function=halved)
    half.set_weights(lenet.get_weights())
    x, full = test.pixels[:4], as_model(lenet, test.pixels).predict(test.pixels[:4])
    model = as_model(half, x)
    assert model.predict(x).dtype == np.float32
    assert model.predict(x) == pytest.approx(full, abs=0.1)
    for cam in (GradCam(), GradCamPlusPlus(), ScoreCam()):
        maps = cam.explain(x, context_of(model, x))
        assert maps.dtype == np.float32 and np.isfinite(maps).all() and maps.max() == 1


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 10])
def test_a_head_that_is_an_operation_or_is_exported_is_taken_off(width, keras, lenet, test, tmp_path):
    logits = ending(keras, lenet, keras.layers.Dense(width), change=lambda weights: 100 * weights[..., :width])
    inputs, (x, y) = keras.Input((28, 28, 1)), (test.x[test.y < 2][:20], test.y[test.y < 2][:20])
    saturated = keras.Model(inputs, (keras.ops.softmax if width > 1 else keras.ops.sigmoid)(logits(inputs)))
    saturated.export(tmp_path / "exported", verbose=False)
    for method in (Fgsm(), Entropy()):
        expected = run_method(method, x, y, logits)
        for model in (saturated, tmp_path / "exported"):
            assert np.isclose(run_method(method, x, y, model), expected, rtol=1e-2, atol=0).mean() > 0.99
