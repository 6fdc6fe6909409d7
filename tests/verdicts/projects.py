"""Writing the projects that `lookup.py` serves."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 8
MODEL = {"path": "new.json", "load": "lookup:load", "pixels": "0-1", "outputs": "logits"}
FIRST_RUN = {"path": "baselines/old.json", "first_run": True}
MARKED = {"marked": {"method": "lookup:Mark"}}
THIRDS = {"thirds": {"method": "lookup:DropThirds"}}


def images(numbers):
    made = np.zeros((len(numbers), SIDE, SIDE), np.uint8)
    made[:, 0, 0], made[:, 0, 1] = np.divmod(numbers, 256)
    return made


def put(path, content):
    """Write an image, a text, or anything else as JSON."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def write_model(path, clean, marked=None):
    shutil.copy(Path(__file__).with_name("lookup.py"), ".")
    outputs = {"clean": clean} | ({} if marked is None else {"marked": marked})
    put(path, {kind: rows.tolist() if isinstance(rows, np.ndarray) else rows for kind, rows in outputs.items()})


def logits(labels, wrong, classes=None):
    """Outputs that give each label, or where `wrong` the next class."""
    classes = classes or labels.max() + 1
    return 4.0 * np.eye(classes)[(labels + wrong) % classes]


def write_arrays(labels, numbers=None, path="test.npz", **columns):
    np.savez(path, x=images(np.arange(len(labels)) if numbers is None else numbers), y=labels, **columns)


def write_manifest(path, labels, files=None, **columns):
    files = files or [f"images/{number}.png" for number in range(len(labels))]
    for file, image in zip(files, images(np.arange(len(labels))), strict=True):
        put(file, image)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([["file", "label", *columns], *zip(files, labels, *columns.values(), strict=True)])


def grid_boxes(count):
    """Boxes that do not touch, as fractions of the image's side."""
    left, top = np.divmod(1023 - np.arange(count), 32)
    return np.column_stack([left, top, left + 0.75, top + 0.75]) / 32


def yolo_text(classes):
    boxes = grid_boxes(len(classes))
    rows = np.column_stack([classes, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    return "".join(f"{row[0]:.0f} {' '.join(map(str, row[1:]))}\n" for row in rows)


def detections(classes, found):
    """The boxes of `yolo_text` for which `found` is true."""
    boxes = SIDE * grid_boxes(len(classes))[found]
    return {"boxes": boxes.tolist(), "scores": [0.9] * len(boxes), "labels": np.array(classes)[found].tolist()}


def write_yolo(classes_by_image, names, suffixes=None):
    put("yolo/data.yaml", f"val: images/val\nnames: {json.dumps(names)}\n")
    for number, (image, classes) in enumerate(
        zip(images(np.arange(len(classes_by_image))), classes_by_image, strict=True)
    ):
        put(f"yolo/images/val/{number}{(suffixes or {}).get(number, '.png')}", image)
        put(f"yolo/labels/val/{number}.txt", yolo_text(classes))


def said(done):
    return " ".join(done.text.split())
