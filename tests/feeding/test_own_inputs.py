"""Each model gets its own size, crop and transform, and models that are fed differently are compared fairly."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from tests.feeding import colours
from tests.support import SPEC, edit
from tests.verdicts.projects import put, said

DATA = {"test": "test"}
CLEAN = {"clean": {"max_drop": 0.2}}


def model(path, side, load="classifier", **settings):
    put(path, {"size": [side, side], "name": path})
    scaling = {} if "transform" in settings else {"pixels": "0-1", "size": [side, side]}
    return {"path": path, "load": f"colours:{load}", **scaling, **settings}


def images():
    return [Image.open(file) for file in sorted(Path("test").glob("*/*.png"))]


def outputs(project, step):
    return np.load(project.stored(step) / "outputs.npy")


def test_two_sizes_are_compared_on_the_same_photographs(project):
    old = model("old.json", 8, aspect="crop", loader="pillow")
    del old["size"]
    new = model("new.json", 16, resize="bicubic", loader="pillow")
    project.run(model=new, baseline=old | {"resize": None}, data=DATA | {"size": [8, 8]}, gates=CLEAN)
    stretched = [20 * np.mean(image.resize((16, 16), Image.BICUBIC), axis=(0, 1)) / 255 for image in images()]
    assert outputs(project, "predict-test") == pytest.approx(np.array(stretched), abs=1e-4)
    wide = images()[0].resize((10, 8), Image.BILINEAR).crop((1, 0, 9, 8))
    assert outputs(project, "baseline-predict-test")[0] == pytest.approx(
        20 * np.mean(wide, axis=(0, 1)) / 255, abs=1e-4
    )


def test_noise_is_as_strong_for_a_small_input_as_for_a_large_one(project):
    """In each model's own pixels, the mean of 16 would get eight times the noise of the mean of 1,024."""
    sections = {"data": DATA | {"loader": "pillow"}, "generators": {"noisy": {"method": "noise", "amount": 0.3}}}
    project.run(model=model("new.json", 32), baseline=model("old.json", 4), **sections)
    noisy = project.cases.query("suite == 'noisy'").groupby("model")["case"].apply(list)
    assert noisy["tested"] == noisy["baseline"] and len(noisy["tested"]) == 60
    large, small = (
        outputs(project, f"{role}predict-noisy") - outputs(project, f"{role}predict-test") for role in ("", "baseline-")
    )
    assert np.corrcoef(large.ravel(), small.ravel())[0, 1] > 0.9 and 0.8 < small.std() / large.std() < 1.25


@pytest.mark.parametrize("moves", ["model", "data"])
def test_a_promotion_keeps_the_size_that_its_model_had(project, moves):
    sections = {"baseline": {"path": "baselines/old.json", "first_run": True}, "gates": CLEAN}
    first = model("new.json", 8)
    project.run(model={key: first[key] for key in first.keys() - {"size"}}, data=DATA | {"size": [8, 8]}, **sections)
    assert project.dntest("promote", SPEC).code == 0
    second = model("new.json", 16, aspect="crop")
    data = DATA | {"size": second.pop("size"), "aspect": second.pop("aspect")} if moves == "data" else DATA
    project.run(model=second, data=data, **sections)
    assert project.verdict["checks"]["baseline:unchanged"]["verdict"] == "pass"
    assert "by force" not in project.dntest("promote", SPEC).text
    record = json.loads(Path("baselines/old.json.promotion.json").read_text())["model"]
    assert (record["size"], record["aspect"]) == ([16, 16], "crop")


def test_the_keys_that_described_the_old_baseline_do_not_stop_or_outlive_a_promotion(project):
    old = model("baselines/old.json", 8)
    project.run(model=model("new.json", 16), baseline=old, data=DATA, gates=CLEAN)
    assert "Remove `baseline.size`" in project.dntest("promote", SPEC).text
    put("new.json", {"size": [16, 16], "name": "newer"})
    assert "Remove `baseline.size` from the spec" in said(project.run())


def test_the_same_file_at_another_size_is_another_model(project):
    Path("nets.py").write_text(
        "def load(path):\n    open(path).close()\n    return lambda x: 20 * x.mean(axis=(1, 2))\n"
    )
    new = model("new.json", 2) | {"load": "nets:load"}
    shutil.copy("new.json", "old.json")
    done = project.run((0, 1), model=new, baseline={"path": "old.json", "size": [40, 40]}, data=DATA, gates=CLEAN)
    assert "itself" not in done.text and project.verdict["gates"]["clean"]["drop"] > 0.1


