"""Specs written for release 0.1.0 stay valid, and what they leave out keeps its default."""

import json
import re
import shutil

import pytest
from ruamel.yaml import YAML

from tests.release.project import HERE, command, read_json
from tests.release.schema import schema_keys, written_keys

SPECS = sorted((HERE / "specs").glob("*.yaml"))
RELEASED = read_json(HERE / "keys.json")
UNUSABLE = r"generators\.\*\(pretrained\)\.(classes|outputs)|(?!filters).*\(plugin\)\.outliers"
"""The released schema lists these keys, but no run accepts them."""


@pytest.mark.parametrize("spec", [*SPECS, HERE / "formats/v1/spec.yaml"], ids=lambda path: path.stem)
def test_a_released_spec_is_valid(sandbox, spec):
    command(sandbox, "validate", shutil.copy(spec, "."))


def test_those_specs_hold_every_released_key():
    written = {key for spec in SPECS for key in written_keys(YAML(typ="safe", pure=True).load(spec))}
    assert sorted(key for key in RELEASED.keys() - written if not re.match(UNUSABLE, key)) == []


def test_every_key_keeps_its_default_and_its_choices(sandbox):
    today = schema_keys(json.loads(command(sandbox, "schema")))
    assert sorted(RELEASED.keys() - today.keys()) == []
    for key, released in RELEASED.items():
        assert (today[key].get("default") or None) == (released.get("default") or None), key
        assert set(today[key].get("choices", [])) >= set(released.get("choices", [])), key
        assert released.get("required") or not today[key].get("required"), key
