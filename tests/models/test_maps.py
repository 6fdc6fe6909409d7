"""A map is that of the logit, on the image's own axes, however the model ends and whatever it transposes."""

import numpy as np
import pytest

from dntest.methods.explainers.gradcam import GradCam, ScoreCam
from tests.models.graphs import Graph, opened
from tests.support import as_model, context_of

RANDOM = np.random.default_rng(0)
X = RANDOM.random((3, 4, 4, 3), dtype=np.float32)
KERNEL, DENSE = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((3, 4), (4, 5)))
FEATURES = np.maximum(X @ KERNEL, 0)
"""As high, as wide and as deep, so that no shape tells the axes apart."""
LOGITS = FEATURES.mean(axis=(1, 2)) @ DENSE
MAPS = np.einsum("nhwc,cn->nhw", FEATURES, DENSE[:, LOGITS.argmax(axis=1)]).clip(0)
MAPS -= MAPS.min(axis=(1, 2), keepdims=True)
MAPS /= MAPS.max(axis=(1, 2), keepdims=True)


def assert_right(network):
    model = as_model(network, X)
    assert model.predict(X) == pytest.approx(LOGITS, abs=1e-4) and not model.gives_log_probabilities
    if model.meets(["activations"]):
        assert model.feature_maps(X, model.feature_layer()) == pytest.approx(FEATURES, abs=1e-4)
    if model.meets(["layers"]):
        assert GradCam().explain(X, context_of(model, X)) == pytest.approx(MAPS, abs=1e-3)
    return model


def keras_net(keras, before=(), after=(), order="channels_last", activation=None, head=lambda scores: scores):
    layers, x = keras.layers, (inputs := keras.Input((4, 4, 3)))
    convolution, dense = layers.Conv2D(4, 1, activation="relu"), layers.Dense(5, activation)
    for step in (*before, convolution, *after, layers.GlobalAveragePooling2D(data_format=order), dense, head):
        x = step(x)
    convolution.set_weights([KERNEL[None, None], np.zeros(4)])
    dense.set_weights([DENSE, np.zeros(5)])
    return keras.Model(inputs, x)


@pytest.mark.parametrize("form", ["activation", "layer", "operation", "logarithm"])
def test_keras_loses_a_log_softmax(form, keras):
    options = {
        "activation": {"activation": "log_softmax"},
        "layer": {"head": keras.layers.Activation("log_softmax")},
        "operation": {"head": keras.ops.log_softmax},
        "logarithm": {"activation": "softmax", "head": keras.ops.log},
    }
    assert_right(keras_net(keras, **options[form])).require_logits()


@pytest.mark.slow
def test_a_saved_model_loses_a_log_softmax(keras, tmp_path):
    keras_net(keras, activation="log_softmax").export(tmp_path, verbose=False)
    assert_right(opened(tmp_path))


def test_a_map_says_so_if_the_logits_are_out_of_reach(keras):
    model = as_model(keras_net(keras, head=lambda z: z - keras.ops.logsumexp(z, axis=1, keepdims=True)), X)
    assert "for the log-probability" in GradCam().describe(context_of(model, X))


@pytest.mark.parametrize("form", ["before", "after", "channels", "operation"])
def test_keras_maps_follow_a_permutation(form, keras):
    options = {
        "before": {"before": [keras.layers.Permute((2, 1, 3))]},
        "after": {"after": [keras.layers.Permute((2, 1, 3))]},
        "channels": {"after": [keras.layers.Permute((3, 1, 2))], "order": "channels_first"},
        "operation": {"after": [lambda x: keras.ops.swapaxes(x, 1, 2), keras.layers.ReLU()]},
    }
    assert_right(keras_net(keras, **options[form]))


@pytest.mark.parametrize("form", ["before", "after", "channels", "gate", "module", "logarithm", "exponential"])
def test_pytorch_maps_follow_a_permutation_and_lose_a_log_softmax(form):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.relu = nn.Conv2d(3, 4, 1, bias=False), nn.ReLU()
            self.dense, self.head = nn.Linear(4, 5, bias=False), nn.LogSoftmax(1)
            self.convolution.weight.data = torch.tensor(KERNEL.T)[..., None, None]
            self.dense.weight.data = torch.tensor(DENSE.T)

        def forward(self, x):
            x = self.convolution(x.mT if form == "before" else x)
            x = x.transpose(2, 3).contiguous() if form == "after" else x.movedim(1, 3) if form == "channels" else x
            x = (1 + 0 * x.mT) * x if form == "gate" else x
            z = self.dense(self.relu(x).mean(dim=(1, 2) if form == "channels" else (2, 3)))
            return (
                z.softmax(1).log() if form == "logarithm" else self.head(z).exp() if form != "module" else self.head(z)
            )

    assert_right(Net())


@pytest.mark.parametrize("form", ["before", "after", "LogSoftmax", "Log"])
def test_onnx_maps_follow_a_transpose_and_lose_a_log_softmax(form, keras, tmp_path):
    graph = Graph("n", 4, 4, 3)
    x = graph.add("Transpose", "x", perm=[0, 3, 2, 1] if form == "before" else [0, 3, 1, 2])
    x = graph.add("Relu", graph.add("Conv", x, KERNEL.T[..., None, None]))
    x = graph.add("Transpose", x, perm=[0, 1, 3, 2]) if form == "after" else x
    logits = graph.add("MatMul", graph.add("ReduceMean", x, axes=[2, 3], keepdims=0), DENSE)
    graph.add("Log", graph.add("Softmax", logits)) if form == "Log" else graph.add("LogSoftmax", logits)
    models = assert_right(opened(graph.save(tmp_path / "net.onnx"))), as_model(keras_net(keras), X)
    ours, theirs = (ScoreCam().explain(X, context_of(model, X)) for model in models)
    assert ours == pytest.approx(theirs, abs=1e-3)
