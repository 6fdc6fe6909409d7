import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder
from PIL import ExifTags, Image
from ruamel.yaml import YAML

from tests import photographs
from tests.support import ROOT, SPEC, save_images

LINEAR = ("--model", "linear.npy", "--set", "model.load=toys:load_linear")
USERS_PIPELINE = "# Ours.\nstages:\n  notes:   # Keep this.\n    cmd: echo   hello\n"


def written(path):
    return YAML(typ="safe").load(Path(path))


@pytest.mark.slow
def test_init_attaches_a_spec_that_passes_and_never_overwrites(sandbox):
    sandbox.init_repository()
    Path("dvc.yaml").write_text(USERS_PIPELINE)
    done = sandbox.dntest("init", *LINEAR, "--train", "train.npz", "--test", "test.npz", "--spec", "specs/check.yaml")
    assert done.code == 0, done.text
    assert Path("dvc.yaml").read_text().startswith(USERS_PIPELINE + "  dntest-check:")
    spec = written("specs/check.yaml")
    assert spec["model"]["pixels"] == "0-1"
    assert "attacked" not in spec["generators"] and spec["explainers"]["where"]["method"] == "occlusion"

    sandbox.run()
    assert f"accuracy   {sandbox.metrics['suites']['test']['accuracy']:.2%}" in done.text
    gates = sandbox.verdict["gates"]
    assert gates.pop("anywhere")["awaits_baseline"]
    for gate in gates.values():
        assert gate["awaits_baseline"] and 0.03 <= gate["value"] - gate["limits"]["min"] < 0.3

    before = Path("specs/check.yaml").read_text()
    again = sandbox.dntest("init", *LINEAR, "--test", "train.npz", "--spec", "specs/check.yaml")
    assert again.code == 2 and "never overwrites" in again.text
    assert Path("specs/check.yaml").read_text() == before


@pytest.mark.parametrize(
    ("scale", "offset", "pixels"),
    [(1, 0, "0-1"), (1 / 255, 0, "0-255"), (0.5, 0.5, {"mean": 127.5, "std": 127.5})],
)
def test_init_finds_the_scaling(scale, offset, pixels, sandbox, keras, lenet):
    keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Rescaling(scale, offset), lenet]).save("net.keras")
    text = sandbox.dntest("init", "--model", "net.keras", "--test", "test.npz").text
    assert written("specs/net.yaml")["model"]["pixels"] == pixels
    assert all(found in text for found in ("28 x 28 x 1", "softmax", "10: 0, 1", "/conv2"))


@pytest.mark.slow
def test_init_finds_that_numbered_folders_are_in_numeric_order(sandbox, test, monkeypatch):
    sandbox.init_repository()
    names = [str(5 * digit) for digit in range(10)]
    save_images("my data/test #1", test.first(100), names)
    monkeypatch.chdir("my data")
    done = sandbox.dntest("init", "--model", "../linear.npy", *LINEAR[2:], "--test", "test #1")
    assert done.code == 0, done.text
    spec = written("../specs/linear.yaml")
    assert (spec["model"]["classes"], spec["data"]["test"]["path"]) == (names, "my data/test #1")


def test_init_finds_which_class_a_single_output_is_for(sandbox, train, test):
    x = train.pixels.reshape(len(train.y), -1).astype(float)
    weights = np.linalg.solve(x.T @ x + 30 * np.eye(784), x.T @ np.where(train.y == 0, 4.0, -4.0))
    np.save("defects.npy", weights[:, None].astype(np.float32))
    np.savez("test.npz", x=test.x[:300], y=np.where(test.y[:300] == 0, "defect", "ok"))
    done = sandbox.dntest("init", "--model", "defects.npy", *LINEAR[2:], "--test", "test.npz")
    spec = written("specs/defects.yaml")
    assert spec["model"]["classes"] == ["ok", "defect"] and spec["gates"]["clean"]["min"] > 0.9, done.text


