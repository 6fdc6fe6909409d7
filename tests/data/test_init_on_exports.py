"""`init` finds the format and the task of each export, and its spec then runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from tests import shapes
from tests.data.test_parquet import inside, write
from tests.verdicts.projects import put

pytestmark = pytest.mark.slow
SCENES = [shapes.scene(number) for number in range(12)]
WORDS = ["world", "sport", "money"]
NETS = """
import numpy as np

def segmenter(path):
    return lambda x: np.concatenate([np.full_like(x[..., :1], 4.5), 9 * x], axis=3)

def classifier(path):
    return lambda x: 9 * x.mean(axis=(1, 2))

def reader(path):
    words = "money", "sport", "world"
    return lambda texts: np.float32([[4 * (word in text) - 2 for word in words] for text in texts])
"""


def cvat():
    images = ""
    for number, (image, _, boxes) in enumerate(SCENES):
        put(f"set/images/{number}.png", image)
        drawn = (f'<box label="{shapes.NAMES[c]}" xtl="{x}" ytl="{y}" xbr="{r}" ybr="{b}"/>' for x, y, r, b, c in boxes)
        images += f'<image name="{number}.png" width="96" height="72">{"".join(drawn)}</image>'
    declared = "".join(f"<label><name>{name}</name></label>" for name in shapes.NAMES)
    put(
        "set/annotations.xml",
        f"<annotations><meta><task><labels>{declared}</labels></task></meta>{images}</annotations>",
    )
    return "set"


def parquet():
    images = [inside(np.full((8, 8, 3), row + 200 * np.eye(3)[row % 3], np.uint8)) for row in range(30)]
    write("set/data/test-00000-of-00001.parquet", image=images, label=[row % 3 for row in range(30)])
    return "set"


def label_studio():
    results = ({"from_name": "topic", "value": {"choices": [WORDS[row % 3]]}} for row in range(30))
    tasks = [
        {"id": row, "data": {"text": f"Story {row} on {WORDS[row % 3]}"}, "annotations": [{"result": [result]}]}
        for row, result in enumerate(results)
    ]
    put("set.json", tasks)
    return "set.json"


def doccano():
    classes = ([WORDS[row % 3], WORDS[row % 2]] for row in range(30))
    rows = (
        f"{row},Story {row} on {' and '.join(own)},{'#'.join(sorted(set(own)))}\n" for row, own in enumerate(classes)
    )
    put("set.csv", "id,data,label\n" + "".join(rows))
    return "set.csv"


@pytest.mark.parametrize(
    ("export", "load", "task", "metric"),
    [
        (cvat, "segmenter", "segmentation", "miou"),
        (parquet, "classifier", None, "accuracy"),
        (label_studio, "reader", None, "accuracy"),
        (doccano, "reader", "multilabel", "f1"),
    ],
)
def test_init_reads_an_export(sandbox, export, load, task, metric):
    put("nets.py", NETS)
    settings = ["--set", f"model.load=nets:{load}", *["--set", "model.pixels=0-1"] * (load != "reader")]
    sandbox.dntest("init", "--model", "linear.npy", "--test", export(), "--spec", "first.yaml", *settings)
    spec = YAML(typ="safe").load(Path("first.yaml"))
    assert spec["data"]["test"]["format"] == export.__name__ and spec.get("task", {}).get("method") == task
    sandbox.run([0, 1], **{key: spec[key] for key in ("task", "model", "data") if key in spec})
    assert sandbox.metrics["suites"]["test"][metric] == 1


def test_predictions_need_no_images_of_an_export(sandbox):
    rows = (
        {"id": f"{number}.png", "boxes": [box[:4] for box in boxes], "scores": [0.9] * len(boxes)}
        | {"labels": [shapes.NAMES[box[4]] for box in boxes]}
        for number, (*_, boxes) in enumerate(SCENES)
    )
    put("found.jsonl", "\n".join(map(json.dumps, list(rows)[::-1])))
    Path(cvat(), "annotations.xml").rename("alone.xml")
    for file in Path("set/images").iterdir():
        file.unlink()
    sandbox.run([0, 1], task="detection", model={"predictions": "found.jsonl"}, data={"test": "alone.xml"})
    assert sandbox.metrics["suites"]["test"]["map"] == 1
