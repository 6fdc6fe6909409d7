"""The same digits give the same result in every format."""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from dntest.core.arrays import batch_rows
from dntest.data.config import Dataset, ReadOptions
from dntest.data.images import ImageModality
from dntest.data.readers import ArrayReader, open_arrays
from tests.support import LINEAR, SPEC, save_images

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def outcome(sandbox, test, model=LINEAR, **data):
    sandbox.run(model=model, data={"test": test} | data)
    return sorted(sandbox.cases[["case", "label", "prediction"]].itertuples(index=False))


def idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    Path(path).write_bytes(gzip.compress(content) if path.endswith(".gz") else content)


@pytest.mark.slow
def test_array_files_and_labels_agree(sandbox, test):
    x, y = test.first(200)
    expected = outcome(sandbox, "test.npz")
    np.savez_compressed("keras.npz", x_train=x[:5], y_train=y[:5], x_test=x, y_test=y[:, None])
    np.savez("floats.npz", images=x[..., None] / 255, labels=np.eye(10)[y])
    np.savez("first.npz", a=x[:, None].astype(np.float32), b=np.array(WORDS)[y])
    np.save("x.npy", x.reshape(200, 784))
    np.save("y.npy", y.astype(np.float32))
    for suffix in ("", ".gz"):
        idx(f"t10k-images-idx3-ubyte{suffix}", x)
        idx(f"t10k-labels-idx1-ubyte{suffix}", y)
    for path in ("keras.npz", "floats.npz", "t10k-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte"):
        assert outcome(sandbox, path) == expected
    named = {"path": "first.npz", "inputs": "a", "labels": "b"}
    assert outcome(sandbox, named, LINEAR | {"classes": WORDS}, range="0-255") == expected
    assert outcome(sandbox, {"path": "x.npy", "labels": "y.npy"}, size=[28, 28]) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"x": x.astype(np.float32), "y": y}, "run from 0 to 255. Give the range"),
        (lambda x, y: {"x": x / 127.5 - 1, "y": y}, "run from -1 to 1"),
        (lambda x, y: {"x": x, "y": y + 1}, "labels run from 0 to 9, but found 10"),
        (lambda x, y: {"x": x, "y": y[:-1]}, "there are 50 inputs, but the labels have shape (49,)"),
        (lambda x, y: {"x": x, "y": np.ones((50, 10))}, "Multi-label"),
        (lambda x, y: {"x": x, "y": y.astype(object)}, "pickled"),
        (lambda x, y: {"x": x[:0], "y": y[:0]}, "no usable input"),
        (lambda x, y: {"x": x}, "has no labels"),
        (lambda x, y: {"pictures": x}, "there are pictures"),
    ],
)
def test_bad_arrays(change, message, sandbox, test):
    np.savez("test.npz", **change(*test.first(50)))
    assert message in sandbox.refusal(data={"test": "test.npz"})


@pytest.mark.slow
def test_class_folders_sort_as_in_keras_unless_classes_says_otherwise(sandbox, test):
    names = [str(5 * digit) for digit in range(10)]
    save_images("images", test.first(200), names)
    save_images("images/.ipynb_checkpoints", test.first(3))
    Path("images/0/Thumbs.db").write_text("")
    assert outcome(sandbox, "images", LINEAR | {"classes": names}) == outcome(sandbox, "test.npz")

    np.save("linear.npy", np.load("linear.npy")[:, np.argsort(names)])
    accuracy = sandbox.metrics["suites"]["test"]["accuracy"]
    outcome(sandbox, "images")
    assert sandbox.metrics["suites"]["test"]["accuracy"] == accuracy


def test_a_split_that_lacks_a_class_shifts_no_label(sandbox, train, test):
    save_images("train", train.first(50))
    for file in save_images("test", test.first(100)):
        if file.parent.name == "3":
            file.unlink()
    Path("test/3").rmdir()
    assert "has 10 classes, but 9 are named" in sandbox.refusal(data={"test": "test"})
    assert "no input of class 3" in sandbox.run(expect=1, data={"train": "train", "test": "test"}).text
    assert sandbox.metrics["suites"]["test"]["accuracy"] > 0.7


def test_two_models_are_matched_by_class_name(sandbox):
    np.save("old.npy", np.load("linear.npy")[:, ::-1])
    sandbox.run(model=LINEAR | {"classes": WORDS}, baseline={"path": "old.npy", "classes": WORDS[::-1]})
    the_same = sandbox.metrics["baseline"]["suites"]["test"] | {"agreement": 1, "negative_flip_rate": 0}
    assert sandbox.metrics["suites"]["test"] == pytest.approx(the_same)


SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
    "titled": lambda text: "Test set, week 12\n,\n" + text.replace("file,label", "File Name, Class") + ",\n,\n",
    "decimals": lambda text: text.replace("\n", ".0\n").replace("label.0", "label"),
    "exponents": lambda text: text.replace("\n", ".000e+00\n").replace("label.000e+00", "label"),
    "more columns": lambda text: "".join(f"{at},{line},\n" for at, line in enumerate(text.splitlines())),
}


@pytest.mark.slow
@pytest.mark.parametrize("how", SAVED)
def test_a_csv_as_people_save_it(how, sandbox, test):
    files = save_images("images", test.first(200))
    text = "file,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files)
    Path("labels.csv").write_bytes(SAVED[how](text).encode())
    assert outcome(sandbox, "labels.csv") == outcome(sandbox, "test.npz")


@pytest.mark.parametrize("classes", [None, list("abcdefghij")])
def test_a_label_in_another_letter_case(classes, sandbox, train, test):
    names = np.array(list("abcdefghij"))
    np.savez("names.npz", x=train.x[:50], y=names[train.y[:50]])
    np.savez("mixed.npz", x=test.x[:200], y=[*np.char.upper(names[test.y[:3]]), *names[test.y[3:200]]])
    assert outcome(sandbox, "mixed.npz", LINEAR | {"classes": classes}, train="names.npz") == outcome(
        sandbox, "test.npz"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,1\n", "no header row"),
        (b"file,digit\ntest.npz,1\n", "If one of its others (digit) holds the labels"),
        (b"file,label\na,b.png,1\n", "labels.csv:2: the row has more cells"),
        (b"file,label\n,1\n", "no file is named on line 2"),
        (b"file,label,Label\na.png,1,2\n", "2 columns are called"),
        ("file,label\né.png,1\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(content, message, sandbox):
    Path("labels.csv").write_bytes(content)
    assert message in sandbox.refusal(data={"test": "labels.csv"})


def test_a_flat_folder_is_ranked_but_has_no_accuracy(sandbox, train):
    save_images("live", train.first(20), names=[""] * 10)
    sandbox.run(generators={"live": {"method": "collected", "path": "live"}}, prioritizers={"g": {"method": "margin"}})
    assert sandbox.metrics["suites"]["live"] == {"cases": 20, "labelled": 0, "kept": 20}
    assert sandbox.cases["priority.g"].notna().all()


def test_an_array_that_is_too_dark_for_the_range_needs_its_own(sandbox, test):
    np.savez("bright.npz", x=test.x[:200].astype(np.float32), y=test.y[:200])
    np.savez("dark.npz", x=test.pixels[:200], y=test.y[:200])
    data, dark = {"test": "bright.npz", "range": "0-255"}, {"method": "collected", "path": "dark.npz"}
    assert "is all black" in sandbox.refusal(data=data, generators={"dark": dark})
    sandbox.run(data=data, generators={"dark": dark | {"range": "0-1"}})
    assert sandbox.metrics["suites"]["dark"] == sandbox.metrics["suites"]["test"]


@pytest.mark.slow
def test_a_number_means_the_same_class_in_every_data_set(sandbox, test):
    x, y = test.first(200)
    np.savez("some.npz", x=x[y > 0], y=y[y > 0])
    model = LINEAR | {"classes": list(range(1, 11))}
    sandbox.run(model=model, generators={"some": {"method": "collected", "path": "some.npz"}})
    assert sandbox.metrics["suites"]["some"]["accuracy"] > 0.7
    labels = sandbox.cases.query("error").groupby("case")["label"].first()
    sandbox.dntest("pin", SPEC, "--suite", "some")
    sandbox.run(model=model, generators={"pins": {"method": "collected", "path": "regressions/check/cases.csv"}})
    pins = sandbox.cases.query("suite == 'pins'")
    assert pins["label"].tolist() == labels[pins["case"]].tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident pages as Linux counts them")
def test_a_large_array_does_not_stay_in_memory(tmp_path):
    np.save(path := tmp_path / "x.npy", np.full((1000, 200, 200, 3), 255, np.uint8))
    reader, process = ArrayReader(open_arrays(Dataset(path=str(path)), "test")[0], "x", ReadOptions()), psutil.Process()
    before = process.memory_info().shared
    assert all(reader.read(rows, ImageModality(shape=(200, 200, 3))).min() == 1 for rows in batch_rows(1000, 20))
    assert process.memory_info().shared - before < path.stat().st_size / 4