COLOUR_MODEL = """\
import numpy as np


def load(path):
    weights = np.load(path)
    return lambda batch: batch[..., 0].reshape(len(batch), -1) @ weights
"""


@pytest.mark.slow
def test_init_finds_the_channel_order_and_the_crop(sandbox, test):
    Path("blue.py").write_text(COLOUR_MODEL)
    few = test.first(200)
    wide = np.pad(few.x, ((0, 0), (0, 0), (8, 8)))
    save_images("test", few._replace(x=np.stack([np.roll(wide, 1, axis=0), 0 * wide, wide], axis=-1)))
    np.save("blue.npy", np.load("linear.npy"))
    arguments = ("--set", "model.load=blue:load", "--set", "data.size=[28, 28]")
    done = sandbox.dntest("init", "--model", "blue.npy", "--test", "test", *arguments)
    spec = written("specs/blue.yaml")
    assert (spec["model"]["pixels"]["order"], spec["model"]["aspect"]) == ("bgr", "crop"), done.text
    assert spec["model"]["pixels"]["std"] == [255] and spec["gates"]["clean"]["min"] > 0.6


def test_what_init_writes_passes_on_a_test_set_that_lacks_classes(sandbox, test):
    np.savez("test.npz", x=test.x[test.y < 4][:100], y=test.y[test.y < 4][:100])
    assert (
        "6 classes have none"
        in sandbox.dntest("init", *LINEAR, "--test", "test.npz", "--spec", "specs/check.yaml").text
    )
    sandbox.run()


def test_init_writes_no_gate_for_a_model_that_guesses(sandbox):
    np.save("linear.npy", np.roll(np.load("linear.npy"), 1, axis=1))
    done = sandbox.dntest("init", *LINEAR, "--test", "test.npz")
    assert done.code == 2 and "no better than guessing" in done.text and not Path("specs").exists()


def test_a_refused_init_writes_nothing_and_says_how_to_set_a_key(sandbox, test):
    np.savez("test.npz", x=test.x[:100].astype(np.float32), y=test.y[:100])
    done = sandbox.dntest("init", *LINEAR, "--test", "test.npz")
    assert done.code == 2 and "data.range: 0-255" in done.text and "--set KEY=VALUE" in done.text
    assert not Path("specs").exists()
    assert sandbox.dntest("init", *LINEAR, "--test", "test.npz", "--set", "data.range=0-255").code == 0


@pytest.mark.slow
def test_a_nested_mobilenet_on_jpeg_folders(sandbox, keras, train, test):
    evaluated = photographs.build(keras, train, test, width=0.35)
    done = sandbox.dntest(
        "init", "--model", "mobilenet.keras", "--train", "train", "--test", "test", "--spec", "specs/check.yaml"
    )
    assert "mobilenetv2_0.35_224/out_relu" in done.text
    spec = written("specs/check.yaml")
    assert spec["model"]["pixels"] == "0-255"
    spec["generators"] = {name: one | {"count": 3} for name, one in spec["generators"].items()}
    spec["generators"]["attacked"] = {"method": "pgd", "epsilon": "2/255", "steps": 2, "count": 3}
    spec["prioritizers"], spec["gates"] = {}, {"clean": spec["gates"]["clean"]}
    sandbox.run(**spec)
    assert 0.5 < sandbox.metrics["suites"]["test"]["accuracy"] == pytest.approx(evaluated)
    assert '"caption":"heat map of this model (where)"' in (sandbox.results / "report.html").read_text()


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(sandbox):
    shutil.unpack_archive(
        next(WheelBuilder(str(ROOT)).build(directory=str(Path("dist").resolve()))), "installed", "zip"
    )

    def installed(*arguments):
        return sandbox.shell(sys.executable, *arguments, PYTHONPATH="installed").text

    assert "installed" in installed("-c", "import dntest; print(dntest.__file__)")
    installed("-m", "dntest", "init", *LINEAR, "--test", "test.npz")
    installed("-m", "dntest", "run", "specs/linear.yaml", "--no-dvc")
    assert json.loads(Path("results/linear/verdict.json").read_text())["verdict"] == "inconclusive"
    page = Path("results/linear/report.html").read_text()
    templates = ROOT / "dntest/reports/templates"
    assert all((templates / name).read_text().strip() in page for name in ("marks.css", "report.js"))


