"""A model that gives a number: how far right of the centre a digit lies."""

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.tasks.stored_targets import read_numbers
from tests.support import SPEC

TASK = {"method": "regression", "tolerance": 0.3}
MODEL = {"path": "new.keras", "pixels": "0-1"}


@pytest.fixture
def steering(sandbox, keras, train, test):
    for name, digits in (("test", test.first(200)), ("train", train.first(600))):
        steps = np.random.default_rng(0).integers(-4, 5, len(digits.y))
        x = np.array([np.roll(image, step, axis=1) for image, step in zip(digits.x, steps, strict=True)])
        np.savez(f"{name}.npz", x=x, y=steps / 4)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    hidden = [layers.Conv2D(4, 5, 2, activation="relu"), layers.Flatten(), layers.Dense(16, "relu")]
    model = keras.Sequential([keras.Input((28, 28, 1)), *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.003), "mse")
    model.fit(x[..., None] / 255, steps / 4, epochs=8, verbose=0)
    model.save("old.keras")
    model.layers[-1].bias.assign_add([0.15])
    model.save("new.keras")
    return model


@pytest.mark.slow
def test_every_phase_and_a_gate(sandbox, steering):
    sandbox.run(
        expect=1,
        task=TASK,
        model=MODEL,
        baseline={"path": "old.keras"},
        generators={
            "soft": {"method": "blur", "count": 50},
            "attacked": {"method": "pgd", "epsilon": 0.1, "steps": 5, "count": 50, "guide": {"filter": "near"}},
            "covered": {"method": "deepxplore", "constraint": "occlusion", "patch": 0.6, "count": 30},
            "fuzzed": {"method": "dlfuzz", "count": 30},
        },
        filters={"near": {"method": "deepknn"}, "far": {"method": "mahalanobis", "drop": False}},
        uncertainty={"ensemble": {"members": 2}, "flipout": {"samples": 2}},
        prioritizers={using: {"method": "spread", "using": using} for using in ("ensemble", "flipout")}
        | {"lsa": {"method": "lsa"}, "dissent": {"method": "dissent", "using": "ensemble"}},
        explainers={name: {"method": name, "top": 2} for name in ("gradcam", "gradcam_plus_plus", "scorecam")},
        gates={"typical": {"metric": "mae", "max_drop": 0.01}, "large": {"metric": "rmse", "max": 0.5}},
    )
    data, suites, gates = np.load("test.npz"), sandbox.metrics["suites"], sandbox.verdict["gates"]
    misses = np.abs(steering(data["x"][..., None] / 255).numpy()[:, 0] - data["y"])
    expected = {"mae": misses.mean(), "rmse": np.sqrt((misses**2).mean()), "accuracy": (misses <= 0.3).mean()}
    assert suites["test"] == pytest.approx(suites["test"] | expected, abs=1e-5)
    assert (gates["typical"]["verdict"], gates["large"]["verdict"]) == ("fail", "pass")
    assert suites["attacked"]["mae"] > 1.5 * suites["test"]["mae"]
    assert suites["covered"]["cases"] > 5 and suites["fuzzed"]["cases"] > 5 and "mae" not in suites["fuzzed"]
    assert sandbox.metrics["prioritizers"]["dissent"]["all"]["apfd"] > 0.55
    assert np.load(sandbox.stored("explain") / "gradcam.npz")["top"].any()
    assert sandbox.dntest("export", SPEC, "out", "--top", "3").code == 0


def test_a_model_no_better_than_the_mean_fails(sandbox, steering):
    assert "the labels' own mean" in sandbox.run(expect=1, task=TASK, model=MODEL | {"pixels": "0-255"}).text


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"task": "regression"}, "tolerance: 0.1"),
        ({"prioritizers": {"p": {"method": "dsa"}}}, "`dsa` needs classes"),
        ({"generators": {"g": {"method": "carlini_wagner"}}}, "needs classes"),
        ({"filters": {"f": {"method": "energy"}}}, "needs classes"),
        ({"gates": {"g": {"class_min": 0.5}}}, "this task has none"),
        ({"task": "classification", "gates": {"g": {"metric": "mae", "max": 1}}}, "has no metric called 'mae'"),
    ],
)
def test_validate_refuses(sections, message, sandbox):
    sandbox.spec(**{"task": TASK} | sections)
    done = sandbox.dntest("validate", SPEC)
    assert done.code == 2 and message in done.text


def test_a_classifier_is_no_regression(sandbox):
    assert "gives 10 values for each input" in sandbox.refusal(task=TASK)


def test_decimal_commas():
    assert read_numbers(["-0,265", "0.5", None, "12,5"]).dropna().tolist() == [-0.265, 0.5, 12.5]
    with pytest.raises(DntestError, match="no thousands separator"):
        read_numbers(["1,250"])
