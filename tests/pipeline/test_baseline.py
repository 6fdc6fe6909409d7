"""Comparing with a baseline, and promoting one."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from dntest.pipeline.project import open_project
from tests.support import LINEAR, SPEC, fit_linear, mislabelled

pytestmark = pytest.mark.slow

FIRST = {"path": "baselines/linear.npy", "first_run": True}
GATES = {"clean": {"min": 0.6, "max_drop": 0.05, "per_class": True}}
RECORD = Path("baselines/linear.npy.promotion.json")


@pytest.fixture
def promoted(sandbox):
    sandbox.run(baseline=FIRST, gates=GATES)
    assert sandbox.dntest("promote", SPEC).code == 0
    return sandbox


def test_a_missing_baseline_is_an_error_unless_it_is_the_first_run(sandbox):
    assert "first_run" in sandbox.refusal(baseline={"path": FIRST["path"]}, gates=GATES)
    assert "dntest promote" in sandbox.run(baseline=FIRST, gates=GATES).text
    assert sandbox.verdict["verdict"] == "inconclusive"
    sandbox.run(expect=1, baseline=FIRST, gates=GATES, on_inconclusive="fail")


def test_a_promoted_baseline_that_is_not_pulled_is_no_first_run(promoted):
    Path(FIRST["path"]).unlink()
    assert "dvc pull" in promoted.refusal()


def test_the_first_promotion_needs_the_other_gates(sandbox):
    sandbox.run(expect=1, baseline=FIRST, gates={"clean": GATES["clean"] | {"min": 0.99}})
    done = sandbox.dntest("promote", SPEC)
    assert done.code == 2 and "--force" in done.text
    assert not list(Path("baselines").glob("*"))
    assert sandbox.dntest("promote", SPEC, "--force").code == 0
    record = json.loads(RECORD.read_text())
    assert (record["version"], record["forced"], record["verdict"]["verdict"]) == (1, True, "fail")


def test_stale_and_inconclusive_results_are_not_promoted(promoted, train):
    np.save("linear.npy", fit_linear(train.first(300)))
    assert "stale" in promoted.dntest("promote", SPEC, "--force").text
    promoted.run(expect=1)
    assert "the verdict is inconclusive" in promoted.dntest("promote", SPEC).text
    assert "add test cases (about" in (summary := (promoted.results / "summary.md").read_text())
    assert "fails outright from a drop of" in summary


def test_a_baseline_keeps_its_own_scaling_and_classes(sandbox):
    names = list("abcdefghij")
    np.savez("test.npz", x=np.load("test.npz")["x"], y=np.array(names)[np.load("test.npz")["y"]])
    data = {"test": "test.npz"}
    sandbox.run(data=data, baseline=FIRST, gates=GATES)
    sandbox.dntest("promote", SPEC)
    np.save("linear.npy", np.load("linear.npy")[:, ::-1] / 255)
    sandbox.run(model=LINEAR | {"pixels": "0-255", "classes": names[::-1]}, data=data, baseline=FIRST, gates=GATES)
    confidence = sandbox.cases.groupby("model")["confidence"].mean()
    assert sandbox.verdict["gates"]["clean"]["drop"] == 0
    assert confidence["tested"] == pytest.approx(confidence["baseline"])


def test_an_unversioned_baseline_is_never_lost(promoted, train):
    old = Path(FIRST["path"]).read_bytes()
    np.save("linear.npy", fit_linear(train))
    promoted.run()
    assert "kept as baselines/linear.old1.npy" in promoted.dntest("promote", SPEC).text
    assert Path("baselines/linear.old1.npy").read_bytes() == old != Path(FIRST["path"]).read_bytes()


@pytest.mark.slow
def test_a_failed_dvc_add_promotes_nothing(sandbox):
    sandbox.init_repository()
    np.save("old.npy", np.load("linear.npy") / 2)
    sandbox.commit()
    sandbox.run(baseline={"path": "old.npy"}, gates=GATES)
    assert "nothing was promoted" in sandbox.dntest("promote", SPEC).text
    assert sandbox.shell("git", "status", "--short", "--", "old*", ".old*").text == ""


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (None, "no `baseline.path`"),
        ({"path": "linear.npy"}, "overlaps `model`"),
        (FIRST | {"path": "old.bin"}, "baseline.path: old.npy"),
    ],
)
def test_what_cannot_be_promoted_to(baseline, message, sandbox):
    sandbox.spec(baseline=baseline)
    assert message in sandbox.dntest("promote", SPEC, "--force").text


def test_keys_that_described_the_last_baseline_are_not_applied_to_the_next(sandbox):
    sandbox.run(baseline=FIRST | {"pixels": "0-255"}, gates=GATES)
    assert sandbox.dntest("promote", SPEC).code == 0
    with open_project(Path(SPEC)) as project:
        assert project.models["baseline"].pixels == project.models["tested"].pixels


def test_a_swapped_baseline_file_is_noticed(promoted):
    np.save(FIRST["path"], np.load("linear.npy") / 2)
    assert "not the file that was promoted" in promoted.refusal()


def test_a_red_run_says_what_changed_everywhere(promoted, train):
    np.save("linear.npy", fit_linear(mislabelled(train.first(600))))
    text = promoted.run(expect=1).text
    cases = promoted.cases.pivot(index="case", columns="model", values="error")
    broken = int((cases["tested"] & ~cases["baseline"]).sum())
    assert promoted.metrics["changes"]["test"]["broken"] == broken > 10
    assert promoted.verdict["worst_classes"][0]["name"] == "7"

    summary, report = ((promoted.results / name).read_text() for name in ("summary.md", "report.html"))
    assert all("class 7" in one for one in (" ".join(text.split()), summary, report))
    assert f"{broken} cases are newly broken" in summary and len(summary.splitlines()) < 30
    gates = ElementTree.parse(promoted.results / "junit.xml").find("testsuite")
    assert [gates.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["1", "1", "0", "0"]


def test_peers_show_their_allowance(promoted, train):
    for seed in range(3):
        np.save(f"peer{seed}.npy", fit_linear(type(train)(*(part[seed::7] for part in train))))
    promoted.run(baseline=FIRST | {"peers": [f"peer{seed}.npy" for seed in range(3)]}, gates=GATES)
    assert promoted.verdict["gates"]["clean"]["allowance"] > 0
    assert set(promoted.cases["model"]) == {"tested", "baseline"}


@pytest.mark.slow
def test_peers_of_an_earlier_baseline_excuse_no_loss_of_this_weeks_gain(promoted, train):
    for seed in range(4):
        np.save(f"peer{seed}.npy", fit_linear(train.first(150 + seed)))
    promoted.run(baseline=FIRST | {"peers": [f"peer{seed}.npy" for seed in range(4)]}, gates=GATES)
    np.save("linear.npy", fit_linear(train))
    promoted.run()
    promoted.dntest("promote", SPEC)
    np.save("linear.npy", fit_linear(mislabelled(train)))
    promoted.run(expect=1)
    assert 0 < (gate := promoted.verdict["gates"]["clean"])["allowance"] < gate["drop"]


@pytest.mark.slow
def test_a_quick_spec_cannot_promote_what_a_thorough_one_failed(promoted, train):
    np.save("linear.npy", fit_linear(mislabelled(train.first(600))))
    promoted.run(expect=1)
    promoted.spec("specs/quick.yaml", baseline=FIRST, gates={"floor": {"min": 0.5}})
    assert promoted.dntest("run", "specs/quick.yaml", "--no-dvc").code == 0
    assert f"for {SPEC}, which shares the baseline" in promoted.dntest("promote", "specs/quick.yaml").text


def test_a_broken_spec_withdraws_its_pass_from_any_folder(sandbox):
    sandbox.run(output="qa/mine", gates={"floor": {"min": 0.5}})
    assert Path("qa/mine/passed.json").exists()
    sandbox.spec(output="qa/mine", bogus=1)
    assert sandbox.dntest("gate", SPEC).code == 2 and not Path("qa/mine/passed.json").exists()


@pytest.mark.slow
def test_itself_differs_by_zero_and_swapping_negates(sandbox, lenet, lenet_file):
    shutil.copy(lenet_file, "a.keras")
    shutil.copy(lenet_file, "copy.keras")
    random = np.random.default_rng(0)
    lenet.set_weights([weights + random.normal(0, 0.03, weights.shape) for weights in lenet.get_weights()])
    lenet.save("b.keras")
    metrics = {"test": "accuracy", "turned": "errors", "attacked": "robustness", "nearest": "median_distance"}

    def drops(tested, baseline):
        sandbox.run(
            model={"path": tested, "pixels": "0-1"},
            baseline={"path": baseline},
            generators={
                "turned": {"method": "rotation", "degrees": 40, "count": 100},
                "attacked": {"method": "pgd", "epsilon": 0.06, "steps": 3, "count": 100},
                "nearest": {"method": "carlini_wagner", "steps": 20, "searches": 1, "constant": 20, "count": 20},
            },
            filters={"near": {"method": "toys:NearMean", "keep": 0.9}, "sure": {"method": "toys:Unsure", "keep": 0.8}},
            explainers={"where": {"method": "gradcam", "top": 1}},
            gates={suite: {"suite": suite, "metric": metric, "max_drop": 1} for suite, metric in metrics.items()},
            expect=(0, 1),
        )
        return np.array([gate["drop"] for gate in sandbox.verdict["gates"].values()])

    assert not drops("a.keras", "copy.keras").any()
    backward, forward = drops("a.keras", "b.keras"), drops("b.keras", "a.keras")
    assert forward.all() and np.array_equal(forward, -backward)
    report = (sandbox.results / "report.html").read_text()
    assert report.count('alt="heat map of this model') >= report.count('alt="heat map of the baseline') > 0


def test_a_folder_with_its_own_config_borrows_no_pixels_from_a_model_with_a_loader(sandbox):
    Path("published").mkdir()
    Path("published/model.safetensors").touch()
    sandbox.spec(baseline={"path": "published", "load": None})
    with open_project(Path(SPEC)) as project:
        assert project.models["tested"].pixels and project.models["baseline"].pixels is None


def test_a_loader_that_was_changed_for_the_new_model_is_named_with_the_line_that_matters(sandbox):
    Path("nets.py").write_text(
        "import toys\ndef load(path):\n"
        "    if 'old' in path:\n        raise RuntimeError('Errors in loading:\\n size mismatch')\n"
        "    return toys.load_linear(path)\n"
    )
    shutil.copy("linear.npy", "old.npy")
    text = sandbox.refusal(model=LINEAR | {"load": "nets:load"}, baseline={"path": "old.npy"}, gates=GATES)
    assert "size mismatch" in text and "another name in `model.load`" in text
