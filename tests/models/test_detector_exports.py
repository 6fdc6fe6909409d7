"""Exports are read as their metadata says, or as the spec states, and a quantised one as its original."""

import json
import zipfile

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.models.backend import CallableBackend
from dntest.tasks import Detection
from tests.exports import save_tflite
from tests.models.graphs import Graph, opened
from tests.support import SPEC, as_model
from tests.verdicts.projects import put

X = np.zeros((3, 32, 64, 3), dtype=np.float32)
METADATA = {"task": "detect", "imgsz": [32, 64], "batch": 1, "names": {0: "cat", 1: "dog"}}
CORNERS, CENTRES, SIDES = [8, 4, 24, 20], [16, 12, 16, 16], np.array([64, 32, 64, 32])
FOUND = [[*CORNERS / SIDES, 0.9, 1], [0, 0, 0, 0, 0, -1]]


def padded(*row):
    return np.float32([row, *[[0] * len(row)] * 49])


def constant(path, rows, has_masks=False, **metadata):
    """Write a detector that takes any size and any batch, and gives these rows for each image."""
    graph = Graph("n", 3, "height", "width")
    zero = graph.add(
        "Mul", graph.add("ReduceMean", graph.add("ReduceMean", "x", axes=[3], keepdims=0), axes=[1, 2]), X[0, 0, 0, 0]
    )
    outputs = [graph.add("Add", zero, rows[None]), *([graph.add("Relu", "x")] if has_masks else [])]
    return graph.save(path, *outputs, **METADATA | metadata)


def detections(network, **settings):
    return as_model(network, X, Detection(), **settings).predict(X)[:, :2]


@pytest.mark.parametrize(
    ("rows", "metadata"),
    [
        (padded(*CENTRES, 0.1, 0.9).T, {}),
        (padded(*CORNERS, 0.9, 1), {"end2end": True}),
        (padded(*CENTRES / SIDES, 0.9, 1), {"head": "RTDETRDecoder"}),
        (padded(*CENTRES / SIDES, 0.1, 0.9), {"description": "Ultralytics rtdetr-l model trained on pets.yaml"}),
        (padded(*CENTRES, 0.1, 0.9, -3, 5).T, {"task": "segment", "has_masks": True}),
        (padded(*CORNERS, 0.9, 1, -3, 5), {"task": "segment", "has_masks": True, "args": {"nms": True}}),
        (padded(*CENTRES, 0.1, 0.9, 31, 20, 1).T, {"task": "pose"}),
    ],
    ids=["yolo", "end to end", "rt-detr", "older rt-detr", "segmenter", "segmenter with nms", "pose"],
)
def test_the_boxes_of_each_kind_of_export_are_found(rows, metadata, tmp_path):
    backend = opened(constant(tmp_path / "net.onnx", rows, **metadata))
    assert detections(backend) == pytest.approx(np.array([FOUND] * 3))
    aspect = "stretch" if metadata.keys() & {"head", "description"} else "letterbox"
    assert backend.published.classes == ["cat", "dog"] and backend.published.resizing["aspect"] == aspect


def test_an_export_with_nms_is_run_at_its_own_batch_size(tmp_path):
    graph = Graph("n", 3, 32, 64)
    means = graph.add("ReduceMean", graph.add("ReduceMean", "x", axes=[3], keepdims=0), axes=[1, 2])
    place = graph.add("CumSum", graph.add("Add", means, np.float32(1)), np.int64(0))
    is_first = graph.add("Cast", graph.add("Less", place, np.float32(1.5)), to=1)
    graph.add("Mul", is_first, padded(*CORNERS, 0.9, 1)[None])
    file = graph.save(tmp_path / "net.onnx", **METADATA, args={"nms": True, "dynamic": True})
    assert detections(opened(file)) == pytest.approx(np.array([FOUND] * 3))


def test_a_dynamic_export_is_fed_at_its_own_size(sandbox):
    put("images/0.png", np.zeros((128, 256, 3), np.uint8))
    put("test.jsonl", {"file": "images/0.png", "label": {"boxes": [[32, 16, 96, 80]], "labels": ["dog"]}})
    model = {"path": constant("net.onnx", padded(*CENTRES, 0.1, 0.9).T), "pixels": "0-1", "load": None}
    sandbox.run((0, 1), task="detection", model=model, data={"test": "test.jsonl"})
    assert sandbox.metrics["suites"]["test"]["map"] == pytest.approx(1)


def test_other_tasks_keep_their_names_or_are_refused_by_name(tmp_path):
    for task, aspect in (("classify", "crop"), ("semantic", "letterbox")):
        published = opened(constant(tmp_path / "net.onnx", padded(1), task=task)).published
        assert (published.classes, published.resizing["aspect"]) == (["cat", "dog"], aspect)
    for task, message in (("obb", "rotated boxes"), ("depth", "the task 'depth'")):
        with pytest.raises(DntestError, match=message):
            opened(constant(tmp_path / "net.onnx", padded(1), task=task))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "write"), [("metadata.json", json.dumps), ("temp_meta.txt", str)])
