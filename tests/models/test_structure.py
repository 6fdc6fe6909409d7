"""Nested and subclassed models behave as their flat twin does."""

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.methods.explainers.gradcam import GradCam
from dntest.tasks import Regression
from tests.support import as_model, context_of


def convertible_layers(model):
    from dntest.models.tensorflow import flipout, hooks

    return flipout.convertible_layers(hooks.named_layers(model.network.model))


def nested(keras, lenet):
    inputs = keras.Input((28, 28, 1))
    base = keras.Model(inputs, keras.Sequential(lenet.layers[:4], name="inner")(inputs), name="base")
    return keras.Sequential([keras.Input((28, 28, 1)), base, keras.Sequential(lenet.layers[4:], name="top")])


def subclassed(keras, lenet):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = list(lenet.layers)

        def call(self, x):
            for layer in self.parts:
                x = layer(x)
            return x

    return Net()


@pytest.mark.parametrize(("build", "layer"), [(nested, "base/inner/conv2"), (subclassed, "conv2")])
def test_equals_the_flat_twin(build, layer, keras, lenet, lenet_file, test):
    x = test.pixels[:8]
    flat, model = as_model(keras.models.load_model(lenet_file), x), as_model(build(keras, lenet), x)
    assert model.feature_layer() == model.feature_layer("conv2") == layer
    for ours, theirs in zip(model.gradient(x, np.ones_like), flat.gradient(x, np.ones_like), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    ours, theirs = (GradCam().explain(x, context_of(one, x)) for one in (model, flat))
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert len(convertible_layers(model)) == 5


def test_a_frozen_base_keeps_its_weights_in_an_ensemble_member(keras, lenet, test):
    network = nested(keras, lenet)
    network.get_layer("base").trainable = False
    model, before = as_model(network, test.pixels), network.get_weights()
    model.network.reset(np.random.default_rng(0))
    kept = [np.array_equal(*pair) for pair in zip(before, network.get_weights(), strict=True)]
    assert kept == [True] * 4 + [False] * 6
    assert len(convertible_layers(model)) == 3

    network.trainable = False
    with pytest.raises(DntestError, match=r"uncertainty\.ensemble\.paths"):
        model.require(["training"])


def test_names_with_dots_and_slashes(keras, test):
    import tf_keras

    layers = tf_keras.layers
    convolutions = [layers.Conv2D(2, 3, name=name) for name in ("conv1/conv", "block.2")]
    network = tf_keras.Sequential([layers.Input((28, 28, 1)), *convolutions, layers.Flatten(), layers.Dense(3)])
    model, x = as_model(network, test.pixels), test.pixels[:2]
    assert model.features(x, model.feature_layer("conv1/conv"), np.ones_like).maps.shape == (2, 26, 26, 2)
    assert model.features(x, model.feature_layer("block.2"), np.ones_like).maps.shape == (2, 24, 24, 2)
    with pytest.raises(DntestError, match=r"block\.2, conv1/conv"):
        model.feature_layer("nothing")


def test_a_model_without_convolutions_says_what_to_do(keras, test):
    dense = keras.Sequential([keras.Input((784,)), keras.layers.Dense(10)])
    with pytest.raises(DntestError, match=r"no convolutional layer.*remove the explainer"):
        as_model(dense, test.pixels).feature_layer()


def test_the_default_layer_follows_a_concatenation(keras, test):
    layers, inputs = keras.layers, keras.Input((28, 28, 1))
    trunk = layers.Conv2D(4, 3)(inputs)
    joined = layers.ReLU(name="end")(layers.Concatenate()([trunk, layers.Conv2D(2, 1)(trunk)]))
    network = keras.Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling2D()(joined)))
    assert as_model(network, test.pixels).feature_layer() == "end"


def test_the_default_layer_follows_a_sum_that_is_no_layer(keras, test):
    layers, inputs = keras.layers, keras.Input((28, 28, 1))
    trunk = layers.Conv2D(4, 3)(inputs)
    joined = trunk + layers.Conv2D(4, 1)(trunk)
    scores = layers.Dense(10)(layers.GlobalAveragePooling2D(name="pool")(joined))
    model, x = as_model(keras.Model(inputs, scores), test.pixels), test.pixels[:2]
    features = model.features(x, model.feature_layer(), np.ones_like)
    assert (model.feature_layer(), model.trace_layer()) == ("pool:input", "pool") and features.gradient.all()
    assert features.maps == pytest.approx(keras.Model(inputs, joined)(x).numpy(), abs=1e-5)


