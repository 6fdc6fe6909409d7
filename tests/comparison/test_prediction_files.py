"""Models, arrays and files of predictions give one result, in Python, in a spec and on the command line."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dntest
from tests.support import SPEC
from tests.verdicts import lookup
from tests.verdicts.projects import SIDE, grid_boxes, images, put, said, write_manifest, write_model, write_yolo

COUNT = 120
ROWS, NAMES = np.arange(COUNT), ["ant", "bee", "cat"]
LABELS = ROWS % 3
FILES = [f"images/{row}.png" for row in ROWS]


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=(COUNT, *shape)).astype(np.float32)


def scores(seed):
    return noise(seed, 3) + (3 - 1.5 * seed) * np.eye(3, dtype=np.float32)[LABELS]


class Classification:
    task, metric, test, labels, classes = "classification", "accuracy", "test.csv", LABELS, NAMES
    outputs = staticmethod(scores)

    def write_data(self):
        write_manifest("test.csv", np.array(NAMES)[LABELS])

    def write_predictions(self, stem, outputs):
        pd.DataFrame(outputs, columns=NAMES).assign(file=FILES)[::-1].to_parquet(f"{stem}.parquet")
        return f"{stem}.parquet"


class Regression:
    task, metric, test, labels, classes = {"method": "regression", "tolerance": 1}, "mae", "test.csv", ROWS / 8, None

    def outputs(self, seed):
        return (self.labels[:, None] + (1 + seed) * noise(seed, 1) / 2).astype(np.float32)

    def write_data(self):
        write_manifest("test.csv", self.labels)

    def write_predictions(self, stem, outputs):
        pd.DataFrame({"id": ROWS, "prediction": outputs[:, 0]})[::-1].to_csv(f"{stem}.csv", index=False)
        return f"{stem}.csv"


class Multilabel:
    task, metric, test, classes = "multilabel", "average_precision", "test.csv", NAMES
    labels = (noise(9, 3) > 0).astype(int)

    def outputs(self, seed):
        return noise(seed, 3) + (2 - seed) * (2 * self.labels - 1).astype(np.float32)

    def write_data(self):
        write_manifest("test.csv", [json.dumps(np.array(NAMES)[row > 0].tolist()) for row in self.labels])

    def write_predictions(self, stem, outputs):
        lines = (json.dumps({"file": file, "logits": row}) for file, row in zip(FILES, outputs.tolist(), strict=True))
        put(f"{stem}.jsonl", "\n".join(lines))
        return f"{stem}.jsonl"


class Yolo:
    task, metric, test, classes = "detection", "map", "yolo/data.yaml", NAMES
    objects = tuple([(row + place) % 3 for place in range(1 + row % 4)] for row in ROWS.tolist())
    labels = tuple({"boxes": SIDE * grid_boxes(len(own)), "labels": own} for own in objects)

    def outputs(self, seed):
        sure = (0.8 - seed / 3 + noise(seed, 4) / 4).clip(0, 1).round(3).astype(float)
        kept = ((label, own[: len(label["labels"])]) for label, own in zip(self.labels, sure, strict=True))
        return [
            {"boxes": label["boxes"][own > 0.3].tolist(), "scores": own[own > 0.3].tolist()}
            | {"labels": np.array(label["labels"])[own > 0.3].tolist()}
            for label, own in kept
        ]

    def write_data(self):
        write_yolo(self.objects, NAMES)

    def write_predictions(self, stem, outputs):
        for row, found in ((row, found) for row, found in enumerate(outputs) if found["boxes"]):
            boxes = np.array(found["boxes"]) / SIDE
            lines = np.column_stack([found["labels"], (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
            put(f"{stem}/{row}.txt", "\n".join(" ".join(map(str, line)) for line in np.c_[lines, found["scores"]]))
        return stem


class Coco(Yolo):
    test = "coco.json"

    @staticmethod
    def annotations(by_image):
        return [
            {"image_id": 1000 + row, "category_id": 10 * (label + 1), "bbox": [left, top, right - left, bottom - top]}
            | ({"score": found["scores"][place]} if "scores" in found else {})
            for row, found in enumerate(by_image)
            for place, ((left, top, right, bottom), label) in enumerate(
                zip(found["boxes"], found["labels"], strict=True)
            )
        ]

    def write_data(self):
        write_manifest("unused.csv", LABELS)
        listed = [
            {"id": 1000 + row, "file_name": file, "width": SIDE, "height": SIDE} for row, file in enumerate(FILES)
        ]
        categories = [{"id": 10 * (index + 1), "name": name} for index, name in enumerate(NAMES)]
        put("coco.json", {"images": listed, "categories": categories, "annotations": self.annotations(self.labels)})

    def write_predictions(self, stem, outputs):
        put(f"{stem}-results.json", self.annotations(outputs))
        return f"{stem}-results.json"


class Segmentation:
    task, metric, test, classes = "segmentation", "miou", "masked", None
    labels = noise(9, SIDE, SIDE, 3).argmax(axis=3).astype(np.uint8)

    def outputs(self, seed):
        return noise(seed, SIDE, SIDE, 3) + (3 - seed) * np.eye(3, dtype=np.float32)[self.labels]

    def write_data(self):
        for row, image in enumerate(images(ROWS)):
            put(f"masked/images/{row:03}.png", image)
            put(f"masked/masks/{row:03}.png", self.labels[row])

    def write_predictions(self, stem, outputs):
        for row, mask in enumerate(outputs.argmax(axis=3).astype(np.uint8)):
            put(f"{stem}/{row:03}.png", mask)
        return stem


def figures(result):
    gate = result.gates["clean"]
    numbers = {"value": gate.value, "baseline": gate.baseline, "drop": gate.drop, "pairs": gate.pairs}
    return numbers | result.metrics["suites"]["test"] | result.metrics["changes"]["test"]


@pytest.mark.parametrize("kind", [Classification, Regression, Multilabel, Yolo, Coco, Segmentation])
def test_models_arrays_and_files_give_the_same_result(kind, sandbox):
    kind = kind()
    kind.write_data()
    new, old, gates = kind.outputs(1), kind.outputs(0), {"clean": {"metric": kind.metric, "max_drop": 0.01}}
    write_model("new.json", new)
    write_model("old.json", old)
    files = [kind.write_predictions(stem, outputs) for stem, outputs in (("new", new), ("old", old))]

    def from_spec(model, baseline):
        sandbox.spec(task=kind.task, model=model, baseline=baseline, data={"test": kind.test}, gates=gates)
        return dntest.run(SPEC)

    options = {"labels": kind.labels, "task": kind.task, "classes": kind.classes, "gates": gates}
    loaded = {"path": "new.json", "load": "lookup:load", "pixels": "0-1"}
    expected = from_spec(loaded, {"path": "old.json"})
    results = [
        from_spec({"predictions": files[0]}, {"predictions": files[1]}),
        from_spec(loaded, {"predictions": files[1]}),
        from_spec({"predictions": files[0]}, loaded | {"path": "old.json"}),
        dntest.compare(new, old, **options),
        dntest.compare(*map(lookup.load, ("new.json", "old.json")), inputs=images(ROWS)[..., None] / 255, **options),
    ]
    assert expected.verdict == "fail" and expected.gates["clean"].drop > 0.05
    for result in results:
        assert result.verdict == "fail" and figures(result) == pytest.approx(figures(expected), abs=1e-5)
        assert not [name for name, check in result.record.checks.items() if check.verdict == "fail"]
    results[3].save("saved")
    assert dntest.compare(old, new, labels=kind.labels, task=kind.task).verdict == "pass"

    task = ["--set", "task.method=regression", "--set", "task.tolerance=1"] if kind.metric == "mae" else []
    done = sandbox.dntest("compare", *files, "--test", kind.test, *task)
    assert done.code == 1, done.text
    assert figures(dntest.Result.load("comparison")) == pytest.approx(figures(expected), abs=1e-5)


def test_boxes_are_compared_without_their_images(sandbox):
    (kind := Coco()).write_data()
    files = [kind.write_predictions(stem, kind.outputs(seed)) for stem, seed in (("new", 1), ("old", 0))]
    shutil.rmtree("images")
    assert sandbox.dntest("compare", *files, "--test", "coco.json").code == 1
    expected = dntest.compare(kind.outputs(1), kind.outputs(0), kind.labels)
    assert figures(dntest.Result.load("comparison")) == pytest.approx(figures(expected), abs=1e-5)


IDS = [f"r{row}" for row in ROWS]
TABLE = pd.DataFrame(scores(1), columns=NAMES).assign(id=IDS)
ANSWERS = np.array(NAMES)[scores(1).argmax(axis=1)]
WRITERS = {
    "new.npy": lambda path: np.save(path, scores(1)),
    "classes.npy": lambda path: np.save(path, ANSWERS),
    "shuffled.csv": lambda path: TABLE.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(path),
    "german.csv": lambda path: put(path, "Vorhersagen\n\n" + TABLE.to_csv(sep=";", decimal=",", index=False)),
    "prefixed.tsv": lambda path: TABLE.set_index("id").add_prefix("prob_").assign(age=ROWS).to_csv(path, sep="\t"),
    "numbered.csv": lambda path: pd.DataFrame(scores(1)).iloc[:, ::-1].to_csv(path, index=False),
    "only names.csv": lambda path: TABLE[NAMES].to_csv(path, index=False),
    "bare.csv": lambda path: np.savetxt(path, scores(1), delimiter=","),
    "with truth.csv": lambda path: TABLE.assign(label=np.array(NAMES)[LABELS]).to_csv(path, index=False),
    "kaggle.csv": lambda path: pd.DataFrame({"Id": IDS, "Label": ANSWERS}).to_csv(path, index=False),
    "served.csv": lambda path: TABLE.assign(ant=9, prediction=ANSWERS).to_csv(path, index=False),
    "lists.parquet": lambda path: pd.DataFrame({"scores": list(scores(1))}, pd.Index(IDS, name="id")).to_parquet(path),
    "maps.jsonl": lambda path: (
        TABLE[["id"]].assign(scores=TABLE[NAMES].to_dict("records")).to_json(path, orient="records", lines=True)
    ),
}
BARE = {"model": {"predictions": "new.csv"}, "baseline": {"predictions": "old.npy"}, "data": {"test": "labels.csv"}}


@pytest.fixture
def tabular(sandbox):
    """Labels and metadata with no inputs."""
    table = pd.DataFrame({"id": IDS, "label": np.array(NAMES)[LABELS], "site": np.array(["north", "south"])[ROWS % 2]})
    table.to_csv("labels.csv", index=False)
    np.save("old.npy", scores(0))
    TABLE.to_csv("new.csv", index=False)
    return sandbox


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_as_people_save_it_gives_the_same_accuracy(name, tabular):
    WRITERS[name](name)
    result = dntest.compare(name, "old.npy", pd.read_csv("labels.csv", index_col="id")["label"])
    assert result.gates["clean"].value == np.mean(scores(1).argmax(axis=1) == LABELS)


def test_predictions_name_the_columns_of_a_list_of_scores(tabular):
    table = pd.DataFrame({"id": IDS, "prediction": ANSWERS, "scores": scores(1)[:, ::-1].tolist()})
    table.to_json("both.jsonl", orient="records", lines=True)
    labels = pd.read_csv("labels.csv", index_col="id")["label"]
    listed, in_columns = (dntest.compare(file, "old.npy", labels).metrics for file in ("both.jsonl", "new.csv"))
    assert listed["suites"]["test"]["log_loss"] == pytest.approx(in_columns["suites"]["test"]["log_loss"])


FAULTS = {
    "no prediction for 1 of 120 test inputs: 'r0'": lambda: TABLE[1:],
    "1 ids stand in it more than once: 'r0'": lambda: pd.concat([TABLE, TABLE[:1]]),
    "1 of its ids are not in the test data: 'other'": lambda: pd.concat([TABLE, TABLE[:1].assign(id="other")]),
    "120 of its ids are not in the test data: '0'": lambda: TABLE.assign(id=ROWS),
    "it has 119 rows, but the test data has 120": lambda: TABLE[NAMES][1:],
    "the column 'bee' holds scores, but also 'oops'": lambda: TABLE.assign(bee=["oops", *TABLE["bee"][1:]]),
    "could be the prediction or the true label": lambda: TABLE[["id"]].assign(label=ANSWERS, score=0.9),
    "no class called 'wasp'": lambda: TABLE[["id"]].assign(prediction=["wasp", *ANSWERS[1:]]),
}


@pytest.mark.parametrize("message", FAULTS, ids=range(len(FAULTS)))
def test_predictions_that_do_not_fit_the_data_give_no_figure(message, tabular):
    FAULTS[message]().to_csv("new.csv", index=False)
    done = tabular.dntest("compare", "new.csv", "old.npy", "--test", "labels.csv")
    assert done.code == 2 and "new.csv" in done.text and message in said(done), done.text
    assert not Path("comparison").exists() and not re.search(r"\d%", done.text)


def test_one_file_given_twice_is_refused(tabular):
    Path("link.npy").symlink_to("old.npy")
    done = tabular.dntest("compare", "link.npy", "old.npy", "--test", "labels.csv")
    assert done.code == 2 and "no comparison could fail" in said(done)
    with pytest.raises(dntest.DntestError, match="no comparison could fail"):
        dntest.compare("old.npy", "./old.npy", LABELS)


@pytest.mark.parametrize("labels", ["y.npy", "y.npz"])
def test_an_array_of_labels_is_enough(labels, tabular):
    np.save("y.npy", LABELS)
    np.savez("y.npz", x=noise(0, 5), y=LABELS)
    np.save("new.npy", scores(0) + noise(5, 3) / 100)
    assert tabular.dntest("compare", "new.npy", "old.npy", "--test", labels, "--out", "out").code == 0


@pytest.mark.parametrize(
    ("section", "entry", "why"),
    [
        ("generators", {"method": "rotation"}, "is a file of predictions"),
        ("explainers", {"method": "occlusion"}, "is a file of predictions"),
        ("prioritizers", {"method": "dissent"}, "is a file of predictions"),
        ("slices", {"method": "properties"}, "needs the inputs"),
    ],
)
def test_what_needs_a_model_or_inputs_is_refused_by_name(section, entry, why, tabular):
    text = " ".join(tabular.refusal(**BARE, **{section: {"mine": entry}}).split())
    assert section in text and why in text


def test_predictions_are_sliced_ranked_promoted_and_watched(tabular):
    more = {"slices": {"columns": {"method": "column"}}, "prioritizers": {"gini": {"method": "deepgini"}}}
    sections = BARE | more | {"gates": {"clean": {"max_drop": 0.1, "slices": ["columns"]}}}
    pd.DataFrame(scores(0), columns=NAMES).assign(id=IDS).to_csv("new.csv", index=False)
    tabular.run(**sections | {"baseline": {"predictions": "baselines/old.csv", "first_run": True}})
    assert tabular.dntest("promote", SPEC).code == 0
    TABLE.assign(ant=TABLE["ant"] + 9 * (ROWS % 2)).to_csv("new.csv", index=False)
    assert "site = south" in said(done := tabular.run(1)) and "baseline-predict-test" not in done.steps
    assert "dntest pin" not in done.text and tabular.cases["id"].tolist() == 2 * IDS
    assert "needs the inputs" in said(tabular.dntest("pin", SPEC, "--newly-broken"))

    for name in ("labels.csv", "new.csv"):
        pd.read_csv(name)[::2].to_csv(name, index=False)
    assert "60 of its ids are not in the test data" in " ".join(tabular.refusal().split())


@pytest.mark.slow
def test_predictions_are_gated_under_dvc(tabular):
    tabular.init_repository()
    put("dvc.yaml", "stages:\n  score:\n    cmd: cp job.csv new.csv\n    deps: [job.csv]\n    outs: [new.csv]\n")
    Path("new.csv").rename("job.csv")
    tabular.spec(**BARE, gates={"clean": {"max_drop": 0.02}})
    assert tabular.dntest("sync", SPEC, "--attach").code == 0
    assert "FAIL" in tabular.dvc("repro", expect=255).text
    pd.DataFrame(2 * np.eye(3)[LABELS], columns=NAMES).assign(id=IDS).to_csv("job.csv", index=False)
    assert "PASS" in tabular.dvc("repro").text


def test_two_model_files_need_no_spec(sandbox, train):
    np.save("worse.npy", np.load("linear.npy") * (np.arange(10) != 3))
    done = sandbox.dntest(
        "compare", "worse.npy", "linear.npy", "--test", "test.npz", "--set", "model.load=toys:load_linear"
    )
    assert done.code == 1 and "class 3" in said(done), done.text
    assert {path.name for path in Path("comparison").iterdir()} >= {"report.html", "verdict.json", "summary.md"}
    assert not Path("specs").exists() and not Path("results").exists()
