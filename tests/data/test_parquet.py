"""Parquet as Hugging Face stores it."""

import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from dntest.core.errors import DntestError
from dntest.data.config import Dataset
from dntest.data.formats import parquet_images
from dntest.pipeline.digests import digest_dataset
from dntest.tasks import Classification
from dntest.workflows.init.recognise import holds_texts
from tests.data.exports import guessed, label_sets, labels, masks, opened, picture, scan
from tests.verdicts.projects import put

CLASS_LABEL = {"names": ["world", "sport", "money"], "_type": "ClassLabel"}
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inside(pixels, name=None, form="png"):
    Image.fromarray(pixels).save(content := io.BytesIO(), form)
    return {"bytes": content.getvalue(), "path": name}


def write(path, features=None, group=2, **columns):
    columns = {name: pa.array(cells, IMAGE if isinstance(cells[0], dict) else None) for name, cells in columns.items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features or {"label": CLASS_LABEL}}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns, metadata=metadata), path, row_group_size=group)
    return path


def write_shards():
    for name, rows, classes in (
        ("test-00000-of-00002", range(3), [2, 0, -1]),
        ("test-00001-of-00002", range(3, 5), [1, 1]),
        ("train-00000-of-00001-a1b2", range(5, 6), [0]),
    ):
        images = [inside(picture(row), f"{row}.png") for row in rows]
        write(f"hub/data/{name}.parquet", img=images, label=classes, camera=[f"c{row}" for row in rows])


def test_shards_hold_the_images_and_the_schema_names_the_classes():
    write_shards()
    assert guessed("hub") == guessed("hub/data/test-00001-of-00002.parquet") == ("parquet", "classification")
    assert labels("hub") == ["money", "world", None, "sport", "sport"] and labels("hub", role="train") == ["world"]
    classes, suite = opened(Classification(), "hub")
    assert classes == CLASS_LABEL["names"] and suite.table["meta.camera"].tolist() == ["c0", "c1", "c2", "c3", "c4"]
    assert np.array_equal(np.rint(255 * suite.read(np.array([4, 0, 2]))), [picture(4), picture(0), picture(2)])
    assert suite.table["file"][4] == "hub/data/test-00001-of-00002.parquet/img/1/4.png"

    before = digest_dataset(Dataset(path="hub"), "images")
    write("hub/data/test-00001-of-00002.parquet", img=[inside(picture(9), "3.png")], label=[1], camera=["c"])
    assert digest_dataset(Dataset(path="hub"), "images") != before
    assert np.array_equal(np.rint(255 * opened(Classification(), "hub")[1].one(3)), picture(9))
    Path("hub/data/test-00001-of-00002.parquet").unlink()
    with pytest.raises(DntestError, match="has 1 files, but their names count 2"):
        labels("hub")


def test_an_image_has_the_same_id_inside_and_outside():
    image = inside(picture(0), form="jpeg")
    Path("0.jpg").write_bytes(image["bytes"])
    write("in.parquet", image=[image], label=[0])
    write("out.parquet", image=[{"bytes": None, "path": "0.jpg"}], label=[0])
    put("list.csv", "file,label\n0.jpg,0")
    assert (
        len({scan(Classification(), path).table["hash"][0] for path in ("in.parquet", "out.parquet", "list.csv")}) == 1
    )


def test_texts_have_named_classes_too():
    path = write("news/test-00000-of-00001.parquet", {"topic": CLASS_LABEL}, text=[*"abc"], topic=[1, -1, 2])
    assert holds_texts("news") and guessed("news") == ("parquet", "classification")
    assert labels("news", kind="texts") == labels(path, kind="texts") == ["sport", None, "money"]
    assert labels(path, kind="texts", classes=["money", "sport", "world"]) == ["sport", None, "money"]
    assert labels(path, kind="texts", classes=["World", "games", "trade"]) == ["games", None, "trade"]
    with pytest.raises(DntestError, match="no class called 'money'"):
        labels(path, kind="texts", classes=["sport", "world", "trade"])
    write(path, {"labels": {"feature": CLASS_LABEL, "_type": "List"}}, text=[*"abc"], labels=[[0, 2], [], None])
    assert guessed(path)[1] == "multilabel" and label_sets(path, kind="texts") == [["money", "world"], [], None]


def test_a_second_column_of_images_holds_masks():
    mask = picture(1)[..., 0] % 3
    write("set.parquet", {"image": {"_type": "Image"}}, image=[inside(picture(0))], annotation=[inside(mask)])
    assert guessed("set.parquet") == ("parquet", "segmentation")
    assert masks("set.parquet", classes=[*"abc"]) == [np.array([*"abc"])[mask].tolist()]


def test_a_large_row_group_is_read_once_and_never_held_in_memory(monkeypatch):
    images = [{"bytes": np.random.default_rng(row).bytes(20_000), "path": None} for row in range(500)]
    write("big.parquet", group=500, image=images, label=[0] * 500)
    places, opens = Dataset(path="big.parquet").list_images().files, []
    original = parquet_images.open_parquet
    monkeypatch.setattr(parquet_images, "open_parquet", lambda path: opens.append(path) or original(path))
    tracemalloc.start()
    rows = np.random.default_rng(0).permutation(500)
    assert all(parquet_images.image_source(places[row]) == images[row]["bytes"] for row in rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(opens) == 2 and peak < 3e6
