from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support import DATA, SPEC

ROOT_FILES = {
    "comments": (
        "# Ours.\nvars: [{a: 1}]\nstages:\n  train:   # Weekly.\n    cmd: python train.py ${a}\n    outs:\n    - m\n"
        "\n# Plots.\nplots:\n- loss.csv\n"
    ),
    "wide": "stages:\n    train:\n        cmd: >-\n            python\n            train.py\n",
    "flow": "stages:\n  train: {cmd: python train.py}\n",
    "windows": "stages:\r\n  train:\r\n    cmd: python train.py\r\n",
}


@pytest.mark.parametrize("layout", ROOT_FILES)
def test_attaching_and_detaching_leave_the_rest_untouched(layout, sandbox):
    sandbox.spec()
    root, before = Path("dvc.yaml"), ROOT_FILES[layout].encode()
    root.write_bytes(before)
    sandbox.dntest("sync", SPEC, "--attach")
    attached = root.read_bytes()
    assert list(YAML().load(attached)["stages"]) == ["train", "dntest-check"]
    sandbox.dntest("sync", SPEC, "--attach")
    assert root.read_bytes() == attached
    sandbox.dntest("sync", SPEC, "--detach")
    assert root.read_bytes() == before


def test_sync_keeps_an_attached_gate_current(sandbox):
    sandbox.spec()
    sandbox.dntest("sync", SPEC)
    assert not Path("dvc.yaml").exists()
    sandbox.dntest("sync", SPEC, "--attach")
    sandbox.spec(data=DATA | {"validation": "more.npz"})
    sandbox.dntest("sync", SPEC)
    assert "more.npz" in YAML().load(Path("dvc.yaml"))["stages"]["dntest-check"]["deps"]


def test_a_users_stage_of_the_same_name_is_never_replaced(sandbox):
    sandbox.spec()
    Path("dvc.yaml").write_text(before := "stages:\n  dntest-check:\n    cmd: echo mine\n")
    assert sandbox.dntest("sync", SPEC, "--attach").code == 2
    sandbox.dntest("sync", SPEC, "--detach")
    assert Path("dvc.yaml").read_text() == before
