"""The gates that `dntest init` writes, and the metrics that teams ship by, on a test set with 10% defects."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from scipy.special import expit
from sklearn import metrics as sklearn

from tests.support import ROOT, SPEC, Digits, edit, fit_linear, mislabelled

LOADER = """\
import numpy as np


def load(path):
    weights = np.load(path)
    return lambda batch: batch.reshape(len(batch), -1) @ weights[:-1] + weights[-1]
"""
MODEL = {"path": "model.npy", "load": "defects:load", "pixels": "0-1", "classes": ["ok", "defect"], "outputs": "logits"}
INIT = ["--model", "model.npy", "--test", "test.npz", "--spec", SPEC]
INIT += [f"--set=model.{key}={value}" for key, value in MODEL.items() if key != "path"]


def retrain(train, seed, path="model.npy", shift=0.0):
    """A threes detector, fitted on a random nine tenths of the digits. A negative shift makes it miss more."""
    rows = np.random.default_rng(seed).permutation(len(train.y))[:3600]
    x = np.column_stack([train.pixels[rows].reshape(len(rows), -1), np.ones(len(rows))]).astype(float)
    weights = 10 * np.linalg.solve(x.T @ x + 30 * np.eye(785), x.T @ ((train.y[rows] == 3) - 0.35))
    np.save(path, (weights + shift * (np.arange(785) == 784))[:, None].astype(np.float32))


@pytest.fixture
def defects(sandbox, train, test):
    np.savez("test.npz", x=test.x, y=np.where(test.y == 3, "defect", "ok"))
    Path("defects.py").write_text(LOADER)
    retrain(train, 0)


@pytest.mark.slow
def test_what_init_writes_passes_a_new_seed_and_stops_a_fall_in_recall(sandbox, defects, train):
    said = " ".join(sandbox.dntest("init", *INIT).text.split())
    spec = YAML(typ="safe").load(Path(SPEC))
    assert "100 of class defect, 900 of class ok" in said and "always guessing class ok scores 90.00%" in said
    assert f"{100 * spec['gates']['clean_recall']['max_drop']:g} points or more in the recall of class defect" in said
    assert spec["task"]["positive"] == "defect" and spec["gates"]["turned_recall"]["metric"] == "recall"
    sandbox.run()
    assert sandbox.dntest("promote", SPEC).code == 0

    for seed in range(1, 5):
        retrain(train, seed, f"peer{seed}.npy")
    edit(SPEC, "  first_run: true", "  peers: [peer1.npy, peer2.npy, peer3.npy, peer4.npy]\n  first_run: true")
    retrain(train, 5)
    sandbox.run()
    assert sandbox.verdict["verdict"] == "pass"

    retrain(train, 6, shift=-1.0)
    sandbox.run(1)
    recall = sandbox.verdict["gates"]["clean_recall"]
    assert 0.13 < recall["drop"] < 0.23 and recall["verdict"] != "pass"
    assert sandbox.verdict["gates"]["clean"]["value"] > 0.93 and not (sandbox.results / "passed.json").exists()


def test_a_run_gives_scikit_learns_metrics_at_the_threshold(sandbox, defects, train, test):
    retrain(train, 1, "old.npy")
    names = (
        "precision",
        "recall",
        "f1",
        "auroc",
        "average_precision",
        "log_loss",
        "ece",
        "agreement",
        "negative_flip_rate",
    )
    sandbox.run(
        task={"method": "classification", "positive": "defect", "threshold": 0.3},
        model=MODEL,
        baseline={"path": "old.npy"},
        data={"test": "test.npz"},
        gates={name: {"metric": name, "max_drop": 0.2} for name in names},
    )
    x, truth = np.column_stack([test.pixels.reshape(1000, -1), np.ones(1000)]), test.y == 3
    new, old = (expit(x @ np.load(file))[:, 0] for file in ("model.npy", "old.npy"))
    flagged, was_flagged = new >= 0.3, old >= 0.3
    expected = {
        "accuracy": sklearn.accuracy_score(truth, flagged),
        "precision": sklearn.precision_score(truth, flagged),
        "recall": sklearn.recall_score(truth, flagged),
        "f1": sklearn.f1_score(truth, flagged),
        "auroc": sklearn.roc_auc_score(truth, new),
        "average_precision": sklearn.average_precision_score(truth, new),
        "log_loss": sklearn.log_loss(truth, new),
        "agreement": (flagged == was_flagged).mean(),
        "negative_flip_rate": ((was_flagged == truth) & (flagged != truth)).mean(),
    }
    found = sandbox.metrics["suites"]["test"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert "top5_accuracy" not in found and sandbox.verdict["verdict"] == "pass"
    assert all(gate["interval"][0] < gate["drop"] < gate["interval"][1] for gate in sandbox.verdict["gates"].values())
    own = {"cases": 100, "accuracy": expected["recall"], "precision": expected["precision"], "f1": expected["f1"]}
    assert sandbox.metrics["classes"]["test"]["defect"] == pytest.approx(own)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"task": {"method": "classification", "threshold": 0.3}}, "Name it under `positive`"),
        ({"task": {"method": "classification", "positive": "defekt"}}, "Did you mean 'defect'"),
        ({"gates": {"top": {"metric": "top5_accuracy", "min": 0.5}}}, "needs more than 5"),
        ({"gates": {"same": {"metric": "agreement", "min": 0.5}}}, "needs `baseline.path`"),
        (
            {
                "task": {"method": "classification", "positive": "defect"},
                "gates": {"f": {"metric": "f1", "class_min": 0.5}},
            },
            "no value for each class",
        ),
    ],
)
def test_a_metric_that_cannot_be_had_is_refused(sandbox, defects, sections, message):
    assert message in " ".join(sandbox.refusal(model=MODEL, data={"test": "test.npz"}, **sections).split())


def test_a_new_threshold_is_compared_with_the_one_that_was_promoted(sandbox, defects):
    sections = {"model": MODEL, "data": {"test": "test.npz"}, "gates": {"clean": {"max_drop": 0.02}}}
    sections["baseline"] = {"path": "baselines/model.npy", "first_run": True}
    task = {"method": "classification", "positive": "defect"}
    sandbox.run(**sections, task=task | {"threshold": 0.4})
    promoted = sandbox.verdict["gates"]["clean"]["value"]
    sandbox.dntest("promote", SPEC)
    assert "`task.threshold` has changed" in sandbox.run(1, **sections, task=task | {"threshold": 0.01}).text
    assert sandbox.verdict["gates"]["clean"]["baseline"] == promoted
    assert sandbox.verdict["checks"]["baseline:unchanged"]["verdict"] == "pass"
    assert sandbox.dntest("promote", SPEC).code == 2 and sandbox.dntest("promote", SPEC, "--force").code == 0
    sandbox.run()


def test_init_says_what_two_sites_can_show_and_when_a_test_set_can_catch_nothing(sandbox, defects, test):
    np.savez("test.npz", x=test.x, y=np.where(test.y == 3, "defect", "ok"), site=np.arange(1000) // 500)
    said = " ".join(sandbox.dntest("init", *INIT, "--set", "data.group_by=site").text.split())
    gates = YAML(typ="safe").load(Path(SPEC))["gates"]
    assert "groups 2 independent ones, so the gates are about more cases from these" in said
    assert gates["clean"]["max_drop"] < 0.05 and gates["clean"]["min"] > 0.7

    Path(SPEC).unlink()
    rows = np.r_[np.flatnonzero(test.y == 3)[:4], np.flatnonzero(test.y != 3)[:40]]
    np.savez("test.npz", x=test.x[rows], y=np.where(test.y[rows] == 3, "defect", "ok"))
    said = " ".join(sandbox.dntest("init", *INIT).text.split())
    assert "too few independent cases to catch any drop in the recall of class defect" in said
    assert "max_drop" not in YAML(typ="safe").load(Path(SPEC))["gates"].get("clean_recall", {})


def test_deepfool_crosses_the_threshold(sandbox, test):
    shutil.copy(ROOT / "tests/linear.py", "linear.py")
    sandbox.run(
        task={"method": "classification", "positive": 0, "threshold": 0.05},
        model={"path": "linear.npy", "load": "linear:LinearBackend", "pixels": "0-1"},
        generators={"near": {"method": "deepfool", "count": 40}},
    )
    assert sandbox.cases.query("suite == 'near'")["error"].all()


@pytest.mark.slow
def test_the_gate_that_pin_prints_survives_a_new_seed_and_names_what_failed(sandbox, train, test):
    def weights(seed, damage=lambda digits: digits):
        rows = np.random.default_rng(seed).permutation(len(train.y))[:2500]
        return fit_linear(damage(Digits(train.x[rows], train.y[rows])))

    np.savez("test.npz", **test._asdict())
    np.save("old.npy", weights(0))
    np.save("linear.npy", weights(1, mislabelled))
    sections = {"baseline": {"path": "old.npy"}, "data": {"test": "test.npz"}}
    sandbox.run(**sections, prioritizers={"doubt": {"method": "margin"}})
    printed = sandbox.dntest("pin", SPEC, "--newly-broken", "--top", 20).text
    sections |= YAML(typ="safe").load("\n".join(re.findall(r"(?m)^  (.*)", printed)))
    assert 0 < sections["gates"]["pinned"]["max"] < 10

    sandbox.run(1, **sections)
    pinned = {file.stem for file in Path("regressions/check/inputs").iterdir()}
    assert set(sandbox.verdict["gates"]["pinned"]["failed_cases"]) == pinned and len(pinned) == 20
    sandbox.dntest("export", SPEC, "sure", "--sure", "--suite", "test")
    old = sandbox.cases.query("model == 'baseline' and suite == 'test'").set_index("case")
    assert old["confidence"][[file.stem for file in Path("sure").rglob("*.png")]].min() >= 0.9

    np.save("linear.npy", weights(2))
    sandbox.run()
