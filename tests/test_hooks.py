import shlex

from ruamel.yaml import YAML

from tests.support import ROOT, SPEC, edit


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
