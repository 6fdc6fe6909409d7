"""From a sheet's tasks to Label Studio's export, and on to a verdict. The exports follow its documented format."""

import base64
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dntest.reports import contact_sheet
from tests.support import LINEAR, ROOT, SPEC, edit
from tests.verdicts.projects import put, said

pytestmark = pytest.mark.slow
LABELS = Path("labels/check.csv")
HEIGHT, WIDTH, LEFTS = 96, 192, (8, 80)
MODELS = """
import colours

def segmenter(path):
    return colours._checked(path, lambda batch: 20 * batch[..., 1::-1] - 10)

def tagger(path):
    return colours._checked(path, lambda batch: 20 * batch.max(axis=(1, 2)) - 10)
"""


def result(kind, value, name="label", size=None):
    sizes = {"original_height": size[0], "original_width": size[1], "image_rotation": 0} if size else {}
    value = value if isinstance(value, dict) else {kind: value}
    return {"id": f"r{hash(repr(value))}", "from_name": name, "to_name": "input", "type": kind, "value": value, **sizes}


def export(folder, annotations):
    """Writes an export in which the first tasks have these annotations: each a list of results, or None if skipped."""
    tasks = json.loads(Path(folder, "label-studio-tasks.json").read_text())
    exported = [
        task
        | {"id": 101 + number, "project": 3, "predictions": []}
        | {"annotations": [{"result": one or [], "was_cancelled": one is None, "ground_truth": False} for one in own]}
        for number, (task, own) in enumerate(zip(tasks, annotations, strict=False))
    ]
    put("export.json", exported)
    return "export.json"


def shown_size(folder):
    uri = json.loads(Path(folder, "label-studio-tasks.json").read_text())[0]["data"]["image"]
    return Image.open(io.BytesIO(base64.b64decode(uri.partition("base64,")[2]))).size[::-1]


def controls(folder):
    view = ElementTree.parse(Path(folder, "label-studio-interface.xml")).getroot()
    return {one.get("name"): (one.tag, [part.get("value") for part in one]) for one in view if one.get("toName")}


def stored():
    return pd.read_csv(LABELS, dtype=str, keep_default_na=False)[["label", "valid"]].to_numpy().tolist()


def boxes(size):
    place = {"y": 25, "width": 100 * 32 / WIDTH, "height": 50, "rotation": 0, "rectanglelabels": ["red"]}
    return [result("rectanglelabels", place | {"x": 100 * left / WIDTH}, size=size) for left in LEFTS]


def brush(mask):
    """Packs a mask as RGBA, in runs that each repeat one value."""
    values = np.repeat(mask.ravel() * 255, 4)
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    runs = zip(np.diff(starts, append=len(values)), values[starts], strict=True)
    bits = f"{len(values):032b}{7:05b}" + "1111" * 4 + "".join(f"111{count - 1:016b}{one:08b}" for count, one in runs)
    return np.packbits(list(map(int, bits))).tolist()


def regions(size):
    """One square is outlined, and the other is painted."""
    corners = np.array([[8, 24], [40, 24], [40, 72], [8, 72]]) * 100 / (WIDTH, HEIGHT)
    painted = np.zeros(size, int)
    painted[12:36, 40:56] = 1
    return [
        result("polygonlabels", {"points": corners.tolist(), "polygonlabels": ["red"]}, "outline", size),
        result("brushlabels", {"format": "rle", "rle": brush(painted), "brushlabels": ["red"]}, size=size),
    ]


TASKS = {
    "detection": ("colours:detector", ["red"], "image_f1", boxes),
    "segmentation": ("nets:segmenter", ["background", "red"], "image_miou", regions),
    "multilabel": (
        "nets:tagger",
        ["red", "green", "blue"],
        "sample_f1",
        lambda size: [result("choices", ["red", "green", "blue"])],
    ),
}


