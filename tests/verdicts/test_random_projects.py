"""Random small projects of each task. dntest reports the drop that NumPy finds, or names what it left out and stops.

`PROJECTS=100` tries that many of each task.
"""

import filecmp
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import SPEC
from tests.verdicts import projects
from tests.verdicts.projects import FIRST_RUN, MARKED, MODEL, SIDE, THIRDS, images, put, said, write_model

COUNT, LIMIT = 90, 0.1
NAMES = ["ant", "bee", "cat", "dog", "eel"]
ODDITIES = ("added", "removed", "filter", "groups", "nan", "readable suffix", "unknown suffix", "crowded", "shrunk")


class Project:
    """Labels and both models' answers. Classes are places in `NAMES`, and each model has some of them."""

    task: object
    metric: str

    def __init__(self, random, oddities):
        self.random, self.oddities = random, oddities
        first, second = random.choice(len(NAMES), 2, replace=False)
        self.classes = {
            "new": [one for one in range(len(NAMES)) if not ("removed" in oddities and one == first)],
            "old": [one for one in range(len(NAMES)) if not ("added" in oddities and one == second)],
        }
        self.shared = [one for one in self.classes["new"] if one in self.classes["old"]]
        self.error_rate = {"old": 0.1, "new": random.choice([0.1, 0.15, 0.4])}
        self.groups = np.arange(COUNT) // 2
        self.suffixes = {1: ".ppm"} if "readable suffix" in oddities else {}

    def names(self, model):
        return [NAMES[one] for one in self.classes[model]]

    def errs(self, model, shape):
        """Where a model is wrong. The new one is wrong wherever the old one is, so no gain offsets a hidden loss."""
        return np.random.default_rng(int(np.prod(shape))).random(shape) < self.error_rate[model]

    def write_images(self, files, rows):
        for row in rows:
            put(Path(files[row]).with_suffix(self.suffixes.get(row, ".png")), images([row])[0])

    def with_nan(self, outputs):
        outputs = outputs.astype(float)
        outputs[7] *= np.nan if "nan" in self.oddities else 1
        return outputs


class Classifier(Project):
    task, metric = "classification", "accuracy"

    def write(self, rows):
        self.labels = np.resize(self.classes["new"], COUNT)
        self.write_images(
            [f"data/{NAMES[label]}/g{self.groups[row]}_{row}" for row, label in enumerate(self.labels)], rows
        )
        self.right = {}
        for model, own in self.classes.items():
            views = []
            for shape in ((COUNT,), (COUNT, 2)):
                scores = self.random.random((COUNT, len(NAMES)))
                scores[np.arange(COUNT), self.labels] = np.where(
                    self.errs(model, shape).reshape(COUNT, -1).any(1), -1, 2
                )
                offered = self.shared if model == "old" else own
                self.right[model, len(shape)] = np.array(offered)[scores[:, offered].argmax(axis=1)] == self.labels
                views.append(scores[:, own])
            write_model(f"{model}.json", self.with_nan(views[0]) if model == "new" else views[0], views[1])
        self.right["new", 1][7] &= "nan" not in self.oddities
        return {"test": "data"}

    def value(self, model):
        return self.right[model, 1][np.isin(self.labels, self.shared)].mean()

    def robustness_drop(self):
        """A source whose case was dropped is still judged if either model gets the source itself wrong."""
        kept = np.arange(COUNT) % 3 != 0
        robust = {model: self.right[model, 1] & (self.right[model, 2] | ~kept) for model in self.classes}
        counted = np.isin(self.labels, self.shared) & (kept | ~robust["old"] | ~robust["new"])
        return robust["old"][counted].mean() - robust["new"][counted].mean()


