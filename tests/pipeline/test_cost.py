"""What a run saves: passes through a model, stored pixels, and the run after a promotion."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dntest.core.errors import DntestError
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import open_project
from dntest.pipeline.recipes import Recipe
from tests.support import SPEC, edit, fit_linear, save_images

COUNTING = """\
import os

import numpy as np


def load(path):
    weights = np.load(path) * float(os.environ.get("GAIN", 1))

    def predict(batch):
        with open("passes.txt", "a") as file:
            print(os.path.basename(path), len(batch), file=file)
        return batch.reshape(len(batch), -1) @ weights

    return predict
"""
WEEKLY = {
    "model": {"path": "linear.npy", "load": "counting:load", "pixels": "0-1"},
    "baseline": {"path": "baselines/old.npy", "first_run": True},
    "data": {"train": "train.npz", "test": "test.npz"},
    "generators": {
        "turned": {"method": "rotation", "count": 300},
        "attacked": {"method": "square", "count": 50, "queries": 30, "epsilon": 0.05},
    },
    "gates": {"clean": {"min": 0.6, "max_drop": 0.1}},
}
FROM_FILES = {
    "turned": {"method": "rotation", "count": 40},
    "noisy": {"method": "noise", "count": 40},
    "weather": {"method": "corruption", "kind": ["snow", "shot_noise"], "severity": [2, 5], "count": 10},
}


def passes():
    """The number of inputs that each model has been given since the last call."""
    counts = Counter()
    for line in Path("passes.txt").read_text().splitlines():
        counts[line.split()[0]] += int(line.split()[1])
    Path("passes.txt").write_text("")
    return counts


@pytest.fixture
def week(sandbox, test, train):
    """A model has been tested and promoted, and the next one is trained."""
    Path("counting.py").write_text(COUNTING)
    np.savez("test.npz", **test._asdict())
    sandbox.run(**WEEKLY)
    assert sandbox.dntest("promote", SPEC).code == 0
    np.save("linear.npy", fit_linear(train))
    passes()
    return sandbox


def assert_as_from_scratch(sandbox):
    cases, metrics = sandbox.cases, sandbox.metrics
    shutil.rmtree(sandbox.results)
    sandbox.run(expect=(0, 1))
    pd.testing.assert_frame_equal(sandbox.cases, cases)
    assert sandbox.metrics == metrics


def test_a_promoted_model_is_not_scored_again(week):
    week.run()
    saved = passes()
    assert_as_from_scratch(week)
    assert passes()["old.npy"] - saved["old.npy"] > 1300 and saved["old.npy"] < 500


def test_a_second_run_repeats_nothing_and_the_cache_keeps_only_the_last_run(week, train):
    def kept():
        return sorted(folder.stem for folder in week.results.glob("stages/*/*/"))

    assert not {"baseline-generate-attacked", "baseline-predict-test", "baseline-predict-attacked"} & week.run().steps
    first = kept()
    assert week.run().steps == {"preflight"} and "Every stage is current" in week.dntest("plan", SPEC).text
    for size in (900, 1200):
        np.save("linear.npy", fit_linear(train.first(size)))
        assert "generate-turned" not in week.run(expect=(0, 1)).steps and kept() == first
    week.run(expect=(0, 1), **WEEKLY | {"generators": {}})
    assert not (week.results / "stages/generate").exists() and "predict-turned" not in kept()


def test_two_models_that_swap_roles_swap_their_figures(sandbox, train):
    np.save("other.npy", fit_linear(train.first(100)))
    figures = []
    for tested, baseline in (("linear.npy", "other.npy"), ("other.npy", "linear.npy")):
        model = {"path": tested, "load": "toys:load_linear", "pixels": "0-1"}
        done = sandbox.run(model=model, baseline={"path": baseline}, generators=WEEKLY["generators"])
        figures.append(
            [own["suites"]["attacked"]["robustness"] for own in (sandbox.metrics, sandbox.metrics["baseline"])]
        )
    assert figures[0] == figures[1][::-1] != figures[1] and not [step for step in done.steps if "predict" in step]


def test_a_model_without_a_path_is_never_taken_from_the_cache(sandbox):
    Path("remote.py").write_text("import toys\nload = lambda: toys.load_linear('linear.npy')\n")
    sandbox.run(model={"load": "remote:load", "pixels": "0-1"})
    assert "predict-test" in sandbox.run().steps


def test_a_loader_that_reads_the_environment_is_run_again_when_its_outputs_change(week, monkeypatch):
    week.run()
    monkeypatch.setenv("GAIN", "1.0000001")
    assert week.run().steps == {"preflight"}
    monkeypatch.setenv("GAIN", "2")
    assert {"predict-test", "baseline-predict-test"} <= week.run().steps


@pytest.mark.parametrize("change", ["code", "data", "seed", "strength", "pixels", "environment", "stored outputs"])
def test_a_promoted_model_is_scored_again_where_anything_changed(week, change, test, monkeypatch):
    match change:
        case "code":
            edit("counting.py", "@ weights", "@ weights + np.arange(10) / 10")
        case "data":
            np.savez("test.npz", x=test.x[::-1], y=test.y[::-1])
        case "seed":
            week.spec(**WEEKLY, seed=5)
        case "strength":
            edit(SPEC, "epsilon: 0.05", "epsilon: 0.02")
        case "pixels":
            edit(SPEC, "first_run: true", "first_run: true\n  pixels: 0-255")
        case "environment":
            monkeypatch.setenv("GAIN", "2")
        case "stored outputs":
            np.save(file := week.stored("predict-turned") / "outputs.npy", -np.load(file))
    week.run(expect=(0, 1))
    assert_as_from_scratch(week)


@pytest.mark.slow
def test_after_a_promotion_no_step_runs_and_the_comment_stays(sandbox, train):
    Path("counting.py").write_text(COUNTING)
    sandbox.init_repository()
    sandbox.spec(**WEEKLY | {"baseline": WEEKLY["baseline"] | {"anchor": "baselines/anchor.npy"}})
    sandbox.dntest("sync", SPEC, "--attach")
    sandbox.dvc("repro")
    assert "dntest run" in sandbox.dntest("promote", SPEC).text  # The first baseline adds stages.
    np.save("linear.npy", fit_linear(train))
    sandbox.dvc("repro")
    comment = (sandbox.results / "summary.md").read_text()

    assert "dntest run" not in sandbox.dntest("promote", SPEC).text
    passes()
    assert "has been promoted since" in sandbox.dntest("gate", SPEC).text
    assert sandbox.dvc("repro").steps == set()
    assert "Every stage is current" in sandbox.dntest("plan", SPEC).text
    assert not passes() and (sandbox.results / "summary.md").read_text() == comment
    assert (sandbox.results / "passed.json").exists()

    np.save("linear.npy", fit_linear(train.first(2000)))
    plan = sandbox.dntest("plan", SPEC).text
    assert "Time" in plan and "Expect about" in plan
    sandbox.dvc("repro")
    assert sandbox.metrics["baseline"]["suites"]["test"]["accuracy"] == pytest.approx(
        json.loads(Path("baselines/old.npy.promotion.json").read_text())["verdict"]["gates"]["clean"]["value"]
    )

    shutil.copy("baselines/old.npy", "linear.npy")  # The week's model is taken back.
    assert "compared only with itself" in " ".join(sandbox.dvc("repro").text.split())


def test_a_run_says_where_its_time_went_once(sandbox):
    assert "The stages took" in sandbox.run(gates={"clean": {"min": 0.5}}).text
    assert "The stages took" not in sandbox.dntest("gate", SPEC).text


def test_methods_that_read_activations_share_the_pass_of_the_predictions(sandbox, lenet_file, monkeypatch):
    from dntest.models.model import Model

    shutil.copy(lenet_file, "lenet.keras")
    sections = {
        "model": {"path": "lenet.keras", "pixels": "0-1"},
        "generators": {"turned": {"method": "rotation", "count": 50}},
        "filters": {"near": {"method": "deepknn"}},
        "prioritizers": {"surprise": {"method": "dsa"}},
        "coverage": {"sections": {"method": "kmnc"}},
        "slices": {"similar": {"method": "embedding"}},
    }
    recall, recalled = Model._recall, []

    def noting(self, inputs, layers):
        recalled.append(len(inputs) if (known := recall(self, inputs, layers)) else 0)
        return known

    monkeypatch.setattr(Model, "_recall", noting)
    sandbox.run(**sections)
    assert sum(recalled) == 3 * 250
    cases, coverage = sandbox.cases, sandbox.metrics["suites"]["turned"]["coverage"]
    monkeypatch.setattr(Model, "_recall", lambda *_: None)
    sandbox.empty_cache()
    sandbox.run()
    pd.testing.assert_frame_equal(sandbox.cases, cases, atol=1e-4)
    assert sandbox.metrics["suites"]["turned"]["coverage"] == pytest.approx(coverage, abs=1e-3)


@pytest.fixture
def from_files(sandbox, test):
    save_images("images", test.first(60), suffix=".jpg")
    sandbox.run(data={"test": "images"}, generators=FROM_FILES)
    return sandbox


def test_a_recipe_gives_the_cases_that_stored_pixels_would(from_files, monkeypatch):
    assert not list(from_files.results.glob("stages/generate/generate-*/*.np[yz]"))
    with open_project(Path(SPEC)) as project:
        for suite in map(Artifacts(project).suite, FROM_FILES):
            rows = np.random.default_rng(0).permutation(len(suite))[:15]
            assert list(suite.form.ids(suite.read(rows))) == list(suite.ids[rows])
    cases = from_files.cases
    monkeypatch.setattr(Recipe, "suits", lambda *_: False)
    from_files.empty_cache()
    from_files.run()
    assert list(from_files.results.glob("stages/generate/generate-*/*.np[yz]"))
    pd.testing.assert_frame_equal(from_files.cases, cases, check_exact=True)


def test_an_error_pinned_from_a_recipe_is_stored_as_pixels_and_stays_an_error(from_files):
    errors = from_files.cases.query("suite == 'noisy' and error")
    assert from_files.dntest("pin", SPEC, "--suite", "noisy", "--to", "pinned").code == 0
    from_files.run(data={"test": "images"}, generators={"pinned": {"method": "collected", "path": "pinned/cases.csv"}})
    pinned = from_files.cases.query("suite == 'pinned'")
    assert len(pinned) and pinned["error"].all() and set(pinned["case"]) <= set(errors["case"])


def test_a_recipe_that_no_longer_gives_its_cases_is_refused(from_files):
    edit(from_files.stored("generate-noisy") / "recipe.json", '"amount": 0.', '"amount": 0.9')
    with open_project(Path(SPEC)) as project, pytest.raises(DntestError, match="no longer come out as they were made"):
        Artifacts(project).suite("noisy").one(0)


def test_the_results_do_not_depend_on_the_size_of_the_parts_of_the_case_table(week, monkeypatch):
    more = {"prioritizers": {"turns": {"method": "mcp"}}, "explainers": {"where": {"method": "occlusion", "top": 3}}}
    week.run(**WEEKLY | more, filters={"near": {"method": "toys:NearMean"}})
    cases, metrics, page = week.cases, week.metrics, (week.results / "report.html").read_text()
    assert cases.attrs == {"version": 1}
    monkeypatch.setattr("dntest.evaluation.case_table.PART_ROWS", 97)
    week.empty_cache()
    week.run()
    pd.testing.assert_frame_equal(week.cases, cases)
    assert week.metrics == metrics and (week.results / "report.html").read_text() == page
