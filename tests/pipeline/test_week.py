"""A team's week, with real Git and DVC."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import SPEC, fit_linear, mislabelled

pytestmark = pytest.mark.slow


def test_the_week(sandbox, train, tmp_path_factory, monkeypatch):
    elsewhere, shell, dvc = tmp_path_factory.mktemp("elsewhere"), sandbox.shell, sandbox.dvc
    sandbox.init_repository()
    dvc("remote", "add", "--default", "store", str(elsewhere / "store"))
    dvc("add", "train.npz", "test.npz", "linear.npy")
    sandbox.spec(
        baseline={"path": "baselines/linear.npy", "first_run": True},
        gates={"clean": {"min": 0.6, "max_drop": 0.05, "per_class": True}},
    )
    sandbox.dntest("sync", SPEC, "--attach")
    assert "INCONCLUSIVE" in dvc("repro").text
    assert sandbox.dntest("promote", SPEC).code == 0
    assert "the baseline itself" in dvc("repro").text
    sandbox.commit("Promote")
    assert Path("baselines/linear.npy.dvc").exists()

    np.save("linear.npy", fit_linear(mislabelled(train.first(600))))
    assert "class 7" in dvc("repro", expect=255).text
    assert sandbox.dntest("promote", SPEC).code == 2
    assert not (sandbox.results / "passed.json").exists()
    sandbox.commit("Retrain badly")

    np.save("linear.npy", fit_linear(train))
    assert "PASS" in dvc("repro").text
    sandbox.commit("Retrain well")
    dvc("push")
    assert ".npy\n" not in shell("git", "ls-files").text
    dvc("get", ".", "results/check/report.html", "--rev", "HEAD~", "--out", str(elsewhere / "red.html"))
    assert "<h1>Fail: " in (elsewhere / "red.html").read_text()

    rows = [line.split()[2] for line in sandbox.dntest("history", SPEC).text.splitlines() if line[:2] == "20"]
    assert rows == ["inconclusive", "fail", "pass"]
    assert (sandbox.results / "history.png").exists() and shell("git", "status", "--short").text == ""

    for kind, start in (("svg", b"<?xml"), ("pdf", b"%PDF")):
        assert sandbox.dntest("history", SPEC, "--plot", plot := elsewhere / f"history.{kind}").code == 0
        assert plot.read_bytes().startswith(start)

    verdict = sandbox.verdict
    shell("git", "clone", "--quiet", "--depth", "1", Path.cwd().as_uri(), str(elsewhere / "clone"))
    monkeypatch.chdir(elsewhere / "clone")
    assert sandbox.dntest("gate", SPEC).code == 2
    dvc("pull")
    assert sandbox.dntest("gate", SPEC).code == 0
    assert dvc("repro").steps <= {"preflight"}
    sandbox.empty_cache()
    dvc("repro", "--force")
    assert sandbox.verdict == verdict
