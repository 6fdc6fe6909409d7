"""A real Dask cluster: two worker processes on loopback."""

import os
import shutil
import signal
import socket
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from dntest.pipeline import dask_executor
from tests import shapes
from tests.support import LINEAR, ROOT, SPEC, finished, save_images, stalled
from tests.tasks import specs

pytestmark = pytest.mark.slow

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True, "silence_logs": 50}
LEAKY = {"train": "train.npz", "test": "test.npz", "checks": {"leakage": "warn"}}
ANOTHER_CLUSTER = f"""
import distributed, signal
cluster = distributed.LocalCluster(n_workers=1, **{LOOPBACK})
print(cluster.scheduler_address, flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def as_local(sandbox, train):
    """Runs the spec here, and gives a check that a later run's results are the same."""
    np.savez("test.npz", **train.first(1600)._asdict())
    generators = {
        "flipped": {"method": "toys:Stalling", "count": 1600},
        "moved": {"method": "distxplore", "count": 100, "population": 4, "generations": 2, "targets": 2},
    }
    sandbox.run(
        model=LINEAR | {"load": "toys:load_noting"},
        data=LEAKY,
        generators=generators,
        filters={"near": {"method": "toys:NearMean"}},
        gates={"floor": {"min": 0.5}},
    )
    cases, verdict = sandbox.cases, sandbox.verdict
    shutil.rmtree(sandbox.results)
    Path("loads.txt").unlink()

    def check():
        pd.testing.assert_frame_equal(sandbox.cases, cases, check_exact=True)
        return sandbox.verdict == verdict

    return check


def test_two_workers_give_the_local_result_load_the_model_once_and_invalidate_nothing(sandbox, as_local, address):
    sandbox.init_repository()
    sandbox.dntest("sync", SPEC, "--attach")
    sandbox.dvc("repro", DNTEST_SCHEDULER=address)
    assert as_local()
    loads = Counter(Path("loads.txt").read_text().split())
    with Client(address) as client:
        assert [loads[str(worker)] for worker in client.run(os.getpid).values()] == [1, 1]
    assert sandbox.dvc("repro").steps == {"preflight"}


def test_a_result_that_takes_long_to_send_arrives(address):
    class Slow:
        def __reduce__(self):
            time.sleep(1.5)
            return int, (7,)

    with dask_executor.connected(address) as client:
        assert dask_executor._result(client, client.submit(lambda: [Slow(), Slow()])) == [7, 7]


def test_a_worker_that_is_killed_midway_changes_nothing(sandbox, as_local, address):
    Path("stall").touch()
    worker = stalled(process := sandbox.start("dntest", "run", SPEC, "--no-dvc", "--scheduler", address))
    assert worker != process.pid
    os.kill(worker, signal.SIGKILL)
    assert "PASS" in finished(process).text and as_local()


def test_a_scheduler_that_is_lost_midway_is_a_clear_error(sandbox, train):
    np.savez("test.npz", **train.first(1100)._asdict())
    sandbox.spec(generators={"flipped": {"method": "toys:Stalling", "count": 1100}})
    Path("stall").touch()
    cluster = sandbox.start(sys.executable, "-W", "ignore", "-c", ANOTHER_CLUSTER)
    try:
        command = ("dntest", "run", SPEC, "--no-dvc", "--scheduler", cluster.stdout.readline().strip())
        stalled(process := sandbox.start(*command, DNTEST_SCHEDULER_TIMEOUT="5"))
    finally:
        os.killpg(cluster.pid, signal.SIGKILL)
        cluster.communicate()
    text = finished(process, expect=2).text
    assert "no longer answers" in text and "Traceback" not in text, text
    assert not sandbox.stored("generate-flipped")


@pytest.mark.parametrize(("fault", "message"), [("raise TimeoutError", "TimeoutError"), ("sys.exit()", "sys.exit")])
def test_a_job_that_times_out_or_exits_is_an_error(fault, message, sandbox, train, address):
    np.savez("test.npz", **train.first(1100)._asdict())
    Path("remote.py").write_text(
        f"import sys, toys\nclass Ask(toys.Faulty):\n    def generate(self, sources, context):\n        {fault}\n"
    )
    sandbox.spec(generators={"asked": {"method": "remote:Ask", "count": 1100}})
    done = sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", address)
    assert done.code == 2 and "remote.py:4" in done.text and message in done.text


