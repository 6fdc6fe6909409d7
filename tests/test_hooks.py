import shlex
from pathlib import Path

from ruamel.yaml import YAML

from tests.support import ROOT, SPEC, edit


def test_the_hooks_find_the_specs_and_catch_what_they_should(sandbox):
    hooks = [shlex.split(hook["entry"])[1:] for hook in YAML(typ="safe").load(ROOT / ".pre-commit-hooks.yaml")]

    def codes():
        return [sandbox.dntest(*hook).code for hook in hooks]

    for spec in ("specs/other.yaml", SPEC):
        sandbox.spec(spec)
    Path("specs/api.yaml").write_text("openapi: 3.1.0\n")
    sandbox.dntest("sync", SPEC)
    assert codes() == [0, 0]
    Path("helper.py").touch()
    edit("toys.py", "import os\n", "import helper, os\n")
    assert codes() == [0, 2]
    edit(SPEC, "version", "verson")
    assert codes() == [2, 2]
