"""What a week does not do twice, and how little it prints."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dntest.core import file_memo
from dntest.data import readers
from dntest.methods.slicers.embedding import Embedding
from dntest.pipeline import digests
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import open_project
from tests.support import LINEAR, SPEC, fit_linear, mislabelled, save_images
from tests.verdicts.projects import put

GATES = {"clean": {"max_drop": 0.05, "class_max_drop": 0.15}}


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(
        module, name, lambda file, *rest, **keys: calls.append(str(file)) or function(file, *rest, **keys)
    )
    return calls


def test_untouched_files_are_not_hashed_or_scanned_again_and_an_old_timestamp_hides_nothing(
    sandbox, train, monkeypatch
):
    monkeypatch.setattr(file_memo, "SETTLED_NS", 0)
    files = save_images("train", train.first(100))
    sandbox.run(data={"train": "train", "test": "test.npz"})
    before, status = sandbox.verdict["inputs"]["data.train"], files[0].stat()
    decoded, hashed = counted(monkeypatch, readers, "decode"), counted(monkeypatch, digests, "_digest_file")
    time.sleep(0.02)
    Image.fromarray(255 - train.x[0]).save(files[0])
    os.utime(files[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "check" in sandbox.run().steps and sandbox.verdict["inputs"]["data.train"] != before
    assert set(decoded) == {file for file in hashed if file.startswith("train/")} == {str(files[0])}


def test_a_small_test_set_is_decoded_once_for_all_suites(sandbox, test, monkeypatch):
    save_images("test", test.first(300))
    decoded = counted(monkeypatch, readers, "decode")
    generators = {name: {"method": name} for name in ("rotation", "noise", "translation")}
    sandbox.run(data={"test": "test"}, generators=generators, report={"pictures": False})
    assert len(decoded) < 3 * 300  # The scan, the inputs, and a few probes.


@pytest.mark.slow
def test_an_embedding_is_read_from_the_stored_pass_and_equals_the_slicers_own(sandbox, lenet_file, monkeypatch):
    sections = {"model": {"path": str(lenet_file), "pixels": "0-1"}, "slices": {"similar": {"method": "embedding"}}}
    with monkeypatch.context() as patch:
        patch.setattr(Embedding, "measure", None)
        sandbox.run(**sections)
    with open_project(Path(SPEC)) as project:
        artifacts, stored = Artifacts(project), np.load(project.stage_folder("measure-similar") / "features.npy")
        inputs, context = artifacts.suite("test").read(np.arange(50)), artifacts.context("slices.similar")
        assert stored[:50] == pytest.approx(Embedding().measure(inputs, context), abs=1e-3)


@pytest.mark.slow
def test_dvc_repro_loads_the_model_in_one_process(sandbox):
    put(
        "logged.py",
        "import os, toys\ndef load(path):\n    print('loaded in', os.getpid())\n    return toys.load_linear(path)\n",
    )
    sandbox.init_repository()
    sections = {
        "generators": {"noisy": {"method": "noise"}},
        "explainers": {"where": {"method": "occlusion", "top": 1}},
    }
    sandbox.spec(model=LINEAR | {"load": "logged:load"}, gates={"clean": {"min": 0.5}}, **sections)
    assert sandbox.dntest("sync", SPEC, "--attach").code == 0
    done = sandbox.dvc("repro")
    assert {"data", "generate", "predict", "explain", "report"} <= done.stages
    assert len({line for line in done.text.splitlines() if line.startswith("loaded in")}) == 1
    assert not list(Path(".dvc/tmp/dntest-done").iterdir())


def test_a_pass_is_a_few_lines_and_a_failure_fits_a_screen(sandbox, train, monkeypatch):
    monkeypatch.setenv("DNTEST_DETAILS", "")
    np.save("old.npy", fit_linear(train.first(600), ridge=11))
    sections = {"baseline": {"path": "old.npy", "pixels": "0-1"}, "data": {"test": "test.npz"}}
    text = sandbox.run(**sections, gates=GATES).text
    assert len(text.strip().splitlines()) <= 6 and "On the test data, accuracy" in text

    np.save("linear.npy", fit_linear(mislabelled(train.first(30))))
    generators = {name: {"method": name} for name in ("rotation", "noise", "translation")}
    gates = GATES | {name: {"suite": name, "metric": "robustness", "max_drop": 0.02} for name in generators}
    text = sandbox.run(1, **sections, generators=generators, gates=gates).text
    assert sum(1 + len(line) // 100 for line in text.splitlines()) <= 24 and "class 7" in text and "Next:" in text
    assert ".json" not in text and "──" not in text and "--details" in text
    comment = (sandbox.results / "summary.md").read_text().partition("<details>")[0]
    assert "|" not in comment and len(comment.splitlines()) <= 16
    assert "──" in sandbox.dntest("gate", SPEC, "--details").text