def test_tokens_are_drawn_on_their_patches_and_attention_heads_are_not_offered(keras, test):
    layers, inputs = keras.layers, keras.Input((28, 28, 1))
    tokens = layers.Reshape((28, 8))(layers.Conv2D(8, (4, 7), strides=(4, 7))(inputs))
    normal = layers.LayerNormalization(name="norm")(tokens)
    mixed = layers.Add(name="end")([tokens, layers.MultiHeadAttention(2, 4, name="attention")(normal, normal)])
    model, x = as_model(keras.Model(inputs, layers.Dense(10)(layers.Flatten()(mixed))), test.pixels), test.pixels[:2]
    expected = keras.Model(inputs, normal)(x).numpy().reshape(2, 7, 4, 8)
    assert model.feature_maps(x, model.feature_layer("norm")) == pytest.approx(expected, abs=1e-4)
    assert model.feature_layer() == "end"
    with pytest.raises(DntestError, match="no layer called 'attention/query' has a spatial output"):
        model.feature_layer("attention/query")


def test_channels_first_and_a_shared_activation(keras, test):
    layers, x = keras.layers, test.pixels[:4]

    def build(order, shape):
        keras.utils.set_random_seed(0)
        relu, inputs = layers.ReLU(), keras.Input(shape)
        pooled = layers.GlobalAveragePooling2D(order)(relu(layers.Conv2D(5, 3, data_format=order)(inputs)))
        return as_model(keras.Model(inputs, layers.Dense(10)(relu(layers.Dense(8)(pooled)))), x)

    models = build("channels_first", (1, 28, 28)), build("channels_last", (28, 28, 1))
    ours, theirs = (GradCam().explain(x, context_of(model, x)) for model in models)
    assert theirs.any() and ours == pytest.approx(theirs, abs=1e-3)


def test_a_keras_2_layer_may_branch_on_a_tensor(keras, test):
    import tf_keras

    class Doubling(tf_keras.layers.Layer):
        def call(self, x):
            return 2 * x if x[0, 0] >= 0 else x

    network = tf_keras.Sequential([tf_keras.Input((28, 28, 1)), tf_keras.layers.Flatten(), Doubling()])
    outputs = as_model(network, test.pixels, task=Regression(tolerance=1)).predict(test.pixels[:2])
    assert np.array_equal(outputs, 2 * test.pixels[:2].reshape(2, -1))


def test_so_may_a_models_own_dunder_call(keras, test):
    class Scaling(keras.Model):
        def call(self, x):
            return keras.ops.mean(x, axis=(1, 2))

        def __call__(self, x, **options):
            return super().__call__(x / 255 if keras.ops.max(x) > 1 else x, **options)

    outputs = as_model(Scaling(), test.pixels, task=Regression(tolerance=1), pixels="0-255").predict(test.pixels[:2])
    assert outputs == pytest.approx(test.pixels[:2].mean(axis=(1, 2)), abs=1e-5)


def test_a_lone_input_never_reaches_the_model_alone_and_gets_its_own_results(keras, lenet, test):
    import tensorflow as tf

    class Crowded(keras.layers.Identity):
        def call(self, x):
            with tf.control_dependencies([tf.debugging.assert_greater(tf.shape(x)[0], 1)]):
                return tf.identity(x)

    x, weights = test.pixels[:3], np.random.default_rng(0).random((3, 4, 10), dtype=np.float32)
    model = as_model(keras.Sequential([keras.Input((28, 28, 1)), Crowded(), *lenet.layers]), x)

    def results(count):
        own, focus = x[:count], weights[:count, 0]
        return [
            model.predict(own),
            model.jacobian(own, weights[:count]),
            *model.gradient(own, lambda outputs: outputs * focus),
            *model.features(own, model.feature_layer(), lambda outputs: outputs * focus),
            *model.trace_gradient(own, [model.trace_layer()], lambda outputs, traces: (focus, traces)),
        ]

    for alone, together in zip(results(1), results(3), strict=True):
        assert alone == pytest.approx(together[:1], rel=1e-3, abs=1e-3)
