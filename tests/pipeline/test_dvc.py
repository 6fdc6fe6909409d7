"""With real Git and DVC. The model is linear, so that no stage waits for TensorFlow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dntest import __version__
from tests.support import SPEC, edit, fit_linear

pytestmark = pytest.mark.slow

ALWAYS = {"plan", "report", "dntest-check"}
SCORING = {"predict", "filter-near", "prioritize", "tabulate"}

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


def test_a_comment_or_bytecode_runs_only_the_plan_and_the_gate(repository):
    edit(SPEC, "gates:", "# Agreed in review.\ngates:")
    repository.shell("python", "-m", "compileall", "toys.py")
    assert repository.dvc("repro").stages == {"plan", "dntest-check"}
    assert Path("shipped.npy").exists()


def test_a_gate_runs_only_the_report(repository):
    edit(SPEC, "min: 0.6", "min: 0.61")
    done = repository.shell("dvc", "repro", "dntest-check", PYTHONPROFILEIMPORTTIME="1")
    assert done.stages == ALWAYS
    assert "matplotlib" in done.text.split()
    assert "tensorflow" not in done.text.split()


def test_one_generator_runs_itself_and_what_reads_it(repository):
    edit(SPEC, "degrees: 20", "degrees: 30")
    assert repository.dvc("repro", "dntest-check").stages == ALWAYS | SCORING | {"generate-turned"}


def test_the_model_file_runs_what_reads_the_model(repository, train):
    np.save("linear.npy", fit_linear(train.first(700)))
    ran = repository.dvc("repro", "dntest-check").stages
    assert ran == ALWAYS | {"preflight", "predict", "prioritize", "tabulate"}


def test_an_edited_plugin_is_fitted_again(repository):
    edit("toys.py", "** 2", "** 4")
    ran = repository.dvc("repro", "results/check/dvc.yaml:filter-near").stages
    assert {"fit-filter-near", "filter-near"} <= ran
    assert "generate-turned" not in ran


@pytest.mark.parametrize(
    ("old", "new"),
    [("generators:", "generators:\n  soft: {method: blur}"), ("version: 1", "version: 1\nseed: 3")],
    ids=["generator", "optional key"],
)
def test_an_addition_stops_the_run_until_sync(old, new, repository):
    edit(SPEC, old, new)
    assert repository.dntest("sync", SPEC, "--check").code == 2
    done = repository.dvc("repro", expect=255)
    assert done.stages == {"plan"}
    assert f"dntest sync {SPEC}" in done.text
    assert repository.dntest("sync", SPEC).code == repository.dntest("sync", SPEC, "--check").code == 0


def test_a_removed_key_runs_again_what_read_it(repository):
    edit(SPEC, "version: 1", "version: 1\nseed: 3")
    target = "results/check/dvc.yaml:generate-turned"
    for _ in ("added", "removed"):
        repository.dntest("sync", SPEC)
        assert "generate-turned" in repository.dvc("repro", target).stages
        Path(SPEC).write_text(Path(SPEC).read_text().replace("seed: 3", ""))


def test_an_ignored_stage_file_is_no_false_green(repository):
    repository.shell("git", "rm", "-r", "--cached", "--quiet", "results")
    edit(".gitignore", "__pycache__/", "__pycache__/\nresults/")
    np.save("linear.npy", np.zeros((784, 10)))
    assert "stale: model changed" in repository.dvc("repro", expect=255).text
    assert ".gitignore:2:results/" in repository.dntest("sync", SPEC).text


def test_an_upgrade_asks_for_sync(repository, monkeypatch):
    for file in ("dvc.yaml", "dvc.lock", "verdict.json"):
        edit(repository.results / file, __version__, "0.0.1")
    assert "dntest sync" in repository.dvc("repro", expect=255).text
    assert repository.dntest("sync", SPEC, "--check").code == 2
    repository.dntest("sync", SPEC)
    stale = json.loads(repository.dvc("status", "--json").text)
    assert all("changed command" in stale[f"results/check/dvc.yaml:{name}"] for name in ("check", "predict"))


def test_a_red_first_run_keeps_its_evidence(sandbox):
    build(sandbox, floor=0.99)
    assert "FAIL" in sandbox.dvc("repro", expect=255).text
    assert "results/check/report.html" in (sandbox.results / "dvc.lock").read_text()
    assert not Path("shipped.npy").exists()
    assert sandbox.dvc("repro", expect=255).stages == {"plan", "dntest-check"}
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
    assert {Path(name).name for name in shown["data"]} >= {"suites.csv", "detection.csv", "detection.png"}


def test_run_works_from_a_subfolder_and_leaves_the_root_file_alone(repository, monkeypatch):
    before = Path("dvc.yaml").read_text()
    edit(SPEC, "min: 0.6", "min: 0.99")
    with monkeypatch.context() as inside:
        inside.chdir("specs")
        assert repository.shell("dntest", "run", "check.yaml", expect=1).stages == {"plan", "report"}
    assert Path("dvc.yaml").read_text() == before
    assert not (repository.results / "passed.json").exists()
