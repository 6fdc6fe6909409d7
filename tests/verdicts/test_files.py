"""Every file and label is read, counted or refused, and data files have limits."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dntest.core.errors import DntestError
from dntest.data.check_config import BuiltInChecks
from dntest.data.checks import check_splits, input_table
from dntest.data.config import Dataset, ReadOptions
from dntest.data.scan import scan_dataset
from dntest.tasks import Classification, Detection, Multilabel, Segmentation
from dntest.tasks.multilabel.stored_labels import split_cells
from tests.verdicts.projects import images, put, write_yolo

IMAGE = images([1])[0]
CORNERS = "<xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax>"
XML = f"<annotation><object><name>{{}}</name><bndbox>{CORNERS}</bndbox></object></annotation>"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scan(task, path, role="test", split=None, **reading):
    return scan_dataset(Dataset(path=path, split=split), role, ReadOptions(**reading), task)


def objections(found):
    checks = check_splits({"test": found}, input_table({"test": found}), BuiltInChecks())
    return {name: (one.verdict, one.files) for name, one in checks.items() if one.verdict != "pass" and one.files}


def write_coco(name="cat", category=1, box=(1, 1, 3, 3), **fields):
    put("coco/0.png", IMAGE)
    annotations = [
        {"image_id": 0, "category_id": 1, "bbox": [1, 1, 3, 3]},
        {"image_id": 0, "category_id": category, "bbox": box},
    ]
    put(
        "coco/test.json",
        {
            "images": [{"id": 0, "file_name": "0.png", **fields}],
            "categories": [{"id": 1, "name": name}],
            "annotations": annotations,
        },
    )
    return "coco/test.json"


def test_images_of_other_suffixes_are_read_and_any_other_file_is_named():
    for number, suffix in enumerate((".png", ".ppm", ".pgm", ".avif", ".jp2", ".JFIF")):
        put(f"test/cat/{number}{suffix}", images([255 * 8 * number + 50 * number])[0])
    for name in ("photo.heic", "no_suffix", "0.npy", "0.png.bak", "notes.txt", "Thumbs.db", "README"):
        put(f"test/cat/{name}", "text")
    found = scan(Classification(), "test")
    assert len(found.usable) == 6
    assert objections(found) == {"data:skipped": ("fail", ["test/cat/no_suffix", "test/cat/photo.heic"])}


@pytest.mark.parametrize(("missing", "verdict"), [(2, "warn"), (10, "fail")])
def test_yolo_images_without_a_label_file_are_counted(missing, verdict):
    write_yolo([[0]] * 20, ["cat"])
    for number in range(missing):
        Path(f"yolo/labels/val/{number}.txt").unlink()
    level, files = objections(scan(Detection(), "yolo/data.yaml"))["data:label_files"]
    assert (level, len(files)) == (verdict, missing)


def test_labels_whose_image_is_missing_are_named():
    write_yolo([[0]] * 3, ["cat"])
    Path("yolo/images/val/1.png").unlink()
    put("yolo/labels/val/classes.txt", "cat")
    for number, image in enumerate(images([1, 2])):
        put(f"voc/Annotations/{number}.xml", XML.format("cat"))
        put(f"seg/masks/{number}.png", image)
    put("voc/JPEGImages/0.png", IMAGE)
    put("seg/images/0.png", IMAGE)
    for task, path, orphan in (
        (Detection(), "yolo/data.yaml", "yolo/labels/val/1.txt"),
        (Detection(), "voc", "voc/Annotations/1.xml"),
        (Segmentation(), "seg", "seg/masks/1.png"),
    ):
        assert objections(scan(task, path)) == {"data:skipped": ("fail", [orphan])}


def test_masks_whose_palettes_differ_fail():
    Path("seg/masks").mkdir(parents=True)
    for number, image in enumerate(images([1, 2, 3])):
        put(f"seg/images/{number}.png", image)
        (mask := Image.fromarray(np.eye(8, dtype=np.uint8))).putpalette([0, 0, 0, 0, 255 * (number == 2), 99])
        mask.save(f"seg/masks/{number}.png")
    assert objections(scan(Segmentation(), "seg")) == {"data:other_palette": ("fail", ["seg/images/2.png"])}


def test_no_split_is_read_as_another():
    for number, split in enumerate(("Train", "val", "Test")):
        image = images([number])[0]
        put(f"voc/JPEGImages/{split}.png", image)
        put(f"voc/Annotations/{split}.xml", XML.format("cat"))
        put(f"voc/ImageSets/Main/{split}.txt", split)
        for folder in (f"seg/{split}/images", f"seg/{split}/masks", f"yolo/{split}"):
            put(f"{folder}/{split}.png", image)
        put(f"yolo/{split}/{split}.txt", "0 .5 .5 .2 .2")
    put("yolo/data.yaml", "Train: Train\nval: val\nTest: Test\nnames: [cat]")
    put(
        "all.csv",
        "file,label,split\n" + "".join(f"voc/JPEGImages/{one}.png,cat,{one}\n" for one in ("Train", "val", "Test")),
    )
    for task, path in (
        (Detection(), "voc"),
        (Segmentation(), "seg"),
        (Detection(), "yolo/data.yaml"),
        (Classification(), "all.csv"),
    ):
        for role, split, name in (("test", None, "Test"), ("train", None, "Train"), ("test", "VAL", "val")):
            assert [Path(file).stem for file in scan(task, path, role, split).table["file"]] == [name], path

    for old, new in (("Train", "first"), ("val", "second"), ("Test", "third")):
        Path(f"voc/ImageSets/Main/{old}.txt").rename(f"voc/ImageSets/Main/{new}.txt")
    with pytest.raises(DntestError, match="Name one of first, second, third"):
        scan(Detection(), "voc")
    with pytest.raises(DntestError, match="has no splits"):
        scan(Detection(), write_coco(), split="val")


def test_a_yolo_path_comes_before_a_folder_beside_the_file():
    write_yolo([[0]], ["cat"])
    shutil.copytree("yolo", "sets/v2")
    put("yolo/data.yaml", "path: sets/v2\nvalidation: images/val\nnames: [cat]")
    assert scan(Detection(), "yolo/data.yaml").table["file"].tolist() == ["sets/v2/images/val/0.png"]


def test_a_class_name_has_plain_spaces_in_every_format():
    name = "traffic\u00a0light"
    write_yolo([[0]], [name])
    put("voc/JPEGImages/0.png", IMAGE)
    put("voc/Annotations/0.xml", XML.format(name))
    for path in ("yolo/data.yaml", "voc", write_coco(name)):
        assert scan(Detection(), path).origin.class_folders == ["traffic light"]


def test_lists_as_numpy_prints_them_are_lists():
    assert split_cells(["['ant' 'big bee']", "['ant']", "[]"]) == [["ant", "big bee"], ["ant"], []]
    assert split_cells(["[1 0 1]", "[0. 1. 0.]"]) == [["0", "2"], ["1"]]


@pytest.mark.parametrize("form", ["```json\n{}\n{}\n```", "[\n{},\n{}\n]"])
def test_json_lines_may_be_fenced_or_one_array(form):
    put("texts.jsonl", form.format(*(json.dumps({"text": word, "label": word}) for word in ("good", "bad"))))
    assert scan(Classification(), "texts.jsonl", kind="texts").table["text"].tolist() == ["good", "bad"]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{level}: &a{level} [{f'*a{level - 1}, ' * 9}]\n" for level in range(1, 10))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES + "names: *a9", "more than the limit of 100,000 values"),
        ("names: " + "[" * 5000 + "]" * 5000, "data.yaml:2: nested deeper than the limit"),
        ("nc: 100000", "100,000 classes, and the limit is 20,000"),
        ("nc: 1000000000", "the limit is 20,000"),
        ("nc: .inf", "the limit is 20,000"),
        ("names: [cat, dog, cat]", "has 'cat' twice"),
        ("names: [cat, null]", "a class has no name"),
        ("names: [cat\nnc: 1", "data.yaml:3: this is not valid YAML"),
    ],
    ids=range(8),
)
def test_a_bad_yolo_yaml_is_refused_by_its_cause(text, message):
    write_yolo([[0]], ["cat"])
    put("yolo/data.yaml", f"val: images/val\n{text}")
    with pytest.raises(DntestError, match=message):
        scan(Detection(), "yolo/data.yaml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"category": float("inf")}, "annotation number 2 is no box"),
        ({"box": [1, 2, 3]}, "annotation number 2 is no box"),
        ({"box": [1, 2, 3, float("nan")]}, "annotation number 2 is no box"),
        ({"name": None}, "a class has no name"),
        ({f"field{number}": 1 for number in range(5000)}, "5,000 columns of metadata, and the limit is 200"),
    ],
    ids=range(5),
)
def test_bad_coco_json_is_refused_by_its_cause_with_its_path_once(changes, message):
    with pytest.raises(DntestError, match=message) as raised:
        scan(Multilabel(), write_coco(**changes))
    assert str(raised.value).count("test.json") == 1


@pytest.mark.parametrize("encoding", ["GBK", "ANSI"])
def test_voc_xml_in_an_encoding_that_cannot_be_read_says_so(encoding):
    put("voc/JPEGImages/0.png", IMAGE)
    put("voc/Annotations/0.xml", f'<?xml version="1.0" encoding="{encoding}"?>' + XML.format("cat"))
    with pytest.raises(DntestError, match=r'0\.xml: .* Save it as "UTF-8"'):
        scan(Detection(), "voc")


def test_a_pattern_that_backtracks_is_stopped(monkeypatch):
    monkeypatch.setattr("dntest.data.metadata.PATTERN_SECONDS", 0.05)
    put(f"test/cat/{'a' * 60}.png", IMAGE)
    with pytest.raises(DntestError, match="Remove a repetition"):
        scan(Classification(), "test", file_pattern="(?P<video>(a|aa)+)$")


def test_a_full_disk_does_not_blame_the_file(monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    np.savez("test.npz", x=images([1]), y=[0])
    monkeypatch.setattr(shutil, "copyfileobj", fill)
    with pytest.raises(DntestError, match="no room to unpack it in"):
        scan(Classification(), "test.npz")


@pytest.mark.parametrize(
    ("splits", "message"),
    [(("train", "test", "test_night"), "'test_night' may belong to the test data"), (("train",), "no split called")],
)
def test_a_table_whose_splits_are_unclear_is_refused(splits, message):
    put("0.png", images(np.arange(1))[0])
    put("all.csv", "file,label,split\n" + "".join(f"0.png,cat,{split}\n" for split in splits))
    with pytest.raises(DntestError, match=message):
        scan(Classification(), "all.csv")
    assert len(scan(Classification(), "all.csv", split="train").table) == 1


def test_a_stated_format_is_not_guessed():
    put("set/images/0.png", image := images(np.arange(1))[0])
    put("set/masks/0.png", image)
    assert Dataset(path="set").list_images().masks == ["set/masks/0.png"]
    assert Dataset(path="set", format="folder").list_images().labels == ["images", "masks"]
    put("list.data", "file,label\nset/images/0.png,cat\n")
    assert Dataset(path="list.data", format="csv").list_images().labels == ["cat"]
