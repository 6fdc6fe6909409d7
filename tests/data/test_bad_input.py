"""Ordinary bad input is read rightly, or refused with its name and a remedy. None of it hangs."""

import os
import signal
import socket
import unicodedata
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from dntest.data.formats.image_folder import list_folder, visible_files
from dntest.data.formats.manifest import list_manifest
from dntest.data.labels import find_class
from tests.support import DATA, LINEAR, SPEC, edit, fit_linear, save_images

WORDS = ["zéro", "un", "deux", "trois", "quatre", "cinq", "six", "sept", "huit", "neuf"]
DECOMPOSED = [unicodedata.normalize("NFD", word) for word in WORDS]


@pytest.fixture(autouse=True)
def deadline():
    """A hang fails its test, and not the whole run."""
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("this hangs"))
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def images(sandbox, test):
    return sorted(save_images("t", test.first(30)))


def manifest(files, labels, form="{},{}", around=""):
    rows = [form.format(file, label) for file, label in zip(files, labels, strict=True)]
    Path("list.csv").write_text("\n".join([around, "file,label", *rows, around, ""]))


def test_pipes_sockets_and_devices_in_a_folder_are_left_out(sandbox, images):
    os.mkfifo("t/3/pipe")
    os.mkfifo("t/3/pipe.png")
    Path("t/3/zeros.png").symlink_to("/dev/zero")
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("t/3/socket")
    assert visible_files(Path("t")) == images
    sandbox.run(data={"test": "t"})
    assert sandbox.metrics["suites"]["test"]["cases"] == 30


@pytest.mark.parametrize(
    ("pipe", "sections"),
    [
        ("pipe.npz", {"data": {"test": "pipe.npz"}}),
        ("pipe.csv", {"data": {"test": "pipe.csv"}}),
        ("pipe.npy", {"data": {"test": {"path": "linear.npy", "labels": "pipe.npy"}}}),
        ("pipe.png", {"data": {"test": "list.csv"}}),
        ("t/pipe.png", {"data": {"test": "list.csv"}}),
        ("pipe.keras", {"model": {"path": "pipe.keras", "pixels": "0-1"}}),
        ("pipe.npy", {"baseline": {"path": "pipe.npy"}}),
        ("pipe.csv", {"labels": "pipe.csv"}),
    ],
)
def test_a_pipe_that_is_named_as_a_file_is_refused(sandbox, pipe, sections):
    Path("t").mkdir()
    os.mkfifo(pipe)
    manifest([pipe], [0])
    assert f"{pipe} is a pipe" in sandbox.refusal(**sections)


def test_a_pipe_is_no_spec(sandbox):
    os.mkfifo("pipe.yaml")
    for command in ("validate", "run", "gate"):
        done = sandbox.dntest(command, "pipe.yaml")
        assert done.code == 2 and "pipe.yaml is a pipe" in done.text


def test_a_path_with_a_null_character_is_refused(sandbox):
    assert "labels: a path cannot hold a null" in sandbox.refusal(labels="labels\0.csv")


@pytest.mark.parametrize("target", ["nowhere", "x.png"])
def test_a_link_that_leads_nowhere_is_named_as_unreadable(sandbox, images, target):
    Path("t/3/x.png").symlink_to(target)
    assert "unreadable: skip`.\n  t/3/x.png" in sandbox.refusal(data={"test": "t"})
    sandbox.run(data={"test": "t", "unreadable": "skip"})
    assert sandbox.verdict["checks"]["data:readable"]["files"] == ["t/3/x.png"]


def test_links_that_loop_are_left_out(sandbox, images):
    for link, target in {"t/3/a": ".", "t/3/b": ".", "t/3/up": "..", "t/again": ".", "t/4/root": "../.."}.items():
        Path(link).symlink_to(target)
    assert visible_files(Path("t")) == images and list_folder(Path("t")).class_folders == list("0123456789")
    sandbox.run(data={"test": "t"})
    assert sandbox.metrics["suites"]["test"]["cases"] == 30


def test_a_web_of_links_is_walked_once(images):
    for source, target in permutations(range(10), 2):
        Path(f"t/{source}/to{target}").symlink_to(f"../{target}")
    assert len(images) < len(visible_files(Path("t"))) <= len(images) + 90 * 3


