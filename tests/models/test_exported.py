"""ONNX and TFLite exports of one small Keras network give what it gives."""

import sys

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.methods.explainers.gradcam import ScoreCam
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from tests.exports import save_onnx, save_tflite
from tests.support import as_model, context_of, reference

pytest.importorskip("onnx", reason="the extra `onnx` is not installed")
pytest.importorskip("ai_edge_litert", reason="the extra `tflite` is not installed")


def opened(path, digits):
    return as_model(open_backend(ModelSettings(path=str(path))), digits.pixels)


@pytest.mark.parametrize("options", [{}, {"batch": 1}, {"batch": 4, "channels_first": False}], ids=str)
def test_onnx_gives_the_logits_features_and_score_cams_of_keras(options, lenet, test, tmp_path):
    ours, theirs = opened(save_onnx(lenet, tmp_path / "lenet.onnx", **options), test), as_model(lenet, test.pixels)
    x = test.pixels[:7]
    assert ours.predict(x) == pytest.approx(theirs.predict(x), abs=1e-4)
    assert ours.feature_layer() == "features/conv2"
    for scaled in (False, True):
        found, expected = (
            one.traces(x, one.trace_layer(), one.feature_layer(), scaled=scaled) for one in (ours, theirs)
        )
        assert found.values == pytest.approx(expected.values, abs=1e-4)
    assert np.concatenate([*ours.neuron_layers().values()]) == pytest.approx(
        np.concatenate([*theirs.neuron_layers().values()]), abs=1e-6
    )
    maps = [ScoreCam().explain(x[:2], context_of(one, x)) for one in (ours, theirs)]
    assert maps[0] == pytest.approx(maps[1], abs=1e-3)


def test_onnx_weights_in_another_file_need_a_folder(lenet, test, tmp_path):
    file = save_onnx(lenet, tmp_path / "lenet/model.onnx", save_as_external_data=True, location="model.onnx.data")
    with pytest.raises(DntestError, match="in a folder of their own"):
        opened(file, test)
    assert opened(file.parent, test).predict(test.pixels[:50]).argmax(axis=1).tolist() == pytest.approx(
        lenet(test.pixels[:50]).numpy().argmax(axis=1)
    )


def test_an_export_is_compared_with_its_keras_model_and_an_attack_on_it_is_refused(sandbox, lenet, lenet_file):
    sections = {
        "model": {"path": save_onnx(lenet, "lenet.onnx"), "pixels": "0-1"},
        "baseline": {"path": str(lenet_file)},
    }
    sandbox.run(
        **sections,
        filters={"familiar": {"method": "deepknn", "k": 5}},
        coverage={"neurons": {"method": "nc"}},
        explainers={"where": {"method": "occlusion", "top": 2}},
        gates={"same": {"metric": "agreement", "max_drop": 0.02}},
    )
    assert sandbox.verdict["verdict"] == "pass" and sandbox.metrics["suites"]["test"]["agreement"] == 1
    refusal = " ".join(sandbox.refusal(**sections, generators={"attacked": {"method": "pgd"}}).split())
    assert "which an ONNX model does not give. These generators work with it:" in refusal
    assert "rotation" in refusal and "deepfool" not in refusal


@pytest.mark.slow
def test_tflite_with_quantised_inputs_and_outputs_agrees_with_keras(lenet, test, tmp_path):
    file = save_tflite(lenet, tmp_path / "lenet.tflite", quantised_on=test.pixels[:100])
    x = test.pixels[100:300]
    assert np.abs(np.exp(opened(file, test).predict(x)) - lenet(x).numpy()).mean() < 0.005


@pytest.mark.slow
def test_the_published_tflite_resnets_get_their_accuracies_and_a_verdict(sandbox):
    cifar = np.load(reference("cifar10.npz"))
    np.savez("test.npz", x=cifar["x_test"][:1000], y=cifar["y_test"][:1000])
    tested, baseline = (str(reference(f"models/cifar10_resnet8_{kind}.tflite")) for kind in ("int8", "float"))
    models = {"model": {"path": tested, "pixels": "0-255"}, "baseline": {"path": baseline}}
    sandbox.run(**models, data={"test": "test.npz"}, gates={"clean": {"max_drop": 0.02}})
    gate = sandbox.verdict["gates"]["clean"]
    assert (gate["value"], gate["baseline"]) == pytest.approx((0.878, 0.881), abs=0.003) and gate["verdict"] == "pass"


@pytest.mark.parametrize(
    ("name", "missing", "message"),
    [
        ("model.onnx", "onnxruntime", "pip install onnx onnxruntime"),
        ("model.tflite", "ai_edge_litert.interpreter", "pip install ai-edge-litert"),
        ("model.onnx", None, "not a whole ONNX model"),
        ("model.tflite", None, "LiteRT cannot load"),
        ("model.pt", None, "is a pickle"),
    ],
)
def test_a_file_that_cannot_be_opened_says_why(name, missing, message, tmp_path, monkeypatch):
    (tmp_path / name).write_text("This is no model.")
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(DntestError, match=message):
        open_backend(ModelSettings(path=str(tmp_path / name)))
