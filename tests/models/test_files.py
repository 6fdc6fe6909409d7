"""Model files as both generations of Keras save them, and other people's models."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tests.support import LINEAR, reference

ATTACK_AND_CAM = {
    "generators": {"attacked": {"method": "bim", "epsilon": 0.3, "steps": 5, "count": 20}},
    "explainers": {"where": {"method": "gradcam", "top": 3}},
}
CIFAR = {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]}

CUSTOM = """\
import {library} as keras

class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def odd_loss(truth, guess):
    return (guess[:, 0] - 1) ** 2
"""


def linear(library, *front):
    """The sandbox's linear model, in Keras."""
    head = library.layers.Dense(10, "softmax", use_bias=False)
    model = library.Sequential([library.Input((28, 28, 1)), *front, library.layers.Flatten(), head])
    head.set_weights([np.load("linear.npy")])
    return model


def accuracy(sandbox, **model):
    sandbox.run(model={"pixels": "0-1"} | model)
    return sandbox.metrics["suites"]["test"]["accuracy"]


@pytest.fixture(params=["keras", "tf_keras"])
def library(request, keras):
    return import_module(request.param)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.keras", "model.h5"])
def test_each_format_of_each_keras(file, library, sandbox):
    identity = library.layers.DepthwiseConv2D(1, depthwise_initializer="ones")  # Keras 3 cannot load Keras 2's.
    linear(library, identity).save(file)
    sandbox.run(model={"path": file, "pixels": "0-1"}, **ATTACK_AND_CAM)
    suites = sandbox.metrics["suites"]
    assert suites["attacked"]["robustness"] == 0
    assert suites["test"]["accuracy"] == accuracy(sandbox, **LINEAR)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.keras", "model.h5"])
def test_a_lambda_runs_only_when_allowed(file, library, sandbox):
    front = library.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1], output_shape=(28, 28, 1))  # noqa: PTH123
    linear(library, front).save(file)
    Path("ran").unlink(missing_ok=True)
    assert "allow_code: true" in sandbox.refusal(model={"path": file, "pixels": "0-1"})
    assert not Path("ran").exists()
    assert accuracy(sandbox, path=file, allow_code=True) == accuracy(sandbox, **LINEAR)
    assert Path("ran").exists()


@pytest.mark.slow
def test_custom_layers_are_imported_and_a_custom_loss_is_not_needed(library, sandbox, monkeypatch):
    Path("mine.py").write_text(CUSTOM.format(library=library.__name__))
    monkeypatch.syspath_prepend(Path.cwd())
    mine = import_module("mine")
    for file, front in (("plain.h5", []), ("custom.h5", [mine.Double()])):
        model = linear(library, *front)
        model.compile(loss=mine.odd_loss)
        model.save(file)
    expected = accuracy(sandbox, path="plain.h5")
    assert "Double. List the modules" in sandbox.refusal(model={"path": "custom.h5", "pixels": "0-1"})
    assert accuracy(sandbox, path="custom.h5", imports=["mine"]) == expected
    sandbox.dntest("sync", "specs/check.yaml")
    assert "- mine.py" in (sandbox.results / "dvc.yaml").read_text()


def test_a_saved_model_is_attacked_and_refuses_cams_before_any_work(library, sandbox):
    linear(library).export("exported")
    model = {"path": "exported", "pixels": "0-1"}
    assert "explainers.where" in sandbox.refusal(model=model, **ATTACK_AND_CAM)
    assert not sandbox.stored("generate-attacked")
    sandbox.run(model=model, generators=ATTACK_AND_CAM["generators"])
    assert sandbox.metrics["suites"]["attacked"]["robustness"] == 0


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"generators": {"hit": {"method": "fgsm"}}}, "generators.hit, on the model (linear.npy): needs gradients"),
        (
            {"explainers": {"see": {"method": "scorecam"}}},
            "explainers.see, on the model (linear.npy): needs activations",
        ),
        ({"uncertainty": {"flipout": {}}}, "uncertainty.flipout: needs flipout"),
    ],
)
def test_what_a_callable_cannot_do_is_refused_by_name(section, message, sandbox):
    assert message in sandbox.refusal(**section)


