"""Boxes, masks and several labels, as tools export them."""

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
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.scan import scan_dataset
from dntest.data.suite_files import open_dataset, suite_table
from dntest.pipeline.digests import digest_dataset
from dntest.tasks import Classification, Detection, Multilabel, Segmentation
from dntest.tasks.detection.boxes import Boxes
from dntest.tasks.segmentation.masks import as_array
from dntest.workflows.init.recognise import likely_tasks
from tests import shapes

COUNT = 6
SCENES = [shapes.scene(number) for number in range(COUNT)]
BOXES = [[[*box[:4], shapes.NAMES[box[4]]] for box in boxes] for *_, boxes in SCENES]
TAGS = [sorted({box[4] for box in boxes}) for boxes in BOXES]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes.write_data("d", COUNT)


def scan(task, path, role="test", reading=None, **dataset):
    return scan_dataset(Dataset(path=path, **dataset), role, ReadOptions(**reading or {}), task)


def targets(task, classes, *arguments, **options):
    found, task = scan(task, *arguments, **options), task.for_model(classes)
    info = DatasetInfo(form=ImageModality(shape=(72, 96, 3)), structure_classes=classes)
    return task, open_dataset(found.origin, suite_table(found), info, task)


def boxes(*arguments, **options):
    task, suite = targets(Detection(), shapes.NAMES, *arguments, **options)
    stored = task.target_format.stored(suite.labels, suite.table["frame"])
    return [[[*box, name] for box, name in zip(one["boxes"], one["labels"], strict=True)] for one in stored]


def masks(*arguments, task=None, classes=4, **options):
    return np.array(
        [*map(as_array, targets(task or Segmentation(), [*"abcd"[:classes]], *arguments, **options)[1].labels)]
    )


def tags(*arguments, **options):
    task, suite = targets(Multilabel(), shapes.NAMES, *arguments, **options)
    return [sorted(one) for one in task.target_format.stored(suite.labels, ())]


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def failed_checks(found):
    scans = {"test": found}
    checks = check_splits(scans, input_table(scans), BuiltInChecks())
    return {name: (check.verdict, check.files) for name, check in checks.items() if check.verdict != "pass"}


@pytest.mark.parametrize("path", ["d/coco.json", "d/yolo.yaml", "d/voc"])
def test_each_format_gives_the_boxes(path):
    assert boxes(path) == BOXES and likely_tasks(Dataset(path=path)) == ["detection"]
    assert tags(path) == TAGS


def test_a_coco_file_finds_its_images_where_coco_and_roboflow_keep_them():
    for folder in ("c/annotations", "r"):
        Path(folder).mkdir(parents=True)
    shutil.copytree("d/images", "c/val2017")
    shutil.copy("d/coco.json", "c/annotations/instances_val2017.json")
    shutil.copytree("d/images", "r", dirs_exist_ok=True)
    shutil.copy("d/coco.json", "r/_annotations.coco.json")
    edit("r/_annotations.coco.json", lambda coco: coco["images"].reverse())
    assert boxes("c/annotations/instances_val2017.json") == boxes("r") == BOXES
    shutil.rmtree("c/val2017")
    with pytest.raises(DntestError, match="Name the images' folder"):
        boxes("c/annotations/instances_val2017.json")


def test_an_images_own_fields_and_its_name_become_metadata():
    edit("d/coco.json", lambda coco: [image.update(camera=image["id"] % 2) for image in coco["images"]])
    table = suite_table(
        scan(Detection(), "d/coco.json", reading={"file_pattern": "(?P<clip>[^_]+)_", "group_by": "clip"})
    )
    assert table["meta.camera"].tolist() == [0, 1] * 3 and table["group_id"].nunique() == 2
    with pytest.raises(DntestError, match="matches no file's name"):
        scan(Detection(), "d/coco.json", reading={"file_pattern": "(?P<clip>video)"})


def test_yolo_takes_lists_polygons_and_a_path_from_another_machine():
    Path("d/list.txt").write_text("".join(f"./images/{file.name}\r\n" for file in sorted(Path("d/images").iterdir())))
    Path("d/data.yaml").write_text(
        "path: /content/data\ntrain: ../images\nval: list.txt\nnames: {0: red, 1: green, 2: blue}"
    )
    assert boxes("d/data.yaml") == boxes("d/data.yaml", "train") == boxes("d") == BOXES
    Path("d/labels/clip00_000.txt").write_text("\n1 0.25 0.25 0.5 0.25 0.375 0.75\n\n")
    assert boxes("d/data.yaml")[0] == [[24, 18, 48, 54, "green"]]
    with pytest.raises(DntestError, match=r"no split called 'test'\. Name one of train, val"):
        boxes("d/data.yaml", split="test")


@pytest.mark.parametrize(("line", "message"), [("0 0.5 0.5 0.1", "a line must be"), ("0 48 36 10 10", "not in pixels")])
def test_a_faulty_yolo_line_is_named(line, message):
    Path("d/labels/clip00_001.txt").write_text(f"0 0.5 0.5 0.1 0.1\n{line}\n")
    with pytest.raises(DntestError, match=f"clip00_001.txt:2: .*{message}"):
        boxes("d/yolo.yaml")


