"""A framework and a task that dntest has never seen go from a spec to a verdict, with no change to the package."""

import shutil
from pathlib import Path

import grimp
import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, SPEC

SIDE = 24
MODEL = {"path": "sharp.npy", "load": "boxes:NumpyBackend", "pixels": "0-1"}
SECTIONS = {"task": "boxes:Localisation", "model": MODEL, "data": {"test": "squares.npz"}}
WARPS = {"shifted": {"method": "translation", "amount": 0.15}, "zoomed": {"method": "scale"}}


@pytest.fixture
def project(sandbox):
    """Each image holds one bright rectangle. `sharp.npy` finds it, and `wide.npy` draws its box too large."""
    shutil.copy(ROOT / "tests/boxes.py", "boxes.py")
    random = np.random.default_rng(0)
    corners = np.hstack([random.integers(5, 9, (120, 2)), random.integers(15, 19, (120, 2))])
    images = random.integers(20, size=(120, SIDE, SIDE + 8), dtype=np.uint8)
    for image, (left, top, right, bottom) in zip(images, corners, strict=True):
        image[top:bottom, left:right] = 255
    np.savez("squares.npz", x=images, y=(corners / [SIDE + 8, SIDE, SIDE + 8, SIDE])[:, None])
    np.save("sharp.npy", 12**0.5)
    np.save("wide.npy", 4.4)
    return sandbox


def test_a_worse_model_fails_on_the_tasks_own_metric(project):
    gates = {"overlap": {"metric": "iou", "max_drop": 0.02}, "moved": {"suite": "shifted", "metric": "iou", "min": 0.8}}
    sections = SECTIONS | {"baseline": {"path": "sharp.npy"}, "generators": WARPS, "gates": gates}
    done = project.run(expect=1, **sections | {"model": MODEL | {"path": "wide.npy"}})
    overlap = project.verdict["gates"]["overlap"]
    assert overlap["value"] == pytest.approx(12 / 4.4**2, abs=0.02) and overlap["baseline"] > 0.98
    assert overlap["interval"][0] < overlap["drop"] < overlap["interval"][1]
    assert {gate["verdict"] for gate in project.verdict["gates"].values()} == {"fail"}
    assert "iou fell from " in done.text and "points" in done.text

    shutil.copy("sharp.npy", "wide.npy")
    project.run(expect=(0, 1))
    assert "fail" not in {gate["verdict"] for gate in project.verdict["gates"].values()}


def test_boxes_move_with_a_warp(project):
    project.run(**SECTIONS, generators=WARPS)
    assert all(project.metrics["suites"][suite]["iou"] > 0.95 for suite in WARPS)

    table = pd.read_parquet(project.results / "stages/tabulate/structures.parquet").set_index("suite")
    still, moved = (np.stack([boxes[0] for boxes in table["structured_label"][suite]]) for suite in ("test", "shifted"))
    assert np.abs(moved - still).max() > 0.1
    assert set(project.cases["label"]) == {1} and not project.cases.filter(like="statistic").size


def test_activations_alone_are_enough_for_a_filter_and_for_coverage(project):
    data = {"train": "squares.npz", "test": "squares.npz", "checks": {"leakage": "warn"}}
    generators = {"noisy": {"method": "noise", "amount": 1}}
    filters, coverage = {"near": {"method": "deepknn"}}, {"neurons": {"method": "nc"}}
    project.run(**SECTIONS | {"data": data}, generators=generators, filters=filters, coverage=coverage)
    assert project.metrics["suites"]["noisy"]["kept"] < 60
    assert 0 < project.metrics["suites"]["test"]["coverage"]["neurons"] <= 1