def test_files_that_are_no_whole_model(sandbox, lenet, lenet_file):
    lenet.save_weights("only.weights.h5")
    Path("cut.keras").write_bytes(lenet_file.read_bytes()[:5000])
    Path("folder").mkdir()
    for path, message in {
        "only.weights.h5": "weights only",
        "cut.keras": "not a whole",
        "folder": "SavedModel",
    }.items():
        assert message in sandbox.refusal(model={"path": path, "pixels": "0-1"})


def test_preflight_holds_the_model_against_the_data(sandbox, keras):
    for shape, classes, message in (((32, 32, 3), 10, "shape (32, 32, 3)"), ((28, 28, 1), 5, "has 5 classes")):
        keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)]).save("other.keras")
        assert message in sandbox.refusal(model={"path": "other.keras", "pixels": "0-1"})


def test_chance_accuracy_fails_the_verdict_with_the_report_written(sandbox):
    np.save("linear.npy", np.roll(np.load("linear.npy"), 1, axis=1))
    assert (
        "order of `model.classes`, and for a model that dntest runs"
        in sandbox.run(expect=1, gates={"any": {"min": 0}}).text
    )
    assert (sandbox.results / "report.html").exists()


def test_random_outputs_and_zero_gradients_are_flagged(sandbox, keras):
    inputs = keras.Input((28, 28, 1))
    keras.Model(inputs, linear(keras)(keras.ops.round(inputs))).save("stepped.keras")
    sandbox.run(model={"path": "stepped.keras", "pixels": "0-1"}, generators=ATTACK_AND_CAM["generators"])
    attacked = sandbox.metrics["suites"]["attacked"]
    assert sandbox.verdict["checks"]["model:gradients"]["verdict"] == "warn"
    assert attacked["zero_gradient"] == 20 and attacked.get("robustness", 0) == 0

    sandbox.run(model=LINEAR | {"load": "toys:load_moody"})
    assert sandbox.verdict["checks"]["model:repeatable"]["verdict"] == "warn"


@pytest.mark.parametrize(
    ("file", "data", "pixels", "expected"),
    [
        ("mnist_lenet4_distxplore.h5", "mnist", "0-1", 0.992),
        ("mnist_lenet5_distxplore.h5", "mnist", "0-1", 0.987),
        ("mnist_lenet1_deephunter.h5", "mnist", "0-1", 0.979),
        ("mnist_moonflower.keras", "mnist", "0-1", 0.993),
        ("fmnist_lenet4_distxplore.h5", "fashion", "0-1", 0.906),
        ("cifar10_resnet20_epoch171.h5", "cifar10", CIFAR, 0.929),
        ("cifar10_resnet20_epoch001.h5", "cifar10", CIFAR, 0.547),
    ],
)
@pytest.mark.slow
def test_published_models(file, data, pixels, expected, sandbox):
    from example.prepare import local

    source = Path("/usr/share/datasets/fashion-mnist") if data == "fashion" else reference(f"{data}.npz")
    if not source.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    x, y = local(source)[1]
    np.savez("test.npz", x=x[:1000], y=y[:1000])
    shutil.copy(reference(f"models/{file}"), file)
    sandbox.run(model={"path": file, "pixels": pixels}, data={"test": "test.npz"}, **ATTACK_AND_CAM)
    assert sandbox.metrics["suites"]["test"]["accuracy"] == pytest.approx(expected)
    assert sandbox.metrics["suites"]["attacked"]["robustness"] < 0.5
    assert np.load(sandbox.stored("explain") / "where.npz")["top"].any()


def test_published_weights_without_a_model(sandbox):
    path = str(reference("models/mnist_lenet5_deepxplore_weights_only.h5"))
    assert "holds weights only" in sandbox.refusal(model={"path": path, "pixels": "0-1"})


def test_files_that_keras_cannot_run_name_the_cause(sandbox, keras):
    linear(keras, keras.layers.Lambda(lambda x: x * np.float32(1), output_shape=(28, 28, 1))).save("lambda.keras")
    text = sandbox.refusal(model={"path": "lambda.keras", "pixels": "0-1", "allow_code": True})
    assert "name 'np' is not defined" in text and "under `load`" in text
    inputs = keras.Input((28, 28, 1))
    keras.Model(inputs, linear(keras)(inputs / 255)).save("divided.h5")
    assert "Save it as `.keras`" in sandbox.refusal(model={"path": "divided.h5", "pixels": "0-255"})
