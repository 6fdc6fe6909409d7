"""From a drop that may be the seed, through `dntest calibrate` or some promotions, to a verdict."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from dntest.pipeline.dvc.yaml_edits import set_value
from tests.support import SPEC

TRAIN = """\
import sys
import numpy as np
from ruamel.yaml import YAML

seed = int(sys.argv[1]) if sys.argv[1:] else YAML(typ="safe").load(open("params.yaml"))["train"]["seed"]
labels, random = np.load("data/labels.npy"), np.random.default_rng([1, seed])
logits = np.random.default_rng(0).normal(0, 1, (len(labels), 10)) + random.normal(0, 0.3, (len(labels), 10))
logits += random.normal(0, 0.3, 10) + 3.2 * np.eye(10)[labels]
np.save(sys.argv[2] if sys.argv[2:] else "scores.npy", 2 * logits)
open("log.txt", "w").write(f"trained with {seed}")
"""
TEXT = """\
version: 1
model: {predictions: scores.npy}
baseline: {predictions: baselines/scores.npy, first_run: true}  # Ours.
data: {test: test.csv}
gates:
  clean: {min: 0.5, max_drop: 0.015, class_max_drop: 0.02}  # Too tight.
"""
STAGES = """\
stages:
  prepare:
    cmd: echo split
    params: [prepare.seed]
    outs: [data]
  train:
    cmd: python train.py ${train.seed} raw.npy
    deps: [train.py, data]
    outs: [raw.npy]
  export:
    cmd: cp raw.npy scores.npy
    deps: [raw.npy]
    outs: [scores.npy]
