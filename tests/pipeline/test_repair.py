"""Coverage, defences and repair in a run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

MODEL = {"path": "lenet.keras", "pixels": "0-1"}
TURNS = {"method": "rotation", "degrees": 70}


@pytest.mark.slow
def test_a_repair_beats_its_control_and_trains_on_no_test_input(sandbox, keras, lenet_file, train, test):
    shutil.copy(lenet_file, "lenet.keras")
    leaky = [np.concatenate([own[:1500], other[:200]]) for own, other in zip(train, test, strict=True)]
    np.savez("train.npz", x=leaky[0], y=leaky[1])
    arms = {"any": {"suites": "lessons"}, "odd": {"suites": "lessons", "choose": "out_of_distribution"}}
    done = sandbox.run(
        model=MODEL,
        data={"train": "train.npz", "test": "test.npz", "checks": {"leakage": "warn"}},
        generators={"turned": TURNS, "lessons": TURNS | {"sources": "train", "count": 2000}},
        filters={"near": {"method": "toys:NearMean", "keep": 0.7}},
        coverage={"sections": {"method": "kmnc", "k": 100}},
        defences={"heads": {"method": "dissector"}},
        repair={"arms": arms, "filter": "near", "count": 600, "learning_rate": 0.002},
        gates={"seen": {"suite": "turned", "metric": "coverage.sections", "min": 0.05}},
    )
    metrics, cases = sandbox.metrics, sandbox.cases
    found = metrics["repair"]["arms"]
    assert (
        found["any"]["fixed"]["turned"] > found["control"]["fixed"]["turned"] + 0.2 and found["any"]["accuracy"] > 0.85
    )
    assert found["control"]["added"] == 0 < found["odd"]["added"] < found["any"]["added"]
    assert set(cases.query("suite == 'lessons'")["source"]).isdisjoint(cases.query("suite == 'test'")["case"])

    assert Path("lenet.keras").read_bytes() == lenet_file.read_bytes()
    repaired = keras.models.load_model(sandbox.results / "repair/any.keras")(test.pixels[:200]).numpy()
    assert repaired.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert (repaired.argmax(axis=1) == test.y[:200]).mean() == found["any"]["accuracy"]

    turned = metrics["suites"]["turned"]
    assert (
        sandbox.verdict["gates"]["seen"]["value"] == turned["coverage"]["sections"] < turned["coverage_all"]["sections"]
    )
    assert metrics["defences"]["heads"]["suites"]["turned"]["errors"] == turned["errors"]
    for text in (done.text, (sandbox.results / "report.html").read_text()):
        assert all(title in text for title in ("Coverage", "Defences", "Repair"))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"repair": {"arms": {"a": {"suites": "turned"}}}}, "nothing of it may be trained on"),
        ({"repair": {"arms": {"a": {"suites": "lessons", "choose": "in_distribution"}}}}, "needs `repair.filter`"),
        ({"repair": {"arms": {"a": {"suites": "lessons"}}}}, "repair: needs training"),
        ({"gates": {"a": {"suite": "lessons", "min": 0.5}}}, "can judge no model"),
        ({"gates": {"a": {"metric": "coverage.none", "min": 0.5}}}, "cannot have `coverage.none`"),
        ({"coverage": {"a": {"method": "nc"}}}, "needs activations"),
    ],
)
def test_refusals(sections, message, sandbox):
    assert message in sandbox.refusal(generators={"turned": TURNS, "lessons": TURNS | {"sources": "train"}}, **sections)
