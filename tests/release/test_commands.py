"""The commands, flags and exit codes of release 0.1.0: 0 passed, 1 a gate failed, 2 could not run."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.release.project import (
    BAD,
    DATA,
    GOOD,
    LIVE,
    MODEL,
    SPEC,
    command,
    fill_in,
    images,
    read_csv,
    read_json,
    write_model,
    write_project,
)

pytestmark = pytest.mark.slow

FLAGS = {
    "init": "--model --test --train --spec --set",
    "validate": "",
    "sync": "--check --attach --detach",
    "run": "--no-dvc --scheduler",
    "gate": "",
    "methods": "",
    "schema": "--markdown",
    "plan": "",
    "report": "",
    "promote": "--force",
    "diff": "--fail-on-weakening",
    "history": "--last --plot",
    "pin": "--suite --top --newly-broken --to",
    "replay": "",
    "export": "--suite --top --newly-broken",
    "sheet": "--budget --by --random --to",
    "label": "--overwrite",
}
BASE = {"model": MODEL, "data": DATA, "gates": {"clean": {"min": 0.8}}}
PASSED = Path("results/check/passed.json")


@pytest.fixture(autouse=True)
def project(sandbox):
    write_project()
    sandbox.spec(**BASE)


def test_every_command_offers_its_flags(sandbox):
    assert {*FLAGS, "--version"} <= set(command(sandbox, "--help").split())
    for name, flags in FLAGS.items():
        assert set(flags.split()) <= set(re.findall(r"--[\w-]+", command(sandbox, name, "--help")))
        command(sandbox, name, "--no-such-flag", expect=2)
    command(sandbox, "no-such-command", expect=2)


def test_commands_that_only_print(sandbox):
    assert re.match(r"dntest \d+\.\d+", command(sandbox, "--version"))
    assert "rotation" in command(sandbox, "methods") and "degrees" in command(sandbox, "methods", "rotation")
    command(sandbox, "methods", "no_such_method", expect=2)
    assert "gates" in json.loads(command(sandbox, "schema"))["properties"]
    assert "`max_drop`" in command(sandbox, "schema", "--markdown")


def test_validate(sandbox):
    sandbox.spec("specs/other.yaml", **BASE)
    command(sandbox, "validate", SPEC, "specs/other.yaml")
    sandbox.spec("specs/other.yaml", **BASE, no_such_key=1)
    command(sandbox, "validate", SPEC, "specs/other.yaml", expect=2)
    command(sandbox, "validate", "specs/missing.yaml", expect=2)


UNDECIDED = {"baseline": {"path": "none.json", "first_run": True}, "gates": {"clean": {"max_drop": 0.1}}}


@pytest.mark.parametrize(
    ("sections", "verdict", "run", "gate"),
    [
        ({}, "pass", 0, 0),
        ({"gates": {"clean": {"min": 0.99}}}, "fail", 1, 1),
        (UNDECIDED, "inconclusive", 0, 0),
        (UNDECIDED | {"on_inconclusive": "fail"}, "inconclusive", 1, 1),
        ({"generators": {"live": LIVE}, "gates": {"live": {"suite": "live", "min": 0.5}}}, "error", 2, 2),
        ({"gates": {}}, "ungated", 0, 2),
    ],
)
def test_each_verdict_has_its_exit_codes(sandbox, sections, verdict, run, gate):
    sandbox.run(run, **BASE | sections)
    command(sandbox, "gate", SPEC, expect=gate)
    assert sandbox.verdict["verdict"] == verdict and PASSED.exists() == (gate == 0)
    for name in ("metrics.json", "summary.md", "cases.parquet", "report.html", "junit.xml", "plots", "owner.json"):
        assert (sandbox.results / name).exists()


def test_missing_and_stale_results_cannot_be_gated(sandbox):
    for name in ("gate", "report"):
        command(sandbox, name, SPEC, expect=2)
    sandbox.run()
    assert "report.html" in command(sandbox, "report", SPEC)
    write_model(BAD)
    command(sandbox, "gate", SPEC, expect=2)
    assert not PASSED.exists()
    Path("model.json").unlink()
    sandbox.run(2)


def test_sync_plan_and_dvc(sandbox):
    sandbox.init_repository()
    command(sandbox, "sync", SPEC, "--check", expect=2)
    command(sandbox, "sync", SPEC)
    assert (sandbox.results / "dvc.yaml").exists() and not Path("dvc.yaml").exists()
    command(sandbox, "sync", SPEC, "--attach", "--detach", expect=2)
    command(sandbox, "sync", SPEC, "--attach")
    command(sandbox, "sync", SPEC, "--check")
    assert "report" in command(sandbox, "plan", SPEC)
    sandbox.dvc("repro", "dntest-check")
    assert read_json(PASSED)["verdict"] == "pass"
    command(sandbox, "run", SPEC)
    command(sandbox, "sync", SPEC, "--detach")
    assert not Path("dvc.yaml").exists() or "dntest-check" not in Path("dvc.yaml").read_text()


def test_init(sandbox):
    for split, count in (("train", 60), ("test", 90)):
        np.savez(f"{split}.npz", **dict(zip("xy", images(split, count), strict=True)))
    flags = ["--model", "bands:load", "--test", "test.npz", "--train", "train.npz", "--spec", "specs/first.yaml"]
    flags += ["--set", "model.pixels=0-255", "--set", "model.outputs=logits"]
    command(sandbox, "init", *flags)
    command(sandbox, "validate", "specs/first.yaml")
    command(sandbox, "init", *flags, expect=2)


def test_promote_diff_and_history(sandbox):
    sections = BASE | {"baseline": {"path": "baselines/model.json", "first_run": True}}
    sandbox.shell("git", "init", "--quiet")
    sandbox.run(**sections)
    command(sandbox, "promote", SPEC)
    sandbox.commit()
    write_model(BAD)
    sandbox.run(1)
    command(sandbox, "promote", SPEC, expect=2)
    assert read_json("baselines/model.json") == GOOD
    command(sandbox, "promote", SPEC, "--force")
    assert read_json("baselines/model.json") == BAD and read_json("baselines/model.json.promotion.json")["forced"]

    command(sandbox, "history", SPEC)
    command(sandbox, "history", SPEC, "--last", 1, "--plot", "past.png")
    assert (sandbox.results / "history.png").exists() and Path("past.png").exists()

    sandbox.commit()
    for floor, code in ((0.9, 0), (0.5, 1)):
        sandbox.spec(**sections | {"gates": {"clean": {"min": floor}}})
        assert "gates.clean" in command(sandbox, "diff", "HEAD")
        command(sandbox, "diff", "HEAD", SPEC, "--fail-on-weakening", expect=code)
    command(sandbox, "diff", "no-such-revision", expect=2)


def test_pin_export_and_replay(sandbox):
    write_model(BAD)
    write_model(GOOD, "baseline.json")
    sandbox.run(1, **BASE, baseline={"path": "baseline.json"}, generators={"noisy": {"method": "noise", "count": 30}})
    tested, baseline = (sandbox.cases.query(f"suite == 'test' and model == '{one}'") for one in ("tested", "baseline"))
    errors = set(tested["case"][tested["error"]])
    newly = errors - set(baseline["case"][baseline["error"]])
    case = min(errors)

    def listed(folder):
        rows = read_csv(f"{folder}/cases.csv")
        assert all(Path(folder, row["file"]).exists() for row in rows)
        return {Path(row["file"]).stem for row in rows}

    command(sandbox, "pin", SPEC, expect=2)
    command(sandbox, "pin", SPEC, case[:8])
    assert listed("regressions/check") == {case}
    command(sandbox, "pin", SPEC, "--suite", "test", "--newly-broken", "--to", "newly")
    assert listed("newly") == newly != errors
    command(sandbox, "pin", SPEC, "--top", 3, "--suite", "test", "--suite", "noisy", "--to", "top")
    assert len(listed("top")) == 3

    command(sandbox, "export", SPEC, "all")
    assert listed("all") > errors and Path("all/right").is_dir()
    command(sandbox, "export", SPEC, "all", expect=2)
    command(sandbox, "export", SPEC, "one", case)
    command(sandbox, "export", SPEC, "few", "--suite", "test", "--newly-broken", "--top", 2)
    assert listed("one") == {case} and len(listed("few") & newly) == 2

    assert case in command(sandbox, "replay", SPEC, case[:8])
    command(sandbox, "replay", SPEC, "no-such-case", expect=2)


def test_sheet_and_label(sandbox):
    sandbox.run(**BASE, generators={"live": LIVE}, prioritizers={"a": {"method": "margin"}, "b": {"method": "random"}})
    command(sandbox, "sheet", SPEC, "live")
    assert len(read_csv("labelling/check/live-1/sheet.csv")) == 30
    command(sandbox, "sheet", SPEC, "live", "--budget", 4, "--by", "b", "--random", 1, "--to", "four")
    assert [row["pick"] for row in read_csv("four/sheet.csv")] == ["random"] * 4 and Path("four/sheet.html").exists()

    fill_in("four/sheet.csv", label="left")
    command(sandbox, "label", SPEC, "four/sheet.csv")
    fill_in("four/sheet.csv", label="right")
    command(sandbox, "label", SPEC, "four/sheet.csv", expect=2)
    command(sandbox, "label", SPEC, "four/sheet.csv", "--overwrite")
    assert [row["label"] for row in read_csv("labels/check.csv")] == ["right"] * 4
    sandbox.run()
    assert sandbox.metrics["suites"]["live"]["labelled"] == 4
