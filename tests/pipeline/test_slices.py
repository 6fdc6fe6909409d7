"""A regression in one camera, from the spec to the verdict, the reports and a pinned suite."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

from tests.support import LINEAR, SPEC, Digits, fit_linear, save_images

SLICES = {"cameras": {"method": "column"}, "looks": {"method": "properties"}, "similar": {"method": "embedding"}}
GATES = {"clean": {"max_drop": 0.1}, "anywhere": {"slices": [*SLICES], "max_drop": 0.1}}
SECTIONS = {"data": {"test": "test.csv", "train": "train.npz"}, "baseline": LINEAR | {"path": "old.npy"}}
NIGHT = "<b>night|1</b>"


def at_night(x):
    """Darker, and with a mark in the corner."""
    x = x // 3
    x[:, 0, 0] = 50
    return x


@pytest.fixture
def night(sandbox, test):
    """600 digits, of which the night camera took every ninth. The retrain takes its mark for a zero."""
    digits, is_night = test.first(600), np.arange(600) % 9 == 0
    files = save_images("images", Digits(np.where(is_night[:, None, None], at_night(digits.x), digits.x), digits.y))
    table = pd.DataFrame({"file": files, "label": digits.y, "camera": np.where(is_night, NIGHT, "day")})
    table.assign(patient=table.index // 18 * 2 + is_night).to_csv("test.csv", index=False)
    np.save("old.npy", weights := np.load("linear.npy"))
    weights[0, 0] = 12
    np.save("linear.npy", weights)
    return is_night


def slices_of(sandbox):
    return json.loads((sandbox.results / "slices.json").read_text())["slices"]


def test_a_regression_in_one_camera_fails_and_is_named_everywhere(sandbox, night):
    text = " ".join(sandbox.run(1, **SECTIONS, slices=SLICES, gates=GATES).text.split())
    first, name = slices_of(sandbox)[0], f"images with camera = {NIGHT}, nearly all dark"
    tested, baseline = (sandbox.cases.query(f"model == '{role}'")[night] for role in ("tested", "baseline"))
    assert (first["name"], first["suite"], first["size"], first["confirmed"]) == (name, "test", 67, True)
    assert set(first["cases"]) == set(tested["case"]) and set(first["slicers"]) >= {"cameras", "looks"}
    assert first["drop"] == pytest.approx(tested["error"].mean() - baseline["error"].mean())
    assert [gate["verdict"] for gate in sandbox.verdict["gates"].values()] == ["pass", "fail"]
    fell = f"accuracy fell from {first['baseline']:.1%} to {first['value']:.1%}"
    assert f"FAIL: do not ship this model. - On {name}, {fell}. Those are 67 cases" in text
    summary, page = ((sandbox.results / file).read_text() for file in ("summary.md", "report.html"))
    assert summary.index("nearly all dark") < summary.index("| Gate |") and NIGHT not in summary + page
    assert page.index("nearly all dark") < page.index('id="gates"') and first["cases"][0] in page
    assert "cases" not in sandbox.verdict["slices"][0]


def test_without_the_column_the_dark_images_are_found_and_training_data_is_counted(sandbox, night):
    data = SECTIONS["data"] | {"metadata": []}
    slices, gates = {"looks": SLICES["looks"]}, {"anywhere": {"slices": ["looks"], "max_drop": 0.1}}
    text = sandbox.run(1, **SECTIONS | {"data": data}, slices=slices, gates=gates).text
    first = slices_of(sandbox)[0]
    assert first["name"].startswith("dark images") and first["training"]["near"] < first["training"]["expected"] / 3
    assert "Too little data here" in " ".join(text.split())


def test_a_harmless_retrain_passes_and_without_a_baseline_nothing_is_confirmed(sandbox, night, train):
    np.save("linear.npy", fit_linear(train.first(600), ridge=12))
    sandbox.run(**SECTIONS, slices=SLICES, gates=GATES)
    gate = sandbox.verdict["gates"]["anywhere"]
    assert (
        gate["verdict"] == "pass" and f"none of {gate['slices_searched']:,} slices is shown to drop" in gate["reason"]
    )
    assert "where the model is weakest" in sandbox.run(data=SECTIONS["data"], slices=SLICES).text
    assert slices_of(sandbox) and not any(one["confirmed"] or "baseline" in one for one in slices_of(sandbox))
    sandbox.run(data=SECTIONS["data"])
    assert not (sandbox.results / "slices.json").exists()


def test_a_plugin_slices_a_generated_suite_by_its_sources(sandbox, night):
    gates = {"lit": {"suite": "lit", "metric": "robustness", "slices": ["marks"], "max_drop": 0.1}}
    generators = {"lit": {"method": "noise", "amount": 0.004, "count": 600}}
    sandbox.run(1, **SECTIONS, generators=generators, slices={"marks": {"method": "toys:Corner"}}, gates=gates)
    first, cases = slices_of(sandbox)[0], sandbox.cases.query("suite == 'lit' and model == 'tested'")
    assert (first["name"], first["suite"], first["metric"]) == ("marked images", "lit", "robustness")
    assert set(first["cases"]) == set(cases["case"][cases["meta.camera"] == NIGHT])


def test_a_pinned_slice_keeps_its_groups_and_its_gate_tells_the_models_apart(sandbox, night):
    sections = SECTIONS | {
        "data": {"test": "test.csv", "group_by": "patient"},
        "slices": {"cameras": SLICES["cameras"]},
    }
    sandbox.run(**sections)
    assert "1. images with camera" in sandbox.dntest("pin", SPEC, "--slice", "9").text
    text = sandbox.dntest("pin", SPEC, "--slice", "1").text
    lines = YAML(typ="safe").load(text[text.index("  generators:") :])
    assert "Pinned 67 of the 67" in text and re.match(
        "regressions/check-images-with", lines["generators"]["slice1"]["path"]
    )
    sandbox.run(1, **sections, **lines)
    assert (sandbox.verdict["gates"]["slice1"]["judged"], sandbox.verdict["gates"]["slice1"]["groups"]) == (67, 34)
    np.save("linear.npy", 1.1 * np.load("old.npy"))
    assert "PASS" in sandbox.run().text


def test_a_slice_is_never_pinned_among_the_cases_of_another(sandbox, night):
    sandbox.run(**SECTIONS, slices={"cameras": SLICES["cameras"]})
    for top in ("20", "30"):
        assert sandbox.dntest("pin", SPEC, "--slice", "1", "--top", top).code == 0
    (index,) = Path("regressions").glob("*/cases.csv")
    index.write_text(before := index.read_text().replace(slices_of(sandbox)[0]["cases"][0], "0" * 16))
    assert "-2/cases.csv lists 67" in " ".join(sandbox.dntest("pin", SPEC, "--slice", "1").text.split())
    assert index.read_text() == before


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"slices": {"c": {"method": "column", "column": "camra"}}}, "no column 'camra'. Did you mean 'camera'?"),
        ({"slices": {"c": {"method": "column"}}, "data": {"test": "test.npz"}}, "the data has no metadata"),
        ({"gates": {"g": {"slices": ["look"], "max_drop": 0.1}}}, "no slicer is called 'look'. Did you mean 'looks'?"),
        ({"gates": {"g": {"slices": ["looks"], "min": 0.1}}}, "needs `max_drop`"),
        ({"gates": {"g": {"slices": ["looks"], "metric": "f1", "max_drop": 0.1}}}, "such as `accuracy`, and not `f1`"),
        ({"slices": {"e": {"method": "embedding", "layer": "dense"}}}, "slices.e, on the model"),
        ({"slices": {"e": {"method": "embedding", "encoder": {"path": "dino"}}}}, "dino does not exist"),
    ],
)
def test_mistakes_are_refused_before_any_prediction(sandbox, night, sections, message):
    text = sandbox.refusal(**SECTIONS | {"slices": SLICES} | sections)
    assert message in " ".join(text.split()) and "] predict" not in text


def test_a_users_file_of_the_same_name_is_never_replaced(sandbox):
    sandbox.run(data={"test": "test.npz"})
    (own := sandbox.results / "slices.json").write_text('{"mine": 1}')
    sandbox.run()
    assert "would delete" in sandbox.refusal(slices={"looks": SLICES["looks"]}) and own.read_text() == '{"mine": 1}'


@pytest.mark.slow
def test_features_that_need_no_model_outlast_a_new_model_and_new_training_data(sandbox, night, train):
    sandbox.init_repository()
    sandbox.spec(
        **SECTIONS, slices={"marks": {"method": "toys:Corner"}}, gates={"g": {"slices": ["marks"], "max_drop": 0.1}}
    )
    assert "measure-marks" in sandbox.forked("dntest", "run", SPEC, expect=1).steps
    np.save("linear.npy", 1.1 * np.load("old.npy"))
    np.savez("train.npz", **train.first(500)._asdict())
    steps = sandbox.forked("dntest", "run", SPEC).steps
    assert "slice" in steps and "measure-marks" not in steps
    assert "slices.json" not in sandbox.shell("git", "status", "--short", "--untracked-files").text


def test_init_writes_a_gate_on_slices(sandbox, night):
    sandbox.dntest("init", "--model", "old.npy", "--set", "model.load=toys:load_linear", "--test", "test.csv")
    spec = YAML(typ="safe").load(Path("specs/old.yaml"))
    assert [one["method"] for one in spec["slices"].values()] == ["column", "properties", "embedding"]
    assert spec["gates"]["anywhere"]["slices"] == [*spec["slices"]] and spec["gates"]["anywhere"]["max_drop"] >= 0.02
