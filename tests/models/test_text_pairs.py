"""Pairs of texts reach a model as pairs, through every step, and a second text is never dropped."""

from pathlib import Path

import pandas as pd
import pytest

from dntest.core.errors import DntestError
from dntest.data.config import Dataset
from dntest.data.formats.texts import list_texts
from dntest.data.texts import split_pair
from tests.support import SPEC

MATCHER = """
def load():
    return lambda pairs: [[2, 4 * len({*first.split()} & {*second.split()})] for first, second in pairs]
"""


def read(path, header, inputs=None, row="one,two"):
    path.write_text(f"{header},label\n{row},yes\n")
    found, texts = list_texts(path, Dataset(path="a.csv", inputs=inputs).inputs, None, is_table=True)
    return split_pair(texts[0]), list(found.columns)


@pytest.mark.parametrize(
    "header",
    ["text,text_pair", "Sentence 1,Sentence 2", "premise,hypothesis", "question1,question2", "question,sentence"],
)
def test_the_usual_columns_are_a_pair(header, tmp_path):
    assert read(tmp_path / "test.csv", header) == (("one", "two"), [])


def test_columns_can_be_stated_and_must_be_if_that_is_unclear(tmp_path):
    file = tmp_path / "test.csv"
    assert read(file, "query,passage", ["passage", "query"]) == (("two", "one"), [])
    assert read(file, "question,sentence", "sentence") == ("two", ["question"])
    assert read(file, "text,text_pair", row="one,") == ("one", ["text_pair"])
    assert read(file, "premise,hypothesis", row=",two") == ("", [])
    with pytest.raises(DntestError, match=r"inputs: \[review, text_pair\]"):
        read(file, "review,text_pair")
    with pytest.raises(DntestError, match="has no column 'answer'"):
        read(file, "query,passage", ["query", "answer"])
    with pytest.raises(DntestError, match=r"U\+241F"):
        read(file, "text,site", row="one \u241f two,here")


@pytest.fixture
def pairs(sandbox):
    Path("matcher.py").write_text(MATCHER)
    rows = [(f"{n} apple", f"{'apple' if n % 2 else 'melon'} {-n - 1}", n % 2) for n in range(40)]
    pd.DataFrame(rows, columns=["query", "passage", "label"]).to_csv("test.csv", index=False)
    return {"kind": "texts", "test": {"path": "test.csv", "inputs": ["query", "passage"]}}


@pytest.mark.slow
def test_pairs_are_changed_explained_pinned_and_exported(sandbox, pairs):
    sections = {"model": {"load": "matcher:load"}, "data": pairs}
    sandbox.run(generators={"typed": {"method": "typos"}}, explainers={"why": {"method": "word_occlusion"}}, **sections)
    errors = sandbox.cases.query("error == True")
    assert sandbox.metrics["suites"]["test"]["accuracy"] == 1 and len(errors) == 20
    assert "<mark" in (sandbox.results / "report.html").read_text()
    assert sandbox.dntest("export", SPEC, "out").code == 0
    exported = pd.read_csv("out/cases.csv")
    assert set(zip(exported["text"], exported["text_pair"], strict=True)) == set(map(split_pair, errors["text"]))
    for added in (20, 0):
        assert f"Pinned {added} of" in sandbox.dntest("pin", SPEC, "--suite", "typed").text
    sandbox.run(generators={"pinned": {"method": "collected", "path": "regressions/check/cases.csv"}}, **sections)
    assert set(sandbox.cases.query("error == True")["case"]) == set(errors["case"])


def test_a_model_of_single_texts_is_not_given_pairs(sandbox, pairs, reader_file):
    assert "takes one text" in " ".join(sandbox.refusal(model={"path": str(reader_file)}, data=pairs).split())