def test_a_loader_that_ignores_its_path_is_caught_although_the_sizes_differ(project):
    Path("nets.py").write_text(
        "import functools\n@functools.cache\ndef first():\n    open('new.json').close()\n"
        "    return lambda x: 20 * x.mean(axis=(1, 2))\ndef load(path):\n    return first()\n"
    )
    new, old = (model(path, side) | {"load": "nets:load"} for path, side in (("new.json", 40), ("old.json", 20)))
    project.run(1, model=new, baseline=old, data=DATA, gates=CLEAN)
    assert project.verdict["checks"]["baseline:loaded"]["verdict"] == "fail"


def test_each_model_has_its_own_exif(project):
    Path("nets.py").write_text(
        "def load(path):\n    open(path).close()\n    return lambda x: x[:, [0, -1], 0, 0] * 9\n"
    )
    upright, exif = np.zeros((8, 16), np.uint8), Image.Exif()
    upright[:4], exif[ExifTags.Base.Orientation] = 255, 3
    for number in range(8):
        Path(f"turned/{number % 2}").mkdir(parents=True, exist_ok=True)
        stored = np.rot90(upright // (number + 1), 2 * (number % 2 == 0))
        Image.fromarray(stored).save(f"turned/{number % 2}/{number}.png", exif=exif)
    new, old = (model(path, 8) | {"load": "nets:load"} for path in ("new.json", "old.json"))
    project.run(1, model=new | {"exif": "apply"}, baseline=old | {"exif": "ignore"}, data={"test": "turned"})
    assert [own["suites"]["test"]["accuracy"] for own in (project.metrics, project.metrics["baseline"])] == [1, 0]


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"generators": {"g": {"method": "square", "norm": "l2", "epsilon": 1}}}, "measured in the L2 norm"),
        ({"generators": {"g": {"method": "square"}}, "filters": {"f": {"method": "toys:NearMean"}}}, "the filter 'f'"),
    ],
)
def test_what_two_sizes_cannot_share_is_refused_by_name(project, sections, named):
    gates = {"robust": {"suite": "g", "metric": "robustness", "max_drop": 0.1}}
    models = {"model": model("new.json", 16), "baseline": model("old.json", 8), "data": DATA | {"train": "test"}}
    message = " ".join(project.refusal(**models, **sections, gates=gates).split())
    assert "model: 16 x 16 x 3" in message and "gates.robust" in message and named in message


def test_a_pinned_case_is_cropped_once_for_every_model(project):
    cropping = {"aspect": "crop", "crop_fraction": 0.5, "loader": "pillow"}
    generators = {"noisy": {"method": "noise", "amount": 1}}
    project.run(model=model("new.json", 8, **cropping), data=DATA, generators=generators)
    assert project.dntest("pin", SPEC, "--suite", "noisy", "--to", "pinned").code == 0
    generators = {"pinned": {"method": "collected", "path": "pinned/cases.csv"}}
    project.run(model=model("new.json", 16, **cropping), data=DATA, generators=generators)
    pinned = [np.mean(Image.open(f"pinned/{file}"), axis=(0, 1)) for file in pd.read_csv("pinned/cases.csv")["file"]]
    assert outputs(project, "predict-pinned") == pytest.approx(20 * np.array(pinned) / 255, abs=1e-3)


def test_a_case_from_the_canvas_is_pinned_and_replayed_as_each_model_got_it(project):
    models = {"model": model("new.json", 16, aspect="crop"), "baseline": model("old.json", 8, aspect="stretch")}
    project.run((0, 1), **models, data=DATA, generators={"noisy": {"method": "noise", "amount": 1}})
    errors = project.cases.query("suite == 'noisy' and model == 'tested' and error").set_index("case")
    assert "differs" not in (done := project.dntest("replay", SPEC, errors.index[0])).text and done.code in (0, 1)
    assert project.dntest("pin", SPEC, "--suite", "noisy", "--to", "pinned").code == 0
    project.run((0, 1), **models, data=DATA, generators={"pinned": {"method": "collected", "path": "pinned/cases.csv"}})
    again = project.cases.query("suite == 'pinned' and model == 'tested'")
    expected = errors.loc[[Path(file).stem for file in again["file"]], "confidence"]
    assert len(again) > 3 and again["confidence"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_a_model_is_fed_just_what_its_transform_returns(project):
    new = model("new.json", 12, transform="colours:normalised", classes=["c", "b", "a"])
    methods = {"generators": {"same": {"method": "original"}}, "explainers": {"where": {"method": "occlusion"}}}
    project.run((0, 1), model=new, data=DATA | {"size": [8, 8]}, **methods)
    expected = np.array([20 * colours.normalised(image).mean(axis=(1, 2)) for image in images()])
    assert outputs(project, "predict-test") == pytest.approx(expected, abs=1e-3)
    assert outputs(project, "predict-same") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transform": "colours:jittered"}, "another result each time"),
        ({"transform": "colours:standardised"}, "move that step into the model"),
        ({"transform": "colours:halved"}, "end it with a crop"),
        ({"transform": "colours:resized"}, "does no scaling, so it needs `pixels`"),
        ({"transform": "colours:normalised", "pixels": "0-1"}, "Remove `pixels`"),
        ({"transform": "colours:normalised", "aspect": "crop"}, "has no effect beside `transform`"),
        ({"transform": "colours:classifier"}, "It must take one PIL image"),
    ],
)
def test_a_transform_that_cannot_serve_says_why(project, settings, message):
    assert message in " ".join(project.refusal(model=model("new.json", 12, **settings), data=DATA).split())


