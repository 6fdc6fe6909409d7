"""Masks of colours, masks that count from 1, and the masks and faulty lines of a YOLO data set."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from dntest.core.errors import DntestError
from dntest.data.config import Dataset
from dntest.data.suite_files import suite_table
from dntest.pipeline.digests import digest_dataset
from dntest.tasks import Detection, Segmentation
from tests.data.exports import boxes, guessed, masks, objections, opened, picture, scan
from tests.verdicts.projects import put

VALUES = np.uint8(np.arange(200).reshape(10, 20) % 3)
COLOURS = {"sky": (10, 20, 200), "big tree": (0, 128, 0), "Void": (0, 0, 0)}
NAMED = np.array([*COLOURS])[VALUES].tolist()
MAPS = {
    "labelmap.txt": ("# label:color_rgb:parts:actions\n", "{0}:{1},{2},{3}::\n"),
    "label_colors.txt": ("", "{1} {2} {3}\t{0}\n"),
    "class_dict.csv": ("b,g,r,name\n", "{3}, {2}, {1},{0}\n"),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_masks(*contents, label_map=None):
    for number, mask in enumerate(contents):
        put(f"set/images/{number}.png", picture(number))
        put(f"set/masks/{number}.png", mask)
    if label_map:
        header, line = MAPS[label_map]
        put(f"set/{label_map}", header + "".join(line.format(name, *rgb) for name, rgb in COLOURS.items()))


@pytest.mark.parametrize("label_map", MAPS)
def test_a_label_map_names_the_colours(label_map):
    colours = np.uint8(list(COLOURS.values()))
    write_masks(colours[VALUES], np.zeros((10, 20, 3), np.uint8), label_map=label_map)
    put("set/list.csv", "image,mask\nimages/0.png,masks/0.png\n")
    assert opened(Segmentation(), "set", count=3)[0] == [*COLOURS]
    assert masks("set", count=3) == masks("set", classes=sorted(COLOURS)) == [NAMED, [["Void"] * 20] * 10]
    assert masks("set/list.csv", count=2) == [np.array(["sky", "big tree", ""])[VALUES].tolist()]
    with pytest.raises(DntestError, match="no class called 'big tree'"):
        masks("set", classes=["sky", "tree"])

    before = digest_dataset(Dataset(path="set"), "images")
    Path("set", label_map).write_text(Path("set", label_map).read_text().replace("200", "201"))
    assert digest_dataset(Dataset(path="set"), "images") != before
    with pytest.raises(DntestError, match=f"0.png: the mask has the colour 10,20,200, which set/{label_map} does not"):
        masks("set")


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_palette_is_read_by_its_colours(order):
    write_masks(VALUES, label_map="labelmap.txt")
    (mask := Image.fromarray(np.uint8(np.argsort(order))[VALUES])).putpalette(
        np.uint8([*COLOURS.values()])[order].ravel()
    )
    mask.save("set/masks/0.png")
    assert masks("set", classes=sorted(COLOURS)) == [NAMED]


@pytest.mark.parametrize("text", ["road:255,255,255::\nrest:0,0,0::", "road\nrest"])
def test_a_label_map_leaves_masks_of_numbers_as_they_are(text):
    write_masks(np.dstack([np.uint8(255) * (VALUES == 1)] * 3))
    before = suite_table(scan(Segmentation(), "set"))["label_hash"].tolist()
    put("set/labelmap.txt", text)
    assert suite_table(scan(Segmentation(), "set"))["label_hash"].tolist() == before
    assert masks("set", classes=["rest", "road"]) == [np.where(VALUES == 1, "road", "rest").tolist()]


def test_masks_may_count_from_one():
    write_masks(VALUES)
    expected, classes = [np.array(["", "a", "b"])[VALUES].tolist()], ["a", "b"]
    assert masks("set", Segmentation(reduce_labels=True), classes=classes) == expected
    assert masks("set", classes=classes, reduces=True) == expected
    with pytest.raises(DntestError, match=r"`task.reduce_labels: true`"):
        masks("set", Segmentation(reduce_labels=False), classes=classes, reduces=True)
    assert Segmentation().error_rule() == {"method": "segmentation", "ignore": [], "min_iou": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "found"), [(1, {"reduce_labels": True}), (0, {"ignore": [3]})])
def test_init_tells_masks_that_count_from_one_from_a_last_value_that_is_unlabelled(sandbox, shift, found):
    for number in range(8):
        classes = np.kron(np.random.default_rng(number).integers(4, size=(4, 4)), np.ones((4, 4), int))
        put(f"set/images/{number}.png", np.uint8(200 * np.eye(4)[classes][..., :3]))
        put(f"set/masks/{number}.png", np.uint8((classes + shift) % 4))
    put("nets.py", "def load(path):\n    return lambda x: 9 * x - 4\n")
    settings = ("--set", "model.load=nets:load", "--set", "model.pixels=0-1")
    sandbox.dntest("init", "--model", "linear.npy", "--test", "set", "--spec", "first.yaml", *settings)
    assert YAML(typ="safe").load(Path("first.yaml"))["task"] == {"method": "segmentation", **found}


@pytest.mark.slow
def test_a_hugging_face_folder_says_that_its_masks_count_from_one(sandbox):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    blocks = {
        "depths": [1],
        "sr_ratios": [1],
        "hidden_sizes": [8],
        "patch_sizes": [3],
        "strides": [2],
        "mlp_ratios": [2],
    }
    config = transformers.SegformerConfig(num_encoder_blocks=1, num_attention_heads=[1], num_labels=2, **blocks)
    net = transformers.SegformerForSemanticSegmentation(config)
    with torch.no_grad():
        net.decode_head.classifier.bias[1] = 100
    net.save_pretrained("model")
    processor = transformers.SegformerImageProcessor(size={"height": 10, "width": 20}, do_reduce_labels=True)
    processor.save_pretrained("model")
    write_masks(np.uint8(2 * (VALUES > 0)), np.uint8(2 * (VALUES > 1)))
    sandbox.run([0, 1], task="segmentation", model={"path": "model"}, data={"test": "set"})
    assert sandbox.metrics["suites"]["test"]["miou"] == 1


def test_a_yolo_yaml_may_describe_masks():
    config = {"validation": "images/val", "masks_dir": "masks", "names": ["a", "b", "c"]}
    put("set/data.yaml", json.dumps(config))
    put("set/images/val/0.png", picture(0))
    put("set/masks/val/0.png", VALUES)
    assert guessed("set/data.yaml") == guessed("set") == ("yolo", "segmentation")
    assert masks("set/data.yaml", classes=[*"cab"]) == [np.array([*"abc"])[VALUES].tolist()]
    put("set/data.yaml", config | {"label_mapping": {-1: "ignore_label", 0: "ignore_label", 2: 0}})
    assert masks("set") == [np.array(["", "b", "a"])[VALUES].tolist()]


def test_a_yolo_line_counts_once_and_may_end_in_the_id_of_a_track():
    put("set/data.yaml", "val: images\nnames: [cat]")
    put("set/images/0.png", picture(0))
    put("set/labels/0.txt", "0 0.25 0.3 0.3 0.4\n0 0.5 0.5 0.1 0.2 17\n0 .25 .30 .3 .4\n")
    assert boxes("set") == [[["cat", 2, 1, 8, 5], ["cat", 9, 4, 11, 6]]]
    put("set/labels/0.txt", "0 0.5 0.5 0.1 0.2 0.93\n")
    with pytest.raises(DntestError, match=r"0\.txt:1: .*prediction"):
        boxes("set")


def test_a_yolo_image_is_read_or_named_whatever_its_suffix():
    put("set/data.yaml", "val: images\nnames: [cat]")
    for number, suffix in enumerate(("avif", "jp2", "mpo", "heic")):
        put(f"set/images/{number}.{suffix}", "photo" if suffix == "heic" else picture(number))
        put(f"set/labels/{number}.txt", "0 0.25 0.3 0.3 0.4")
    assert len(boxes("set")) == 3
    assert objections(Detection(), "set") == {"data:skipped": ("fail", ["set/images/3.heic", "set/labels/3.txt"])}
