"""The metrics of the tasks with several classes in a case, against pycocotools and scikit-learn."""

import io
import json
import os
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sklearn

from benchmarks.verdicts.task_bounds import coco_evaluation, detection_statistics, random_detections, random_truth
from dntest.evaluation.intervals import BootstrapInterval, resampled
from dntest.tasks import Classification, Detection, Multilabel, Segmentation
from dntest.tasks.annotations import as_targets
from dntest.tasks.detection.boxes import Boxes
from dntest.tasks.segmentation.masks import from_array

IN_COCO = {"map": 0, "map50": 1, "map_small": 3, "map_medium": 4, "map_large": 5}


def values(task, outputs, labels):
    return {name: one.value(one.statistics(outputs, labels)) for name, one in task.define_metrics().items()}


def assert_equals_pycocotools(truth, found, folder):
    metrics, rows = detection_statistics(truth, found, folder)
    with redirect_stdout(io.StringIO()):
        expected = coco_evaluation(truth, found)
    assert {name: metrics[name].value(rows) for name in IN_COCO} == pytest.approx(
        {name: expected.stats[index] for name, index in IN_COCO.items()}, abs=1e-6
    )
    assert metrics["map"].of_class(0).value(rows) == pytest.approx(expected.eval["precision"][:, :, 0, 0, -1].mean())


@pytest.mark.parametrize("seed", range(4))
def test_map_equals_pycocotools_on_random_cases(seed, tmp_path):
    random = np.random.default_rng(seed)
    truth = random_truth(random, images=25, classes=[2, 5, 12, 1][seed], crowd=0.1)
    # Whole pixels and scores of two digits make ties. One class gets more than the 100 detections that count.
    found = random_detections(random, truth, invented=[10, 30, 60, 150][seed])
    found = [one | {"bbox": np.round(one["bbox"]).tolist(), "score": round(one["score"], 2) + 0.001} for one in found]
    assert_equals_pycocotools(truth, found, tmp_path)


@pytest.mark.skipif("DNTEST_REFERENCE_DATA" not in os.environ, reason="needs the reference data")
def test_map_equals_pycocotools_on_coco_with_its_crowds(tmp_path):
    archive = zipfile.ZipFile(Path(os.environ["DNTEST_REFERENCE_DATA"], "coco256.zip"))
    truth = json.loads(archive.read("annotations/instances_train2017.json"))
    assert sum(one["iscrowd"] for one in truth["annotations"]) == 10
    assert_equals_pycocotools(truth, random_detections(np.random.default_rng(0), truth, invented=20), tmp_path)


@pytest.fixture
def tagged():
    random = np.random.default_rng(0)
    marks = random.random((60, 5)) < [0.5, 0.3, 0.1, 0.05, 0]
    logits = np.round(2 * marks - 1 + random.normal(0, 1.5, marks.shape), 1).astype(np.float32) + 0.01
    return Multilabel().for_model([*"abcde"]), logits, as_targets(map(np.flatnonzero, marks)), marks


def test_multilabel_metrics_equal_scikit_learns_on_the_classes_that_occur(tagged):
    task, logits, labels, marks = tagged
    present = {"labels": range(4), "average": "macro", "zero_division": 0}
    assert values(task, logits, labels) == pytest.approx(
        {
            "average_precision": sklearn.average_precision_score(marks[:, :4], logits[:, :4]),
            "precision": sklearn.precision_score(marks, logits > 0, **present),
            "recall": sklearn.recall_score(marks, logits > 0, **present),
            "f1": sklearn.f1_score(marks, logits > 0, **present),
            "micro_f1": sklearn.f1_score(marks, logits > 0, average="micro"),
            "sample_f1": sklearn.f1_score(marks, logits > 0, average="samples", zero_division=1),
        }
    )


def test_the_chance_level_of_average_precision_is_that_of_random_orders(tagged):
    task, logits, labels, _ = tagged
    random = np.random.default_rng(1)
    drawn = [values(task, random.random(logits.shape), labels)["average_precision"] for _ in range(200)]
    assert task.chance_level(labels) == pytest.approx(np.mean(drawn), abs=0.01)


def test_miou_equals_scikit_learns_without_the_ignored_pixels():
    random = np.random.default_rng(0)
    masks = random.choice([0, 1, 2, 255], (6, 12, 10), p=[0.5, 0.3, 0.1, 0.1]).astype(np.uint8)
    logits = (masks[..., None] == np.arange(4)) + random.normal(0, 0.6, (*masks.shape, 4)).astype(np.float32)
    task, labels = Segmentation().for_model([*"abcd"]), as_targets(map(from_array, masks))
    pair = masks[masks != 255], logits.argmax(axis=3)[masks != 255]
    found = values(task, logits, labels)
    for name, score in (("miou", sklearn.jaccard_score), ("f1", sklearn.f1_score), ("recall", sklearn.recall_score)):
        assert found[name] == pytest.approx(score(*pair, labels=range(3), average="macro"))
    assert values(task, task.output_format.pack(logits), labels) == found
    logits[0, 3, 3] = np.nan
    assert (
        np.isnan(task.define_metrics()["miou"].statistics(logits, labels)[0]).all() and task.errors(logits, labels)[0]
    )


