"""Whole runs in one process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dntest.data import images, suite_files
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import Project
from tests.support import SPEC, edit

TURNED = {"turned": {"method": "rotation", "degrees": 40, "count": 50}}
NEAR = {"near": {"method": "toys:NearMean", "keep": 0.8}}
FLOOR = {"floor": {"min": 0.6}}


def test_results_follow_the_contract(sandbox, test):
    np.savez("production.npz", x=test.x[500:530])
    sandbox.run(
        generators=TURNED | {"production": {"method": "collected", "path": "production.npz"}},
        groups={"made": ["turned"]},
        filters=NEAR,
        prioritizers={"gini": {"method": "deepgini"}},
        gates=FLOOR,
    )
    metrics, cases = sandbox.metrics, sandbox.cases
    predicted = (test.pixels[:200].reshape(200, -1) @ np.load("linear.npy")).argmax(axis=1)
    assert metrics["suites"]["test"]["accuracy"] == (predicted == test.y[:200]).mean()
    assert cases["prediction"][:200].tolist() == predicted.tolist()
    assert cases["suite"].unique().tolist() == ["test", "turned", "production"]

    turned = cases[cases["suite"] == "turned"]
    assert turned["label"].value_counts().tolist() == [5] * 10
    assert turned["source"].isin(cases["case"][:200]).all()
    assert 0 < turned["kept"].sum() == metrics["suites"]["turned"]["kept"] < 50
    assert metrics["suites"]["turned"]["errors"] == turned["error"][turned["kept"]].sum()
    assert (
        turned["filter.near.kept"] == (turned["filter.near.score"] <= metrics["filters"]["near"]["threshold"])
    ).all()
    assert "accuracy" not in metrics["suites"]["production"]
    assert cases["error"][cases["suite"] == "production"].isna().all()

    ranking = metrics["prioritizers"]["gini"]
    assert ranking.keys() == {"test", "turned", "made", "all"}
    assert 0.6 < ranking["all"]["apfd"] < ranking["all"]["ceiling"]
    assert json.loads((sandbox.results / "passed.json").read_text())["inputs"] == sandbox.verdict["inputs"]
    assert len(pd.read_csv(sandbox.results / "plots/detection.csv")) == 101


@pytest.mark.slow
def test_results_repeat_to_the_byte_in_another_place(sandbox, tmp_path_factory, monkeypatch):
    sandbox.run(generators=TURNED, filters=NEAR, prioritizers={"any": {"method": "random"}}, gates=FLOOR)
    first = {file: file.read_bytes() for file in sandbox.results.glob("*.*")}
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(".", elsewhere, ignore=shutil.ignore_patterns("results"), dirs_exist_ok=True)
    monkeypatch.chdir(elsewhere)
    sandbox.run()
    assert {file: file.read_bytes() for file in sandbox.results.glob("*.*")} == first


@pytest.mark.slow
def test_neither_another_generator_nor_the_batch_size_changes_a_case(sandbox, monkeypatch):
    def turned():
        return sandbox.cases.query("suite == 'turned'")[["case", "prediction"]].to_numpy().tolist()

    sandbox.run(generators=TURNED)
    alone = turned()
    monkeypatch.setattr(images, "BATCH_VALUES", 7 * 784)
    monkeypatch.setattr(suite_files, "SHARD_BYTES", 10 * 784)
    shutil.rmtree(sandbox.results / "stages")
    sandbox.run(generators={"noisy": {"method": "noise"}} | TURNED)
    assert turned() == alone
    assert len(list(sandbox.results.glob("stages/generate/generate-turned.*/*.npy"))) > 2
    sandbox.run(generators=TURNED, seed=1)
    assert turned() != alone


def test_a_filter_guided_search(sandbox):
    search = {"search": {"method": "toys:GuidedSearch", "guide": "near", "count": 60}}
    sandbox.run(generators=search, filters=NEAR, gates={"g": {"suite": "search", "metric": "robustness", "min": 0.01}})
    finds, figures = sandbox.cases.query("suite == 'search'"), sandbox.metrics["suites"]["search"]
    assert finds["error"].all() and finds["kept"].all()
    assert 0 < finds["source"].nunique() < min(len(finds), 60)
    assert figures["sources"] == 60
    assert "accuracy" not in figures
    assert 0 < figures["robustness"] <= (60 - finds["source"].nunique()) / 60
    assert "cannot have `accuracy`" in sandbox.refusal(
        generators=search, filters=NEAR, gates={"g": {"suite": "search", "min": 0.5}}
    )


def test_a_regression_task(sandbox, keras, train, test):
    """The target is the mean brightness, and the model measures it almost exactly."""
    for name, digits in (("train", train.first(200)), ("test", test.first(100))):
        np.savez(f"{name}.npz", x=digits.x, y=digits.pixels.mean(axis=(1, 2, 3)))
    layers = [keras.layers.Conv2D(1, 1, kernel_initializer="ones"), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((28, 28, 1)), *layers, keras.layers.Rescaling(1.01)]).save("meter.keras")
    sandbox.run(
        task={"method": "toys:Regression", "tolerance": 0.02},
        model={"path": "meter.keras", "pixels": "0-1"},
        generators={"pushed": {"method": "fgsm", "epsilon": 0.1}, "soft": {"method": "blur"}},
        filters=NEAR,
        uncertainty={"ensemble": {"members": 2, "epochs": 1}},
        prioritizers={"bright": {"method": "toys:Brightest"}},
        explainers={"where": {"method": "gradcam"}},
        gates={"close": {"min": 0.99}},
    )
    accuracy = {suite: figures["accuracy_all"] for suite, figures in sandbox.metrics["suites"].items()}
    assert accuracy == {"test": 1, "pushed": 0, "soft": 1}
    assert sandbox.cases["prediction"][0] == pytest.approx(1.01 * test.pixels[0].mean())
    task = {"method": "toys:Regression", "tolerance": 0.02}
    assert "needs classes" in sandbox.refusal(task=task, prioritizers={"gini": {"method": "deepgini"}})


def test_every_stored_case_replays(sandbox, lenet, lenet_file):
    attacks = {"near": {"method": "carlini_wagner", "count": 10, "steps": 30, "searches": 2}}
    sandbox.run(model={"path": str(lenet_file), "pixels": "0-1"}, generators=attacks)
    stored = np.concatenate(list(Artifacts(Project.open(Path(SPEC))).suite("near").batches()))
    cases = sandbox.cases.query("suite == 'near'")
    assert images.is_eight_bit(stored)
    assert np.argmax(lenet(stored), axis=1).tolist() == cases["prediction"].tolist()
    assert cases["error"].sum() >= 8
    assert sandbox.metrics["suites"]["near"]["median_distance"] > 0


def test_a_filter_that_reads_the_model_shapes_metrics_but_no_gate(sandbox):
    unsure = {"unsure": {"method": "toys:Unsure", "keep": 0.5}}
    sandbox.run(generators=TURNED, filters=unsure, gates={"g": {"suite": "turned", "min": 0.1}})
    figures = sandbox.metrics["suites"]["turned"]
    assert sandbox.verdict["gates"]["g"]["value"] == figures["accuracy_all"] < figures["accuracy"]
    assert "but no gate" in (sandbox.results / "report.html").read_text()


@pytest.mark.slow
def test_exit_codes(sandbox):
    passed = sandbox.results / "passed.json"
    sandbox.run(gates=FLOOR)
    assert passed.exists()
    assert (
        'The gate "floor" fails on the test data: accuracy'
        in sandbox.run(expect=1, gates={"floor": {"min": 0.99}}).text
    )
    assert (sandbox.dntest("gate", SPEC).code, passed.exists()) == (1, False)
    sandbox.run(gates={})
    assert (sandbox.verdict["verdict"], sandbox.dntest("gate", SPEC).code, passed.exists()) == ("ungated", 2, False)

    undecided = {"generators": TURNED, "filters": NEAR, "gates": {"g": {"suite": "turned", "min": 0.1, "min_kept": 1}}}
    assert "warning" in sandbox.run(on_inconclusive="warn", **undecided).text
    sandbox.run(expect=1, **undecided)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda: np.save("linear.npy", np.zeros((784, 10))), "stale: model changed"),
        (lambda: shutil.copy("train.npz", "test.npz"), "stale: data.test changed"),
        (lambda: edit(SPEC, "0.6", "0.5"), "stale: spec changed"),
        (lambda: edit("toys.py", "@ weights", "@ -weights"), "stale: model.code changed"),
        (lambda: edit(SPEC, "gates", "gatse"), "unknown key"),
        (lambda: Path("linear.npy").unlink(), "does not exist"),
        (lambda: Path("results/check/verdict.json").unlink(), "is missing"),
        (lambda: Path("results/check/verdict.json").write_text("{"), "is damaged"),
        (lambda: edit("results/check/verdict.json", '"version": 1', '"version": 2'), "Upgrade dntest"),
        (lambda: edit("results/check/metrics.json", '"cases": 200', '"cases": 201'), "from another run"),
    ],
)
def test_the_gate_refuses_results_that_it_cannot_trust(harm, message, sandbox):
    sandbox.run(gates=FLOOR)
    harm()
    done = sandbox.dntest("gate", SPEC)
    assert done.code == 2
    assert message in done.text
    assert not (sandbox.results / "passed.json").exists()


def test_a_crashed_step_names_the_method_and_leaves_no_pass(sandbox):
    sandbox.run(gates=FLOOR)
    text = sandbox.refusal(generators={"own": {"method": "toys:Faulty"}}, gates=FLOOR)
    assert "generators.own: failed at toys.py:" in text
    assert not sandbox.stored("generate-own")
    assert sandbox.dntest("gate", SPEC).code == 2


def test_a_folder_has_one_owner(sandbox):
    sandbox.run(gates=FLOOR)
    sandbox.spec("specs/other.yaml", output="results/check")
    assert f"holds the results of {SPEC}" in sandbox.dntest("run", "specs/other.yaml", "--no-dvc").text
    assert "files that dntest did not write" in sandbox.refusal(output="specs")


def test_outside_a_dvc_project_run_says_that_it_uses_one_process(sandbox):
    sandbox.spec(gates={"floor": {"min": 0.99}})
    done = sandbox.dntest("run", SPEC)
    assert done.code == 1 and "not a DVC project" in done.text and not (sandbox.results / "dvc.yaml").exists()


@pytest.mark.slow
def test_light_commands_import_no_heavy_library(sandbox, lenet_file):
    sandbox.run(model={"path": str(lenet_file), "pixels": "0-1"}, gates=FLOOR)
    for command in (["--help"], ["validate", SPEC], ["sync", SPEC], ["gate", SPEC]):
        imported = sandbox.shell("dntest", *command, PYTHONPROFILEIMPORTTIME="1").text.split()
        assert "typer" in imported
        assert not {"tensorflow", "great_expectations", "pandas"} & set(imported)


@pytest.mark.slow
def test_a_thousand_classes_make_a_small_report(sandbox):
    random, labels = np.random.default_rng(0), np.arange(3000) % 1000
    patterns = random.choice([-1.0, 1.0], (1000, 64))
    pixels = 128 + 30 * patterns[labels] + random.normal(0, 35, (3000, 64))
    np.savez("test.npz", x=pixels.clip(0, 255).astype(np.uint8).reshape(-1, 8, 8), y=labels)
    weights = (patterns - patterns.mean(axis=1, keepdims=True)).T
    np.save("old.npy", weights)
    np.save("linear.npy", weights * (np.arange(1000) >= 100))
    sandbox.run(
        expect=1,
        data={"test": "test.npz"},
        baseline={"path": "old.npy"},
        generators={"noisy": {"method": "noise"}},
        prioritizers={"pairs": {"method": "mcp"}},
        explainers={"ink": {"method": "toys:Ink"}},
        gates={"clean": {"max_drop": 0.01, "per_class": True}},
    )
    assert sandbox.verdict["gates"]["clean"]["drop"] == pytest.approx(0.1, abs=0.01)
    sizes = {name: (sandbox.results / name).stat().st_size for name in ("report.html", "verdict.json", "summary.md")}
    assert sizes["report.html"] < 1_500_000 and sizes["verdict.json"] < 50_000 and sizes["summary.md"] < 3000
