"""The time and the memory of `dntest.compare`: beside scikit-learn, on a million cases, and as its input grows."""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import typer
from scipy.special import softmax
from sklearn.metrics import classification_report, log_loss

from dntest import compare
from dntest.tasks import TASKS

WITH_CLASS_LIMITS = ("accuracy", "precision", "recall", "f1", "average_precision", "map", "map50", "miou")


def classification(cases, classes):
    """Two models that are about 80% right, and share most of their errors."""
    rng, labels = np.random.default_rng(0), np.arange(cases) % classes
    scores = np.empty((2, cases, classes), np.float32)
    for rows in np.array_split(np.arange(cases), 100):
        logits = rng.standard_normal((3, len(rows), classes), dtype=np.float32)
        logits[0, np.arange(len(rows)), labels[rows]] += 1.7 * np.log10(classes) - 0.7
        scores[:, rows] = softmax(3 * (logits[0] + 0.4 * logits[1:]), axis=2)
    return *scores, labels


def multilabel(cases, classes):
    rng = np.random.default_rng(0)
    labels = rng.random((cases, classes)) < 3 / classes
    return *(8 * labels - 4 + 1.5 * rng.standard_normal((2, cases, classes), dtype=np.float32)), labels.astype(int)


def detection(cases, classes):
    """Each image has 7 objects. Each model gives 20 boxes, which miss them by a few pixels."""
    rng = np.random.default_rng(0)
    corners, labels = rng.uniform(0, 400, (cases, 20, 2)), rng.integers(classes, size=(cases, 20))
    boxes = np.concatenate([corners, corners + rng.uniform(20, 150, corners.shape)], axis=2)

    def model():
        scores = np.clip(rng.normal(np.where(np.arange(20) < 7, 0.8, 0.2), 0.15, labels.shape), 0.01, 1)
        found = zip(boxes + rng.uniform(0, 6, boxes.shape), labels, scores, strict=True)
        return [dict(zip(("boxes", "labels", "scores"), one, strict=True)) for one in found]

    return model(), model(), [{"boxes": own[:7], "labels": names[:7]} for own, names in zip(boxes, labels, strict=True)]


def segmentation(cases, classes):
    """Masks of 256 x 256 pixels, in 16 blocks. Each model gets a tenth of the blocks wrong."""
    rng = np.random.default_rng(0)
    truth, *others = rng.integers(classes, size=(3, cases, 4, 4), dtype=np.uint8)
    blocks = [*(np.where(rng.random(truth.shape) < 0.1, other, truth) for other in others), truth]
    return [one.repeat(64, axis=1).repeat(64, axis=2) for one in blocks]


USUAL = [
    (classification, 10_000, 10),
    (classification, 10_000, 100),
    (multilabel, 5000, 20),
    (detection, 500, 8),
    (segmentation, 200, 15),
]


def timed(work):
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return {"CPU": time.process_time() - cpu, "wall": time.perf_counter() - wall}


def beside_scikit_learn(cases, classes):
    """`compare` has the default gates, and searches three columns of metadata for slices."""
    tested, baseline, labels = classification(cases, classes)
    rng = np.random.default_rng(1)
    metadata = pd.DataFrame({"camera": rng.choice(list("abcdefgh"), cases), "site": rng.integers(30, size=cases)})
    metadata["hour"] = rng.uniform(0, 24, cases).round(1)

    def scikit_learn():
        warnings.filterwarnings("ignore", "The y_p.* values do not sum to one")
        for scores in (tested, baseline):
            classification_report(labels, scores.argmax(axis=1))
            log_loss(labels, scores)

    ours = timed(lambda: compare(tested, baseline, labels, metadata=metadata))
    ours["peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    theirs = {f"scikit-learn's {key}": value for key, value in timed(scikit_learn).items()}
    return {"cases": cases, "classes": classes, "inputs' MB": 2 * tested.nbytes // 2**20} | ours | theirs


def growth(task, cases, classes):
    """Yield the CPU seconds of a gate on each metric: at the usual size, and with ten times the cases or classes."""
    name = task.__name__
    sizes = {"usual": (cases, classes), "cases": (10 * cases, classes), "classes": (cases, 10 * classes)}
    arguments = {key: (task(*size), [f"c{number}" for number in range(size[1])]) for key, size in sizes.items()}

    def seconds(metric, size):
        gate = {"metric": metric, "max_drop": 0.01} | ({"class_max_drop": 0.2} if metric in WITH_CLASS_LIMITS else {})
        given, names = arguments[size]
        return timed(lambda: compare(*given, task=name, classes=names, gates={"clean": gate}))["CPU"]

    defined = TASKS[name]().for_model(arguments["classes"][1]).define_metrics()
    metrics = ["accuracy"] * (task is classification) + list(defined)
    seconds(metrics[0], "usual")
    for metric in metrics:
        usual, *larger = (seconds(metric, size) for size in sizes)
        yield name, classes, metric, usual, *(np.array(larger) / usual)


def main(only: list[str] = ["size", "growth"]):  # noqa: B006
    if "size" in only:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            rows = pool.map(beside_scikit_learn, (50_000, 1_000_000), (1000, 100))
            print(pd.DataFrame(rows).round(1).to_string(index=False), flush=True)
    for usual in USUAL if "growth" in only else ():
        columns = ["task", "classes", "metric", "CPU seconds", "10 x cases", "10 x classes"]
        print(pd.DataFrame(growth(*usual), columns=columns).round(1).to_string(index=False), flush=True)


if __name__ == "__main__":
    typer.run(main)
