"""Helpers that read a data set as a run does, and return its labels as plain values."""

import numpy as np

from dntest.comparison.classes import ModelClasses, describe_data
from dntest.data.check_config import BuiltInChecks
from dntest.data.checks import check_splits, input_table
from dntest.data.config import Dataset, ReadOptions
from dntest.data.images import ImageModality
from dntest.data.scan import scan_dataset
from dntest.data.suite_files import open_dataset, suite_table
from dntest.data.texts import TextModality
from dntest.tasks import Classification, Detection, Multilabel, Segmentation
from dntest.tasks.segmentation.masks import whole_mask
from dntest.workflows.init.recognise import likely_tasks

HEIGHT, WIDTH = 10, 20


def picture(number):
    return np.random.default_rng(number).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)


def scan(task, path, kind="images", role="test", **keys):
    return scan_dataset(Dataset(path=path, **keys), role, ReadOptions(kind=kind), task)


def guessed(path, **keys):
    """Return the format that is guessed, and the task that `init` tries first."""
    return Dataset(path=path, **keys).format_as(), likely_tasks(Dataset(path=path, **keys))[0]


def objections(task, path, **keys):
    scans = {"test": scan(task, path, **keys)}
    checks = check_splits(scans, input_table(scans), BuiltInChecks())
    return {name: (one.verdict, one.files) for name, one in checks.items() if one.verdict != "pass" and one.files}


def opened(task, path, classes=None, count=None, reduces=False, kind="images", **keys):
    found = scan(task, path, kind, **keys)
    form = TextModality() if kind == "texts" else ImageModality(shape=(HEIGHT, WIDTH, 3))
    scanned, model = (found.origin, suite_table(found)), ModelClasses(classes, (), count, reduces)
    info = describe_data(form, task, [scanned], model)
    return info.class_names, open_dataset(*scanned, info, task.for_model(info.class_names))


def labels(path, **keys):
    classes, suite = opened(Classification(), path, **keys)
    return [None if label < 0 else classes[label] for label in suite.labels]


def label_sets(path, **keys):
    classes, suite = opened(Multilabel(), path, **keys)
    return [None if own is None else sorted(classes[label] for label in own) for own in suite.labels]


def boxes(path, **keys):
    """Return each image's [class, left, top, right, bottom] rows."""
    classes, suite = opened(Detection(), path, **keys)

    def rows(target):
        corners = (np.reshape(target["corners"], (-1, 4)) * [WIDTH, HEIGHT, WIDTH, HEIGHT]).round(2).tolist()
        return [[classes[label], *box] for label, box in zip(target["labels"], corners, strict=True)]

    return [target and rows(target) for target in suite.labels]


def masks(path, task=None, **keys):
    """Return each image's mask as nested lists of class names, with "" for a pixel that is ignored."""
    classes, suite = opened(task or Segmentation(), path, **keys)
    names = np.array([*classes, *[""] * (256 - len(classes))])
    return [target and names[whole_mask(target)].tolist() for target in suite.labels]


def painted(*regions, rest="background"):
    """Return the mask that these (class, left, top, right, bottom) rectangles make."""
    mask = np.full((HEIGHT, WIDTH), rest, dtype=object)
    for name, left, top, right, bottom in regions:
        mask[top:bottom, left:right] = name
    return mask.tolist()
