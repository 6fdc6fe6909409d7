"""A small team's project, for the tests of what can go wrong around the gate. Its models are linear and quick."""

import os
import shutil
from pathlib import Path

import numpy as np

from tests.support import SPEC, Digits, fit_linear

MODEL = {"path": "linear.npy", "load": "serving:load", "pixels": "0-1"}
BASELINE = {"path": "baselines/linear.npy", "first_run": True}
GATES = {"clean": {"min": 0.7, "max_drop": 0.05}}
SECTIONS = {"model": MODEL, "data": {"test": "test.npz"}}
PASSED = Path("results/check/passed.json")
RECORD = Path("baselines/linear.npy.promotion.json")

SERVING = """\
import numpy as np

import preparing


def load(path):
    weights = np.load(path)
    return lambda batch: preparing.prepared(batch).reshape(len(batch), -1) @ weights
"""
PREPARING = "import numpy as np\n\n\ndef prepared(batch):\n    return np.roll(batch, 0, axis=2)\n"
SHIP = """\
stages:
  ship:
    cmd: cp linear.npy shipped.npy
    deps: [linear.npy, results/check/passed.json]
    outs: [shipped.npy]
"""


def weights(kind, train):
    """`good` and `peer` are about 78% accurate, `bad` has lost two classes, and `dead` guesses."""
    if kind == "dead":
        return np.random.default_rng(0).normal(size=(784, 10)).astype(np.float32)
    digits = train.first(620 if kind == "peer" else 600)
    return fit_linear(Digits(digits.x, np.where(digits.y >= 8, 1, digits.y)) if kind == "bad" else digits)


def write_code():
    Path("serving.py").write_text(SERVING)
    Path("preparing.py").write_text(PREPARING)


def overwrite_unseen(path, content):
    """Give a file other content of the same size, and its old time. DVC and Python's bytecode both miss that."""
    status = Path(path).stat()
    assert len(content) == status.st_size
    Path(path).write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def build(sandbox, template, **sections):
    """A green, committed DVC project with an attached gate and a stage that ships. Built once, and then copied."""
    if template.exists():
        shutil.copytree(template, ".", dirs_exist_ok=True)
        return
    sandbox.init_repository()
    write_code()
    sandbox.spec(**SECTIONS | {"gates": {"clean": {"min": 0.7}}} | sections)
    Path("dvc.yaml").write_text(SHIP)
    sandbox.forked("dntest", "sync", SPEC, "--attach")
    sandbox.dvc("repro")
    sandbox.commit()
    shutil.copytree(".", template)