def test_labels_with_fractions_get_a_regressions_spec(sandbox, keras, test):
    """The target is the mean brightness, and the model measures it almost exactly."""
    digits = test.first(200)
    brightness = digits.pixels.mean(axis=(1, 2, 3))
    np.savez("bright.npz", x=digits.x, y=brightness)

    def save(gain):
        layers = [keras.layers.Conv2D(1, 1, kernel_initializer="ones"), keras.layers.GlobalAveragePooling2D()]
        keras.Sequential([keras.Input((28, 28, 1)), *layers, keras.layers.Rescaling(gain)]).save("meter.keras")

    save(-1.0)
    arguments = ("init", "--model", "meter.keras", "--test", "bright.npz", "--spec", SPEC)
    assert "no better than guessing" in sandbox.dntest(*arguments).text
    save(1.02)
    done = sandbox.dntest(*arguments)
    assert done.code == 0 and "catches a rise of" in done.text, done.text
    assert f"tolerance: {brightness.std(ddof=1) / 2:.2g}" in (text := Path(SPEC).read_text()) and "pixels: 0-1" in text
    for command in ("run", "promote"):
        assert (done := sandbox.dntest(command, SPEC)).code == 0, done.text
    save(1.1)
    assert sandbox.dntest("run", SPEC).code == 1 and sandbox.verdict["gates"]["clean"]["verdict"] == "fail"


def init_and_run(sandbox, *arguments):
    """Return the spec that `init` writes, after checking that a run of it has the accuracy that `init` printed."""
    done = sandbox.dntest("init", *arguments, "--spec", "specs/check.yaml")
    assert done.code == 0, done.text
    sandbox.run()
    assert f"accuracy   {sandbox.metrics['suites']['test']['accuracy']:.2%} on" in done.text
    return written("specs/check.yaml")


def test_init_serves_texts(sandbox):
    Path("words.py").write_text("def load(path):\n    return lambda texts: [[4 * t.count('fine'), 2] for t in texts]\n")
    rows = [
        f"film {number} is {'fine' if number % 2 or number % 7 == 0 else 'poor'},{['bad', 'good'][number % 2]}"
        for number in range(300)
    ]
    Path("test.csv").write_text("\n".join(["text,label", *rows]))
    spec = init_and_run(sandbox, "--model", "linear.npy", "--set", "model.load=words:load", "--test", "test.csv")
    assert spec["data"]["kind"] == "texts" and spec["model"]["classes"] == ["good", "bad"]
    assert spec["gates"]["typed"]["suite"] == "typed" and sandbox.metrics["suites"]["test"]["accuracy"] == 278 / 300


def test_init_serves_a_file_of_predictions(sandbox, test):
    np.save("scores.npy", test.first(200).pixels.reshape(200, -1) @ np.load("linear.npy"))
    spec = init_and_run(sandbox, "--model", "scores.npy", "--test", "test.npz")
    assert spec["model"] == {"predictions": "scores.npy"} and "max_drop" in spec["gates"]["clean"]
    assert sandbox.dntest("promote", "specs/check.yaml").code == 0 and Path(spec["baseline"]["predictions"]).exists()


@pytest.mark.parametrize("is_stored_sideways", [True, False])
def test_init_turns_photographs_upright_only_if_that_helps(sandbox, test, is_stored_sideways):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for file in save_images("test", test.first(100))[::3]:
        Image.fromarray(np.rot90(Image.open(file), is_stored_sideways)).save(file, exif=exif)
    spec = init_and_run(sandbox, *LINEAR, "--test", "test")
    assert spec["data"].get("exif") == ("apply" if is_stored_sideways else None)
    assert sandbox.metrics["suites"]["test"]["accuracy"] > 0.7
