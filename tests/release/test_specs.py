"""Released specs stay valid, and what they leave out keeps its default, unless the changelog says otherwise."""

import json
import shutil

import pytest

from tests.release.project import HERE, command, read_json
from tests.release.schema import schema_keys
from tests.support import ROOT

SPECS = sorted([*HERE.glob("specs/*.yaml"), *HERE.glob("formats/**/*check.yaml"), HERE / "formats/v1/spec.yaml"])
RELEASED = read_json(HERE / "keys.json")
NEW_DEFAULTS = {"on_inconclusive", "loader", "exif", "leakage", "drop", "weight", "distance"}
NEVER_ACCEPTED = {"generators.*(pretrained).classes", "generators.*(pretrained).outputs"}


@pytest.mark.parametrize("spec", SPECS, ids=lambda path: path.relative_to(HERE).as_posix())
def test_a_released_spec_is_valid(sandbox, spec):
    assert "is valid" in command(sandbox, "validate", shutil.copy(spec, "."))


def test_every_key_keeps_its_choices_and_the_changelog_names_each_new_default(sandbox):
    today, changed = schema_keys(json.loads(command(sandbox, "schema"))), set()
    assert RELEASED.keys() - today.keys() == NEVER_ACCEPTED
    for key in RELEASED.keys() & today.keys():
        if (today[key].get("default") or None) != (RELEASED[key].get("default") or None):
            changed.add(key.rpartition(".")[2])
        assert set(today[key].get("choices", [])) >= set(RELEASED[key].get("choices", [])), key
        assert RELEASED[key].get("required") or not today[key].get("required"), key
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert changed == NEW_DEFAULTS and all(key in changelog for key in changed)