class Regression(Project):
    task, metric = {"method": "regression", "tolerance": 0.5}, "mae"

    def names(self, model):
        return None

    def write(self, rows):
        self.labels, self.misses = np.arange(COUNT), {model: 1.0 * self.errs(model, COUNT) for model in self.classes}
        self.write_images(files := [f"data/g{self.groups[row]}_{row}" for row in range(COUNT)], rows)
        put("test.csv", "file,label\n" + "".join(f"{files[row]},{row}\n" for row in rows))
        for model, misses in self.misses.items():
            outputs = (self.labels + misses)[:, None]
            write_model(f"{model}.json", self.with_nan(outputs) if model == "new" else outputs)
        return {"test": "test.csv"}

    def value(self, model):
        return -self.misses[model].mean()


class Multilabel(Project):
    task, metric = "multilabel", "recall"

    def write(self, rows):
        self.marks = (self.random.random((COUNT, len(NAMES))) < 0.4) & np.isin(range(len(NAMES)), self.classes["new"])
        self.found = {model: self.marks & ~self.errs(model, self.marks.shape) for model in self.classes}
        self.write_images(files := [f"data/g{self.groups[row]}_{row}" for row in range(COUNT)], rows)
        cells = ["|".join(np.array(NAMES)[marks]) for marks in self.marks]
        put("test.csv", "file,labels\n" + "".join(f"{files[row]},{cells[row]}\n" for row in rows))
        for model, own in self.classes.items():
            outputs = np.where(self.found[model], 3, -3)[:, own]
            write_model(f"{model}.json", self.with_nan(outputs) if model == "new" else outputs)
        return {"test": "test.csv"}

    def value(self, model):
        return (self.found[model].sum(axis=0)[self.shared] / self.marks.sum(axis=0)[self.shared]).mean()


class Detector(Project):
    task, metric = "detection", "recall"

    def write(self, rows):
        sizes = self.random.integers(1, 5, COUNT)
        sizes[3] = 500 if "crowded" in self.oddities else sizes[3]
        self.objects = self.random.choice(self.classes["new"], sizes.sum())
        self.found = {
            model: ~self.errs(model, len(self.objects)) & np.isin(self.objects, own)
            for model, own in self.classes.items()
        }
        by_image = np.split(np.arange(len(self.objects)), np.cumsum(sizes)[:-1])
        put("data/data.yaml", f"val: images/val\nnames: {self.names('new')}\n")
        self.write_images([f"data/images/val/g{self.groups[row]}_{row}" for row in range(COUNT)], rows)
        for row in rows:
            text = projects.yolo_text(np.searchsorted(self.classes["new"], self.objects[by_image[row]]))
            put(f"data/labels/val/g{self.groups[row]}_{row}.txt", text)
        for model, own in self.classes.items():
            outputs = [
                projects.detections(np.searchsorted(own, self.objects[one]), self.found[model][one]) for one in by_image
            ]
            if model == "new" and "nan" in self.oddities:
                outputs[7] = {"boxes": [[0, 0, 1, 1]], "scores": [np.nan], "labels": [0]}
            write_model(f"{model}.json", outputs)
        return {"test": "data/data.yaml"}

    def value(self, model):
        return np.mean([self.found[model][self.objects == one].mean() for one in self.shared])


class Segmenter(Project):
    task, metric = "segmentation", "miou"

    def write(self, rows):
        self.masks = self.random.choice(self.classes["new"], (COUNT, SIDE, SIDE))
        self.write_images([f"data/images/g{self.groups[row]}_{row}" for row in range(COUNT)], rows)
        for row in rows:
            mask = np.searchsorted(self.classes["new"], self.masks[row]).astype(np.uint8)
            put(f"data/masks/g{self.groups[row]}_{row}.png", mask)
        self.found = {}
        for model, own in self.classes.items():
            is_wrong = self.errs(model, self.masks.shape) | ~np.isin(self.masks, own)
            self.found[model] = np.where(is_wrong, self.random.choice(self.shared, self.masks.shape), self.masks)
            outputs = 4 * (self.found[model][..., None] == own)
            write_model(f"{model}.json", self.with_nan(outputs) if model == "new" else outputs)
        return {"test": "data"}

    def value(self, model):
        counted = np.isin(self.masks, self.shared)
        truth, found = self.masks[counted], self.found[model][counted]
        return np.mean(
            [((truth == one) & (found == one)).sum() / ((truth == one) | (found == one)).sum() for one in self.shared]
        )


