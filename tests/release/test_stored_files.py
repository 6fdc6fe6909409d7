"""Files that any release wrote open in every later one, and today's results hold all that those did."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.release.project import (
    BAD,
    HERE,
    MODEL,
    SIMILAR,
    SPEC,
    command,
    fill_in,
    read_csv,
    read_json,
    write_model,
    write_project,
)
from tests.support import edit

pytestmark = pytest.mark.slow

V1, PROJECT = HERE / "formats/v1", HERE / "formats/v1-project"
RESULTS = PROJECT / "results/check"
RECORD = "baselines/model.json.promotion.json"
FREE_TO_CHANGE = {"version", "dntest", "reason", "notes", "metrics", "model.code", "baseline.code", "provenance"}
"""Wording, and digests of things that a later release may describe more fully."""
COULD_NOT_FAIL = {"data:test_size", "data:readable", "data:test_classes"}
"""Checks that a verdict no longer lists where they could not fail."""


@pytest.fixture
def released(sandbox):
    """A project in its second week: a promoted baseline, labels, a pinned suite, and the results of a pass."""
    write_project(SIMILAR)
    shutil.copytree(PROJECT, ".", dirs_exist_ok=True)
    (sandbox.results / "gitignore").rename(sandbox.results / ".gitignore")
    sandbox.shell("git", "init", "--quiet")
    sandbox.commit()


def assert_holds(today, stored, where=""):
    if isinstance(stored, dict):
        for key in stored.keys() - FREE_TO_CHANGE - (COULD_NOT_FAIL - today.keys()):
            assert key in today, f"{where}.{key}"
            assert_holds(today[key], stored[key], f"{where}.{key}")
    elif isinstance(stored, list):
        assert len(today) == len(stored), where
        for index, item in enumerate(stored):
            assert_holds(today[index], item, f"{where}.{index}")
    else:
        assert today == pytest.approx(stored, abs=1e-6), where


def test_a_run_over_released_results_gives_all_that_they_held(sandbox, released):
    sandbox.run()
    for name in ("verdict.json", "metrics.json", "passed.json", "owner.json"):
        assert_holds(read_json(sandbox.results / name), read_json(RESULTS / name), name)
    stored = pd.read_parquet(RESULTS / "cases.parquet")
    pd.testing.assert_frame_equal(sandbox.cases[stored.columns], stored, check_dtype=False, atol=1e-6)
    for file in (RECORD, "labels/check.csv", "regressions/check/cases.csv", SPEC):
        assert Path(file).read_bytes() == (PROJECT / file).read_bytes()


def test_a_released_pass_is_withdrawn_for_a_worse_model(sandbox, released):
    write_model(BAD)
    command(sandbox, "gate", SPEC, expect=2)
    assert not (sandbox.results / "passed.json").exists()


def test_a_released_owner_keeps_its_folder(sandbox, released):
    Path("specs/other.yaml").write_text(Path(SPEC).read_text() + "output: results/check\n")
    command(sandbox, "run", "specs/other.yaml", "--no-dvc", expect=2)
    assert sandbox.verdict == read_json(RESULTS / "verdict.json")


def test_history_and_diff_read_a_released_commit(sandbox, released):
    write_model(BAD)
    sandbox.run(1)
    shown = command(sandbox, "history", SPEC)
    for verdict in (read_json(RECORD)["verdict"], read_json(RESULTS / "verdict.json"), sandbox.verdict):
        assert f"{100 * verdict['gates']['clean']['value']:.2f}" in shown
    command(sandbox, "diff", "HEAD", "--fail-on-weakening")
    Path(SPEC).write_text(Path(SPEC).read_text().replace("max: 3", "max: 4"))
    command(sandbox, "diff", "HEAD", "--fail-on-weakening", expect=1)


def test_a_released_promotion_describes_its_baseline_and_can_be_followed(sandbox, released):
    # The tested model now has its classes in another order; the baseline must keep those of its record.
    Path("turned.py").write_text("import bands\n\nload = lambda path: lambda x: bands.load(path)(x)[:, ::-1]\n")
    spec = Path(SPEC).read_text()
    turned = spec.replace("bands:load", "turned:load").replace("- left", "- was").replace("- right", "- left")
    Path(SPEC).write_text(turned.replace("- was", "- right"))
    for split in ("train", "test"):
        np.save(f"{split}-labels.npy", np.array(MODEL["classes"])[np.load(f"{split}-labels.npy")])
    sandbox.run()
    promoted = read_json(PROJECT / RECORD)
    assert sandbox.verdict["gates"]["clean"]["baseline"] == promoted["verdict"]["gates"]["clean"]["value"]

    command(sandbox, "promote", SPEC)
    assert read_json("baselines/model.json") == SIMILAR
    assert read_json(RECORD).keys() >= promoted.keys() - {"earlier_peers"}


def test_a_released_promotion_guards_its_file(sandbox, released):
    write_model(BAD, "baselines/model.json")
    assert "is not the file that was promoted" in sandbox.run(2).text


def test_released_pins_labels_and_sheets_take_more_rows(sandbox, released):
    sandbox.run()
    pins, labels = (read_csv(file) for file in ("regressions/check/cases.csv", "labels/check.csv"))
    command(sandbox, "pin", SPEC, "--suite", "pinned")
    assert read_csv("regressions/check/cases.csv") == pins
    command(sandbox, "pin", SPEC, "--suite", "test")
    command(sandbox, "label", SPEC, "sheet.csv")
    command(sandbox, "sheet", SPEC, "live", "--budget", 2, "--to", "more")
    fill_in("more/sheet.csv", label="right")
    command(sandbox, "label", SPEC, "more/sheet.csv")
    for file, before in (("regressions/check/cases.csv", pins), ("labels/check.csv", labels)):
        now = read_csv(file)
        assert len(now) > len(before)
        assert_holds(now[: len(before)], before, file)
    assert len(read_csv("labels/check.csv")) == len(labels) + 2


def test_a_released_table_of_cases_can_be_exported_and_replayed(sandbox, released):
    sandbox.run()
    shutil.copy(RESULTS / "cases.parquet", sandbox.results)
    command(sandbox, "export", SPEC, "errors", "--suite", "pinned")
    exported = {file.name for file in Path("errors").rglob("*.png")}
    assert exported and exported <= {file.name for file in PROJECT.rglob("*.png")}
    command(sandbox, "replay", SPEC, min(exported).removesuffix(".png"))


def test_records_of_a_failure_by_class_open_in_history(sandbox):
    for name, place in (("spec.yaml", SPEC), ("promotion.json", "baselines/linear.npy.promotion.json")):
        Path(place).parent.mkdir()
        shutil.copy(V1 / name, place)
    shutil.copytree(V1, sandbox.results, ignore=shutil.ignore_patterns("*.csv", "spec.yaml", "promotion.json"))
    sandbox.shell("git", "init", "--quiet")
    sandbox.commit()
    shown = command(sandbox, "history", SPEC)
    assert "86.50" in shown and "75.50" in shown


def restore(sandbox, name):
    write_project(SIMILAR)
    shutil.copytree(sample := HERE / "formats" / name, ".", dirs_exist_ok=True)
    (sandbox.results / "gitignore").rename(sandbox.results / ".gitignore")
    return sample


def test_a_run_over_results_on_jpeg_files_gives_all_that_they_held(sandbox):
    results = restore(sandbox, "0.3.0-jpeg") / sandbox.results
    sandbox.run()
    for name in ("verdict.json", "metrics.json", "slices.json", "passed.json", "owner.json"):
        assert_holds(read_json(sandbox.results / name), read_json(results / name), name)
    stored = pd.read_parquet(results / "cases.parquet")
    pd.testing.assert_frame_equal(sandbox.cases[stored.columns], stored, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize("decoding", ["by the framework", "stated"])
def test_labels_pins_and_records_find_their_cases_under_another_decoder(sandbox, decoding):
    stored = pd.read_parquet(restore(sandbox, "0.3.0-jpeg") / sandbox.results / "cases.parquet")
    if decoding == "stated":
        edit(SPEC, "test: photos/test.csv", "test: photos/test.csv\n  loader: pillow")
    else:
        edit("bands.py", "import json", "import json\nif False: import torch")
    sandbox.run()
    assert sandbox.cases["confidence"].tolist() != pytest.approx(stored["confidence"].tolist())
    assert (sandbox.cases["case"] != stored["case"]).any() == (decoding == "stated")
    columns = ["label", "pick", "reviewed"]
    pd.testing.assert_frame_equal(sandbox.cases[columns], stored[columns])
    assert sandbox.verdict["labels"]["corrected"] == 1
    checks = sandbox.verdict["checks"]
    assert checks["baseline:test_data"]["verdict"] == "pass", checks["baseline:test_data"]["reason"]
    assert "24 test cases" in checks["baseline:unchanged"]["reason"]

    pins = read_csv("regressions/check/cases.csv")
    pinned = stored[stored["case"].isin([Path(row["file"]).stem for row in pins]) & (stored["suite"] == "test")]
    command(sandbox, "pin", SPEC, *sandbox.cases["case"][pinned.index].unique())
    assert read_csv("regressions/check/cases.csv") == pins


def test_a_detectors_record_and_pins_find_the_cases_that_are_now_turned_upright(sandbox):
    then = read_json(restore(sandbox, "0.3.0-yolo") / RECORD)["verdict"]["gates"]["clean"]["value"]
    sandbox.run()
    assert then < 0.7 and sandbox.verdict["gates"]["clean"]["value"] == 1
    checks = sandbox.verdict["checks"]
    assert checks["baseline:test_data"]["verdict"] == "pass"
    assert (
        "made 4 mistakes on 6 test cases when it was promoted, and makes 0 now"
        in checks["baseline:unchanged"]["reason"]
    )
    Path(SPEC).write_text(
        Path(SPEC).read_text() + "generators: {pins: {method: collected, path: regressions/check/cases.csv}}"
    )
    sandbox.run()
    assert sandbox.metrics["suites"]["pins"]["labelled"] == len(read_csv("regressions/check/cases.csv")) == 2
