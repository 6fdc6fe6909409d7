"""Whether the bounds on mAP, mIoU and average precision keep their risk, and how long those on mAP take.

Two simulated models are scored on a large population, which gives the true drop. Test sets are then drawn from it, and
a bound errs if the true drop lies beyond it. Usage: python -m benchmarks.verdicts.task_bounds [TRIALS]
"""

import copy
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from dntest.data.formats.coco import list_coco
from dntest.data.formats.references import ELSEWHERE
from dntest.data.frames import Placement
from dntest.evaluation.intervals import BootstrapInterval, resampled
from dntest.models.detections import pack_detections
from dntest.tasks import Detection, Multilabel, Segmentation
from dntest.tasks.annotations import as_targets

ALPHA = 0.05
POPULATION, CLIP = 5000, 5
"""The number of images, and of frames in a group. A model's skill varies from group to group."""


def frequencies(classes):
    return (weights := 1 / np.arange(1, classes + 1)) / weights.sum()


def random_truth(random, images, classes, crowd=0.01):
    """Return the content of a COCO file, with about seven objects in an image, of classes from common to rare."""
    boxes = []
    for image in range(images):
        for label in random.choice(classes, random.geometric(1 / 8) - 1, p=frequencies(classes)).tolist():
            size = (np.exp(random.uniform(2.3, 5.5)) * random.uniform(0.7, 1.3, 2)).round()
            box = [*(random.random(2) * ([640, 480] - size)).round().tolist(), *size.tolist()]
            found = {"image_id": image, "category_id": 3 * label + 1, "bbox": box, "area": 0.7 * size.prod()}
            boxes.append(found | {"id": len(boxes) + 1, "iscrowd": int(random.random() < crowd)})
    return {
        "images": [{"id": image, "file_name": f"{image}.jpg", "height": 480, "width": 640} for image in range(images)],
        "categories": [{"id": 3 * label + 1, "name": f"class {label}"} for label in range(classes)],
        "annotations": boxes,
    }


def random_detections(random, truth, invented=5, skills=None):
    """Return COCO's list of results: most objects, some twice or under another class, and some boxes on nothing."""
    ids, found = [one["id"] for one in truth["categories"]], []
    for one in truth["annotations"]:
        skill = 0.7 if skills is None else skills[one["image_id"]]
        for _ in range(random.binomial(2, skill)):
            box = np.array(one["bbox"]) + random.normal(0, 0.15 * (1.1 - skill), 4) * np.tile(one["bbox"][2:], 2)
            label = one["category_id"] if random.random() < 0.9 else ids[random.integers(len(ids))]
            found.append((one["image_id"], label, [*box[:2], *box[2:].clip(1)], random.beta(5 * skill, 2)))
    for image in truth["images"]:
        boxes = np.hstack([random.uniform(0, 300, (invented, 2)), np.exp(random.uniform(2, 5, (invented, 2)))])
        labels, scores = random.choice(ids, invented, p=frequencies(len(ids))).tolist(), random.beta(1, 6, invented)
        found += zip([image["id"]] * invented, labels, boxes.tolist(), scores, strict=True)
    return [
        {"image_id": image, "category_id": label, "bbox": list(map(float, box)), "score": float(np.float32(score))}
        for image, label, box, score in found
    ]


def detection_statistics(truth, found, folder):
    """Return the task's metrics, and the statistics of `map`, by way of dntest's own reader of COCO files."""
    (path := Path(folder, "truth.json")).write_text(json.dumps(truth))
    listed = list_coco(path, ELSEWHERE)
    stored, classes = listed.read_boxes()
    task, places = Detection().for_model([*classes.values()]), {one: place for place, one in enumerate(classes)}
    sizes = np.array([one["size"] for one in stored])
    frames = np.hstack([0 * sizes, sizes[:, ::-1]])
    labels = task.target_format.place(as_targets(stored), Placement(listed.files, sizes, frames, (1, 1)))
    images = {one: {"boxes": [], "scores": [], "labels": []} for one in sorted(one["id"] for one in truth["images"])}
    for one in found:
        image, (left, top, width, height) = images[one["image_id"]], one["bbox"]
        image["boxes"].append([left, top, left + width, top + height])
        image["scores"].append(one["score"])
        image["labels"].append(places[one["category_id"]])
    outputs = pack_detections([*images.values()])
    outputs[..., :4] /= np.tile(sizes[:, ::-1], 2)[:, None]
    return (metrics := task.define_metrics()), metrics["map"].statistics(outputs, labels)


