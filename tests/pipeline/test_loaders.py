"""Loaders as people write them: with caches, shared files and scratch files."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from tests import weekly
from tests.support import SPEC, edit
from tests.weekly import BASELINE, MODEL, RECORD, SECTIONS, weights

DROP = {"clean": {"max_drop": 0.02}}
AGAINST_GOOD = {**SECTIONS, "baseline": {"path": "good.npy"}, "gates": DROP}


@pytest.fixture
def project(sandbox, train):
    weekly.write_code()
    for name, kind in (("linear", "bad"), ("good", "good"), ("peer", "peer")):
        np.save(f"{name}.npy", weights(kind, train))
    return sandbox


def check(sandbox, name):
    return sandbox.verdict["checks"].get(name, {}).get("verdict")


def test_a_loader_that_keeps_its_first_model_compares_nothing(project):
    edit("serving.py", "weights = np.load(path)", "weights = kept['w'] = kept['w'] if kept else np.load(path)")
    edit("serving.py", "def load", "kept = {}\n\n\ndef load")
    project.run(expect=1, **AGAINST_GOOD)
    assert check(project, "baseline:loaded") == "fail"


def test_equal_outputs_from_another_file_only_warn(project):
    np.save("linear.npy", np.load("good.npy").astype(np.float64))
    edit("serving.py", "np.load(path)", "np.load(path).astype('float32')")
    project.run(**AGAINST_GOOD)
    assert check(project, "baseline:loaded") == "warn"


def test_one_network_object_is_reloaded_even_if_both_models_agree_on_the_first_batch(project):
    Path("shared.py").write_text(
        "import numpy as np\nstate = {}\n"
        "def load(path):\n    state['limit'] = float(path)\n    return lambda batch: batch > state['limit']\n"
    )
    low = open_backend(ModelSettings(path="1", load="shared:load"))
    assert low.forward(np.array([[9.0]])) == 1
    open_backend(ModelSettings(path="5", load="shared:load"))
    assert low.forward(np.array([[3.0]])) == 1


def test_a_peer_with_the_tested_weights_in_other_bytes_excuses_nothing(project):
    Path("copy.npy").write_bytes(Path("linear.npy").read_bytes() + b" ")
    project.run(expect=1, **AGAINST_GOOD | {"baseline": {"path": "good.npy", "peers": ["peer.npy", "copy.npy"]}})
    assert check(project, "baseline.peers.2:separate") == project.verdict["gates"]["clean"]["verdict"] == "fail"


def test_weights_that_are_opened_for_update_are_an_input(project):
    np.load("good.npy").tofile("raw.bin")
    edit("serving.py", "np.load(path)", "np.memmap('raw.bin', 'float32', shape=(784, 10))")
    project.run(**SECTIONS, gates={"floor": {"min": 0.7}})
    np.load("linear.npy").tofile("raw.bin")
    assert project.dntest("gate", SPEC).code == 2


def test_a_file_that_a_subprocess_unpacks_is_no_input(project):
    for name in ("linear", "good"):
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(f"{name}.npy").read_bytes()))
    unpack = "__import__('os').system(f'sleep 0.02; gzip -dc {path} > scratch.npy')"
    edit("serving.py", "weights = np.load(path)", f"{unpack}\n    weights = np.load('scratch.npy')")
    project.run(expect=1, **AGAINST_GOOD | {"model": MODEL | {"path": "linear.gz"}, "baseline": {"path": "good.gz"}})
    assert project.verdict["gates"]["clean"]["drop"] > 0.1


def test_a_copy_of_the_model_may_share_its_settings(project):
    shutil.copy("good.npy", "linear.npy")
    Path("config.json").write_text("{}")
    edit("serving.py", "weights = ", "open('config.json').close()\n    weights = ")
    project.run(**AGAINST_GOOD)
    assert check(project, "baseline:separate") == "warn"


@pytest.mark.parametrize(("linked", "code"), [("vocabulary.txt", 0), ("weights.npy", 2)])
def test_model_folders_may_share_a_file_but_not_their_weights(linked, code, project):
    for folder, source in (("new", "linear.npy"), ("old", "good.npy")):
        Path(folder).mkdir()
        shutil.copy(source, f"{folder}/weights.npy")
        Path(folder, "vocabulary.txt").write_text("words")
    Path("old", linked).unlink()
    Path("old", linked).symlink_to(f"../new/{linked}")
    project.spec(**AGAINST_GOOD | {"model": MODEL | {"path": "new"}, "baseline": {"path": "old"}})
    assert project.dntest("validate", SPEC).code == code


def test_a_baseline_that_cannot_be_compared_with_its_record_says_so(project, test):
    project.run(**SECTIONS, baseline=BASELINE, gates=DROP)
    project.dntest("promote", SPEC)
    RECORD.write_text(json.dumps(json.loads(RECORD.read_text()) | {"outcomes": None}))
    np.savez("test.npz", **test.first(300)._asdict())
    project.run()
    assert check(project, "baseline:unchanged") == "warn"
    assert "Promoted" in project.dntest("promote", SPEC).text
    project.run()
    assert check(project, "baseline:unchanged") == "pass"


def test_a_nested_project_has_no_say_in_a_promotion(project):
    project.spec("other/theirs.yaml", **AGAINST_GOOD)
    Path("other/.dvc").mkdir()
    project.run(**AGAINST_GOOD | {"gates": {"floor": {"min": 0.5}}})
    assert project.dntest("promote", SPEC).code == 0
