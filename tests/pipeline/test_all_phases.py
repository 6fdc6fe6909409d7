"""A Keras model through all four phases, in DVC's separate processes and in one."""

import shutil
from pathlib import Path

import pytest

from dntest.pipeline import graph
from dntest.pipeline.project import Project
from tests.support import ROOT, SPEC

pytestmark = pytest.mark.slow


def test_dvc_and_one_process_agree(sandbox, lenet_file):
    sandbox.init_repository()
    shutil.copy(lenet_file, "lenet.keras")
    sandbox.spec(
        model={"path": "lenet.keras", "pixels": "0-1"},
        generators={"attacked": {"method": "pgd", "epsilon": 0.1, "steps": 3, "count": 40}},
        filters={"familiar": {"method": "vae", "epochs": 1}},
        uncertainty={"ensemble": {"members": 2, "epochs": 3, "batch_size": 32}, "flipout": {"samples": 2}},
        prioritizers={using: {"method": "entropy", "using": using} for using in ("model", "ensemble", "flipout")},
        explainers={"where": {"method": "gradcam", "top": 3}},
        gates={"floor": {"min": 0.8}},
    )
    sandbox.dntest("sync", SPEC, "--attach")
    done = sandbox.dvc("repro")
    assert not any(noise in done.text for noise in ("absl", "oneDNN", "WARNING", "Warning", "\x1b"))
    with_dvc, cases = sandbox.metrics, sandbox.cases

    shutil.rmtree(sandbox.results)
    sandbox.run()
    assert sandbox.metrics == with_dvc
    assert sandbox.cases.equals(cases)

    members = [[one["accuracy"] for one in committee.values()] for committee in with_dvc["uncertainty"].values()]
    assert min(members[0]) > 0.6 and min(members[1]) > 0.85
    assert len({tuple(cases[f"priority.{using}"]) for using in ("model", "ensemble", "flipout")}) == 3
    assert all(pools["all"]["apfd"] > 0.6 for pools in with_dvc["prioritizers"].values())
    assert (sandbox.results / "report.html").read_text().count('"caption":"heat map of this model (where)"') == 3


def test_the_example_is_synced_and_retraining_spares_its_transforms(sandbox, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert sandbox.dntest("sync", "specs/digits.yaml", "--check").code == 0
    steps = {step.name: step for step in graph.steps(Project.open(Path("specs/digits.yaml")))}
    reads_model = {name for name, step in steps.items() if graph.model_record("tested") in step.reads.outputs}
    assert "generate-attacked" in reads_model and not reads_model & {"generate-turned", "generate-shifted"}