def test_a_tflite_export_has_its_metadata_in_an_archive_at_its_end(name, write, keras, tmp_path):
    images, rows = keras.Input((32, 64, 3)), padded(*CENTRES / SIDES, 0.1, 0.9, -3, 5).T
    boxes = keras.ops.mean(images, axis=(1, 2), keepdims=True)[..., 0] + rows
    file = save_tflite(keras.Model(images, [2 * images, boxes]), tmp_path / "net.tflite")
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(name, write(METADATA | {"task": "segment"}))
    assert detections(opened(file)) == pytest.approx(np.array([FOUND] * 3))


def giving(rows):
    return lambda x: np.float32([rows] * len(x))


@pytest.mark.parametrize(
    ("rows", "layout"),
    [
        (padded(*CENTRES, 0.9, 1), {"boxes": "centres"}),
        (padded(*CENTRES, 0.1, 0.9), {"rows": "detr"}),
        (padded(*CORNERS, 0.1, 0.9).T, {"boxes": "corners", "units": "pixels"}),
        (padded(*CORNERS, 0.9, 1, 17), {"rows": "final"}),
    ],
)
def test_a_layout_can_be_stated(rows, layout):
    assert detections(giving(rows), layout=layout) == pytest.approx(np.array([FOUND] * 3))


@pytest.mark.slow
def test_a_promoted_model_keeps_its_layout_when_the_next_has_another(sandbox):
    put("images/0.png", np.zeros((32, 64, 3), np.uint8))
    put("test.jsonl", {"file": "images/0.png", "label": {"boxes": [CORNERS], "labels": ["dog"]}})
    sections = {
        "task": "detection",
        "data": {"test": "test.jsonl"},
        "baseline": {"path": "old.onnx", "first_run": True},
    }
    model = {"path": constant("net.onnx", padded(*CENTRES, 0.9, 1)), "pixels": "0-1", "load": None}
    sandbox.init_repository()
    sandbox.run((0, 1), model=model | {"layout": {"boxes": "centres"}}, **sections)
    assert sandbox.dntest("promote", SPEC, "--force").code == 0
    constant("net.onnx", padded(*CORNERS, 0.9, 1))
    sandbox.run((0, 1), model=model, **sections)
    assert [one["suites"]["test"]["map"] for one in (sandbox.metrics, sandbox.metrics["baseline"])] == [1, 1]


def test_stated_units_come_before_the_guess_and_a_layout_must_fit(sandbox):
    found = detections(giving(padded(0, 0, 1, 1, 0.9, 1)), layout={"units": "pixels"})
    assert found[0, 0, :4] == pytest.approx([0, 0, 1 / 64, 1 / 32])
    with pytest.raises(DntestError, match="holds no `final` rows"):
        detections(giving(padded(*CENTRES, 0.1, 0.9)), layout={"rows": "final"})
    assert "is for a detector" in sandbox.refusal(
        model={"path": "a.onnx", "pixels": "0-1", "layout": {"rows": "final"}}
    )


def test_fractions_are_recognised_despite_a_huge_anchor_or_an_empty_probe():
    rows = padded(*CENTRES / SIDES, 1, 0.1, 0.9)
    rows[1] = [0.5, 0.5, 2.1, 2.1, 0.01, 0.5, 0.5]
    assert detections(giving(rows))[0, 0] == pytest.approx(FOUND[0])
    for scale in (np.ones(4), SIDES):
        model = as_model(lambda x, scale=scale: x[:, :1, :1, 0] * padded(*CORNERS / scale, 0.9, 1), X, Detection())
        assert model.predict(X + 1)[0, 0] == pytest.approx(FOUND[0])


def test_boxes_are_suppressed_before_they_are_cut_to_the_image():
    rows = padded(60, 16, 8, 16, 0.9)
    rows[1] = [72, 16, 32, 16, 0.8]
    assert detections(giving(rows.T))[0, :, 4] == pytest.approx([0.9, 0.8])


def test_quantised_class_numbers_are_rounded():
    backend = CallableBackend(giving(padded(*CORNERS / SIDES, 0.9, 1.9987)))
    backend.output_step = 0.0078
    assert detections(backend)[0, 0] == pytest.approx([*FOUND[0][:5], 2])


def test_a_quantised_softmax_is_removed(tmp_path):
    graph, scale = Graph("n", 3, 32, 64), (np.float32(1 / 255), np.uint8(0))
    logits = np.random.default_rng(0).normal(size=200).astype(np.float32) * 2
    scores = graph.add("Add", graph.add("ReduceMean", graph.add("Flatten", "x"), axes=[1]), logits)
    graph.add("DequantizeLinear", graph.add("QuantizeLinear", graph.add("Softmax", scores), *scale), *scale)
    backend = opened(graph.save(tmp_path / "net.onnx"))
    assert backend.forward(X.transpose(0, 3, 1, 2))[0].sum() < 0.97
    assert as_model(backend, X).predict(X)[0] == pytest.approx(logits, abs=1e-5)
