"""With real Git and DVC. The model is linear, so that no stage waits for TensorFlow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import SPEC, edit, fit_linear

pytestmark = pytest.mark.slow

ALWAYS = {"data", "report", "dntest-check"}
SPOT_CHECK = {"preflight"}
"""The model has a loader, and so is tried on a few cases in every run."""
SCORING = {"filter-near", "prioritize", "tabulate", "report"}

USERS_PIPELINE = """\
stages:
  export:  # Ships only what passed.
    cmd: cp linear.npy shipped.npy
    deps: [linear.npy, results/check/passed.json]
    outs: [shipped.npy]
"""


def build(sandbox, floor):
    sandbox.init_repository()
    sandbox.spec(
        generators={
            "turned": {"method": "rotation", "degrees": 20, "count": 50},
            "noisy": {"method": "noise", "count": 50},
        },
        filters={"near": {"method": "toys:NearMean", "keep": 0.9}},
        prioritizers={"gini": {"method": "deepgini"}},
        gates={"floor": {"min": floor}},
    )
    Path("dvc.yaml").write_text(USERS_PIPELINE)
    sandbox.dvc("add", "train.npz", "test.npz", "linear.npy")
    assert sandbox.dntest("sync", SPEC, "--attach").code == 0


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return tmp_path_factory.mktemp("template") / "project"


@pytest.fixture
def repository(sandbox, template):
    """Reproduced, green and committed. Built once, and then copied."""
    if template.exists():
        shutil.copytree(template, ".", dirs_exist_ok=True)
    else:
        build(sandbox, floor=0.6)
        sandbox.dvc("repro")
        sandbox.commit()
        shutil.copytree(".", template)
    return sandbox


def test_a_comment_or_bytecode_repeats_nothing_and_changes_no_file(repository):
    edit(SPEC, "gates:", "# Agreed in review.\ngates:")
    repository.shell("python", "-m", "compileall", "toys.py")
    done = repository.dvc("repro")
    assert done.stages == ALWAYS and done.steps == SPOT_CHECK and Path("shipped.npy").exists()
    assert repository.shell("git", "status", "--short").text.split() == ["M", SPEC]


def test_a_gate_runs_only_the_report(repository):
    edit(SPEC, "min: 0.6", "min: 0.61")
    done = repository.shell("dvc", "repro", "dntest-check", PYTHONPROFILEIMPORTTIME="1")
    assert done.stages == ALWAYS and done.steps == SPOT_CHECK | {"report"}
    assert "jinja2" in done.text.split()
    assert {"tensorflow", "matplotlib"}.isdisjoint(done.text.split())


def test_one_generator_runs_itself_and_what_reads_it(repository):
    edit(SPEC, "degrees: 20", "degrees: 30")
    done = repository.dvc("repro", "dntest-check")
    assert done.steps == SPOT_CHECK | SCORING | {"generate-turned", "predict-turned"}
    assert done.stages == ALWAYS | {"generate", "predict", "filter", "prioritize", "compare"}
    assert repository.dvc("repro", "dntest-check").stages == ALWAYS


def test_the_model_file_runs_what_reads_the_model(repository, train):
    np.save("linear.npy", fit_linear(train.first(700)))
    ran = repository.dvc("repro", "dntest-check").steps
    assert ran == SPOT_CHECK | SCORING - {"filter-near"} | {f"predict-{suite}" for suite in ("test", "turned", "noisy")}


def test_dvc_and_one_process_share_the_cache(repository):
    assert repository.run().steps == SPOT_CHECK
    edit(SPEC, "degrees: 20", "degrees: 30")
    repository.run()
    assert repository.dvc("repro").steps == SPOT_CHECK


def test_an_edited_plugin_is_fitted_again(repository):
    edit("toys.py", "** 2", "** 4")
    ran = repository.dvc("repro", "results/check/dvc.yaml:filter").steps
    assert {"fit-filter-near", "filter-near"} <= ran
    assert "generate-turned" not in ran


@pytest.mark.parametrize(
    ("old", "new"),
    [("gates:", "explainers: {where: {method: occlusion}}\ngates:"), ("version: 1", "version: 1\nseed: 3")],
    ids=["phase", "optional key"],
)
def test_a_new_section_stops_the_run_until_sync(old, new, repository):
    edit(SPEC, old, new)
    assert repository.dntest("sync", SPEC, "--check").code == 2
    done = repository.dvc("repro", expect=255)
    assert done.stages == {"data"}
    assert f"dntest sync {SPEC}" in done.text
    assert repository.dntest("sync", SPEC).code == repository.dntest("sync", SPEC, "--check").code == 0


def test_a_removed_key_runs_again_what_read_it(repository):
    edit(SPEC, "version: 1", "version: 1\nseed: 3")
    for _ in ("added", "removed"):
        repository.dntest("sync", SPEC)
        assert "generate-turned" in repository.dvc("repro", "results/check/dvc.yaml:report").steps
        Path(SPEC).write_text(Path(SPEC).read_text().replace("seed: 3", ""))


def test_an_ignored_stage_file_is_no_false_green(repository):
    repository.shell("git", "rm", "-r", "--cached", "--quiet", "results")
    edit(".gitignore", "__pycache__/", "__pycache__/\nresults/")
    np.save("linear.npy", np.zeros((784, 10)))
    assert "stale: model changed" in repository.dvc("repro", expect=255).text
    assert ".gitignore:2:results/" in repository.dntest("sync", SPEC).text


def test_the_stages_of_another_release_ask_for_sync(repository):
    edit(repository.results / "dvc.yaml", f"{SPEC} data", f"{SPEC} plan --release 0.3.0 --reads 0a1b2c3d")
    assert "dntest sync" in repository.dvc("repro", expect=255).text
    repository.dntest("sync", SPEC)
    repository.dvc("repro")


def test_a_red_first_run_keeps_its_evidence(sandbox):
    build(sandbox, floor=0.99)
    assert "FAIL" in sandbox.dvc("repro", expect=255).text
    assert "results/check/report.html" in (sandbox.results / "dvc.lock").read_text()
    assert not Path("shipped.npy").exists()
    assert sandbox.dvc("repro", expect=255).steps == SPOT_CHECK
    sandbox.commit()
    tracked = {Path(name).name for name in sandbox.shell("git", "ls-files", "results").text.split()}
    assert tracked == {".gitignore", "dvc.lock", "dvc.yaml", "metrics.json", "owner.json", "summary.md", "verdict.json"}


def test_experiments_metrics_and_plots(repository):
    repository.dvc("exp", "run", "--name", "wild", "-S", f"{SPEC}:generators.turned.degrees=90")
    assert "wild" in repository.dvc("exp", "list").text
    changed = json.loads(repository.dvc("metrics", "diff", "--json").text)["results/check/metrics.json"]
    assert changed["suites.turned.accuracy_all"]["diff"] < -0.1
    assert "suites.noisy.accuracy" not in changed

    shown = json.loads(repository.dvc("plots", "show", "--json").text)
    assert "errors" not in shown
    assert {Path(name).name for name in shown["data"]} >= {"suites.csv", "detection.csv", "suites.svg"}


def test_run_works_from_a_subfolder_and_leaves_the_root_file_alone(repository, monkeypatch):
    before = Path("dvc.yaml").read_text()
    edit(SPEC, "min: 0.6", "min: 0.99")
    with monkeypatch.context() as inside:
        inside.chdir("specs")
        assert repository.shell("dntest", "run", "check.yaml", expect=1).stages == {"data", "report"}
    assert Path("dvc.yaml").read_text() == before
    assert not (repository.results / "passed.json").exists()