def test_the_report_shows_a_case_as_the_task_draws_it(project):
    project.run(**SECTIONS | {"model": MODEL | {"path": "wide.npy"}})
    drawn = (project.results / "report.html").read_text()
    project.run(
        **SECTIONS | {"model": MODEL | {"path": "wide.npy"}, "task": {"method": "boxes:Localisation", "ink": 0}}
    )
    assert drawn.count("data:image") > 10
    pictures = [
        {part[:400] for part in page.split("data:image")[1:]}
        for page in (drawn, (project.results / "report.html").read_text())
    ]
    assert len(pictures[0] - pictures[1]) > 10


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"generators": {"attack": {"method": "pgd"}}}, "needs gradients"),
        ({"generators": {"fuzzed": {"method": "fuzz"}}}, "does not say how it moves pixels"),
        ({"generators": {"mine": {"method": "boxes:Mirror"}}}, "does not say how it moves pixels"),
        ({"prioritizers": {"unsure": {"method": "margin"}}}, "needs classes"),
        ({"prioritizers": {"other": {"method": "dissent"}}}, "moves pixels"),
        ({"gates": {"typo": {"metric": "ious", "min": 0.5}}}, "Did you mean 'iou'"),
        ({"gates": {"percent": {"metric": "iou", "min": 50}}}, "write 0.5"),
        ({"labels": "test.npz"}, "this task's targets are none of those"),
    ],
)
def test_what_would_be_wrong_is_refused(sections, message, project):
    assert message in " ".join(project.refusal(**SECTIONS, **sections).split())


def test_a_command_that_would_store_a_box_as_a_number_is_refused(project):
    project.run(**SECTIONS | {"model": MODEL | {"path": "wide.npy"}})
    refused = project.dntest("pin", SPEC, "--top", "1")
    assert refused.code == 2 and "needs labels that are a class" in refused.text and not Path("regressions").exists()


def test_only_the_backend_and_the_own_networks_import_a_framework():
    graph = grimp.build_graph("dntest", include_external_packages=True, cache_dir=None)
    frameworks = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")
    importers = {module for name in frameworks for module in graph.find_modules_that_directly_import(name)}
    assert {".".join(module.split(".")[:3]) for module in importers} == {
        "dntest.models.tensorflow",
        "dntest.methods.nets",
    }
    assert all(module.startswith("dntest.models.torch") for module in graph.find_modules_that_directly_import("torch"))


@pytest.fixture
def linear(sandbox):
    shutil.copy(ROOT / "tests/linear.py", "linear.py")
    return {"path": "linear.npy", "load": "linear:LinearBackend", "pixels": "0-1"}


def test_gradients_and_training_need_no_keras(sandbox, linear):
    training = {"learning_rate": 0.3, "epochs": 5}
    attack = {"method": "pgd", "epsilon": 0.1, "count": 100}
    sandbox.run(
        model=linear,
        generators={"attacked": attack, "lessons": attack | {"sources": "train", "count": 600}},
        filters={"exposed": {"method": "outlier_exposure", "drop": False, **training}},
        uncertainty={"ensemble": {"members": 2, **training}},
        prioritizers={"others": {"method": "dissent", "using": "ensemble"}},
        repair={"arms": {"any": {"suites": "lessons"}}, **training},
    )
    metrics = sandbox.metrics
    assert metrics["suites"]["attacked"]["robustness"] < 0.1
    assert all(member["accuracy"] > 0.7 for member in metrics["uncertainty"]["ensemble"].values())
    fixed = {name: arm["fixed"]["attacked"] for name, arm in metrics["repair"]["arms"].items()}
    assert fixed["any"] > fixed["control"] + 0.2
    assert (sandbox.results / "repair/any.npy").exists()
    sandbox.run()  # The repaired models are not taken for files of the user's.


def test_carlini_wagner_crosses_the_tasks_boundary_and_not_that_of_the_argmax(sandbox, linear, test):
    zeros = test.y == 0
    np.savez("test.npz", x=test.x[zeros][:20], y=test.y[zeros][:20])
    data = {"test": "test.npz", "checks": {"classes": "warn"}}
    sandbox.run(model=linear, data=data, task="linear:Reluctant", generators={"near": {"method": "carlini_wagner"}})
    assert sandbox.metrics["suites"]["test"]["accuracy"] == 1
    assert sandbox.metrics["suites"]["near"]["robustness"] == 0


def test_a_tasks_metric_cannot_replace_a_built_in_one(sandbox, linear):
    assert "cannot be called 'accuracy'" in sandbox.refusal(model=linear, task="linear:Shadowing")