def test_a_worker_sees_a_new_file_that_only_the_loader_knows(sandbox, train, address):
    np.savez("test.npz", **train.first(1100)._asdict())
    Path("beside.py").write_text("import toys\nload = lambda: toys.load_linear('linear.npy')\n")
    sandbox.spec(model={"load": "beside:load", "pixels": "0-1"}, data=LEAKY, gates={"floor": {"min": 0.5}})
    for code in (0, 1):
        assert sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", address).code == code
        assert "file:linear.npy" in sandbox.verdict["provenance"]["predict-test"]["inputs"]
        np.save("linear.npy", -np.load("linear.npy"))


def test_ensemble_members_are_trained_on_the_workers(sandbox, address, lenet_file):
    shutil.copy(lenet_file, "lenet.keras")
    sandbox.run(
        model={"path": "lenet.keras", "pixels": "0-1"},
        uncertainty={"ensemble": {"members": 2, "epochs": 1}},
        prioritizers={"doubt": {"method": "dissent", "using": "ensemble"}},
    )
    local = sandbox.cases["priority.doubt"].to_numpy()
    sandbox.empty_cache()
    assert sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", address).code == 0
    assert sandbox.cases["priority.doubt"].to_numpy() == pytest.approx(local, abs=1e-4)


def test_recipes_attacks_shifts_and_slices_give_the_local_result(sandbox, address, test):
    save_images("images", test.first(200))
    Path("shrinking.py").write_text(
        "import toys\nload = lambda path: lambda x: toys.load_linear(path)(x[:, ::8, ::8])\n"
    )
    sandbox.run(
        data={"test": "images", "size": [224, 224]},
        model=LINEAR | {"load": "shrinking:load"},
        generators={
            "foggy": {"method": "corruption", "kind": "fog", "severity": [1, 5], "count": 100},
            "attacked": {"method": "worst_case", "epsilon": 0.1, "queries": 5, "count": 200},
        },
        prioritizers={"doubt": {"method": "dissent"}},
        slices={"looks": {"method": "properties"}, "similar": {"method": "embedding"}},
    )
    cases, slices = sandbox.cases, sandbox.verdict["slices"]
    sandbox.empty_cache()
    assert sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", address).code == 0
    pd.testing.assert_frame_equal(sandbox.cases, cases, atol=1e-4)
    assert sandbox.verdict["slices"] == slices


def test_an_unreachable_scheduler_is_a_clear_error(sandbox, monkeypatch):
    sandbox.spec()
    monkeypatch.setenv("DNTEST_SCHEDULER_TIMEOUT", "0.5")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # Held, so that nothing listens there.
        done = sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert done.code == 2 and "cannot reach a Dask scheduler at tcp://127.0.0.1" in done.text
    monkeypatch.setenv("DNTEST_SCHEDULER_TIMEOUT", "30s")
    assert "must be a number" in sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", "tcp://127.0.0.1:0").text


@pytest.mark.parametrize("task", specs.TASKS)
def test_boxes_masks_and_several_labels_give_the_local_result(sandbox, address, task):
    shutil.copy(ROOT / "tests/shapes.py", "shapes.py")
    shapes.write_data("scenes", 12)
    Path("sound.json").write_text("{}")
    generators, prioritizers = {"turned": {"method": "rotation"}}, {"doubt": {"method": "dissent"}}
    sandbox.run(**specs.sections(task), generators=generators, prioritizers=prioritizers)
    cases, metrics = sandbox.cases, sandbox.metrics
    shutil.rmtree(sandbox.results)
    assert sandbox.dntest("run", SPEC, "--no-dvc", "--scheduler", address).code == 0
    pd.testing.assert_frame_equal(sandbox.cases, cases, check_exact=True)
    assert sandbox.metrics == metrics
