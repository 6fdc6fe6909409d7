"""The readers of stored files lose nothing of what a release wrote. `tests/release` opens them through commands."""

import json
from pathlib import Path

import pytest

from dntest.core.errors import DntestError
from dntest.data.formats.manifest import list_manifest
from dntest.data.images import content_id
from dntest.data.label_files import read_labels
from dntest.evaluation.label_sampling import hash_order
from dntest.evaluation.promotion import Promotion
from dntest.evaluation.verdict_records import Verdict
from dntest.pipeline.project import Owner, Project

V1 = Path(__file__).parent / "release/formats/v1"


@pytest.mark.parametrize(("kind", "file"), [(Verdict, "verdict"), (Promotion, "promotion"), (Owner, "owner")])
def test_a_record_loses_nothing_and_a_later_one_asks_for_an_upgrade(kind, file):
    stored = json.loads((path := V1 / f"{file}.json").read_text())
    assert json.loads(kind.read(path).model_dump_json(exclude_unset=True)) == stored
    with pytest.raises(DntestError, match="Upgrade dntest"):
        kind.parse(json.dumps(stored | {"version": 999}), path, "")


def test_the_spec_keeps_its_digest():
    """Or the results that were stored with it would turn stale, and its promotions look foreign."""
    assert Project.open(V1 / "spec.yaml").spec_digest == Verdict.read(V1 / "verdict.json").inputs["spec"]


def test_labels():
    assert [given[1:4] for given in read_labels(V1 / "labels.csv", list("abcdefghij")).given.values()] == [
        (0, None, "ranked"),
        (1, True, "ranked"),
        (None, False, "ranked"),
        (2, None, "random"),
    ]


def test_a_case_keeps_its_id_and_its_lot(test):
    """Labels and pins are keyed by the one, and the accuracy estimate rests on the other."""
    ids = [content_id(image) for image in test.pixels[:5]]
    assert (ids[0], hash_order(ids).tolist()) == ("908d554db096be3a", [0, 3, 1, 4, 2])


def test_pins():
    pinned = list_manifest(V1 / "pinned.csv")
    assert pinned.by_name and len(pinned.files) == 2 and set(pinned.labels) <= set("abcdefghij")