def test_a_transform_that_was_edited_in_place_does_not_feed_the_baseline(project, monkeypatch):
    sections = {"baseline": {"path": "baselines/old.json", "first_run": True}, "gates": CLEAN, "data": DATA}
    project.run(model=model("new.json", 12, transform="colours:resized", pixels="0-1"), **sections)
    assert project.dntest("promote", SPEC).code == 0
    edit("colours.py", "return image.resize((12, 12))", "return image.resize((20, 20))")
    monkeypatch.delitem(__import__("sys").modules, "colours")
    message = project.refusal(model=model("new.json", 20, transform="colours:resized", pixels="0-1"), **sections)
    assert "restore it, and give the new one another name" in " ".join(message.split())


@pytest.fixture
def scenes(project):
    """Images of 96 x 192, each with one red square in the middle and one at the left, which a centre crop loses."""
    annotations = []
    for number in range(12):
        image, mask = np.zeros((96, 192, 3), np.uint8), np.ones((96, 192), np.uint8)
        image[..., 1] = 255 - number
        for left in (8, 80):
            image[24:72, left : left + 32], mask[24:72, left : left + 32] = (255, 0, 0), 0
            annotations.append({"image_id": number, "category_id": 0, "bbox": [left, 24, 32, 48]})
        put(f"scenes/images/{number}.png", image)
        put(f"scenes/masks/{number}.png", mask)
    files = [{"id": number, "file_name": f"{number}.png"} for number in range(12)]
    put("scenes/boxes.json", {"images": files, "annotations": annotations, "categories": [{"id": 0, "name": "red"}]})
    return project


SHOWN = {
    "generators": {"dim": {"method": "brightness", "amount": 0.02}},
    "prioritizers": {"doubt": {"method": "dissent"}},
    "explainers": {"where": {"method": "occlusion", "top": 1}},
}


def test_an_object_that_one_models_crop_loses_counts_as_missed(scenes):
    new, old = (
        model("new.json", 48, "detector", aspect="crop"),
        model("old.json", 96, "detector", transform="colours:letterboxed"),
    )
    gates = {"found": {"metric": "recall", "max_drop": 0.1}}
    scenes.run(1, task="detection", model=new, baseline=old, data={"test": "scenes/boxes.json"}, gates=gates, **SHOWN)
    for suite in ("test", "dim"):
        assert (
            scenes.metrics["suites"][suite]["recall"] == 0.5 and scenes.metrics["baseline"]["suites"][suite]["map"] == 1
        )
    stored = pd.read_parquet(scenes.stored("tabulate") / "structures.parquet").query("suite == 'test'")
    boxes = stored.groupby("model")["structured_prediction"].first()
    assert np.stack(boxes["tested"]["boxes"]).tolist() == [[80, 24, 112, 72]]
    assert np.stack(boxes["baseline"]["boxes"]) == pytest.approx(
        np.array([[8, 24, 40, 72], [80, 24, 112, 72]]), abs=0.3
    )
    assert "1 missed" in scenes.dntest("replay", SPEC, scenes.cases["case"].iloc[0]).text


def test_masks_are_judged_on_the_whole_image(scenes):
    new, old = model("new.json", 48, "segmenter", aspect="crop"), model("old.json", 24, "segmenter", aspect="stretch")
    data = {"test": "scenes", "checks": {"classes": "warn"}}
    scenes.run((0, 1), task="segmentation", model=new, baseline=old, data=data, **SHOWN)
    for suite in ("test", "dim"):
        assert (
            scenes.metrics["suites"][suite]["miou"] == 0.5 and scenes.metrics["baseline"]["suites"][suite]["miou"] == 1
        )


def test_boxes_do_not_follow_a_transform_that_mirrors(scenes):
    new = model("new.json", 96, "detector", transform="colours:mirrored")
    message = scenes.refusal(task="detection", model=new, data={"test": "scenes/boxes.json"})
    assert "boxes and masks cannot follow it" in " ".join(message.split())