"""
COMMAND = ("--command", "python train.py {seed} {output}", "--needs", "data")


def train(seed):
    subprocess.run([sys.executable, "train.py", str(seed)], check=True)


@pytest.fixture
def project(sandbox):
    """A promoted baseline, and a retrain that differs only in its seed."""
    Path("data").mkdir()
    np.save("data/labels.npy", labels := np.arange(3000) % 10)
    Path(SPEC).parent.mkdir(exist_ok=True)
    files = {"train.py": TRAIN, SPEC: TEXT, "params.yaml": "prepare: {seed: 1}\ntrain: {seed: 3}\n"}
    files |= {"test.csv": "label\n" + "\n".join(map(str, labels)), ".gitignore": "/data\n/*.npy\n/log.txt\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    subprocess.run(["git", "init", "--quiet"], check=True)
    train(0)
    assert [sandbox.dntest(command, SPEC).code for command in ("run", "promote")] == [0, 0]
    train(3)
    return sandbox


def commit():
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (["add", "."], [*identity, "commit", "--quiet", "--message=a"]):
        subprocess.run(["git", *command], check=True)


def users_files():
    paths = (path for path in Path().rglob("*") if path.parts[0] not in (".git", "results", "baselines", "specs"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.parametrize("how", ["stages", "command"])
def test_calibrating_settles_a_drop_that_may_be_the_seed(project, how):
    Path("dvc.yaml").write_text(STAGES)
    first = project.dntest("run", SPEC)
    assert (first.code, project.verdict["verdict"]) == (1, "inconclusive") and f"dntest calibrate {SPEC}" in first.text
    commit()

    before, done = users_files(), project.dntest("calibrate", SPEC, *COMMAND * (how == "command"))
    assert done.code == 0 and users_files() == before, done.text
    assert "Retrain 4 of 4" in done.text and "This recipe is noisy" in done.text
    assert ("the stages train, export, with another train.seed" in done.text) == (how == "stages")
    spec = YAML(typ="safe").load(text := Path(SPEC).read_text())
    assert len({Path(peer).read_bytes() for peer in spec["baseline"]["peers"]}) == 4
    assert "}  # Ours.\n" in text and "}  # Too tight.\n" in text
    limits = spec["gates"]["clean"]
    assert 0.8 < limits["min"] < 0.87 and 0.015 < limits["max_drop"] < 0.05 and limits["class_max_drop"] > 0.02

    review = project.dntest("diff", "HEAD").text
    assert "baseline.peers" in review and "gates.clean.max_drop" in review and "gates.clean.min" in review
    assert project.dntest("run", SPEC).code == 0 and project.verdict["gates"]["clean"]["seed_measured_on"] == {
        "peers": 4
    }


def test_peers_are_renewed_and_nothing_else_is_replaced(project):
    assert project.dntest("calibrate", SPEC, *COMMAND, "--keep-limits").code == 0
    assert "max_drop: 0.015" in Path(SPEC).read_text()
    assert project.dntest("calibrate", SPEC, *COMMAND, "--seeds", "3").code == 0
    assert len([*Path("baselines/check-peers").glob("*.npy")]) == 3
    Path("baselines/check-peers/notes.txt").write_text("mine")
    refused = project.dntest("calibrate", SPEC, *COMMAND)
    assert (
        refused.code == 2
        and "did not write baselines/check-peers/notes.txt" in refused.text
        and "Retrain" not in refused.text
    )
    assert project.dntest("calibrate", SPEC, "--keep-peers").code == 0


def test_a_retrain_that_goes_wrong_changes_nothing(project):
    before = users_files()
    for options, said in (
        ((), "no DVC stage makes scores.npy"),
        (("--command", "python train.py"), "must hold {seed}"),
        (("--command", "python train.py {seed}"), "Name anything else that it reads with --needs"),
        (("--command", "echo {seed}"), "did not write scores.npy"),
        (("--command", "python train.py 5 {output} {seed}", "--needs", "data"), "ignores its seed"),
        (("--keep-peers",), "needs 3 peers, and has 0"),
    ):
        done = project.dntest("calibrate", SPEC, *options)
        assert done.code == 2 and said in " ".join(done.text.split()), done.text
    assert users_files() == before and Path(SPEC).read_text() == TEXT
    assert {path.name for path in Path("baselines").iterdir()} == {"scores.npy", "scores.npy.promotion.json"}
    Path("dvc.yaml").write_text(STAGES.replace("outs: [data]", "outs: [data, test.csv]"))
    assert "changes the test data too" in project.dntest("calibrate", SPEC, "--param", "prepare.seed").text


@pytest.mark.parametrize("how", ["stages", "command"])
def test_a_changed_recipe_cannot_excuse_itself(project, how):
    Path("dvc.yaml").write_text(STAGES.replace("    outs: [raw.npy]", "    params: [train]\n    outs: [raw.npy]"))
    commit()
    Path("params.yaml").write_text("prepare: {seed: 1}\ntrain: {seed: 4, rate: 0.1}\n")
    Path("train.py").write_text(TRAIN.replace("0.3, 10", "0.9, 10"))
    arguments = ("calibrate", SPEC, *COMMAND * (how == "command"))
    refused = project.dntest(*arguments)
    assert refused.code == 2 and "promoted, in train.rate, train.py." in " ".join(refused.text.split())
    assert project.dntest(*arguments, "--same-recipe").code == 0


def test_a_floor_alone_is_sized_too_and_a_gate_that_rejects_unlucky_seeds_keeps_its_limit(project):
    Path(SPEC).write_text(TEXT + "  floor: {metric: f1, min: 0.9}\n  strict: {max_drop: 0.01, unlucky_seed: fail}\n")
    assert project.dntest("calibrate", SPEC, *COMMAND).code == 0
    gates = YAML(typ="safe").load(Path(SPEC))["gates"]
    assert 0.8 < gates["floor"]["min"] < 0.88 and gates["strict"]["max_drop"] == 0.01


def test_promotions_measure_the_seed_by_themselves(project):
    for seed in range(10, 16):
        train(seed)
        project.dntest("run", SPEC)
        assert "seed_measured_on" not in project.verdict["gates"]["clean"] or seed == 15
        assert project.dntest("promote", SPEC, "--force").code == 0
    assert (
        len(json.loads(Path("baselines/scores.npy.promotion.json").read_text())["seed_history"]["test accuracy"]) == 6
    )
    train(3)
    assert "an unlucky seed: going by 6 past promotions" in " ".join(project.dntest("run", SPEC).text.split())


def test_the_anchor_stops_a_site_that_loses_a_little_each_week(sandbox):
    rows, verdicts = np.arange(6000), []
    labels, at_site = rows % 10, rows < 300
    Path("test.csv").write_text("label,site\n" + "\n".join(f"{row % 10},{'ABCDE'[min(row // 300, 4)]}" for row in rows))
    baseline = {"predictions": "old.npy", "anchor": "anchor.npy"}
    gates = {"anywhere": {"slices": ["sites"], "max_drop": 0.03}}
    sandbox.spec(
        model={"predictions": "new.npy"},
        baseline=baseline,
        data={"test": "test.csv"},
        slices={"sites": {"method": "column"}},
        gates=gates,
    )
    for week in range(7):
        wrong = (np.random.default_rng(0).random(6000) < 0.05) | (at_site & (rows < 12 * week))
        np.save("new.npy" if week else "anchor.npy", np.where(wrong, (labels + 1) % 10, labels))
        if week:
            verdicts.append(sandbox.dntest("run", SPEC))
        shutil.copy("new.npy" if week else "anchor.npy", "old.npy")
    assert [done.code for done in verdicts[:2] + verdicts[-2:]] == [0, 0, 1, 1]
    first = sandbox.verdict["slices"][0]
    assert (first["name"], first["reference"], first["accepted"]) == ("cases with site = A", "anchor", 0.06)
    assert "since the anchor" in " ".join(verdicts[-1].text.split()).partition("FAIL")[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: {b: 1}  # Ours.\n", "a: {b: [x, y]}  # Ours.\n"),
        ("a: {c: 1,}\n", "a: {c: 1, b: [x, y],}\n"),
        ("a:\n    b: 1  # Ours.\n    c: 2\n", "a:\n    b: [x, y]  # Ours.\n    c: 2\n"),
        ("a:\n  b:\n  - z\n  c: 2\n", "a:\n  b:\n    - x\n    - y\n  c: 2\n"),
        ('{"a": {"c": "é"}}', '{"a": {"c": "é", b: [x, y]}}'),
    ],
)
def test_an_edit_leaves_the_rest_of_the_text(text, expected):
    assert set_value(text, ["a", "b"], ["x", "y"]) == expected


RIDGE = """\
import sys
import numpy as np