def must_be_named(project):
    """Yield the words that the output must hold, for each thing that keeps dntest from the true drop."""
    oddities = project.oddities
    yield from ["NaN"] * ("nan" in oddities)
    yield from ["no image's suffix"] * (
        "unknown suffix" in oddities and not isinstance(project, Regression | Multilabel)
    )
    yield from ["max_detections"] * ("crowded" in oddities and isinstance(project, Detector))
    yield from ["are gone"] * ("shrunk" in oddities and not filecmp.cmp("old.json", "new.json", shallow=False))


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROJECTS", 4))))
@pytest.mark.parametrize("kind", [Classifier, Regression, Multilabel, Detector, Segmenter])
def test_the_true_drop_is_reported_or_what_hides_it_is_named(sandbox, kind, seed):
    random = np.random.default_rng([seed, len(kind.__name__), ord(kind.__name__[0])])
    # The seeds take the oddities in turn, so that a few cover them all, and add others at random.
    oddities = {ODDITIES[(2 * seed + step) % len(ODDITIES)] for step in range(2)}
    oddities |= {name for name in ODDITIES if random.random() < 0.15}
    oddities -= {"added", "removed"} if "shrunk" in oddities or kind is Regression else set()
    project = kind(random, oddities)
    state, data = random.bit_generator.state, project.write(range(COUNT))
    data |= {"file_pattern": "(?P<site>g[0-9]+)_", "group_by": "site"} if "groups" in oddities else {}
    gates = {"clean": {"metric": kind.metric, "max_drop": LIMIT}}
    expected = {"clean": project.value("old") - project.value("new")}
    model = MODEL | ({"classes": project.names("new")} if project.names("new") else {})
    sections = {"task": kind.task, "model": model, "data": data, "gates": gates}
    sections["baseline"] = {"path": "old.json"} | ({"classes": project.names("old")} if project.names("old") else {})
    if "filter" in oddities and kind is Classifier:
        np.savez("held_out.npz", x=images(np.arange(1000, 1020)))
        sections |= {"data": data | {"train": "held_out.npz"}, "generators": MARKED, "filters": THIRDS}
        gates["marked"], expected["marked"] = (
            {"suite": "marked", "metric": "robustness", "max_drop": LIMIT},
            project.robustness_drop(),
        )
    if "shrunk" in oddities:
        sandbox.run((0, 1), **sections | {"model": model | {"path": "old.json"}, "baseline": FIRST_RUN})
        assert sandbox.dntest("promote", SPEC, "--force").code == 0
        shutil.rmtree("data")
        random.bit_generator.state, sections["baseline"] = state, FIRST_RUN
        project.write(range(COUNT - 20))
    if "unknown suffix" in oddities:
        put(min(Path("data").rglob("g0_0.png")).with_name("stray.heic"), "a photograph")

    done = sandbox.run((0, 1, 2), **sections)
    assert "Report: " in done.text, done.text
    for name in set(project.names("new") or ()) ^ set(project.names("old") or ()):
        assert name in str([sandbox.verdict["notes"], sandbox.verdict["checks"]]), f"the class {name} is not named"
    if obstacles := list(must_be_named(project)):
        assert done.code != 0 and not (sandbox.results / "passed.json").exists(), f"a pass despite {obstacles}"
        assert all(word in said(done) + str(sandbox.verdict["checks"]) for word in obstacles), done.text
    else:
        assert {name: gate["drop"] for name, gate in sandbox.verdict["gates"].items()} == pytest.approx(
            expected, abs=1e-6
        )
        assert done.code != 0 or max(expected.values()) <= LIMIT
