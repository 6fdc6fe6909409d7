"""`baseline.rev`, with real Git and DVC."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import SPEC
from tests.verdicts.projects import put, said

NETS = "import json\ndef load(path):\n    weight = json.load(open(path))\n    return lambda x: {}\n"
OLD, NEW = "weight * x.reshape(-1, 64, 3).mean(axis=1)", "weight['new'] * x.reshape(-1, 256, 3).mean(axis=1)"
BASELINE = {"path": "models/net.json", "rev": "main"}


def write(project, side, code, weight, **baseline):
    put("models/net.json", weight)
    put("nets.py", NETS.format(code))
    sys.modules.pop("nets", None)
    model = {"path": "models/net.json", "load": "nets:load", "pixels": "0-1", "size": [side, side], "loader": "pillow"}
    project.spec(model=model, baseline=BASELINE | baseline, data={"test": "test"}, gates={"clean": {"max_drop": 0.2}})


def test_a_branch_is_judged_against_the_file_the_settings_and_the_code_of_main(project):
    project.shell("git", "init", "--quiet", "--initial-branch", "main")
    write(project, 8, OLD, 20)
    project.commit()
    project.shell("git", "checkout", "--quiet", "-b", "retrain")
    write(project, 16, NEW, {"new": -20})
    assert "The baseline is models/net.json as it is at main" in said(project.run(1))
    assert project.verdict["gates"]["clean"]["drop"] == 1
    write(project, 16, NEW, {"new": 20})
    project.run()
    assert "nothing to promote" in project.dntest("promote", SPEC).text
    assert "dntest" not in project.shell("git", "status", "--porcelain", "--ignored").text

    project.commit()
    assert project.dntest("gate", SPEC).code == 0
    project.shell("git", "branch", "--force", "main")
    assert "stale: baseline" in said(project.dntest("gate", SPEC))


def test_a_missing_revision_or_file_is_named(project):
    write(project, 8, OLD, 20)
    assert "not a Git repository" in project.refusal()
    project.shell("git", "init", "--quiet", "--initial-branch", "main")
    assert "Git has no revision called 'main'" in project.refusal()
    project.shell("git", "commit", "--quiet", "--allow-empty", "--message", "Start")
    assert "neither Git nor DVC has models/net.json at 'main'" in " ".join(project.refusal().split())
    write(project, 8, OLD, 20, first_run=True)
    assert "INCONCLUSIVE" in project.run().text


@pytest.mark.slow
def test_dvc_gets_the_model_of_main_from_its_remote(project, tmp_path_factory):
    project.init_repository()
    write(project, 8, OLD, 20, first_run=True)
    project.dvc("add", "models/net.json")
    project.dvc("remote", "add", "--default", "store", remote := tmp_path_factory.mktemp("remote"))
    project.dvc("push")
    project.commit()
    assert project.dntest("sync", SPEC, "--attach").code == 0
    project.commit()
    project.shell("git", "checkout", "--quiet", "-b", "retrain")
    shutil.rmtree(".dvc/cache")
    write(project, 16, NEW, {"new": -20}, first_run=True)
    project.dvc("add", "models/net.json")

    remote.rename(moved := remote.with_name("moved"))
    assert "cannot get it from its cache or its remote" in said(project.dvc("repro", expect=255))
    moved.rename(remote)
    assert "FAIL" in (text := project.dvc("repro", expect=255).text), text
    assert project.verdict["gates"]["clean"]["drop"] == 1
    assert ".git/" not in Path("dvc.yaml").read_text() + Path("results/check/dvc.yaml").read_text()
