"""Manifests as Kaggle, Roboflow, Hugging Face and the text benchmarks write them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dntest.core.errors import DntestError
from dntest.data.formats.manifest import list_manifest
from dntest.data.formats.texts import list_texts
from tests.support import LINEAR, SPEC, edit

WORDS = [f"digit {number}" for number in range(10)]


@pytest.fixture
def digits(sandbox, test):
    """Fifty digits in data/images, as a table of their names, their labels, and whether the model is wrong."""
    Path("data/images").mkdir(parents=True)
    few = test.first(50)
    for index, image in enumerate(few.x):
        Image.fromarray(image).save(f"data/images/a.{index}.png")
    wrong = (few.pixels.reshape(50, -1) @ np.load("linear.npy")).argmax(axis=1) != few.y
    return pd.DataFrame({"id": [f"a.{index}" for index in range(50)], "label": few.y, "wrong": wrong})


def test_names_without_a_suffix_are_found_in_the_folder_beside_the_csv(sandbox, digits):
    digits[["id", "label"]].to_csv("data/train.csv", index=False)
    sandbox.run(data={"test": "data/train.csv"})
    assert sandbox.cases["error"].tolist() == digits["wrong"].tolist()

    shutil.copytree("data/images", "data/others")
    assert "folder: data/images" in sandbox.refusal()
    sandbox.run(data={"test": {"path": "data/train.csv", "folder": "data/others"}})
    assert sandbox.cases["file"][0] == "data/others/a.0.png"
    shutil.copy("data/others/a.7.png", "data/others/a.7.jpg")
    assert "could mean any of data/others/a.7.jpg, data/others/a.7.png" in sandbox.refusal()


def test_a_column_for_each_class_gives_the_labels(sandbox, digits):
    table = pd.DataFrame(np.eye(10, dtype=int)[digits["label"]], columns=WORDS).assign(Unlabeled=0)
    table.insert(0, "filename", digits["id"] + ".png")
    (file := Path("data/images/_classes.csv")).write_text(table.to_csv(index=False).replace(",", ", "))
    sandbox.run(data={"test": "data/images"})
    assert sandbox.cases["error"].tolist() == digits["wrong"].tolist()

    edit(file, "a.0.png, 1, 0", "a.0.png, 1, 1")
    with pytest.raises(DntestError, match=r"_classes.csv:2: several classes"):
        list_manifest(file)


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_hugging_face_image_folder_gives_its_labels_and_is_stale_when_they_change(sandbox, digits, name):
    table = pd.DataFrame({"file_name": "images/" + digits["id"] + ".png", "label": digits["label"], "site": "north"})
    lines = "".join(json.dumps(row) + "\n" for row in table.to_dict("records"))
    Path("data", name).write_text(table.to_csv(index=False) if name.endswith("csv") else lines)
    sandbox.run(data={"test": "data"}, gates={"north": {"where": {"site": "north"}, "min": 0.5}})
    assert sandbox.cases["error"].tolist() == digits["wrong"].tolist()
    edit(Path("data", name), "north", "south")
    assert "stale" in sandbox.dntest("gate", SPEC).text


def test_flags_of_unlabelled_inputs_are_not_taken_for_classes(digits):
    digits[["id"]].assign(night=[0, 1] * 25, blurry=1).to_csv(file := Path("data/live.csv"), index=False)
    found = list_manifest(file, needs_labels=False)
    assert set(found.labels) == {None} and list(found.columns) == ["night", "blurry"]


def test_only_a_collected_suite_may_lack_a_column_of_labels(sandbox, digits):
    digits[["id"]].assign(camera="night").to_csv("data/live.csv", index=False)
    sandbox.run(model=LINEAR, generators={"live": {"method": "collected", "path": "data/live.csv"}})
    live = sandbox.cases.query("suite == 'live'")
    assert len(live) == 50 and live["label"].isna().all() and set(live["meta.camera"]) == {"night"}
    assert "If one of its others (camera) holds the labels" in sandbox.refusal(data={"test": "data/live.csv"})


@pytest.mark.parametrize(
    "texts",
    [
        ['"It is bad.', "plain", 'But it sings."'],
        ['"Bad" says it all', "plain", "fine"],
        ['"never closed', "plain", "fine"],
    ],
)
@pytest.mark.parametrize("fence", ["", "```\n"])
def test_plain_tsv_keeps_its_quotation_marks_and_all_its_rows(texts, fence, tmp_path):
    rows = "".join(f"{text}\t1\n" for text in texts)
    (file := tmp_path / "test.tsv").write_text(f"{fence}sentence\tlabel\n{rows}{fence}")
    assert list_texts(file, None, None, True)[1] == texts


def test_tsv_that_a_spreadsheet_quoted_is_still_read_so(tmp_path):
    texts = ['She said "no"', "two\nlines", "a\ttab"]
    for count in (1, 3):
        pd.DataFrame({"text": texts[:count], "label": 1}).to_csv(file := tmp_path / "test.tsv", sep="\t", index=False)
        assert [text.split() for text in list_texts(file, None, None, True)[1]] == [
            text.split() for text in texts[:count]
        ]
