"""Whatever a file holds, reading it ends in a result or in a message of ours."""

import copy
import json
import random
from collections import Counter
from pathlib import Path

import pytest

from dntest.core.errors import DntestError
from dntest.data.label_files import parse_labels, read_labels
from dntest.pipeline.dvc import stages
from dntest.pipeline.project import Project
from dntest.spec.loading import read_document
from dntest.tasks import TASKS
from dntest.tasks.given_structures import structure_cells
from dntest.workflows.label_studio import read_export
from tests.few_labels.test_label_studio import TASKS as ANSWERS
from tests.support import ROOT

pytestmark = pytest.mark.slow

SPECS = sorted(ROOT.glob("specs/**/*.yaml"))
SCRAPS = [
    *"{}[]:,-#&*!|>'\"%@`\t\n\r\0;= ",
    "<<: ",
    "? ",
    "!!python/none ",
    "1e999",
    "\ufeff",
    "\u2028",
    "\U0001f600",
    "~",
]
VALUES = [
    None,
    True,
    -1,
    0,
    0.5,
    10**30,
    "",
    "test",
    "all",
    "a:b",
    "1/0",
    "fuzz",
    "../x",
    "\0",
    [],
    [[]],
    [1, "a"],
    {},
    {"method": []},
]
LABELS = b"case,label,valid,pick,version\nid-0123456789abcdef,cat,yes,random,1\nid-fedcba9876543210,2.5,,ranked,1\n"


def garbled(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at, other = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        scraps = [chance.choice(SCRAPS).encode(), content[other : other + 30], b"", chance.randbytes(1)]
        content[at : at + chance.choice([0, 1, 8])] = chance.choice(scraps)
    return bytes(content)


def with_a_strange_value(content, chance):
    node = content = copy.deepcopy(content)
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (node[key] and isinstance(node[key], dict | list) and chance.random() < 0.85):
            node[key] = chance.choice(VALUES)
            return json.dumps(content).encode()
        node = node[key]


def outcome(read, path, content):
    path.write_bytes(content)
    try:
        read(path)
    except DntestError as error:
        assert str(error).strip(), content
        return "refused"
    return "read"


@pytest.mark.parametrize("seed", range(2))
def test_the_spec_loader(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, parsed = random.Random(seed), [read_document(path).content for path in SPECS]
    contents = [garbled(chance.choice(SPECS).read_bytes(), chance) for _ in range(100)]
    contents += [with_a_strange_value(chance.choice(parsed), chance) for _ in range(150)]
    found = Counter(
        outcome(lambda path: stages.pipeline(Project.open(path)), Path("spec.yaml"), one) for one in contents
    )
    assert min(found["read"], found["refused"]) >= 10


@pytest.mark.parametrize("classes", [["cat", "2.5"], None])
def test_the_label_reader(classes, tmp_path):
    chance, sound = random.Random(0), LABELS if classes else LABELS.replace(b"cat", b"-1")
    found = Counter(
        outcome(lambda path: read_labels(path, classes), tmp_path / "labels.csv", garbled(sound, chance))
        for _ in range(2000)
    )
    assert min(found["read"], found["refused"]) >= 100


@pytest.mark.parametrize("task", ANSWERS)
def test_the_readers_of_label_studios_export_and_of_its_stored_labels(task, tmp_path):
    _, classes, _, answer = ANSWERS[task]
    cells, chance = structure_cells(TASKS[task]().for_model(classes)), random.Random(0)
    data = {"case": "id-0123456789abcdef", "pick": "deciding", "size": [96, 192]}
    sound, path = [{"id": 1, "data": data, "annotations": [{"result": answer((48, 96))}]}], tmp_path / "export.json"

    def read(path):
        return parse_labels(read_export(path, cells)[0], None, cells.read)

    found = Counter(outcome(read, path, with_a_strange_value(sound, chance)) for _ in range(400))
    assert min(found["read"], found["refused"]) >= 10
    path.write_text(json.dumps(sound))
    cell = json.loads(read(path).given["0123456789abcdef"].label)
    strange = (with_a_strange_value(cell, chance) for _ in range(300))
    assert "refused" in {outcome(lambda path: cells.read(path.read_text()), path, one) for one in strange}