def test_links_that_do_not_loop_are_followed(images):
    Path("chosen").mkdir()
    for name in ("a", "b"):
        Path("chosen", name).symlink_to("../t/3")
    assert list_folder(Path("chosen")).labels == list("aaabbb")


@pytest.mark.parametrize("name", [b"t/3/caf\xe9.png", b"t/caf\xe9/1.png"])
def test_a_name_that_is_not_utf8_is_named(sandbox, images, name):
    (file := Path(os.fsdecode(name))).parent.mkdir(exist_ok=True)
    images[0].rename(file)
    text = sandbox.refusal(data={"test": "t"})
    assert r"caf\xe9" in text and "Rename it" in text


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([b"caf\xe9"] * 20), r"b'caf\xe9' is not UTF-8"),
        (np.array(["caf\udce9"] * 20), "is not UTF-8"),
        (np.full(20, 1e30), "1e+30 is too large"),
        (np.full(20, 2**64 - 1, np.uint64), "is too large"),
        (np.zeros(20, [("a", "i4"), ("b", "f4")]), "labels are numbers or names"),
        (np.zeros(20, complex), "labels are numbers or names"),
        (np.zeros(20, "datetime64[D]"), "labels are numbers or names"),
    ],
)
def test_arrays_that_are_no_labels_are_refused(sandbox, test, labels, message):
    np.savez("test.npz", x=test.x[:20], y=labels)
    text = sandbox.refusal(data=DATA)
    assert "test.npz" in text and message in text


def test_an_infinite_target_is_refused(sandbox, test):
    np.savez("test.npz", x=test.x[:20], y=np.full(20, np.inf))
    assert "inf is too large" in sandbox.refusal(task={"method": "regression", "tolerance": 1})


@pytest.mark.parametrize("shape", [(20, 0, 28, 1), (20, 28, 0), (20, 28, 28, 0)])
def test_images_without_pixels_are_refused(sandbox, shape):
    np.savez("test.npz", x=np.zeros(shape, np.uint8), y=np.zeros(20))
    assert "are empty" in sandbox.refusal(data=DATA)


def test_an_array_with_a_damaged_header_is_refused(sandbox):
    Path("x.npy").write_bytes(Path("linear.npy").read_bytes().replace(b"}", b"(", 1))
    assert "cannot read x.npy as arrays" in sandbox.refusal(data={"test": "x.npy"})


@pytest.mark.parametrize("array", [np.zeros((2, 4, 4, 1)), np.array([["a"]]), np.zeros((0, 4))])
def test_a_listed_array_that_is_no_image_is_unreadable(sandbox, array):
    np.save("one.npy", array)
    manifest(["one.npy"], [0])
    assert "1 of 1 files cannot be read" in sandbox.refusal(data={"test": "list.csv"})


@pytest.mark.parametrize(
    ("suite", "file"),
    [("test", "check.*/test/cases.parquet"), ("turned", "*turned.*/cases.parquet"), ("turned", "*turned.*/inputs-*")],
)
def test_a_damaged_stage_file_asks_for_a_run(sandbox, suite, file):
    sandbox.run(generators={"turned": {"method": "rotation", "count": 50}})
    (path,) = sandbox.results.glob(f"stages/*/{file}")
    for content in (path.read_bytes()[:200], b""):
        path.write_bytes(content)
        for arguments in (["pin", SPEC], ["export", SPEC, "errors"]):
            done = sandbox.dntest(*arguments, "--suite", suite)
            assert done.code == 2 and "Run `dntest run" in done.text and "unexpectedly" not in done.text


@pytest.mark.parametrize(("width", "message"), [(3, "but 3 for each of 200"), (1, "but 1 for each of 200")])
def test_a_model_whose_outputs_change_with_the_batch_is_refused(sandbox, width, message):
    code = f"load = lambda path: lambda x: toys.load_linear(path)(x)[:, : 10 if len(x) < 100 else {width}]"
    Path("fickle.py").write_text(f"import toys\n{code}\n")
    assert message in sandbox.refusal(model=LINEAR | {"load": "fickle:load"})