def test_voc_reads_its_splits_and_ignores_difficult_objects():
    Path("d/voc/ImageSets/Main").mkdir(parents=True)
    Path("d/voc/ImageSets/Main/val.txt").write_text("clip00_002\nclip00_000\n\n")
    file = Path("d/voc/Annotations/clip00_002.xml")
    file.write_text(file.read_text().replace("</name>", "</name><difficult>1</difficult>", 1))
    assert boxes("d/voc") == [BOXES[2], BOXES[0]]
    assert Boxes.of(targets(Detection(), shapes.NAMES, "d/voc")[1].labels[0]).counted.tolist()[:2] == [False, True]


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("d/yolo.yaml", "labels/clip00_001.txt"),
        ("d/voc", "voc/Annotations/clip00_001.xml"),
        ("d", "masks/clip00_001.png"),
    ],
)
def test_a_changed_label_changes_the_digest_and_lies_under_a_dependency(path, file):
    before = digest_dataset(dataset := Dataset(path=path), "images")
    assert any(map(Path("d", file).is_relative_to, dataset.files("images")))
    Path("d", file).write_bytes(Path("d", file).read_bytes() + b"\n")
    assert digest_dataset(dataset, "images") != before


def test_the_checks_name_faulty_boxes():
    def spoil(coco):
        first = {one["image_id"]: one for one in coco["annotations"]}
        first[0]["bbox"][2], first[1]["bbox"][0], first[2]["category_id"], coco["images"][3]["width"] = 0, 95, 2, 72

    edit("d/coco.json", spoil)
    faults = {"empty_boxes": "warn", "boxes_outside": "warn", "unknown_classes": "fail", "wrong_size": "fail"}
    assert failed_checks(scan(Detection(), "d/coco.json")) == {
        f"data:{fault}": (verdict, [f"d/images/clip00_00{number}.png"])
        for number, (fault, verdict) in enumerate(faults.items())
    }
    assert [len(one) for one in boxes("d/coco.json")[:3]] == [len(BOXES[0]) - 1, len(BOXES[1]), len(BOXES[2]) - 1]


def test_masks_come_from_a_folder_a_manifest_an_array_or_voc():
    expected, names = (
        np.array([mask for _, mask, _ in SCENES]),
        sorted(file.name for file in Path("d/images").iterdir()),
    )
    Path("d/list.csv").write_text("image,mask\n" + "".join(f"images/{name},masks/{name}\n" for name in names))
    np.savez("d.npz", x=[image for image, *_ in SCENES], y=expected)
    for split in ("train", "test"):
        shutil.copytree("d/images", f"s/{split}/images")
        Path(f"s/{split}/masks").mkdir()
    Path("d/voc/SegmentationClass").mkdir()
    for name, mask in zip(names, expected, strict=True):
        Image.fromarray(mask).convert("RGB").save(f"s/test/masks/{name.replace('.png', '_mask.png')}")
        (indexed := Image.fromarray(mask)).putpalette([200, 9, 9, 9, 200, 9, 9, 9, 200, 99, 99, 9])
        indexed.save(f"d/voc/SegmentationClass/{name}")
    for path in ("d", "d/list.csv", "d.npz", "s"):
        assert (masks(path) == expected).all() and likely_tasks(Dataset(path=path)) == ["segmentation"]
    assert (masks("d/voc", labels="SegmentationClass") == expected).all()


def test_mask_values_that_are_no_class():
    def save(change):
        for (_, mask, _), file in zip(SCENES, sorted(Path("d/masks").iterdir()), strict=True):
            Image.fromarray(change(mask).astype(np.uint8)).save(file)

    save(lambda mask: np.where(mask == 3, 11, mask))
    with pytest.raises(DntestError, match=r"holds the value 11.*`task.ignore: 11`"):
        masks("d")
    assert set(masks("d", task=Segmentation(ignore=11)).ravel()) == {0, 1, 2, 255}
    save(lambda mask: 255 * (mask > 0))
    assert set(masks("d", classes=2).ravel()) == {0, 1}
    Image.fromarray(np.uint8(SCENES[0][1] > 0)).save(min(Path("d/masks").iterdir()))
    with pytest.raises(DntestError, match="some masks hold 0 and 1, and others 0 and 255"):
        masks("d", classes=2)
    assert set(masks("d", task=Segmentation(ignore=255), classes=2).ravel()) == {0, 1, 255}
    save(lambda mask: np.dstack([mask, 0 * mask, 0 * mask]))
    with pytest.raises(DntestError, match=r"clip00_000\.png: the mask holds colours"):
        masks("d")


def test_the_checks_name_a_mask_of_the_wrong_size_and_a_missing_one():
    Image.fromarray(SCENES[1][1][:40]).save("d/masks/clip00_001.png")
    Path("d/masks/clip00_002.png").unlink()
    assert failed_checks(scan(Segmentation(), "d")) == {
        "data:labelled": ("warn", ["d/images/clip00_002.png"]),
        "data:wrong_size": ("fail", ["d/images/clip00_001.png"]),
    }