@pytest.fixture
def scenes(sandbox, monkeypatch):
    """Returns the sections of a spec in which one model sees the whole image, and the other only its middle."""
    monkeypatch.setattr(contact_sheet, "MAX_DRAWN_SIDE", 96)
    shutil.copy(ROOT / "tests/feeding/colours.py", ".")
    put("nets.py", MODELS)
    for number in range(46):
        image, mask = np.zeros((HEIGHT, WIDTH, 3), np.uint8), np.zeros((HEIGHT, WIDTH), np.uint8)
        image[..., 1] = 255 - number
        for left in LEFTS:
            image[24:72, left : left + 32], mask[24:72, left : left + 32] = (255, 0, 255 * (left == 8)), 1
        put(f"{'production' if number > 5 else 'test/images'}/{number}.png", image)
        put(f"test/masks/{min(number, 5)}.png", mask)

    def sections(task, is_worse=True):
        load, classes, metric, _ = TASKS[task]
        cell = json.dumps({"boxes": [[left, 24, left + 32, 72] for left in LEFTS], "labels": ["red"] * 2})
        files = [f"test/images/{number}.png" for number in range(6)]
        pd.DataFrame({"file": files, "label": cell if task == "detection" else "red|green|blue"}).to_csv(
            "test.csv", index=False
        )
        put("cropped.json", {"size": [48, 48]})
        put("whole.json", {"size": [96, 96]})
        common = {"load": load, "classes": classes} | ({} if task == "detection" else {"outputs": "logits"})
        cropped = {"path": "cropped.json", "pixels": "0-1", "size": [48, 48], "aspect": "crop", **common}
        whole = {"path": "whole.json", "pixels": "0-1", "size": [96, 96], "aspect": "letterbox", **common}
        return {
            "task": task,
            **dict(zip(("model", "baseline"), (cropped, whole) if is_worse else (whole, cropped), strict=True)),
            "data": {"test": "test" if task == "segmentation" else "test.csv"},
            "generators": {"production": {"method": "collected", "path": "production"}},
            "gates": {"today": {"suite": "production", "metric": metric, "max_drop": 0.05}},
        }

    return sections


@pytest.mark.parametrize("task", TASKS)
def test_boxes_masks_and_tags_go_from_no_label_to_a_verdict(sandbox, scenes, task):
    sections = scenes(task) | {"slices": {"kinds": {"method": "properties"}}}
    assert "labels should decide" in said(sandbox.run(1, **sections))
    assert "In Label Studio" in sandbox.dntest("sheet", SPEC, "production", "--to", "one").text
    assert not Path("one/sheet.html").exists() and controls("one")["label"][1] == TASKS[task][1]
    truth = TASKS[task][3](shown_size("one"))
    assert "Added 3 labels" in sandbox.dntest("label", SPEC, export("one", [[truth], [None], [truth], []])).text

    assert sandbox.dntest("sheet", SPEC, "production", "--to", "two").code == 0
    assert pd.read_csv("two/sheet.csv")["case"].tolist() == pd.read_csv("one/sheet.csv")["case"][3:].tolist()
    assert sandbox.dntest("label", SPEC, export("two", [[truth]] * 35)).code == 0
    assert "Added 0 labels or marks. " in said(sandbox.dntest("label", SPEC, "export.json"))
    assert not sandbox.run(1).steps & {"predict-production", "collect-production"}
    gate = sandbox.verdict["gates"]["today"]
    assert gate["verdict"] == "fail" and gate["labelling"].items() >= {"labelled": 37, "skipped": 1}.items()

    # The test data shows the same squares, and has its labels in files.
    scores = sandbox.cases.groupby(["suite", "model"])["correctness"].mean()
    assert scores["production"].tolist() == pytest.approx(scores["test"].tolist(), abs=0.01)
    assert scores["production", "baseline"] > 0.95
    if task == "detection":
        expected = {"size": [96, 192], "boxes": [[8, 24, 40, 72], [80, 24, 112, 72]], "labels": ["red", "red"]}
        assert json.loads(stored()[0][0]) == expected
    assert sandbox.dntest("pin", SPEC, "--suite", "production", "--top", 1).code == 0

    sandbox.run(**scenes(task, is_worse=False), labels=str(LABELS))
    assert sandbox.verdict["gates"]["today"]["labelling"]["labelled"] == 37


