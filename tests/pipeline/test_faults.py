"""Runs that are killed, find the disk full, or meet each other."""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support import SPEC, finished, stalled

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")]

FULL_DISK = """
import resource, sys
from dntest.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
main(sys.argv[1:])
"""


@pytest.fixture
def sound(sandbox):
    """The cases and verdict of an undisturbed run, whose results stay in place."""
    generators = {"few": {"method": "noise", "count": 20}, "flipped": {"method": "toys:Stalling"}}
    sandbox.run(generators=generators, gates={"floor": {"min": 0.5}})
    cases, verdict = sandbox.cases, sandbox.verdict
    return lambda: sandbox.cases.equals(cases) and sandbox.verdict == verdict and not list(Path().rglob("*.draft"))


def test_after_a_kill_nothing_passes_and_the_next_run_keeps_the_finished_stages(sandbox, sound):
    sandbox.init_repository()
    shutil.rmtree(sandbox.results / "stages")
    Path("stall").touch()
    stalled(process := sandbox.start("dntest", "run", SPEC))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    with suppress(ProcessLookupError):  # DVC honours the lock of a dead process until the system has reaped it.
        for _ in range(300):
            os.killpg(process.pid, 0)
            time.sleep(0.1)
    assert not (sandbox.results / "passed.json").exists() and not sandbox.stored("generate-flipped")
    assert list(Path().rglob("*.draft"))

    planned = sandbox.dntest("plan", SPEC)
    assert planned.code == 0, planned.text
    plan = {line.split()[1]: line for line in planned.text.splitlines() if len(line.split()) > 1}
    assert "current" in plan["generate-few"] and "stale" in plan["generate-flipped"]
    done = sandbox.shell("dntest", "run", SPEC)
    assert (
        {"generate-flipped", "report"} <= done.steps and "generate-few" not in done.steps and "Warning" not in done.text
    )
    assert sound() and "Every stage is current" in sandbox.dntest("plan", SPEC).text


def test_a_full_disk_is_an_error_and_leaves_no_half_of_an_output(sandbox, test):
    for name, values in test.first(200)._asdict().items():
        np.save(f"{name}.npy", values)
    generators = {"few": {"method": "noise", "count": 20}, "many": {"method": "noise"}}
    sandbox.run(data={"test": {"path": "x.npy", "labels": "y.npy"}}, generators=generators, gates={"a": {"min": 0.5}})
    cases = sandbox.cases
    shutil.rmtree(sandbox.results)

    text = sandbox.shell(sys.executable, "-c", FULL_DISK, "run", SPEC, "--no-dvc", expect=2).text
    assert "error: " in text and "unexpectedly" not in text, text
    assert {one.stem for one in sandbox.results.glob("stages/*/*/")} == {"check", "preflight", "generate-few"}
    assert sandbox.dntest("gate", SPEC).code == 2
    sandbox.run()
    assert sandbox.cases.equals(cases)


def test_a_second_run_waits_for_the_first(sandbox, sound):
    shutil.rmtree(sandbox.results / "stages")
    Path("stall").touch()
    stalled(first := sandbox.start("dntest", "run", SPEC, "--no-dvc"))
    second = sandbox.start("dntest", "run", SPEC, "--no-dvc")
    said = second.stdout.readline()
    Path("go").touch()
    assert "Another run" in said and "PASS" in finished(first).text and "PASS" in finished(second).text
    assert sound() and (sandbox.results / "passed.json").exists()