@pytest.mark.parametrize(
    "cell", ["|".join, "; ".join, ", ".join, " ".join, json.dumps, repr, lambda t: "|".join(t).upper()]
)
def test_several_labels_in_a_cell(cell):
    files = sorted(Path("d/images").iterdir())
    rows = (
        f'{file},"{cell(one).replace(chr(34), 2 * chr(34))}"\n'
        for file, one in zip(files, [[], *TAGS[1:]], strict=True)
    )
    Path("list.csv").write_text("file,labels\n" + "".join(rows))
    assert tags("list.csv") == [[], *TAGS[1:]] and "multilabel" in likely_tasks(Dataset(path="list.csv"))


def test_a_column_for_each_class_beside_one_of_metadata():
    marks = np.array([[int(name in one) for name in shapes.NAMES] for one in TAGS])
    rows = (
        f"{file},1,{','.join(map(str, row))}\n"
        for file, row in zip(sorted(Path("d/images").iterdir()), marks, strict=True)
    )
    Path("list.csv").write_text("file,night,red,green,blue\n" + "".join(rows))
    np.savez("d.npz", x=[image for image, *_ in SCENES], y=marks)
    assert tags("list.csv", reading={"metadata": ["night"]}) == tags("d.npz") == TAGS
    assert likely_tasks(Dataset(path="list.csv")) == likely_tasks(Dataset(path="d.npz")) == ["multilabel"]
    with pytest.raises(DntestError, match="no class called 'night'"):
        tags("list.csv")


def write_rows(header, rows):
    files = sorted(Path("d/images").iterdir())
    Path("list.csv").write_text("\n".join([header, *(f"{file},{row}" for file, row in zip(files, rows, strict=True))]))


MARKS = [",".join(str(int(name in one)) for name in shapes.NAMES) for one in TAGS]


@pytest.mark.parametrize("odd", ["-1", "NA", "#REF!"])
def test_an_odd_cell_does_not_turn_a_class_into_metadata(odd):
    write_rows("file,red,green,blue", [f"1,1,{odd}", *MARKS[1:]])
    with pytest.raises(DntestError, match=f"'blue' holds 0 and 1 like a class, but also '{odd}'"):
        tags("list.csv")


def test_marks_may_be_a_list_and_a_blank_row_among_zeros_has_no_label():
    write_rows("file,labels", [f'"[{row}]"' for row in MARKS])
    assert tags("list.csv") == TAGS
    write_rows("file,red,green,blue", [row.replace("1", "1.000e+00") for row in MARKS])
    assert tags("list.csv") == TAGS
    write_rows("file,red,green,blue,Unlabeled", [",,,", *(f"{row},0" for row in MARKS[1:])])
    assert scan(Multilabel(), "list.csv").table["label"].isna().tolist() == [True] + [False] * (COUNT - 1)


def test_layouts_of_kaggle_roboflow_and_other_exporters():
    shutil.copytree("d/voc/JPEGImages", "kaggle/images")
    shutil.copytree("d/voc/Annotations", "kaggle/annotations")
    for split in ("train", "valid"):
        shutil.copytree("d/images", f"roboflow/{split}")
        shutil.copy("d/coco.json", f"roboflow/{split}/_annotations.coco.json")
    for file in list(Path("d/labels").glob("*.txt")):
        file.rename(file.with_suffix(".png.txt"))
    assert boxes("kaggle") == boxes("roboflow") == boxes("d/yolo.yaml") == boxes("d/coco.json")

    shutil.copytree("d/images", "beside/valid")
    for file in Path("d/masks").iterdir():
        shutil.copy(file, f"beside/valid/{file.stem}_mask.png")
    Path("beside/valid/_classes.csv").write_text("Pixel Value, Class\n0, background\n")
    assert np.array_equal(masks("beside"), masks("d"))


def test_collected_images_without_any_box_have_no_label():
    edit("d/coco.json", lambda content: content.update(annotations=[]))
    found = scan_dataset(Dataset(path="d/coco.json"), "test", ReadOptions(), Detection(), needs_labels=False)
    assert found.table["label"].isna().all()


def test_a_classifier_reads_folders_called_image_and_mask_as_classes():
    for name in ("image", "mask", "other"):
        shutil.copytree("d/images", f"folders/{name}")
    assert scan(Classification(), "folders").origin.class_folders == ["image", "mask", "other"]
    before = digest_dataset(Dataset(path="folders"), "images")
    min(Path("folders/other").iterdir()).unlink()
    assert digest_dataset(Dataset(path="folders"), "images") != before


def test_stored_boxes_keep_their_areas():
    task, suite = targets(Detection(), shapes.NAMES, "d/coco.json")
    (stored,) = task.target_format.stored(suite.labels[:1], [np.array([0, 0, 9.6, 7.2])])
    assert stored["areas"] == list(suite.labels[0]["areas"])