@pytest.mark.parametrize("aspect", ["letterbox", "stretch"])
def test_boxes_follow_the_resizing_of_a_single_model_and_bad_ones_are_named(sandbox, scenes, aspect):
    sections = scenes("detection", is_worse=False)
    sections = {key: sections[key] for key in ("task", "data", "generators")} | {
        "model": sections["model"] | {"aspect": aspect}
    }
    sandbox.run(**sections)
    assert "can be reviewed or marked" in said(sandbox.dntest("sheet", SPEC, "test"))
    sandbox.dntest("sheet", SPEC, "production", "--to", "one")
    truth = boxes(shown_size("one"))
    for change, message in [
        ({"rectanglelabels": ["rde"]}, "export.json:101: the model has no class called 'rde'"),
        ({"rectanglelabels": []}, "task 101: a region has no area, or not exactly one class"),
        ({"width": 0}, "a box has no area"),
    ]:
        wrong = truth[0] | {"value": truth[0]["value"] | change}
        assert message in said(sandbox.dntest("label", SPEC, export("one", [[[wrong]]]))) and not LABELS.exists()
    assert "not of this sheet" in said(sandbox.dntest("label", SPEC, export("one", [[[result("choices", ["red"])]]])))
    sandbox.dntest("label", SPEC, export("one", [[truth], [[]]]))
    sandbox.run()
    assert sorted(sandbox.cases.query("suite == 'production'")["correctness"].dropna()) == [0, 1]
    edit(LABELS, "[96,192]", "[192,96]")
    assert "was labelled at the size [192, 96]" in " ".join(sandbox.refusal().split())


def test_classes_skips_marks_and_disputes(sandbox, test):
    np.savez("live.npz", x=test.x[200:300])
    names = [*"abcdefgh", "<&>", 'x "y"']
    sandbox.run(model=LINEAR | {"classes": names}, generators={"live": {"method": "collected", "path": "live.npz"}})
    sandbox.dntest("sheet", SPEC, "live", "--budget", 8, "--to", "one")
    assert controls("one") == {"label": ("Choices", names), "valid": ("Choices", ["No real input", "Cannot tell"])}
    tasks = json.loads(Path("one/label-studio-tasks.json").read_text())
    assert [task["data"]["case"] for task in tasks] == pd.read_csv("one/sheet.csv")["case"].tolist()
    assert tasks[0].keys() == {"data"} and tasks[0]["data"].keys() == {
        "number",
        "case",
        "pick",
        "note",
        "image",
        "size",
    }

    first, second, unreal = (result("choices", [name]) for name in ("<&>", "b", "No real input"))
    marked = [second, unreal | {"from_name": "valid"}]
    file = export("one", [[[first]], [None], [None, [second]], [[first], [second]], [marked], [[]], []])
    assert "annotations disagree: 104." in said(sandbox.dntest("label", SPEC, file))
    assert stored() == [["<&>", ""], ["", "unsure"], ["b", ""], ["", "no"], ["", "unsure"]]
    assert "add --overwrite" in said(sandbox.dntest("label", SPEC, export("one", [[[second]]])))
    assert "under 'kind' is not of this sheet" in said(
        sandbox.dntest("label", SPEC, export("one", [[[second | {"from_name": "kind"}]]]))
    )
    put(file, [task["data"] | {"label": "b"} for task in tasks])
    assert "in the format JSON" in said(sandbox.dntest("label", SPEC, file))


def test_numbers_of_texts(sandbox):
    put("nets.py", "def load(path):\n    open(path).close()\n    return lambda texts: [[len(one)] for one in texts]\n")
    put("test.csv", "text,label\n" + "".join(f"{'a' * count},{count}\n" for count in range(1, 30)))
    put("live.csv", "text\nsome words\nmore words\nthe rest\n")
    sandbox.run(
        task={"method": "regression", "tolerance": 1},
        model={"path": "linear.npy", "load": "nets:load"},
        data={"kind": "texts", "test": "test.csv"},
        generators={"live": {"method": "collected", "path": "live.csv"}},
    )
    sandbox.dntest("sheet", SPEC, "live", "--to", "one")
    assert (
        controls("one")["label"] == ("Number", [])
        and 'value="$text"' in Path("one/label-studio-interface.xml").read_text()
    )
    zero, half = ([result("number", number)] for number in (0, -2.5))
    assert "disagree: 103" in said(sandbox.dntest("label", SPEC, export("one", [[zero], [half, half], [zero, half]])))
    assert stored() == [["0.0", ""], ["-2.5", ""]]
