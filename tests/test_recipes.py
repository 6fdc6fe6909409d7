import shlex
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.support import ROOT, SPEC, edit

RECIPES = sorted(ROOT.glob("recipes/*/*.yml"))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(["actionlint", *ROOT.glob("recipes/github/*.yml")], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_each_recipe_makes_its_evidence_before_it_gates(recipe):
    content = YAML(typ="safe").load(recipe)
    jobs = [job.get("steps") or job.get("script") for job in content.get("jobs", content).values()]
    assert any(jobs)
    for script in map(str, filter(None, jobs)):
        assert script.index("dvc.yaml:report") < script.index("dntest gate")
        assert all(script.rfind(one) < script.index("dntest gate") for one in ("upload-artifact", "push", "comment"))


def test_the_hooks_take_several_specs_and_catch_what_they_should(sandbox):
    hooks = [shlex.split(hook["entry"])[1:] for hook in YAML(typ="safe").load(ROOT / ".pre-commit-hooks.yaml")]
    specs = ["specs/other.yaml", SPEC]

    def codes():
        return [sandbox.dntest(*hook, *specs).code for hook in hooks]

    for spec in specs:
        sandbox.spec(spec)
    assert codes() == [0, 2]
    sandbox.dntest("sync", *specs)
    assert codes() == [0, 0]
    edit(SPEC, "version", "verson")
    assert codes() == [2, 2]