def test_a_weighted_resample_equals_one_that_repeats_the_images(tagged, tmp_path):
    random = np.random.default_rng(0)
    truth = random_truth(random, images=60, classes=4, crowd=0.1)
    detection, rows = detection_statistics(truth, random_detections(random, truth, invented=8), tmp_path)
    task, logits, labels, _ = tagged
    pairs = [(detection[name], rows) for name in ("map", "map_small")]
    pairs += [(one, one.statistics(logits, labels)) for one in task.define_metrics().values() if one.weighted]
    times = random.poisson(1, (60, 3))
    for metric, statistics in pairs:
        expected = [metric.value(statistics.repeat(own, axis=0)) for own in times.T]
        assert metric.weighted(statistics)(times.astype(float)) == pytest.approx(expected, abs=1e-3)


def test_copies_of_an_image_in_one_group_do_not_narrow_the_bounds(tmp_path):
    random = np.random.default_rng(0)
    truth = random_truth(random, images=30, classes=3)
    (metrics, first), (_, second) = (
        detection_statistics(truth, random_detections(random, truth), tmp_path) for _ in "ab"
    )
    once = BootstrapInterval(metrics["map"], first, second, np.arange(30)).bounds(0.05)
    copies = BootstrapInterval(metrics["map"], first.repeat(5, 0), second.repeat(5, 0), np.arange(30).repeat(5))
    assert copies.bounds(0.05) == pytest.approx(once, abs=0.003)
    assert resampled(metrics["map"], [first], np.arange(30)).std() > 0.01


def test_each_wrong_detection_is_one_kind_of_error():
    corners = np.array([[0, 0, 0.2, 0.2], [0.3, 0, 0.5, 0.2], [0.6, 0, 0.8, 0.2], [0, 0.4, 0.2, 0.6], [0.5, 0.5, 1, 1]])
    crowd = np.arange(5) == 4
    truth = Boxes(corners, np.zeros(5, int), np.ones(5), crowd, crowd & False, 1).as_target()
    outputs = [
        [0, 0, 0.2, 0.2, 0.9, 0],  # Right.
        [0, 0, 0.2, 0.21, 0.8, 0],  # The same object again.
        [0.3, 0, 0.5, 0.2, 0.8, 1],  # Another class.
        [0.7, 0, 0.9, 0.2, 0.7, 0],  # Half beside its object.
        [0.6, 0.6, 0.7, 0.7, 0.7, 0],  # In the crowd.
        [0, 0.4, 0.2, 0.6, 0.4, 0],  # Below the threshold.
    ]
    task, arguments = Detection().for_model([*"ab"]), (np.float32([outputs]), as_targets([truth]))
    assert {kind: count[0] for kind, count in task.count_errors(*arguments).items()} == dict.fromkeys(
        ("missed", "invented", "wrong_class", "misplaced"), 1
    )
    assert task.correctness(*arguments) == [2 * 1 / (4 + 4)]


def test_only_the_pooled_f1_sees_a_class_that_the_labels_lack():
    none = np.zeros(1, dtype=bool)
    truth = Boxes(np.array([[0, 0, 0.2, 0.2]]), np.zeros(1, int), np.ones(1), none, none, 1).as_target()
    outputs = np.float32([[[0, 0, 0.2, 0.2, 0.9, 0], [0.5, 0.5, 1, 1, 0.9, 1]]])
    found = values(Detection().for_model([*"ab"]), outputs, as_targets([truth]))
    assert (found["f1"], found["micro_f1"]) == (1, pytest.approx(2 / 3))


def test_each_wrong_region_is_one_kind_of_error():
    truth = np.repeat([0, 0, 0, 0, 0, 0, 1, 2, 3, 3, 3], 10).reshape(11, 10).astype(np.uint8)
    chosen = np.repeat([0, 0, 0, 0, 0, 5, 0, 4, 3, 0, 0], 10).reshape(1, 11, 10)
    task = Segmentation().for_model([*"abcdef"])
    counts = task.count_errors(np.eye(6, dtype=np.float32)[chosen], as_targets([from_array(truth)]))
    assert {kind: count[0] for kind, count in counts.items()} == dict.fromkeys(counts, 1)


@pytest.mark.parametrize("positive", [None, "2"])
def test_a_weighted_resample_of_a_classifier_equals_one_that_repeats_the_cases(positive):
    random = np.random.default_rng(0)
    labels = random.choice(3, 40, p=[0.5, 0.4, 0.1])
    logits = random.integers(3, size=(40, 3)) + np.eye(3)[labels]  # Many of them tie.
    times = random.multinomial(40, np.full(40, 1 / 40), size=30).T
    times[labels == 2, 0], times[labels != 2, 1] = 0, 0
    metrics = Classification(positive=positive).for_model(["0", "1", "2"]).define_metrics()
    for metric in (metrics[name] for name in ("precision", "f1", "auroc", "average_precision")):
        statistics = metric.statistics(logits, labels)
        expected = [metric.reduce(np.repeat(statistics, own, axis=0)) for own in times.T]
        assert metric.weighted(statistics)(times.astype(float)) == pytest.approx(expected, nan_ok=True)