data = np.load("train.npz")
rows = np.random.default_rng(int(sys.argv[1])).permutation(len(data["y"]))[:500]
x, y = data["x"][rows].reshape(500, -1) / 255, np.eye(10)[data["y"][rows]]
np.save("linear.npy", 10 * np.linalg.solve(x.T @ x + 10 * np.eye(784), x.T @ y).astype("f4"))
"""


@pytest.mark.slow
def test_peers_are_models_that_dvc_versions_and_they_outlive_a_change_of_scaling(sandbox):
    sandbox.init_repository()
    Path("train.py").write_text(RIDGE)
    sections = {"baseline": {"path": "baselines/linear.npy", "first_run": True}, "gates": {"clean": {"max_drop": 0.1}}}
    sandbox.run(**sections)
    for command in (["promote"], ["sync", "--attach"], ["calibrate", "--command", "python train.py {seed}"]):
        assert (done := sandbox.dntest(command[0], SPEC, *command[1:])).code == 0, done.text
    assert len([*Path("baselines/check-peers").glob("seed-*.npy.dvc")]) == 4

    np.save("linear.npy", np.load("linear.npy") / 255)
    Path(SPEC).write_text(Path(SPEC).read_text().replace("0-1", "0-255"))
    for _ in range(2):
        sandbox.dvc("repro")
        assert sandbox.verdict["gates"]["clean"]["seed_measured_on"] == {"peers": 4}
        assert sandbox.dntest("promote", SPEC).code == 0
        np.save("linear.npy", np.load("linear.npy") * 1.1)
