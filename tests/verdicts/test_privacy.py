"""Private metadata stays in `cases.parquet` and `stages/`. `PROJECTS=100` tries that many random projects."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dntest.data.config import ReadOptions
from dntest.data.metadata import GROUP
from dntest.data.privacy import Disclosure, columns_in_file_names
from tests.support import SPEC
from tests.verdicts.projects import FIRST_RUN, MARKED, MODEL, logits, said, write_manifest, write_model

COUNT = 300
LABELS = np.arange(COUNT) % 3
MARKER = re.compile(rb"(?i)secret\d+|(?<![\w.])4242\d{4}\b")
CAMERAS = np.where(np.arange(COUNT) < 100, "night", "day")


def leaks():
    """The files with a marker, besides the user's own data and the two places that may hold it."""
    files = (file for file in Path().rglob("*") if file.is_file() and "stages" not in file.parts)
    written = (file for file in files if file.name not in ("cases.parquet", "test.csv", "live.csv"))
    return [file.as_posix() for file in written if file.parts[0] != "images" and MARKER.search(file.read_bytes())]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROJECTS", 4))))
def test_no_marker_leaves_the_table_of_cases(sandbox, seed):
    random = np.random.default_rng(seed)
    scans = [1, 12, 3, 20][seed % 4]
    people = np.arange(COUNT) // scans
    is_grouped, is_in_path, uses_init = scans > 3 or random.random() < 0.5, random.random() < 0.5, seed % 2
    names = [f"Secret{person}" for person in people]
    columns = {
        "patient": names,
        "born": 42420000 + people,
        "note": [f"secret{row}" if random.random() < 0.2 else "" for row in range(COUNT)],
        "camera": np.where(people == people[-1], "secret0", CAMERAS) if scans < 20 or is_grouped else CAMERAS,
    }
    files = [f"images/{name if is_in_path else 'scan'}_{row}.png" for row, name in enumerate(names)]
    write_manifest("test.csv", LABELS, files, **columns)
    pd.read_csv("test.csv").drop(columns="label")[:40].to_csv("live.csv", index=False)
    Path("test.csv").write_text(Path("test.csv").read_text() + Path("test.csv").read_text().splitlines()[-1])
    write_model("new.json", logits(LABELS, random.random(COUNT) < 0.05))

    if uses_init:
        options = ["model.load=lookup:load", "model.pixels=0-1", *["data.group_by=patient"] * is_grouped]
        first = sandbox.dntest(
            "init", "--model", "new.json", "--test", "test.csv", "--spec", SPEC, *(f"--set={one}" for one in options)
        )
        assert first.code == 0 and "patient" in first.text, first.text
        Path(SPEC).write_text(
            re.sub(r"(?m)^  (turned|shifted|noisy): .*\n|^explainers:.*\n.*\n", "", Path(SPEC).read_text())
        )
    else:
        sandbox.spec(
            model=MODEL,
            baseline=FIRST_RUN,
            data={"test": "test.csv"} | ({"group_by": "patient"} if is_grouped else {}),
            generators=MARKED | {"live": {"method": "collected", "path": "live.csv"}},
            prioritizers={"doubt": {"method": "margin"}},
            slices={"columns": {"method": "column"}, "looks": {"method": "properties"}},
            gates={"anywhere": {"slices": ["columns"], "max_drop": 0.05}},
        )
    printed = [sandbox.run(), sandbox.dntest("promote", SPEC)]
    broken = np.isin(people, people[-max(20, scans) :])
    write_model("new.json", logits(LABELS, broken | (random.random(COUNT) < 0.02)))
    printed += [
        sandbox.run((0, 1)),
        sandbox.dntest("sheet", SPEC, "test"),
        sandbox.dntest("pin", SPEC, "--newly-broken"),
    ]
    assert sandbox.verdict["slices"] and sandbox.cases["meta.patient"].str.startswith("Secret").any()
    assert leaks() == [] and not any(MARKER.search(done.text.encode()) for done in printed)


