"""Detectors, segmenters and multi-label models, from the spec to the verdict, the report and a pinned suite."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import dntest
from dntest.spec.schema import SECTIONS
from tests import shapes
from tests.support import SPEC
from tests.tasks.specs import DATA, LOADERS, MAIN, TASKS, sections

GENERATORS = {
    "turned": {"method": "rotation", "count": 12},
    "foggy": {"method": "corruption", "kind": "fog", "severity": [1, 3], "count": 6},
}


@pytest.mark.parametrize("task", TASKS)
def test_a_lost_class_fails_and_is_named(scenes, task):
    gates = {"clean": {"metric": MAIN[task], "max_drop": 0.5, "class_max_drop": 0.1}}
    scenes.run(1, **sections(task, "blind", "sound"), gates=gates, generators=GENERATORS)
    verdict, metrics = scenes.verdict, scenes.metrics
    assert verdict["gates"]["clean"]["reason"].startswith(f"{MAIN[task]} of class green worsened")
    assert (verdict["worst_classes"][0]["name"], verdict["class_metric"]) == ("green", MAIN[task])
    assert any("grew most on the test data is 'missed'" in note for note in verdict["notes"])
    assert metrics["baseline"]["suites"]["test"][MAIN[task]] == pytest.approx(1)
    assert metrics["baseline"]["suites"]["turned"]["recall"] > 0.9
    assert set(metrics["corruptions"]["foggy"]["fog"]) == {"0", "1", "3"}
    with_green = sum(any(box[4] == 1 for box in shapes.scene(number)[2]) for number in range(40))
    assert 0 < metrics["changes"]["test"]["broken"] <= with_green and not metrics["changes"]["test"]["fixed"]
    page = (scenes.results / "report.html").read_text()
    assert "Kinds of error" in page and "baseline: " in page
    assert ('alt="truth"' in page and 'alt="baseline"' in page) == (task != "multilabel")


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_an_equal_model_passes(scenes, task):
    gates = {"clean": {"metric": MAIN[task], "max_drop": 0.15, "class_max_drop": 0.15, "class_min": 0.9}}
    scenes.run(**sections(task, "other", "sound"), gates=gates)
    assert scenes.verdict["verdict"] == "pass"


@pytest.mark.slow
def test_losing_small_objects_fails_their_gate_and_their_slice(scenes):
    shapes.write_data("many", 200)
    gates = {name: {"metric": f"map_{name}", "max_drop": 0.1} for name in ("small", "medium")}
    gates["anywhere"] = {"metric": "image_f1", "slices": ["looks"], "max_drop": 0.6}
    spec = sections("detection", "small", "sound", test="many/yolo.yaml")
    scenes.run(1, **spec, gates=gates, slices={"looks": {"method": "properties"}})
    outcomes = {name: gate["verdict"] for name, gate in scenes.verdict["gates"].items()}
    assert outcomes == {"small": "fail", "medium": "pass", "anywhere": "fail"}
    assert scenes.verdict["slices"][0]["name"].startswith("small-object images")
    assert "The small objects lost most: map_small fell from 100.0% to 0.0%." in scenes.verdict["notes"]


def test_a_class_floor_can_name_its_classes(scenes):
    def gate(*classes):
        return {"metric": "miou", "class_min": 0.5, "classes": classes}

    scenes.run(2, **sections("segmentation", "blind"), gates={"a": gate("red"), "b": gate("Green"), "c": gate("grey")})
    assert [one["verdict"] for one in scenes.verdict["gates"].values()] == ["pass", "fail", "error"]


def test_the_three_formats_give_the_same_result(scenes):
    Path("rough.json").write_text('{"shift": 2, "min_side": 11}')
    found = []
    for test in ("scenes/coco.json", "scenes/yolo.yaml", "scenes/voc"):
        scenes.run(**sections("detection", "rough", test=test))
        found.append(scenes.metrics["suites"]["test"])
    assert 0.2 < found[0]["map"] < 0.8
    assert found[1] == pytest.approx(found[0]) and found[2] == pytest.approx(found[0])


@pytest.mark.parametrize("aspect", ["stretch", "pad", "letterbox"])
def test_boxes_come_back_in_the_pixels_of_the_users_image(scenes, aspect):
    shapes.write_data("mixed", 6, sizes=((72, 96), (120, 80)))
    scenes.run(**sections("detection", test="mixed/coco.json", size=[160, 160], aspect=aspect))
    stored = pd.read_parquet(scenes.results / "stages/tabulate/structures.parquet").iloc[1]
    given = np.array(sorted(shapes.scene(1, 120, 80)[2]))
    for column in ("structured_label", "structured_prediction"):
        assert np.array(sorted(map(list, stored[column]["boxes"]))) == pytest.approx(given[:, :4], abs=1)
    assert sorted(stored["structured_prediction"]["labels"]) == sorted(shapes.NAMES[one] for one in given[:, 4])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detection", "segmentation"])
@pytest.mark.parametrize("loader", ["keras", "pillow"])
def test_labels_follow_a_crop(scenes, task, loader):
    scenes.run(**sections(task, size=[128, 128], aspect="crop", crop_fraction=0.8, loader=loader))
    assert scenes.metrics["suites"]["test"]["recall"] > 0.93


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_errors_are_pinned_exported_and_replayed(scenes, task):
    shapes.write_data("mixed", 16, sizes=((72, 96), (120, 80)))
    data = {"test": DATA[task].replace("scenes", "mixed"), "size": [128, 128], "aspect": "letterbox"}
    spec = sections(task, "blind", "sound", **data) | {"generators": {"turned": GENERATORS["turned"]}}
    spec["task"] = {"method": task} | ({"min_iou": 0.8} if task == "segmentation" else {})
    scenes.run(**spec)
    before = scenes.cases.drop_duplicates(["case", "model"]).set_index(["case", "model"])
    pinned = scenes.dntest("pin", SPEC, "--newly-broken")
    assert pinned.code == 0 and "method: collected" in pinned.text, pinned.text
    assert scenes.dntest("export", SPEC, "out").code == 0
    assert "missed" in pd.read_csv("out/cases.csv")["prediction"][0]
    case = Path(pd.read_csv("regressions/check/cases.csv")["file"][0]).stem
    replayed = scenes.dntest("replay", SPEC, case)
    assert replayed.code == 0 and "missed" in replayed.text, replayed.text

    spec["generators"] = {"pinned": {"method": "collected", "path": "regressions/check/cases.csv"}}
    scenes.run(**spec)
    after = scenes.cases.query("suite == 'pinned'").set_index(["case", "model"])
    assert set(before.loc[after.index, "suite"]) == {"test", "turned"}
    assert after["correctness"].tolist() == pytest.approx(before.loc[after.index, "correctness"].tolist())


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_init_recognises_the_task_and_its_spec_stops_a_lost_class(scenes, task):
    shapes.write_data("many", 120)
    Path("model.json").write_text("{}")
    options = ["--model", "model.json", "--set", f"model.load=shapes:{LOADERS[task]}", "--spec", SPEC]
    options += ["--set", f"model.classes={shapes.NAMES}"] * (task == "multilabel")
    done = scenes.dntest("init", "--test", DATA[task].replace("scenes", "many"), *options)
    assert done.code == 0, done.text
    spec = YAML(typ="safe").load(Path(SPEC))
    assert (spec["task"]["method"], spec["model"]["pixels"], spec["gates"]["clean"]["metric"]) == (
        task,
        "0-1",
        MAIN[task],
    )
    spec["explainers"]["where"]["top"] = 1
    spec |= {"generators": {}, "gates": {name: spec["gates"][name] for name in ("clean", "anywhere")}}
    scenes.run(**spec)
    assert scenes.dntest("promote", SPEC).code == 0
    Path("model.json").write_text('{"blind": 1}')
    scenes.run(1)
    assert scenes.verdict["gates"]["clean"]["verdict"] == "fail"
    assert scenes.verdict["checks"]["baseline:unchanged"]["verdict"] == "pass"


@pytest.mark.slow
def test_init_finds_that_a_detector_counts_from_a_background(scenes):
    Path("model.json").write_text('{"first": 1}')
    done = scenes.dntest(
        "init", "--model", "model.json", "--set", "model.load=shapes:detector", "--test", DATA["detection"]
    )
    assert YAML(typ="safe").load(Path("specs/model.yaml"))["model"]["classes"][1:] == shapes.NAMES, done.text


@pytest.mark.slow
def test_a_change_that_harms_both_detectors_is_noticed(scenes):
    spec = sections("detection", "small") | {"gates": {"clean": {"metric": "map", "min": 0.01}}}
    spec["baseline"] = {"path": "base.json", "first_run": True}
    scenes.run(**spec)
    assert scenes.dntest("promote", SPEC).code == 0
    Path("shapes.py").write_text(Path("shapes.py").read_text().replace("> 0.55", "> 0.8"))
    assert dntest.run(SPEC, dvc=False).verdict == "fail"  # This process has imported the earlier `shapes`.
    assert "mistakes" in scenes.verdict["checks"]["baseline:unchanged"]["reason"]


@pytest.mark.slow
def test_a_baseline_with_other_classes_is_matched_by_name_and_one_misdescribed_is_not_trusted(scenes):
    Path("shifted.json").write_text('{"first": 1}')
    spec = sections("detection", "sound", "shifted")
    assert "gives the label 3" in scenes.refusal(**spec)
    spec["baseline"]["classes"] = [*shapes.NAMES, "other"]
    scenes.run(1, **spec)
    assert scenes.verdict["checks"]["baseline:map"]["verdict"] == "fail"
    spec["baseline"]["classes"] = ["background", *shapes.NAMES]
    scenes.run(**spec)
    assert scenes.metrics["baseline"]["suites"]["test"]["map"] == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_unlabelled_images_are_ranked(scenes, task):
    ranked = {name: {"method": name} for name in ("least_confidence", "dissent")}
    scenes.run(
        **sections(task), generators={"new": {"method": "collected", "path": "scenes/images"}}, prioritizers=ranked
    )
    new = scenes.cases.query("suite == 'new'")
    assert new["error"].isna().all() and new["priority.least_confidence"].nunique() > 10
    assert np.isfinite(new["priority.dissent"]).all()


def test_shifts_are_undone_before_detections_are_compared(scenes):
    scenes.run(
        **sections("detection"), prioritizers={"doubt": {"method": "dissent"}}, uncertainty={"shifts": {"amount": 0.04}}
    )
    assert scenes.cases["priority.doubt"].median() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_attacks_and_maps_work_with_gradients(scenes, task):
    pytest.importorskip("torch")
    attack = {"method": "pgd", "epsilon": 0.4, "steps": 6, "count": 12}
    explainers = {name: {"method": name, "top": 3} for name in ("gradcam", "scorecam", "occlusion")}
    generators = {"attacked": attack, "noisy": {"method": "noise", "amount": 0.2, "count": 12}}
    scenes.run(**sections(task, "blind", "sound", torch=True), generators=generators, explainers=explainers)
    suites = scenes.metrics["baseline"]["suites"]
    # The tagger reads only its ten brightest pixels, so each step of the attack reaches few.
    assert suites["attacked"]["f1"] < (0.85 if task == "multilabel" else 0.5) < suites["noisy"]["f1"]
    for name in explainers:
        assert np.load(scenes.stored("explain") / f"{name}.npz")["baseline"].any()


QUICK = {"count": 4, "steps": 2, "epochs": 1, "top": 1, "sample": 4, "queries": 5}
NEEDED = {
    "collected": {"path": "scenes/images"},
    "corruption": {"kind": "snow", "severity": 1},
    "spread": {"using": "dropout"},
}
NEEDED |= {"column": {"column": "clip"}, "fuzz": {"iterations": 2}}
OWN_NETWORKS = ("vae", "pixelcnn", "deepsvdd", "sinvad", "words", "encoder", "pretrained")
"""These read neither labels nor outputs of the tested model, and take long."""


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_every_method_works_or_is_refused_before_any_work(scenes, task):
    pytest.importorskip("torch")
    base = sections(task, "blind", "sound", torch=True, train=DATA[task], file_pattern=r"(?P<clip>clip\d)")
    base["data"]["checks"] = {"leakage": "warn"}
    accepted = {section: {} for section in SECTIONS}
    for section, methods in SECTIONS.items():
        for name, method in methods.items():
            if "images" in method.takes and name not in OWN_NETWORKS:
                entry = {"method": name} | QUICK | NEEDED.get(name, {})
                entry = {key: value for key, value in entry.items() if key in method.model_fields}
                scenes.spec(**base, **{section: {name: entry}})
                done = scenes.dntest("validate", SPEC)
                assert not done.code or f"`{name}` " in done.text, done.text
                accepted[section] |= {} if done.code else {name: entry}
    assert {"pgd", "corruption", "shear"} <= set(accepted["generators"]) and "apgd" not in accepted["generators"]
    scenes.run(**base, **accepted)
    assert set(scenes.metrics["suites"]) == {"test", *accepted["generators"]}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segmentation", "multilabel"])
def test_an_ensemble_and_a_repair_train_the_model(scenes, task):
    pytest.importorskip("torch")
    shapes.write_data("more", 60)
    spec = sections(task, "blind", torch=True, train=DATA[task].replace("scenes", "more"), checks={"leakage": "warn"})
    scenes.run(
        **spec | {"task": {"method": task} | ({"min_iou": 0.8} if task == "segmentation" else {})},
        generators={"noisy": {"method": "noise"}, "extra": {"method": "rotation", "sources": "train"}},
        uncertainty={"ensemble": {"members": 2, "epochs": 1}},
        prioritizers={"doubt": {"method": "dissent", "using": "ensemble"}},
        repair={"arms": {"turned": {"suites": ["extra"]}}, "epochs": 30, "learning_rate": 0.05},
    )
    assert scenes.metrics["repair"]["arms"]["turned"]["accuracy"] > scenes.metrics["suites"]["test"]["accuracy"]


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ({"generators": {"a": {"method": "rotation", "fill": "reflect"}}}, "objects that have no label"),
        ({"generators": {"a": {"method": "worst_case"}}}, "These generators suit it: "),
        ({"uncertainty": {"ensemble": {"members": 2}}}, "cannot do for this task"),
        ({"gates": {"a": {"class_min": 0.5}}}, "These do: map, map50"),
        ({"task": "classification"}, "Set `task: detection`"),
        ({"task": "segmentation"}, "the labels are not masks"),
    ],
)
def test_what_does_not_suit_a_detector_is_refused(scenes, added, message):
    assert message in " ".join(scenes.refusal(**sections("detection") | added).split())
    assert not scenes.stored("predict-test")


def test_a_detector_that_gives_nan_does_not_pass(scenes):
    Path("fragile.json").write_text('{"nan_above": 0.45}')
    spec = sections("detection", "fragile") | {"generators": {"bright": {"method": "brightness", "amount": 0.3}}}
    scenes.run(2, **spec, gates={"bright": {"suite": "bright", "metric": "map", "min": 0.1}})
    assert json.dumps(scenes.verdict["gates"]["bright"]).count("undefined")


def test_a_detectors_new_training_images_are_counted_and_their_swapped_labels_are_found(scenes):
    shapes.write_data("pool", count=240)
    pool = json.loads(Path("pool/coco.json").read_text())

    def train_on(end, swap):
        boxes = [one for one in pool["annotations"] if 40 <= one["image_id"] < end]
        boxes = [
            one | {"category_id": swap.get(one["category_id"], one["category_id"])} if one["image_id"] >= 140 else one
            for one in boxes
        ]
        Path("pool/train.json").write_text(json.dumps(pool | {"images": pool["images"][40:end], "annotations": boxes}))

    spec = sections("detection", train="pool/train.json") | {"gates": {"clean": {"metric": "map", "min": 0.5}}}
    train_on(140, {})
    scenes.run(**spec, baseline={"path": "base.json", "first_run": True})
    assert scenes.dntest("promote", SPEC).code == 0
    for swap, findings in (({}, []), ({1: 3, 3: 1}, ["wrong_labels"])):
        train_on(240, swap)
        scenes.run()
        found = json.loads((scenes.results / "causes.json").read_text())
        assert (found["training_data"]["added"], found["training_data"]["removed"]) == (100, 0)
        assert [batch["finding"] for batch in found["audit"]] == findings
