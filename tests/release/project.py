"""A tiny project that is exact on any CPU: 8 x 9 images with a bright band, and a model that sums the bands."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
SPEC = "specs/check.yaml"
CLASSES = ["left", "middle", "right"]
MODEL = {"path": "model.json", "load": "bands:load", "pixels": "0-255", "outputs": "logits", "classes": CLASSES}
DATA = {split: {"path": f"{split}.npy", "labels": f"{split}-labels.npy"} for split in ("train", "test")}
LIVE = {"method": "collected", "path": "live.npy"}
GOOD, SIMILAR, BAD = [100, 100, 100], [100, 101, 100], [100, 100, 70]
"""Models, as the weight that each gives to each band."""


def images(name, count):
    """Images and labels, from a hash, so that no library's random numbers can change them."""
    noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(count * 72), np.uint8).reshape(count, 8, 9)
    labels = np.arange(count, dtype=np.int64) % 3
    return (noise // 2 + 20 * (np.arange(9) // 3 == labels[:, None, None])).astype(np.uint8), labels


def write_model(weights, path="model.json"):
    Path(path).write_text(json.dumps(weights))


def write_project(weights=GOOD):
    """All but the spec."""
    shutil.copytree(HERE / "user_code", ".", dirs_exist_ok=True)
    write_model(weights)
    for name, count in (("train", 60), ("test", 90), ("live", 30)):
        inputs, labels = images(name, count)
        np.save(f"{name}.npy", inputs)
        np.save(f"{name}-labels.npy", labels)


def write_texts():
    """Returns the spec's sections for them."""
    things = ("film", "plot", "cast", "score", "ending", "script")
    rows = [f"the {thing} was {word} from start to end,{word}" for thing in things for word in ("bad", "good")]
    Path("texts.csv").write_text("\n".join(["text,label", *rows, ""]))
    Path("synonyms.csv").write_text("word,synonyms\ngood,fine;nice\nbad,poor;awful\nstart,opening\nend,close;finish\n")
    return {
        "model": {"load": "bands:load_word_counter", "outputs": "logits"},
        "data": {"kind": "texts", "test": "texts.csv"},
    }


def command(sandbox, *arguments, expect=0):
    """Runs `dntest`, and returns what it printed."""
    done = sandbox.dntest(*arguments)
    assert done.code == expect and "unexpectedly" not in done.text, done.text
    return done.text


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def fill_in(sheet, **cells):
    """Writes the same cells into every row."""
    rows = [row | cells for row in read_csv(sheet)]
    with Path(sheet).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
