"""`pin`, `replay` and `export`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.photographs import save_photographs
from tests.support import LINEAR, SPEC, edit, fit_linear

pytestmark = pytest.mark.slow

TURNED = {"turned": {"method": "rotation", "degrees": 40, "count": 100}}
INDEX = "regressions/check/cases.csv"
NAMES = ["=1+1", "a/b", "..", "-3", "'=", "@x", "a,b", "007", "7", "1.0"]


def errors(sandbox):
    return sandbox.cases.query("model == 'tested' and error").drop_duplicates("case").set_index("case").sort_index()


@pytest.mark.slow
@pytest.mark.parametrize("data", ["bytes", "floats", "photographs"])
def test_every_exported_file_gives_the_recorded_prediction(data, sandbox, test):
    read = {"test": "test.npz"}
    if data == "floats":
        np.savez("test.npz", x=test.pixels[:200] ** 0.9, y=test.y[:200])
    if data == "photographs":
        save_photographs("photos", *test.first(60))
        Path("grey.py").write_text(
            "import toys\nload = lambda p: lambda x: toys.load_linear(p)(x[..., 0] - x[..., 2] / 2)"
        )
        read = {"test": "photos", "size": [28, 28]}
    model = LINEAR | ({"load": "grey:load"} if data == "photographs" else {})
    sandbox.run(model=model, data=read, generators=TURNED)
    recorded = errors(sandbox)
    assert sandbox.dntest("export", SPEC, "out").code == 0
    assert len(list(Path("out").glob("*/*.npy" if data == "floats" else "*/*.png"))) == len(recorded) > 10
    assert "not empty" in sandbox.dntest("export", SPEC, "out").text

    path = "out/cases.csv" if data == "floats" else "out"
    sandbox.run(model=model, data=read, generators={"again": {"method": "collected", "path": path}})
    again = sandbox.cases.query("suite == 'again'").set_index("case").sort_index()
    assert again[["label", "prediction"]].equals(recorded[["label", "prediction"]])


@pytest.mark.slow
def test_odd_class_names_stay_text_and_inside_the_folder(sandbox):
    model = LINEAR | {"classes": NAMES}
    sandbox.run(model=model, generators=TURNED)
    recorded = errors(sandbox)
    sandbox.dntest("export", SPEC, "out")
    assert len(list(Path("out").glob("[!.]*/*.png"))) == len(recorded)
    assert ",=1+1" not in (text := Path("out/cases.csv").read_text()) and ",'=1+1" in text
    sandbox.run(model=model, generators={"again": {"method": "collected", "path": "out/cases.csv"}})
    again = sandbox.cases.query("suite == 'again'").set_index("case").sort_index()
    assert again["label_name"].equals(recorded["label_name"])


@pytest.mark.slow
def test_pins_last_and_keep_what_the_user_added(sandbox):
    sandbox.run(generators=TURNED)
    first = errors(sandbox).query("suite == 'turned'").index[0]
    assert f"path: {INDEX}" in sandbox.dntest("pin", SPEC, first[:8].upper()).text
    pd.read_csv(INDEX, dtype=str).assign(note="seen in March").to_csv(INDEX, sep=";", index=False)
    assert "1 were pinned already" in sandbox.dntest("pin", SPEC, "--suite", "turned").text
    pinned = pd.read_csv(INDEX, sep=";")
    assert pinned["note"].dropna().tolist() == ["seen in March"] and set(pinned["version"]) == {1}

    gate = {"suite": "pinned", "metric": "errors", "max": len(pinned) - 1}
    sandbox.run(expect=1, generators={"pinned": {"method": "collected", "path": INDEX}}, gates={"pinned": gate})
    assert sandbox.metrics["suites"]["pinned"]["errors"] == len(pinned) > 10

    edit(INDEX, ";1;seen", ";2;seen")
    assert "Upgrade dntest" in sandbox.dntest("pin", SPEC, "--top", "3").text


def test_newly_broken(sandbox, train):
    np.save("old.npy", fit_linear(train))
    sandbox.run(baseline={"path": "old.npy"})
    sandbox.dntest("export", SPEC, "out", "--newly-broken")
    assert len(pd.read_csv("out/cases.csv")) == sandbox.metrics["changes"]["test"]["broken"] > 0


def test_replay_shows_the_record_beside_today(sandbox):
    sandbox.run(generators=TURNED)
    case = errors(sandbox).query("suite == 'turned'").iloc[0]
    recorded = f"{case['prediction']} ({case['confidence']:.1%}), wrong"
    assert sandbox.dntest("replay", SPEC, case.name).text.count(recorded) == 2
    weights = np.load("linear.npy")
    weights[:, case["label"]] += 1
    np.save("linear.npy", weights)
    text = sandbox.dntest("replay", SPEC, case.name).text
    assert text.count(recorded) == 1 and f"{case['label']} (100.0%), right" in text


def test_refusals(sandbox, train):
    sandbox.spec()
    assert "missing" in sandbox.dntest("replay", SPEC, "abcd").text
    sandbox.run()
    right, wrong = (sandbox.cases.query(which)["case"].iloc[0] for which in ("not error", "error"))
    for arguments, message in {
        ("pin",): "say which errors",
        ("pin", right): "makes no error",
        ("pin", "--suite", "tset"): "Did you mean 'test'",
        ("pin", "--newly-broken"): "no baseline",
        ("pin", wrong, "--to", "results/check/mine"): "belongs to the stages",
        ("replay", "zzzz"): "no case",
    }.items():
        done = sandbox.dntest(arguments[0], SPEC, *arguments[1:])
        assert done.code == 2 and message in done.text
    np.savez("test.npz", **train.first(200)._asdict())
    assert "has changed since" in sandbox.dntest("export", SPEC, "out").text
    assert not Path("out").exists() and not Path("regressions").exists()