def test_a_model_without_outputs_is_refused(sandbox):
    np.save("linear.npy", np.zeros((784, 0)))
    assert "gives no outputs" in sandbox.refusal(data=DATA)


@pytest.mark.slow
def test_accents_match_however_they_are_stored(sandbox, train, test):
    sandbox.run(data=DATA)
    expected = sandbox.metrics["suites"]["test"]["accuracy"]
    save_images("t", test.first(200), DECOMPOSED)
    np.savez("train.npz", x=train.x[:50], y=np.char.encode(np.array(WORDS)[train.y[:50]], "utf-8"))
    np.save("old.npy", fit_linear(train.first(600)))
    baseline = {"path": "old.npy", "classes": DECOMPOSED}
    sandbox.run(model=LINEAR | {"classes": WORDS}, baseline=baseline, data=DATA | {"test": "t"})
    assert sandbox.metrics["suites"]["test"]["accuracy"] == expected
    assert sandbox.metrics["baseline"]["suites"]["test"]["accuracy"] == expected
    assert sandbox.verdict["checks"]["data:train_classes"]["verdict"] == "pass"


def test_letter_case_still_tells_accented_classes_apart():
    assert [find_class(name, ["É", "é"]) for name in ("E\u0301", "e\u0301")] == [0, 1]


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["3", "NA", "0.5"], ["3", None, "0.5"]),
        (['"cat"', "NA", '"dog"'], ["cat", None, "dog"]),
        (["NA", "NA", "NA"], [None, None, None]),
        (['"EU"', '"NA"', '"SA"'], ["EU", "NA", "SA"]),
        (["EU", "NA", "SA"], ["EU", "NA", "SA"]),
    ],
)
def test_na_is_no_label_where_r_wrote_it(sandbox, written, labels):
    manifest("abc", written)
    assert list_manifest(Path("list.csv")).labels == labels


def test_na_that_is_not_a_class_of_the_model_says_how_to_leave_it_out(sandbox, images):
    manifest(images, ["NA", *(WORDS[int(file.parent.name)] for file in images[1:])])
    assert "in R, na = ''" in sandbox.refusal(data={"test": "list.csv"})


def test_a_markdown_fence_is_no_row(sandbox, images):
    manifest(images, [file.parent.name for file in images], around="```")
    assert list_manifest(Path("list.csv")).files == [str(file) for file in images]
    Path("texts.csv").write_text("```csv\nlabel,text\n0,awful\n1,great\n```\n")
    sandbox.run(model={"load": "toys:load_counter"}, data={"kind": "texts", "test": "texts.csv"})
    assert sandbox.metrics["suites"]["test"]["cases"] == 2


@pytest.mark.parametrize(
    ("plain", "pasted", "place"),
    [
        ("version: 1", "version:\u00a01", (1, 9)),
        ("model:", "model:\u00a0", (2, 7)),
        ("  path: linear", "  path:\u00a0linear", (3, 8)),
        ("  pixels: 0-1", "  pixels:\u202f0-1", (5, 10)),
        ("  pixels: 0-1", "\u00a0\u00a0pixels: 0-1", (5, 1)),
        ("  pixels: 0-1", "  pixels: 0-1\u00a0", (5, 14)),
    ],
)
def test_a_no_break_space_in_a_spec_is_pointed_at(sandbox, plain, pasted, place):
    sandbox.spec()
    edit(SPEC, plain, pasted)
    text = sandbox.refusal()
    assert f"check.yaml:{place[0]}:" in text and f"Column {place[1]} holds a" in text and "no-break space" in text


@pytest.mark.parametrize("spec", ["sub/dvc.yaml", "dvc.lock", "a.dvc", "a.json", ".dvc/a.yaml", "results/a/a.yaml"])
def test_init_writes_no_spec_that_would_break_dvc(sandbox, spec):
    Path("mine.py").write_text("import toys\nload = lambda: toys.load_linear('linear.npy')\n")
    done = sandbox.dntest("init", "--model", "mine:load", "--test", "test.npz", "--spec", spec)
    assert done.code == 2 and "with --spec" in done.text and not Path(spec).exists()
