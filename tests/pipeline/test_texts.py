"""Texts take the same steps as images."""

import json
import shutil
from pathlib import Path

import pytest

from tests.reviews import save_reviews, save_synonyms
from tests.support import SPEC

DATA = {"kind": "texts", "train": "train.csv", "test": "test.csv"}
COUNTER = {"load": "toys:load_counter"}
WITH_SYNONYMS = {"synonyms": "synonyms.csv"}


@pytest.fixture
def project(sandbox):
    save_reviews("train.csv", 200, seed=1)
    save_reviews("test.csv", 60, seed=2)
    save_synonyms("synonyms.csv")
    return sandbox


@pytest.mark.slow
def test_a_keras_model_goes_through_every_phase(project, reader_file):
    for name in ("reader.keras", "old.keras"):
        shutil.copy(reader_file, name)
    search = {"method": "distxplore", "population": 6, "generations": 3, **WITH_SYNONYMS}
    project.run(
        expect=1,
        model={"path": "reader.keras"},
        baseline={"path": "old.keras"},
        data=DATA
        | {
            "expect": {
                "short": {"type": "expect_column_max_to_be_between", "kwargs": {"column": "words", "max_value": 10}}
            }
        },
        generators={
            "typed": {"method": "typos"},
            "attacked": {"method": "pwws", **WITH_SYNONYMS},
            "moved": search,
            "lessons": {"method": "pwws", "sources": "train", **WITH_SYNONYMS},
        },
        filters={"near": {"method": "deepknn", "drop": False}},
        uncertainty={"ensemble": {"members": 2, "epochs": 1}},
        prioritizers={"doubt": {"method": "dissent", "using": ["shifts", "ensemble"]}},
        explainers={"why": {"method": "word_occlusion"}},
        defences={"words": {"method": "wdr", **WITH_SYNONYMS}},
        repair={"arms": {"taught": {"suites": "lessons"}}, "epochs": 10, "learning_rate": 0.02},
        gates={"clean": {"min": 0.95}, "attack": {"suite": "attacked", "metric": "robustness", "min": 0.9}},
    )
    metrics = project.metrics
    assert [gate["verdict"] for gate in project.verdict["gates"].values()] == ["pass", "fail"]
    assert metrics["baseline"]["suites"]["attacked"] == metrics["suites"]["attacked"]
    assert metrics["defences"]["words"]["suites"]["attacked"]["auroc"] > 0.8
    moved = metrics["suites"]["moved"]
    assert moved["search"]["pairs"] == 2 and moved["robustness"] == pytest.approx(1 - moved["search"]["success_rate"])
    assert metrics["repair"]["arms"]["taught"]["added"] > 20
    assert "<mark" in (project.results / "report.html").read_text()


@pytest.mark.slow
def test_errors_are_pinned_exported_replayed_and_labelled(project):
    Path("live.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in ("=1+1 great", '<b>"x",\r\ny')))
    generators = {
        "attacked": {"method": "pwws", **WITH_SYNONYMS},
        "live": {"method": "collected", "path": "live.jsonl"},
    }
    sections = {"model": COUNTER, "data": DATA, "prioritizers": {"gini": {"method": "deepgini"}}}
    project.run(generators=generators, **sections)
    errors = project.cases.query("error == True")
    assert len(errors) == 30 and "wrong" in project.dntest("replay", SPEC, errors["case"].iloc[0]).text
    assert (
        project.dntest("export", SPEC, "out").code == 0 and errors["text"].iloc[0] in Path("out/cases.csv").read_text()
    )
    assert project.dntest("sheet", SPEC, "live", "--to", "sheet").code == 0
    assert "&lt;b&gt;" in Path("sheet/sheet.html").read_text()
    for added in (30, 0):
        assert f"Pinned {added} of" in project.dntest("pin", SPEC, "--suite", "attacked").text
    project.run(generators={"pinned": {"method": "collected", "path": "regressions/check/cases.csv"}}, **sections)
    assert set(project.cases.query("error == True")["case"]) == set(errors["case"])


def test_every_way_to_save_texts_gives_the_same_cases(project):
    files = {
        "clean.csv": 'text,label\n"great, really",good\nawful,bad\n',
        "sheet.csv": "\ufeffReviews\r\n\r\nLabel;Sentence\r\ngood; great, really\r\n;\r\nbad;awful \r\n",
        "lines.jsonl": '{"Text": "great, really", "label": "good", "id": 1}\r\n\n{"Text": "awful", "label": "bad"}',
    }
    found = []
    for name, content in files.items():
        Path(name).write_bytes(content.encode())
        project.run(model=COUNTER, data={"kind": "texts", "test": name})
        found.append(project.cases[["case", "text", "label_name"]].to_numpy().tolist())
    assert found[0] == found[1] == found[2] and found[0][0][1:] == ["great, really", "good"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "label": 0}\n[1]\n', "a.jsonl:2: each line must be one JSON object"),
        ("a.jsonl", '{"body": "a", "label": 0}\n', "no line has a key called 'text'"),
        ("a.csv", "text,label\n,0\n", "a.csv:2: the text is empty"),
        ("a.csv", "text,stars\na,0\n", "(stars) holds the labels"),
        ("a.csv", f"text,label\n{'a' * 100_001},0\n", "longer than the limit"),
    ],
    ids=range(5),
)
def test_bad_texts_are_named(name, content, message, project):
    Path(name).write_text(content)
    assert message in project.refusal(model=COUNTER, data={"kind": "texts", "test": name})


def test_a_mismatch_of_kinds_is_refused(project, lenet_file):
    assert "is not for texts" in project.refusal(model=COUNTER, data=DATA, generators={"a": {"method": "blur"}})
    assert "is not for images" in project.refusal(generators={"a": {"method": "typos"}})
    assert "data.kind: texts" in project.refusal(data={"test": "test.csv"})
    assert "TextVectorization" in project.refusal(model={"path": str(lenet_file)}, data=DATA)
