"""Metadata, `where` and groups, from a manifest to the verdict."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import LINEAR, fit_linear, mislabelled, save_images

DATA = {"test": "test.csv"}
WITH_BASELINE = {"baseline": LINEAR | {"path": "old.npy"}}


@pytest.fixture
def manifest(sandbox, test):
    """200 digits from 50 patients. The night camera took all the sevens and eights."""
    digits = test.first(200)
    table = pd.DataFrame({"file": save_images("images", digits), "label": digits.y})
    table = table.assign(Camera=np.where(np.isin(digits.y, [7, 8]), "night", "day"), patient=table.index // 4 + 100)
    table = table.assign(lux=table.index / 2, serial=[f"{row:03}" for row in table.index])
    table.to_csv("test.csv", index=False)
    np.save("old.npy", np.load("linear.npy"))
    return table


def test_columns_become_metadata_that_generated_cases_inherit(sandbox, manifest):
    gates = {
        "night": {"where": {"camera": "Night"}, "min": 0.1},
        "dim": {"where": {"lux": {"max": 9.5}, "camera": ["day", "night"]}, "metric": "cases", "min": 20, "max": 20},
        "turned": {"suite": "turned", "metric": "robustness", "where": {"patient": [100, "101"]}, "min": 0},
    }
    text = sandbox.run(data=DATA, generators={"turned": {"method": "rotation", "count": 200}}, gates=gates).text
    test, turned = (sandbox.cases.query(f"suite == '{name}'") for name in ("test", "turned"))
    for column in ("Camera", "patient", "lux", "serial"):
        assert test[f"meta.{column}"].tolist() == manifest[column].tolist()
        assert turned[f"meta.{column}"].tolist() == test.set_index("case")[f"meta.{column}"][turned["source"]].tolist()
    night = sandbox.verdict["gates"]["night"]
    assert (night["value"], night["judged"]) == (1 - test["error"][test["meta.Camera"] == "night"].mean(), 40)
    assert sandbox.verdict["gates"]["turned"]["sources"] == 8
    assert "where camera = Night" in (sandbox.results / "summary.md").read_text() and "PASS" in text


def test_a_narrowed_gate_fails_a_drop_that_the_whole_hides(sandbox, manifest, train):
    np.save("linear.npy", fit_linear(mislabelled(train.first(600))))
    gates = {"all": {"max_drop": 0.15}, "night": {"where": {"camera": "night"}, "max_drop": 0.15}}
    sandbox.run(1, data=DATA, gates=gates, **WITH_BASELINE)
    assert [gate["verdict"] for gate in sandbox.verdict["gates"].values()] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"camra": "night"}, "no column 'camra'. Did you mean 'Camera'?"),
        ({"camera": ["day", "nigth"]}, "no case has camera = nigth. Did you mean 'night'?"),
        ({"patient": 99}, "no case has patient = 99. Its values are private"),
        ({"camera": {"min": 1}}, "'Camera' holds text that is no number"),
        ({"camera": "night", "patient": 100}, "no case has both"),
    ],
)
def test_a_condition_that_matches_nothing_is_refused(sandbox, manifest, where, message):
    assert message in " ".join(sandbox.refusal(data=DATA, gates={"night": {"where": where, "min": 0.1}}).split())


def test_versions_stay_apart_and_empty_cells_are_counted(sandbox, manifest):
    manifest.assign(firmware=["1.1", "1.10", "1.2", ""] * 50).to_csv("test.csv", index=False)
    conditions = {"ten": "1.10", "early": {"max": 1.15}}
    text = sandbox.run(
        data=DATA, gates={name: {"where": {"firmware": one}, "min": 0.1} for name, one in conditions.items()}
    ).text
    assert [gate["judged"] for gate in sandbox.verdict["gates"].values()] == [50, 100]
    assert "The gate ten leaves out 50 cases" in text


def test_a_collected_suite_has_its_own_metadata(sandbox, manifest):
    manifest.head(30).assign(lux="dim", site="north").drop(columns="patient").to_csv("live.csv", index=False)
    gates = {name: {"suite": "live", "where": {"site": name}, "min": 0.1} for name in ("north", "nort")}
    live = {"live": {"method": "collected", "path": "live.csv"}}
    sandbox.run(2, data=DATA | {"group_by": "patient"}, generators=live, gates=gates)
    north, typo = sandbox.verdict["gates"].values()
    assert (north["verdict"], typo["verdict"]) == ("pass", "error") and "Did you mean 'north'" in typo["reason"]


def test_the_spec_chooses_the_columns_and_a_group_needs_none_of_them(sandbox, manifest):
    sandbox.run(data=DATA | {"metadata": ["camera"], "group_by": "Patient"}, gates={"clean": {"min": 0.5}})
    assert sandbox.cases.filter(like="meta.").columns.tolist() == ["meta.Camera"]
    assert sandbox.cases["group_id"].nunique() == sandbox.verdict["gates"]["clean"]["groups"] == 50
    stored = (pd.read_parquet(file) for file in sandbox.results.rglob("*.parquet"))
    assert not any("patient" in column or column == "group_value" for table in stored for column in table)


@pytest.mark.parametrize("key", ["group_by", "metadata"])
def test_an_unknown_column_under_data_is_refused(sandbox, manifest, key):
    assert "Did you mean 'patient'" in sandbox.refusal(data=DATA | {key: "patent"})


@pytest.mark.slow
def test_copies_are_no_evidence_and_groups_widen_every_interval(sandbox, manifest, train):
    np.save("linear.npy", fit_linear(train.first(450)))
    gates = {name: {"metric": name, "max_drop": 0.005, "claim": "new_groups"} for name in ("accuracy", "log_loss")}

    def widths(table, **data):
        table.to_csv("test.csv", index=False)
        sandbox.run([0, 1], data=DATA | data, gates=gates, **WITH_BASELINE)
        return np.array([np.diff(gate["interval"])[0] for gate in sandbox.verdict["gates"].values()])

    plain = widths(manifest)
    assert widths(pd.concat([manifest] * 10)) == pytest.approx(plain, rel=0.05)
    assert (widths(manifest.assign(patient=manifest["label"]), group_by="patient") > 1.25 * plain).all()


def test_a_group_in_both_splits_is_a_leak(sandbox, manifest, train):
    digits = train.first(20)
    table = pd.DataFrame({"file": save_images("seen", digits), "label": digits.y, "PATIENT": ["0149", *range(19)]})
    table.to_csv("train.csv", index=False)
    data = DATA | {"train": "train.csv", "group_by": "patient"}
    sandbox.run(1, data=data | {"checks": {"leakage": "fail"}})
    leak = sandbox.verdict["checks"]["data:group_leakage"]
    assert "4 test inputs share their patient" in leak["reason"]
    assert leak["files"] == [file.as_posix() for file in manifest["file"][-4:]]

    table.drop(columns="PATIENT").to_csv("train.csv", index=False)
    Path("test.csv").write_text(Path("test.csv").read_text().replace(",100,", ",,"))
    sandbox.run(data=data)
    checks = sandbox.verdict["checks"]
    assert checks["data:group_leakage"]["verdict"] == checks["data:groups"]["verdict"] == "warn"
    assert sandbox.cases["group_id"].nunique() == 53


def test_an_npz_gives_the_arrays_that_the_spec_names(sandbox, test):
    np.savez("test.npz", **test.first(200)._asdict(), video_test=np.arange(200) // 20, unasked=np.arange(200))
    sandbox.run(data={"test": "test.npz", "group_by": "video"})
    assert sandbox.cases["group_id"].nunique() == 10
    assert sandbox.cases.filter(like="meta.").columns.tolist() == ["meta.video"]
