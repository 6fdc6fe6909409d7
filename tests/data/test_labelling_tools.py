"""The exports of CVAT, Label Studio, LabelMe and doccano."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dntest.core.errors import DntestError
from dntest.data.config import Dataset
from dntest.data.formats.label_studio_tasks import read_task
from dntest.data.formats.masks import encode_mask
from dntest.data.suite_files import suite_table
from dntest.pipeline.digests import digest_dataset
from dntest.tasks import Classification, Detection, Segmentation
from dntest.workflows.init.recognise import holds_texts
from tests.data.exports import boxes, guessed, label_sets, labels, masks, objections, painted, picture, scan
from tests.support import edit
from tests.verdicts.projects import put

CAT, DOG = ["cat", 2, 1, 8, 5], ["dog", 6, 4, 12, 9]
CVAT_BOX = '<box label="cat" occluded="0" xtl="2.00" ytl="1.00" xbr="8.00" ybr="5.00" z_order="1"/>'
CVAT_POLYGON = '<polygon label="dog" points="6.0,4.0;12.0,4.0;12.0,9.0;6.0,9.0" z_order="0"/>'


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_cvat(*contents, subsets=None):
    declared = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in ("dog", "cat"))
    images = []
    for number, content in enumerate(contents):
        subset, name = (subsets[number], "0.png") if subsets else ("", f"{number}.png")
        put(f"cvat/images/{subset}/{name}", picture(number))
        own = f'subset="{subset}" task_id="{number}"' if subset else ""
        images.append(f'<image id="{number}" name="{name}" {own} width="20" height="10">{content}</image>')
    meta = f"<meta><job><labels>{declared}<label><name>day</name><type>tag</type></label></labels></job></meta>"
    put("cvat/annotations.xml", f"<annotations><version>1.1</version>{meta}{''.join(images)}</annotations>")


def test_cvat_shapes_are_boxes_and_masks():
    brush = '<mask label="dog" rle="0, 2, 2, 2" left="2" top="1" width="3" height="2" z_order="0"/>'
    write_cvat(CVAT_BOX + CVAT_POLYGON, "", brush)
    assert guessed("cvat") == guessed("cvat/annotations.xml") == ("cvat", "segmentation")
    assert boxes("cvat") == boxes("cvat/annotations.xml") == [[DOG, CAT], [], [["dog", 2, 1, 5, 3]]]
    assert scan(Detection(), "cvat").origin.class_folders == ["dog", "cat"]
    expected = [painted(DOG, CAT), painted(), painted(["dog", 2, 1, 4, 2], ["dog", 3, 2, 5, 3])]
    assert masks("cvat") == masks("cvat", classes=["cat", "background", "dog"]) == expected
    assert label_sets("cvat") == [["cat", "dog"], [], ["dog"]]


def test_cvat_turns_a_shape_about_its_centre():
    turned = CVAT_BOX.replace("occluded", 'rotation="90" occluded')
    write_cvat(turned, turned, '<ellipse label="dog" cx="10" cy="5" rx="4" ry="2" rotation="90"/>')
    assert boxes("cvat")[1:] == [[["cat", 3, 0, 7, 6]], [["dog", 8, 1, 12, 9]]]
    assert guessed("cvat") == ("cvat", "detection")


def test_a_pixel_belongs_to_the_polygon_that_holds_its_centre():
    write_cvat('<polygon label="cat" points="-5,-5;25.2,-5;-5,10.1"/>')
    down, across = np.indices((10, 20)) + 0.5
    assert masks("cvat") == [np.where(across + 2 * down < 15.2, "cat", "background").tolist()]


def test_cvat_tags_are_classes():
    write_cvat('<tag label="day"/>' + CVAT_BOX, "", '<tag label="night"/>')
    assert labels("cvat") == ["day", None, "night"] and label_sets("cvat") == [["day"], [], ["night"]]
    write_cvat('<tag label="day"/><tag label="night"/>', '<tag label="day"/>')
    assert guessed("cvat") == ("cvat", "multilabel")
    with pytest.raises(DntestError, match=r"0\.png has several classes.*multilabel"):
        labels("cvat")


def test_the_subsets_of_a_cvat_project_are_splits():
    write_cvat(CVAT_POLYGON, CVAT_BOX, subsets=["Train", "Test"])
    assert boxes("cvat") == [[CAT]] and boxes("cvat", role="train") == boxes("cvat", split="train") == [[DOG]]
    assert scan(Detection(), "cvat").table["file"].tolist() == ["cvat/images/Test/0.png"]
    shutil.move("cvat/images", "elsewhere")
    assert scan(Detection(), "cvat", folder="elsewhere").table["file"].tolist() == ["elsewhere/Test/0.png"]


def test_a_shape_without_an_area_is_named():
    write_cvat(CVAT_BOX, CVAT_BOX + '<polyline label="dog" points="1,1;5,5"/>')
    assert objections(Detection(), "cvat") == {"data:other_shapes": ("fail", ["cvat/images/1.png"])}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotations>", "<track/></annotations>", "as 'CVAT for images'"),
        ('xtl="2.00"', "", "a key 'xtl' is missing"),
        ('xtl="2.00"', 'xtl="nan"', "finite"),
        ("</annotations>", "", "not CVAT's XML"),
        ("<box", '<mask label="cat" rle="9, 9" left="0" top="0" width="2" height="2"/><box', "do not add up"),
    ],
)
def test_a_faulty_cvat_file_is_refused(old, new, message):
    write_cvat(CVAT_BOX)
    edit("cvat/annotations.xml", old, new)
    with pytest.raises(DntestError, match=message):
        boxes("cvat")


def coco(*names):
    return {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [2, 1, 6, 4]}],
    }


def test_the_other_layouts_that_cvat_and_label_studio_export():
    line = "1 0.25 0.3 0.3 0.4"
    corners = "<xmin>2</xmin><ymin>1</ymin><xmax>8</xmax><ymax>5</ymax>"
    for file, content in {
        "darknet/obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
        "darknet/obj.names": "dog\ncat\n",
        "darknet/train.txt": "data/obj_train_data/a b.png\n",
        "darknet/obj_train_data/a b.png": picture(0),
        "darknet/obj_train_data/a b.txt": line,
        "studio/classes.txt": "dog\ncat\n",
        "studio/images/a.png": picture(0),
        "studio/labels/a.txt": line,
        "coco/annotations/instances_default.json": coco("a.png"),
        "coco/images/default/a.png": picture(0),
        "result/result.json": coco("../../studio/media/upload/7/ab12cd34-a.png"),
        "result/images/ab12cd34-a.png": picture(0),
        "voc/JPEGImages/day/a b.png": picture(0),
        "voc/Annotations/day/a b.xml": f"<a><object><name>cat</name><bndbox>{corners}</bndbox></object></a>",
        "voc/ImageSets/Main/Test.txt": "day/a b\n",
        "voc/ImageSets/Main/cat_Test.txt": "day/a b 1\n",
    }.items():
        put(file, content)
    for path in ("darknet", "darknet/obj.data", "studio", "coco", "result", "result/result.json", "voc"):
        assert boxes(path) == [[CAT]] and guessed(path)[1] == "detection", path
        assert not objections(Detection(), path)
    put("coco/annotations/instances_Test.json", coco("b.png"))
    put("coco/images/Test/b.png", picture(1))
    for split, file in ((None, "Test/b.png"), ("default", "default/a.png")):
        assert scan(Detection(), "coco", split=split).table["file"].tolist() == [f"coco/images/{file}"]


def test_images_are_found_by_the_end_of_their_path_and_never_by_chance():
    for number, name in enumerate(("day/1.png", "night/1.png", "my photo.png")):
        put(f"set/pictures/{name}", picture(number))
    put("set/list.json", coco("C:\\work\\night\\1.png", "/work/day/1.png", "/upload/7/ab12cd34-my_photo.png"))
    expected = [f"set/pictures/{name}" for name in ("night/1.png", "day/1.png", "my photo.png")]
    assert scan(Detection(), "set/list.json").table["file"].tolist() == expected
    for names, message in (
        (["/work/1.png"], "could be any of"),
        (["/one/my photo.png", "/two/my photo.png"], "would both be"),
        (["/work/day/1.png", "/work/2.png"], "2.png: no such file"),
    ):
        put("set/list.json", coco(*names))
        with pytest.raises(DntestError, match=message):
            scan(Detection(), "set/list.json")


def region(kind, name, **value):
    sizes = {"original_width": 20, "original_height": 10}
    return {"from_name": "label", "type": kind, **sizes, "value": {**value, kind: [name]}}


def choice(*names, control="sentiment"):
    return {"from_name": control, "type": "choices", "value": {"choices": list(names)}}


RECTANGLE = region("rectanglelabels", "cat", x=10, y=10, width=30, height=40, rotation=0)
POLYGON = region("polygonlabels", "dog", points=[[30, 40], [60, 40], [60, 90], [30, 90]])


def write_studio(*annotated, key="image"):
    """Write a task for each list of annotations. An annotation may be given by its results alone."""
    tasks = []
    for number, annotations in enumerate(annotated):
        put(f"studio/images/ab12cd3{number}-x y.png", picture(number))
        urls = [f"/data/upload/7/ab12cd3{number}-x%20y.png", f"/data/local-files/?d=a%5Cab12cd3{number}-x%20y.png"]
        tasks.append(
            {
                "id": 100 + number,
                "annotations": [one if isinstance(one, dict) else {"result": one} for one in annotations],
                "predictions": [{"result": [RECTANGLE, choice("predicted")]}],
                "data": {key: urls[number % 2] if key == "image" else f"Text {number}", "label": "imported"},
            }
        )
    put("studio/export.json", tasks)
    return "studio/export.json"


def test_label_studio_regions_are_in_percent_and_a_task_without_annotation_is_unlabelled():
    cancelled = {"result": [], "was_cancelled": True}
    path = write_studio([[RECTANGLE, POLYGON]], [[]], [], [cancelled], [cancelled, [RECTANGLE]])
    assert guessed(path) == ("label_studio", "detection")
    assert boxes(path) == [[CAT, DOG], [], None, None, [CAT]]
    assert masks(path) == [painted(CAT, DOG), painted(), None, None, painted(CAT)]
    assert label_sets(path) == [["cat", "dog"], [], None, None, ["cat"]]


def test_label_studio_turns_a_rectangle_about_its_corner_and_joins_the_results_of_a_region():
    place = {"x": 50, "y": 10, "width": 30, "height": 40, "rotation": 90}
    named = region("labels", "cat", **place) | {"id": "a"}
    others = [named | {"value": place}, named | {"value": place | {"choices": ["blurred"]}}]
    path = write_studio([[others[0], named, others[1]]])
    assert boxes(path) == [[["cat", 6, 1, 10, 7]]] and not objections(Detection(), path)


def test_a_label_studio_brush_is_a_mask():
    def run(length, *values):
        return f"{len(values) == 1:d}11{length - 1:016b}" + "".join(f"{value:08b}" for value in values)

    bits = f"{800:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits += run(4 * 22, 0) + run(8, 255, 0, 0, 20, 0, 0, 0, 250) + run(4 * 2, 255) + run(4 * 174, 0)
    packed = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    path = write_studio([[region("brushlabels", "cat", format="rle", rle=packed)]])
    assert masks(path) == [painted(["cat", 3, 1, 6, 2])] and guessed(path) == ("label_studio", "segmentation")
    with pytest.raises(DntestError, match="its shape 'cat' is not a mask"):
        masks(write_studio([[region("brushlabels", "cat", format="rle", rle=packed[:-4])]]))


@pytest.mark.parametrize("key", ["image", "text"])
def test_label_studio_choices_are_classes(key):
    keys, good, bad = {"kind": f"{key}s"}, [choice("good")], [choice("bad")]
    path = write_studio([good, good], [good, bad], [good, {"result": bad, "ground_truth": True}], [[]], [], key=key)
    assert guessed(path) == ("label_studio", "classification") and holds_texts(path) == (key == "text")
    assert labels(path, **keys) == ["good", None, "bad", None, None]
    assert label_sets(path, **keys) == [["good"], None, ["bad"], [], None]
    verdict, files = objections(Classification(), path, **keys)["data:disputed"]
    assert (verdict, len(files)) == ("fail", 1)

    write_studio([[choice("b", "a")], [choice("a", "b")]], [[choice("a")]], key=key)
    assert guessed(path)[1] == "multilabel" and label_sets(path, **keys) == [["a", "b"], ["a"]]
    write_studio([[*good, choice("sport", control="topic")]], key=key)
    assert labels(path, labels="topic", **keys) == ["sport"]
    with pytest.raises(DntestError, match="the choices sentiment, topic"):
        labels(path, **keys)


def test_one_label_studio_task_can_be_read_alone():
    assert read_task({"annotations": [{"result": [choice("b", "a")]}]}).choices == {"sentiment": ["a", "b"]}
    assert read_task({"annotations": [], "predictions": [{"result": [choice("a")]}]}) is None


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_label_studio_with_a_row_for_each_annotation(suffix):
    def write(key, control, *answers, **data):
        rows = [
            {key: f"/data/upload/1/{task}.png", **data, "id": task, control: answer, "annotator": 1}
            | {"annotation_id": None if answer is None else number, "lead_time": 1.5}
            for number, (task, answer) in enumerate(answers)
        ]
        if suffix == "csv":
            table = pd.DataFrame(rows).map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)
        put(f"min.{suffix}", rows if suffix == "json" else table.to_csv(index=False))
        return f"min.{suffix}"

    for task in range(3):
        put(f"images/{task}.png", picture(task))
    rectangle = RECTANGLE["value"] | {"original_width": 20, "original_height": 10}
    path = write("image", "label", (0, [rectangle]), (1, ""), (2, None))
    assert guessed(path) == ("label_studio", "detection") and boxes(path) == [[CAT], [], None]
    write("image", "pet", (0, "cat"), (0, "cat"), (1, "cat"), (1, "dog"), (2, "dog"))
    assert labels(path) == ["cat", None, "dog"]
    write("text", "topics", (0, {"choices": ["a", "b"]}), (1, "b"), (2, None), source="mail")
    assert label_sets(path, kind="texts") == [["a", "b"], ["b"], None]
    write("text", "pet", (0, "cat"), source="mail")
    assert labels(path, kind="texts", labels="pet") == ["cat"]
    with pytest.raises(DntestError, match="any of source, pet may hold the labels"):
        labels(path, kind="texts")


def write_labelme(name, *shapes, **keys):
    put(f"marked/{name}.png", picture(sum(name.encode())))
    shapes = [
        {"label": label, "shape_type": kind, "points": points, **dict(more)} for label, kind, points, *more in shapes
    ]
    content = {"flags": {}, "shapes": shapes, "imagePath": "..\\old name.png", "imageHeight": 10, "imageWidth": 20}
    put(f"marked/{name}.json", content | keys)


def test_labelme_shapes_are_boxes_and_masks():
    write_labelme("a", ("cat", "rectangle", [[8, 1], [2, 5]]), ("dog", None, [[6, 4], [12, 4], [12, 9], [6, 9]]))
    write_labelme("b", ("dog", "circle", [[10, 5], [10, 6.6]]))
    bitmap = base64.b64encode(encode_mask(np.uint8([[0, 1], [0, 1]]))).decode()
    write_labelme("c", ("cat", "mask", [[3, 2], [4, 3]], ("mask", bitmap)))
    write_labelme("d")
    put("marked/e.png", picture(0))
    assert guessed("marked") == ("labelme", "segmentation")
    assert boxes("marked") == [[CAT, DOG], [["dog", 8.4, 3.4, 11.6, 6.6]], [["cat", 4, 2, 5, 4]], [], None]
    disc = painted(["dog", 9, 3, 11, 7], ["dog", 8, 4, 12, 6])
    assert masks("marked") == [painted(CAT, DOG), disc, painted(["cat", 4, 2, 5, 4]), painted(), None]


def test_labelme_groups_splits_flags_and_missing_images():
    parts = (
        ("cat", "polygon", points, ("group_id", 0)) for points in ([[2, 1], [3, 1], [2, 3]], [[7, 4], [8, 5], [8, 4]])
    )
    write_labelme("test/a", *parts, flags={"day": True, "night": False})
    write_labelme("test/gone")
    write_labelme("train/b", ("dog", "rectangle", [[6, 4], [12, 9]]))
    Path("marked/test/gone.png").unlink()
    assert boxes("marked") == [[CAT]] and boxes("marked", role="train") == [[DOG]] and labels("marked/test") == ["day"]
    assert objections(Detection(), "marked") == {"data:skipped": ("fail", ["marked/test/gone.json"])}


def test_a_drawn_mask_changes_with_its_own_shapes_alone():
    def state():
        content = suite_table(scan(Segmentation(), "marked"))["label_content"][0]
        return content, digest_dataset(Dataset(path="marked"), "images")

    write_labelme("a", ("cat", "rectangle", [[2, 1], [8, 5]]))
    first = state()
    write_labelme("b", ("ant", "rectangle", [[2, 1], [8, 5]]))
    second = state()
    edit("marked/a.json", "cat", "cow")
    third = state()
    assert first[0] == second[0] != third[0] and second[1] != third[1]


def test_what_no_shape_covers_needs_a_class_of_the_model():
    write_labelme("a", ("cat", "rectangle", [[2, 1], [8, 5]]), ("__ignore__", "rectangle", [[6, 4], [12, 9]]))
    assert masks("marked", classes=["cat", "_bg_"]) == [painted(CAT, ["", *DOG[1:]], rest="_bg_")]
    with pytest.raises(DntestError, match=r"no class called 'background'.*reduce_labels"):
        masks("marked", classes=["dog", "cat"])
    reduced = masks("marked", Segmentation(reduce_labels=True), classes=["dog", "cat"])
    assert reduced == [painted(CAT, ["", *DOG[1:]], rest="")]


@pytest.mark.parametrize("key", ["text", "data"])
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_doccano_lists_and_joins_classes(key, suffix):
    def write(*classes):
        rows = [{"id": row, key: f"Text {row}", "label": own, "Comments": []} for row, own in enumerate(classes)]
        joined = pd.DataFrame(rows).assign(label=list(map("#".join, classes))).to_csv(index=False)
        put(f"all.{suffix}", joined if suffix == "csv" else "\n".join(map(json.dumps, rows)))
        return f"all.{suffix}"

    path = write(["C#"], [], ["late \U0001f620"])
    assert guessed(path) == ("doccano", "classification") and holds_texts(path)
    assert labels(path, kind="texts") == ["C#", None, "late \U0001f620"]
    classes = [["C#", "bills, fees"], [], ["C#"], ["bills, fees", "late \U0001f620"], ["late \U0001f620", "C#"]]
    assert guessed(write(*classes))[1] == "multilabel"
    assert label_sets(path, kind="texts", count=3) == list(map(sorted, classes))


def test_a_hash_may_be_part_of_a_class_name():
    put("all.csv", "text,label\none,food#price\ntwo,food#taste wine#price\nthree,wine#price\n")
    assert guessed("all.csv") == ("csv", "classification")
    assert label_sets("all.csv", kind="texts", classes=["food#price", "food#taste", "wine#price"]) == [
        ["food#price"],
        ["food#taste", "wine#price"],
        ["wine#price"],
    ]
    put("all.csv", "text,label\none,a#b\ntwo,\nthree,b\n")
    assert label_sets("all.csv", kind="texts", classes=["a", "b"]) == [["a", "b"], [], ["b"]]


def test_a_tsv_without_a_header_is_read_where_its_columns_are_plain():
    put("a.tsv", 'So "glad"\t0,2\tk1\nNot so, content\t1\tk2\nWho knows\t2\tk3\n')
    assert guessed("a.tsv")[0] == "csv" and holds_texts("a.tsv")
    assert label_sets("a.tsv", kind="texts", classes=[*"abc"]) == [["a", "c"], ["b"], ["c"]]
    put("a.tsv", "ham\tSee you\nspam\tWin now\nham\tOn my way\n")
    assert labels("a.tsv", kind="texts") == ["ham", "spam", "ham"]
    for unclear in (
        "mood\ttweet\nham\tSee you\nham\tWin now\n",
        "a b\t0\t1\nc d\t0\t1\n",
        "a b\tc d\t1\ne f\tg h\t1\n",
    ):
        put("a.tsv", unclear)
        with pytest.raises(DntestError, match=r"no header row.*Add a first row"):
            labels("a.tsv", kind="texts")