def coco_evaluation(truth, found):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    (given := COCO()).dataset = {"info": {}} | copy.deepcopy(truth)
    given.createIndex()
    evaluation = COCOeval(given, given.loadRes(copy.deepcopy(found)), "bbox")
    started = time.process_time()
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    evaluation.seconds = time.process_time() - started
    return evaluation


def skills(random):
    """Return how well each of two models does on each image. Both find the same groups hard, but not equally so."""
    shared = random.uniform(0.5, 0.85, POPULATION // CLIP)
    return [(shared - loss + random.normal(0, 0.08, len(shared))).clip(0.05, 0.99).repeat(CLIP) for loss in (0.03, 0)]


def detectors(random, folder):
    truth = random_truth(random, POPULATION, classes=8)
    found = [detection_statistics(truth, random_detections(random, truth, 3, own), folder) for own in skills(random)]
    return found[0][0]["map"], [rows for _, rows in found]


def segmenters(random, folder):
    """A class covers part of some of the images. Its pixels that are not found go to another class of the image."""
    present = (random.random((POPULATION // CLIP, 8)) < 2.5 * frequencies(8)).repeat(CLIP, axis=0)
    labelled = (present * random.lognormal(7, 1, present.shape)).round()

    def counts(skill):
        hits = (labelled * random.beta(6 * skill[:, None], 6 * (1 - skill[:, None]), labelled.shape)).round()
        return np.hstack([hits, hits + np.roll(labelled - hits, 1, axis=1), labelled])

    return Segmentation().define_metrics()["miou"], [*map(counts, skills(random))]


def taggers(random, folder):
    marks, shared = random.random((POPULATION, 8)) < 1.5 * frequencies(8), random.normal(0, 0.8, (POPULATION, 8))
    logits = (3 * skill[:, None] * marks + shared + random.normal(0, 0.6, marks.shape) for skill in skills(random))
    return Multilabel().define_metrics()["average_precision"], [np.hstack([marks, one]) for one in logits]


def risks(metric, tested, baseline, images, grouped, trials, random):
    """Return how often the lower and the upper bound err: dntest's, and a plain percentile bootstrap's over images."""
    true, errs = metric.value(baseline) - metric.value(tested), np.zeros((2, 2))
    for _ in range(trials):
        size = CLIP if grouped else 1
        rows = (size * random.integers(POPULATION // size, size=images // size)[:, None] + np.arange(size)).ravel()
        interval = BootstrapInterval(metric, tested[rows], baseline[rows], np.arange(images) // size)
        plain = np.subtract(*resampled(metric, (baseline[rows], tested[rows]), np.arange(images)))
        for own, (low, high) in zip(
            errs, (interval.bounds(ALPHA), np.quantile(plain, [ALPHA, 1 - ALPHA])), strict=True
        ):
            own += low > true, high < true
    return errs / trials


def speed(folder):
    random = np.random.default_rng(0)
    truth = random_truth(random, 5000, classes=80)
    found = [random_detections(random, truth, invented=90) for _ in range(2)]
    started = time.process_time()
    (metrics, tested), (_, baseline) = (detection_statistics(truth, one, folder) for one in found)
    matched = time.process_time()
    BootstrapInterval(metrics["map"], tested, baseline, np.arange(5000)).bounds(ALPHA)
    seconds = time.process_time() - matched
    with redirect_stdout(sys.stderr):
        evaluation = coco_evaluation(truth, found[0])
    print(
        f"5,000 images with {len(found[0]):,} detections. Reading and matching both models: {matched - started:.1f} s."
    )
    print(f"1,000 paired resamples: {seconds:.1f} s. One evaluation by pycocotools: {evaluation.seconds:.1f} s.")
    print(f"Its mAP differs by {abs(evaluation.stats[0] - metrics['map'].value(tested)):.1e}.", flush=True)


def main(trials=200):
    with tempfile.TemporaryDirectory() as folder:
        speed(folder)
        print(
            "| Metric | Test set | Lower bound errs | Upper bound errs | A plain bootstrap's |\n|---|---|--:|--:|--:|"
        )
        for name, simulate in (("map", detectors), ("miou", segmenters), ("average_precision", taggers)):
            metric, statistics = simulate(random := np.random.default_rng(1), folder)
            for images, grouped in ((30, False), (200, False), (100, True)):
                ours, plain = risks(metric, *statistics, images, grouped, int(trials), random)
                test_set = f"{images} images" + f" in {images // CLIP} groups" * grouped
                print(
                    f"| `{name}` | {test_set} | {ours[0]:.1%} | {ours[1]:.1%} | {plain[0]:.1%}, {plain[1]:.1%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