def run_with_a_broken_slice(sandbox, broken, data, slicer=None, **columns):
    write_manifest("test.csv", LABELS, **columns)
    write_model("old.json", logits(LABELS, 0))
    write_model("new.json", logits(LABELS, broken))
    slices, gates = {"columns": slicer or {"method": "column"}}, {"any": {"slices": ["columns"], "max_drop": 0.3}}
    sandbox.run(
        (0, 1), model=MODEL, baseline={"path": "old.json"}, data={"test": "test.csv"} | data, slices=slices, gates=gates
    )
    return sandbox.verdict["slices"][0]["name"], (sandbox.results / "report.html").read_text()


def test_a_column_that_many_cases_share_is_shown(sandbox):
    name, page = run_with_a_broken_slice(sandbox, CAMERAS == "night", {}, camera=CAMERAS)
    assert name.startswith("images with camera = night") and "camera: night" in page and "images/0.png" in page


@pytest.mark.parametrize(
    ("data", "column", "name"),
    [
        ({}, None, "images with high age"),
        ({"show": ["age"]}, None, "images with age from 2"),
        ({"metadata": ["age"]}, None, "images with age from 2"),
        ({}, "age", "images with age from 2"),
        ({"show": []}, "age", "images with high age"),
    ],
)
def test_another_column_is_searched_and_shown_only_if_the_spec_names_it(sandbox, data, column, name):
    ages = np.arange(COUNT)
    found, page = run_with_a_broken_slice(sandbox, ages >= 250, data, {"method": "column", "column": column}, age=ages)
    assert found.startswith(name) and ("age: 270" in page) == ("high" not in name)


@pytest.mark.parametrize("data", [{}, {"metadata": ["patient"]}, {"show": ["patient"]}])
def test_a_slice_of_one_group_is_never_named_by_its_value(sandbox, data):
    patients = np.array([f"Secret{row // 20}" for row in range(COUNT)])
    name, page = run_with_a_broken_slice(
        sandbox, patients == "Secret3", data | {"group_by": "patient"}, patient=patients
    )
    assert name == "images with one value of patient" and ("Secret" in page) == ("show" in data)
    assert leaks() == ["results/check/report.html"] * ("show" in data)


def test_init_writes_down_the_columns_that_it_shows_and_names_the_others(sandbox):
    write_manifest("test.csv", LABELS, camera=CAMERAS, patient=[f"Secret{row}" for row in range(COUNT)])
    write_model("new.json", logits(LABELS, 0))
    done = sandbox.dntest(
        "init", "--model", "new.json", "--test", "test.csv", "--set=model.load=lookup:load", "--set=model.pixels=0-1"
    )
    assert "reports may show camera private patient: kept out of reports" in said(done)
    assert "  show: [camera]" in Path("specs/new.yaml").read_text()


def test_an_error_suggests_no_private_value(sandbox):
    write_manifest("test.csv", LABELS, patient=[f"Secret{row}" for row in range(COUNT)])
    write_model("new.json", logits(LABELS, 0))
    live, gates = (
        {"live": {"method": "collected", "path": "test.csv"}},
        {"one": {"suite": "live", "where": {"patient": "nobody"}, "min": 0}},
    )
    text = sandbox.refusal(model=MODEL, data={"test": "test.csv"}, generators=live, gates=gates)
    assert (
        "no case has patient = nobody." in " ".join(text.split()) and not MARKER.search(text.encode()) and leaks() == []
    )


@pytest.mark.parametrize("path", ["scans/Roe_Jane/{}.png", "scans/Jane_Roe{}.png", "scans/janeroe-{}.png"])
def test_one_path_with_a_name_in_any_spelling_marks_its_column(path):
    files = [path.format(7), *(f"scans/{number}.png" for number in range(9))]
    columns = {"patient": ["Jane Roe", *["John Doe"] * 9], "age": ["7", *["55"] * 9]}
    assert columns_in_file_names(files, columns) == ["patient"]


def test_a_column_about_people_is_private_however_many_cases_each_has():
    values = pd.array(np.arange(300) % 15, dtype="string")
    cases = pd.DataFrame({f"meta.{name}": values for name in ("Patient ID", "dob", "camera")} | {GROUP: np.arange(300)})
    assert list(Disclosure.of(cases, ReadOptions()).common) == ["camera"]
