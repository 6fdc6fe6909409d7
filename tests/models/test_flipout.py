import numpy as np
import pytest

SCALE, DRAWS = 0.3, 1500


def moments(call, inputs):
    import tensorflow as tf

    draws = tf.function(lambda: tf.map_fn(lambda _: call(inputs), tf.zeros(DRAWS), parallel_iterations=1))().numpy()
    return draws.mean(axis=0), draws.var(axis=0)


def ours(layer, inputs, scale=SCALE):
    import tensorflow as tf

    from dntest.models.tensorflow.flipout import FlipoutLayer

    layer(inputs)
    layer.bias.assign(np.linspace(-1, 1, 4))
    return FlipoutLayer(layer, scale, tf.random.Generator.from_seed(0))


def inputs_of(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_worked_dense_moments(keras):
    x, layer = inputs_of(3, 5), keras.layers.Dense(4)
    mean, variance = moments(ours(layer, x).call, x)
    expected = np.broadcast_to((x**2).sum(axis=1, keepdims=True) * SCALE**2, (3, 4))
    assert mean == pytest.approx(layer(x).numpy(), abs=0.08)
    assert variance == pytest.approx(expected, rel=0.15)


def test_no_spread_gives_the_ordinary_layer(keras):
    x, layer = inputs_of(3, 5), keras.layers.Dense(4, "relu")
    assert ours(layer, x, scale=1e-9).call(x).numpy() == pytest.approx(layer(x).numpy(), abs=1e-6)


def test_each_input_of_a_batch_gets_its_own_draw(keras):
    x = np.ones((50, 20), dtype=np.float32)
    assert len(np.unique(ours(keras.layers.Dense(4), x).call(x).numpy(), axis=0)) > 45


@pytest.mark.parametrize("kind", ["dense", "convolution"])
def test_agrees_with_tfp_layers(kind, keras):
    import tensorflow_probability as tfp

    if kind == "dense":
        x, layer, peer = inputs_of(3, 5), keras.layers.Dense(4), tfp.layers.DenseFlipout(4)
    else:
        x, layer, peer = inputs_of(2, 4, 4, 2), keras.layers.Conv2D(4, 3), tfp.layers.Convolution2DFlipout(4, 3)
    flipout = ours(layer, x)
    peer(x)
    peer.set_weights([layer.kernel.numpy(), flipout.rho.numpy(), layer.bias.numpy()])

    (mean, variance), (peer_mean, peer_variance) = moments(flipout.call, x), moments(peer, x)
    assert mean == pytest.approx(peer_mean, abs=4 * float(np.sqrt(2 * peer_variance.max() / DRAWS)))
    assert variance == pytest.approx(peer_variance, rel=0.2)
    peer(x)
    assert float(flipout.divergence()) == pytest.approx(float(peer.losses[-1]), rel=1e-4)
