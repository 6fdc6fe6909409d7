"""Whatever could hide a drop is judged, or stops a pass by name."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import SPEC, edit
from tests.verdicts import projects
from tests.verdicts.projects import FIRST_RUN, MARKED, MODEL, THIRDS, logits, put, said, write_arrays, write_model

COUNT = 600
ROWS, DATA = np.arange(COUNT), {"test": "test.npz"}
LABELS = ROWS // 2 % 3
CLEAN = {"clean": {"max_drop": 0.05}}
OLD = {"model": MODEL, "baseline": {"path": "old.json"}, "data": DATA}
SPOILED = """
import imaging, lookup, numpy as np
def load(path):
    model = lookup.load(path)
    return lambda x: model(x) * np.where(np.isin(lookup.numbers(x), imaging.BLIND), -1, 1)[:, None]
"""
BY_BATCH = """
import lookup
def load(path):
    model = lookup.load(path)
    return lambda x: model(x) * (1 if len(x) > 1 else -1)
"""


def promote_first(sandbox, labels=LABELS, wrong=ROWS % 20 == 0, **sections):
    write_arrays(labels)
    write_model("new.json", logits(np.unique(labels, return_inverse=True)[1], wrong))
    sandbox.run(**{"model": MODEL, "baseline": FIRST_RUN, "data": DATA, "gates": CLEAN} | sections)
    assert sandbox.dntest("promote", SPEC).code == 0


def check(sandbox, name):
    return sandbox.verdict["checks"][name]["verdict"], sandbox.verdict["checks"][name]["reason"]


def test_a_filter_cannot_hide_the_sources_that_only_the_new_model_gets_wrong(sandbox):
    write_arrays(LABELS)
    np.savez("train.npz", x=projects.images(ROWS[:20] + 1000))
    write_model("old.json", logits(LABELS, 0))
    write_model("new.json", logits(LABELS, ROWS % 3 == 0))
    gates = {
        "marked": {"suite": "marked", "metric": "robustness", "max_drop": 0.03},
        "kept": {"suite": "marked", "min": 0},
    }
    sandbox.run(1, **OLD | {"data": DATA | {"train": "train.npz"}}, generators=MARKED, filters=THIRDS, gates=gates)
    gate = sandbox.verdict["gates"]["marked"]
    assert (gate["verdict"], gate["pairs"], gate["drop"]) == ("fail", COUNT, pytest.approx(1 / 3))
    assert "The gate kept leaves out 200 of 600 sources" in str(sandbox.verdict["notes"])


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
def test_a_new_class_is_named_and_cannot_offset_a_drop_on_the_others(sandbox, names):
    labels = np.array(names)[np.sort(LABELS)]
    promote_first(
        sandbox, labels[:400], wrong=0, gates={"clean": {"max_drop": 0.05}, "mean": {"metric": "f1", "max_drop": 0.2}}
    )
    write_arrays(labels)
    outputs = logits(np.sort(LABELS), 0)
    outputs[:400:8] = [0, 0, 4]
    write_model("new.json", outputs)
    text = said(sandbox.run(1))
    gates = sandbox.verdict["gates"]
    assert (gates["clean"]["verdict"], gates["clean"]["pairs"], gates["clean"]["compared"]) == ("fail", 400, [1, 0.875])
    assert gates["mean"]["drop"] == pytest.approx(1 - 2 * 0.875 / 1.875)
    assert "fell from 100.0% to 87.5% on the 400 cases" in text
    assert f"lacks the class {names[2]} (accuracy 100.0% on 200 test cases)" in text
    assert sandbox.metrics["baseline"]["suites"]["test"]["accuracy"] == 1


def test_a_new_class_alone_does_not_stop_a_pass(sandbox):
    labels = np.array(["b", "c", "a"])[np.sort(LABELS)]
    promote_first(sandbox, labels[:400], wrong=0, gates={"clean": {"max_drop": 0.05, "class_max_drop": 0.1}})
    write_arrays(labels)
    write_model("new.json", logits((np.sort(LABELS) + 1) % 3, 0))
    sandbox.run()
    assert check(sandbox, "baseline:test_data") == ("warn", "the test data had 400 cases at the promotion, and has 600")


def test_a_removed_class_is_named_and_stops_a_pass(sandbox):
    write_arrays(np.array(["a", "b"])[ROWS % 2])
    write_model("old.json", logits(ROWS % 2, 0, 3) + [0, 0, 5] * (ROWS % 10 == 0)[:, None])
    write_model("new.json", logits(ROWS % 2, 0))
    sandbox.run(1, **OLD | {"baseline": {"path": "old.json", "classes": ["a", "b", "c"]}}, gates=CLEAN)
    verdict, reason = check(sandbox, "baseline:removed_classes")
    assert verdict == "fail" and "has lost the class c" in reason
    assert sandbox.verdict["gates"]["clean"]["baseline"] == 1  # It is not charged for predicting that class.


def test_an_inconclusive_verdict_against_a_baseline_does_not_ship(sandbox):
    write_arrays(LABELS, video=ROWS // 200)
    write_model("old.json", logits(LABELS, 0))
    write_model("new.json", logits(LABELS, ROWS % 5 < 2))
    sandbox.run(1, **OLD | {"data": DATA | {"group_by": "video"}}, gates=CLEAN)
    assert sandbox.verdict["verdict"] == "fail"
    sandbox.run(
        1, **OLD | {"data": DATA | {"group_by": "video"}}, gates={"clean": CLEAN["clean"] | {"claim": "new_groups"}}
    )
    assert sandbox.verdict["verdict"] == "inconclusive" and not (sandbox.results / "passed.json").exists()


@pytest.mark.parametrize(("model", "key"), [("new.json", "model"), ("old.json", "baseline")])
@pytest.mark.parametrize("row", [0, 7], ids=["probed", "not probed"])
def test_nan_from_either_model_is_counted_and_fails(sandbox, model, key, row):
    write_arrays(LABELS)
    for path in ("old.json", "new.json"):
        write_model(path, np.where((row == ROWS)[:, None] & (path == model), np.nan, logits(LABELS, 0)))
    sandbox.run(1, **OLD, gates=CLEAN)
    assert sandbox.verdict["checks"][f"{key}:not_a_number"]["files"] == [f"test.npz[{row}]"]


def test_cases_that_vanish_or_get_the_new_models_labels_stop_a_pass(sandbox):
    promote_first(sandbox)
    wrong = ROWS % 4 == 0
    write_model("new.json", logits(LABELS, wrong))
    write_arrays(LABELS[~wrong], ROWS[~wrong])
    sandbox.run(1)
    verdict, reason = check(sandbox, "baseline:test_data")
    assert sandbox.verdict["gates"]["clean"]["verdict"] == "pass" and verdict == "fail" and "150 are gone" in reason

    write_arrays((LABELS + wrong) % 3)
    sandbox.run(1)
    assert "150 have another label" in check(sandbox, "baseline:test_data")[1]


def test_losing_only_cases_that_the_baseline_got_wrong_hides_nothing(sandbox):
    promote_first(sandbox)
    write_model("new.json", 2 * logits(LABELS, ROWS % 20 == 0))
    write_arrays(LABELS[ROWS % 20 > 0], ROWS[ROWS % 20 > 0])
    sandbox.run()
    assert check(sandbox, "baseline:test_data")[0] == "warn"


def test_a_change_to_the_data_alone_is_recorded_without_force(sandbox):
    promote_first(sandbox)
    write_arrays(LABELS[:500])
    sandbox.run()
    assert "Promoted" in sandbox.dntest("promote", SPEC).text
    write_model("new.json", 2 * logits(LABELS, ROWS % 20 == 0))
    sandbox.run()
    assert check(sandbox, "baseline:test_data")[0] == "pass"


@pytest.mark.parametrize(
    "lost", [["baselines"], ["baselines/old.json", "baselines/old.json.promotion.json", "results"]]
)
def test_a_baseline_that_is_lost_after_the_first_promotion_is_no_first_run(sandbox, lost):
    promote_first(sandbox, baseline=FIRST_RUN | {"anchor": "baselines/anchor.json"})
    for path in map(Path, lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "does not exist, but it did" in sandbox.refusal()


@pytest.mark.parametrize(("leaked", "verdict"), [(6, "warn"), (7, "fail")])
def test_a_test_set_inside_the_training_data_fails(sandbox, leaked, verdict):
    write_arrays(LABELS)
    write_arrays(LABELS[:50], np.where(ROWS[:50] < leaked, ROWS[:50], ROWS[:50] + 1000), "train.npz")
    write_model("new.json", logits(LABELS, 0))
    sandbox.run(int(verdict == "fail"), model=MODEL, data=DATA | {"train": "train.npz"}, gates={"clean": {"min": 0.5}})
    assert check(sandbox, "data:leakage")[0] == verdict


@pytest.mark.parametrize("installed", [False, True], ids=["on the path", "installed"])
def test_outputs_are_not_reused_after_a_library_changed(sandbox, tmp_path_factory, installed):
    site = tmp_path_factory.mktemp("elsewhere") / "site-packages"

    def release(version, blind):
        put(site / "imaging/__init__.py", f"BLIND = {blind}\n")
        if installed:
            shutil.rmtree(site / "imaging-1.dist-info", ignore_errors=True)
            put(site / f"imaging-{version}.dist-info/METADATA", f"Name: imaging\nVersion: {version}\n")
            put(site / f"imaging-{version}.dist-info/RECORD", "imaging/__init__.py,,\n")

    def dntest(*arguments, expect=0):
        sandbox.shell(sys.executable, "-B", "-m", "dntest", *arguments, expect=expect, PYTHONPATH=str(site))

    # The library spoils 15 inputs that lie between those on which stored outputs are spot-checked.
    release(1, list(range(1, 16)))
    put("serving.py", SPOILED)
    write_arrays(LABELS)
    write_model("new.json", logits(LABELS, 0))
    sandbox.spec(
        model=MODEL | {"load": "serving:load"}, baseline=FIRST_RUN, data=DATA, gates={"clean": {"max_drop": 0.01}}
    )
    dntest("run", SPEC)
    assert sandbox.dntest("promote", SPEC).code == 0
    release(2, [])
    write_model("new.json", logits(LABELS, (ROWS >= 1) & (ROWS < 16)))
    dntest("run", SPEC, expect=1)
    assert sandbox.verdict["gates"]["clean"]["baseline"] == 1


@pytest.mark.slow
def test_dvc_repeats_the_stages_that_run_a_model_after_a_library_changed(sandbox, tmp_path_factory):
    put((site := tmp_path_factory.mktemp("elsewhere")) / "imaging.py", "SIGN = 1\n")
    write_arrays(LABELS)
    for path in ("old.json", "new.json"):
        write_model(path, logits(LABELS, ord(path[0]) == ROWS))
    edit("lookup.py", "import json", "import json, imaging")
    sandbox.init_repository()
    sandbox.spec(**OLD, gates=CLEAN)
    sandbox.shell("dntest", "run", SPEC, PYTHONPATH=str(site))
    put(site / "imaging.py", "SIGN = -1\n")
    assert "imaging (source) changed" in sandbox.shell("dntest", "plan", SPEC, PYTHONPATH=str(site)).text
    steps = sandbox.shell("dvc", "repro", "results/check/dvc.yaml:report", PYTHONPATH=str(site)).steps
    assert {"predict-test", "baseline-predict-test"} <= steps and "check" not in steps


def test_a_cap_on_detections_that_is_reached_fails_and_can_be_raised(sandbox):
    classes = [np.zeros(625, int)] * 4
    projects.write_yolo(classes, ["part"])
    for path, found in (("old.json", 625), ("new.json", 310)):
        write_model(path, [projects.detections(one, np.arange(625) < found) for one in classes])
    sections = OLD | {"data": {"test": "yolo/data.yaml"}, "gates": {"found": {"metric": "recall", "max_drop": 0.1}}}
    sandbox.run(1, task="detection", **sections)
    assert "Raise `task.max_detections`" in check(sandbox, "baseline:truncated")[1]

    sandbox.run(1, task={"method": "detection", "max_detections": 2000}, **sections)
    assert sandbox.verdict["gates"]["found"]["drop"] == pytest.approx(315 / 625)
    assert (
        sandbox.metrics["baseline"]["suites"]["test"]["map"] == 1
        and "baseline:truncated" not in sandbox.verdict["checks"]
    )

    done = sandbox.dntest(
        "init",
        "--model",
        "old.json",
        "--test",
        "yolo/data.yaml",
        "--set=model.load=lookup:load",
        "--set=model.pixels=0-1",
    )
    assert "max_detections: 3750" in Path("specs/old.yaml").read_text() and "map 100.0%" in done.text


def test_a_model_whose_outputs_depend_on_their_batch_is_judged_on_single_inputs(sandbox):
    write_arrays(LABELS)
    write_model("new.json", logits(LABELS, 0))
    put("serving.py", BY_BATCH)
    sandbox.run(1, model=MODEL | {"load": "serving:load"}, data=DATA, gates={"clean": {"min": 0.5}})
    assert sandbox.verdict["gates"]["clean"]["value"] == 0


def test_a_renamed_spec_that_cannot_be_read_leaves_no_pass(sandbox):
    write_arrays(LABELS)
    write_model("new.json", logits(LABELS, 0))
    sandbox.run(model=MODEL, data=DATA, output="out", gates={"clean": {"min": 0.5}})
    assert json.loads(Path("out/passed.json").read_text())["verdict"] == "pass"
    renamed = Path(SPEC).rename("specs/renamed.yaml")
    renamed.write_text(renamed.read_text() + "gates: [\n")
    assert sandbox.dntest("run", renamed).code == 2 and not Path("out/passed.json").exists()


def promoted_then_broken(sandbox, write, **sections):
    """Promote a sound model on 150 cases, and then test one that breaks every third."""
    labels = np.arange(150) // 3 % 3
    write(np.arange(150), labels)
    write_model("new.json", logits(labels, np.zeros(150, int)))
    sandbox.run(model=MODEL, baseline=FIRST_RUN, **sections)
    assert sandbox.dntest("promote", SPEC).code == 0
    write_model("new.json", logits(labels, np.arange(150) % 3 == 0))
    return labels


def test_a_gated_collected_suite_cannot_lose_its_failing_cases_unseen(sandbox):
    write_arrays(np.tile([0, 0, 1, 1, 2, 2], 4), np.arange(36)[np.arange(36) % 3 > 0])
    sections = {"generators": {"hard": {"method": "collected", "path": "hard.npz"}}, "data": {"test": "test.npz"}}

    def write(rows, labels):
        write_arrays(labels[rows], rows, "hard.npz")

    labels = promoted_then_broken(sandbox, write, **sections, gates={"hard": {"suite": "hard", "max_drop": 0.1}})
    write(np.flatnonzero(np.arange(150) % 3), labels)
    sandbox.run(1)
    assert check(sandbox, "baseline:hard:data")[0] == "fail" and sandbox.verdict["gates"]["hard"]["verdict"] == "pass"


def test_respelled_metadata_cannot_take_failing_cases_out_of_a_gate(sandbox):
    def write(rows, labels):
        write_arrays(labels, camera=np.where(np.isin(np.arange(150), rows), "night", "nite"))

    gates = {"night": {"where": {"camera": "night"}, "max_drop": 0.1}}
    labels = promoted_then_broken(sandbox, write, data={"test": "test.npz", "metadata": "camera"}, gates=gates)
    write(np.flatnonzero(np.arange(150) % 3), labels)
    assert "selected 150 cases at the promotion, and selects 100" in said(sandbox.run(1))


def test_a_promoted_baseline_is_not_used_without_its_record(sandbox):
    sections = {"data": {"test": "test.npz"}, "gates": {"clean": {"max_drop": 0.1}}}
    promoted_then_broken(sandbox, lambda _, labels: write_arrays(labels), **sections)
    Path("baselines/old.json.promotion.json").unlink()
    for _ in range(2):
        assert "promotion.json is missing" in " ".join(sandbox.refusal().split())


def test_boxes_in_another_order_are_the_same_labels(sandbox):
    objects = [[0, 1, 1]] * 30
    projects.write_yolo(objects, ["cat", "dog"])
    write_model("new.json", [projects.detections(own, np.ones(3, bool)) for own in objects])
    sections = {"task": "detection", "data": {"test": "yolo/data.yaml"}, "gates": {"a": {"metric": "map", "min": 0.5}}}
    sandbox.run(model=MODEL, baseline=FIRST_RUN, **sections)
    sandbox.dntest("promote", SPEC)
    for file in Path("yolo/labels/val").iterdir():
        file.write_text("\n".join(file.read_text().splitlines()[::-1]))
    sandbox.run()
    assert check(sandbox, "baseline:test_data")[0] == check(sandbox, "baseline:unchanged")[0] == "pass"
