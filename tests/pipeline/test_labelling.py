"""The loop from `dntest sheet` to `dntest label`, and back into the report."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score

from dntest.data.images import content_id
from tests.support import LINEAR, SPEC, edit, save_images

pytestmark = pytest.mark.slow

WORDS = ["=zero", "One", "two", "3", "007", "TRUE", "a,b", "<b>", "eight", "nine"]
SHEET, LABELS = Path("labelling/check/live-1/sheet.csv"), Path("labels/check.csv")


@pytest.fixture
def live(sandbox, test):
    """Unlabelled digits, of which 50 stand twice. Gives the truth about each, by its id in a sheet."""
    np.savez("live.npz", x=np.concatenate([test.x[200:], test.x[200:250]]))
    sandbox.run(
        model=LINEAR | {"classes": WORDS},
        generators={"live": {"method": "collected", "path": "live.npz"}},
        filters={"near": {"method": "toys:NearMean", "keep": 0.9}},
        prioritizers={"doubt": {"method": "dissent"}, "turns": {"method": "mcp"}},
    )
    assert sandbox.dntest("sheet", SPEC, "live", "--budget", "120").code == 0
    return {f"id-{content_id(image)}": WORDS[label] for image, label in zip(test.pixels, test.y, strict=True)}


def filled(truth, path=SHEET, rows=None):
    sheet = pd.read_csv(path, dtype=str)
    sheet["label"] = sheet["case"][:rows].map(truth)
    sheet.to_csv(path, index=False)
    return sheet


def test_a_sheet_holds_the_top_ranked_and_a_random_share(sandbox, live):
    sheet, apart = (pd.read_csv(path, dtype=str) for path in (SHEET, SHEET.with_name("dropped.csv")))
    cases = sandbox.cases.query("suite == 'live'").drop_duplicates("case").assign(case=lambda t: "id-" + t["case"])
    assert sheet["case"].is_unique and sheet["pick"].value_counts().to_dict() == {"ranked": 90, "random": 30}
    assert set(cases.query("kept").nlargest(90, "priority.doubt")["case"]) <= set(sheet["case"])
    assert set(apart["case"]) == set(cases.query("not kept")["case"]) and set(apart["case"]).isdisjoint(sheet["case"])
    assert "prediction" not in sheet
    page = SHEET.with_name("sheet.html").read_text()
    assert page.count("<img") == 120 + min(120, len(apart)) and "&lt;b&gt;" in page


@pytest.mark.slow
def test_labels_reach_the_report_and_the_next_sheet_goes_on(sandbox, live):
    sheet = filled(live, rows=80)
    assert "Added 80 labels" in sandbox.dntest("label", SPEC, SHEET).text
    assert "Added 0 labels" in sandbox.dntest("label", SPEC, SHEET).text
    assert "Estimated accuracy" in sandbox.run().text
    found = sandbox.metrics["labelling"]["live"]
    cases = sandbox.cases.query("suite == 'live' and kept").drop_duplicates("case")
    truth = (("id-" + cases["case"]).map(live) == cases["prediction_name"]).mean()
    assert sandbox.metrics["suites"]["live"]["accuracy"] < found["low"] < truth < found["high"]
    assert found["labelled"] == 80 and found["ranked_hit_rate"] > 2 * found["random_hit_rate"]

    sandbox.dntest("sheet", SPEC, "live", "--budget", "40", "--by", "turns")
    following = filled(live, Path("labelling/check/live-2/sheet.csv"))
    assert set(following["case"]).isdisjoint(sheet["case"][:80])


def test_a_sheet_as_a_spreadsheet_saves_it(sandbox, live):
    sheet = filled(live)
    sandbox.dntest("label", SPEC, SHEET)
    clean = sorted(LABELS.read_text().splitlines())
    LABELS.unlink()
    assert "Restore it" in sandbox.dntest("label", SPEC, SHEET).text
    LABELS.write_text("Mine.\ncase,label\n")
    sheet["label"] = sheet["label"].replace({"3": "3,0", "One": " ONE ", "=zero": "'=zero"})
    sheet = sheet.rename(columns=str.title).sort_values("Label").iloc[:, ::-1]
    Path("saved.csv").write_bytes(("\ufeffWeek 12\r\n;;\r\n" + sheet.to_csv(sep=";", index=False) + ";;\r\n").encode())
    assert sandbox.dntest("label", SPEC, "saved.csv").code == 0
    assert sorted(LABELS.read_text().removeprefix("Mine.\n").splitlines()) == clean
    assert LABELS.read_text().startswith("Mine.")


def test_faults_are_named_by_row_and_nothing_is_lost(sandbox, live):
    sheet = filled(live, rows=5)
    sandbox.dntest("label", SPEC, SHEET)
    pd.read_csv(LABELS, dtype=str).assign(note="mine").to_csv(LABELS, index=False)
    before, (first, second, *_, last) = LABELS.read_text(), sheet["case"]
    other = "two" if live[first] != "two" else "nine"

    def refusal(*rows):
        Path("typed.csv").write_text("\n".join(["case,label", *rows]))
        done = sandbox.dntest("label", SPEC, "typed.csv")
        assert done.code == 2 and LABELS.read_text() == before
        return done.text

    text = refusal(f"{last},eihgt", "1.2E+15,two", f"{second},two", f"{second},nine")
    assert all(part in text for part in ("csv:2: the model has no class", "'eight'?", "csv:3: '1.2E+15'", "on line 4"))
    assert "the data itself labels" in refusal(f"{sandbox.cases['case'][0]},nine")
    assert f"typed.csv:3: label '{other}' conflicts" in refusal(f"{last},two", f"{first},{other}")
    assert "corrected 1" in sandbox.dntest("label", SPEC, "typed.csv", "--overwrite").text
    assert pd.read_csv(LABELS, dtype=str).set_index("case").loc[first].dropna().tolist() == [
        other,
        "ranked",
        "1",
        "mine",
    ]


def test_a_row_replaces_the_stored_one_only_with_overwrite_and_an_empty_one_never(sandbox, live):
    cases = pd.read_csv(SHEET)["case"][:4]

    def imported(rows, *options):
        Path("typed.csv").write_text("\n".join(["case,label,valid", *map(",".join, zip(cases, rows, strict=False))]))
        done = sandbox.dntest("label", SPEC, "typed.csv", *options)
        stored = pd.read_csv(LABELS, dtype=str, keep_default_na=False)
        return " ".join(done.text.split()), (stored["label"] + "," + stored["valid"]).tolist()

    first, second = [",no", "two,", "two,", "nine,"], ["nine,", ",unsure", ",cleared", ","]
    assert imported(first)[1] == first
    text, stored = imported(second)
    assert text.count("add --overwrite") == 3 and stored == first
    text, stored = imported(second, "--overwrite")
    assert stored == ["nine,", ",unsure", ",", "nine,"]
    assert "corrected 2, and cleared 1" in text and "holds 3" in text and "1 earlier answers stay" in text
    assert imported([",", "two,", "eight,"])[1] == ["nine,", "two,", "eight,", "nine,"]
    assert "is cleared too" in imported(["two,cleared"], "--overwrite")[0]


@pytest.mark.slow
def test_labels_survive_renames_and_a_forced_run(sandbox, live, test):
    sandbox.init_repository()
    filled(live)
    sandbox.dntest("label", SPEC, SHEET)
    before = LABELS.read_text()
    save_images("inbox", test._make(part[:199:-1] for part in test), names=[""] * 10)
    edit(SPEC, "live.npz", "inbox")
    edit(SPEC, "  live:", "  inbox:")
    shutil.move(SPEC, "specs/renamed.yaml")
    shutil.rmtree("results")
    sandbox.results = Path("results/renamed")
    sandbox.dntest("sync", "specs/renamed.yaml", "--attach")
    sandbox.dvc("repro", "--force", "results/renamed/dvc.yaml:report")
    assert sandbox.metrics["labelling"]["inbox"]["labelled"] == 120 and LABELS.read_text() == before

    LABELS.write_text(before.rpartition("\nid-")[0])
    assert sandbox.dvc("repro", "results/renamed/dvc.yaml:report").steps == {"preflight", "tabulate", "report"}


@pytest.mark.slow
def test_every_kind_of_opinion_and_the_confused_pairs(sandbox, keras, lenet, lenet_file):
    shutil.copy(lenet_file, "old.keras")
    keras.Sequential([keras.Input((28, 28, 1)), *lenet.layers[:-1], keras.layers.Dropout(0.3), lenet.layers[-1]]).save(
        "new.keras"
    )
    sandbox.run(
        model={"path": "new.keras", "pixels": "0-1"},
        baseline={"path": "old.keras"},
        generators={"turned": {"method": "rotation", "degrees": 45}},
        filters={"near": {"method": "toys:NearMean", "keep": 0.8}},
        prioritizers={using: {"method": "dissent", "using": using} for using in ("shifts", "dropout", "baseline")}
        | {name: {"method": name} for name in ("lsa", "dsa", "mcp", "least_confidence")},
        explainers={"where": {"method": "gradcam", "top": 1}},
    )
    cases = sandbox.cases.query("model == 'tested'")
    assert np.allclose(cases["priority.baseline"], cases["priority.least_confidence"])
    for pools in sandbox.metrics["prioritizers"].values():
        assert 0.55 < pools["all"]["apfd"] != pools["all"]["apfd_all"]
    curves = pd.read_csv(sandbox.results / "plots/curves.csv")
    assert len(curves.groupby(["pool", "cases"])) == 6

    wrong = cases.query("kept and error").drop_duplicates("case").groupby(["label", "prediction"]).size()
    report = (sandbox.results / "report.html").read_text()
    assert "{} taken for {}".format(*wrong.idxmax()) in report
    assert report.count('alt="heat map') + report.count('"caption":"heat map') > 18


@pytest.mark.slow
def test_validity_marks_say_which_filter_to_trust(sandbox):
    filters = {"near": {"method": "toys:NearMean", "drop": False}, "sure": {"method": "toys:Unsure", "keep": 0.9}}
    sandbox.run(generators={"lit": {"method": "brightness", "amount": 0.8}}, filters=filters)
    lit = sandbox.cases.query("suite == 'lit'").set_index("case")
    assert lit["kept"].equals(lit["filter.sure.kept"]) and not lit["filter.near.kept"].all()
    before = sandbox.metrics["suites"]

    assert "marked valid or not" in sandbox.dntest("sheet", SPEC, "lit", "--budget", "80", "--to", "marks").text
    sheet = pd.read_csv("marks/sheet.csv", dtype=str)
    marked = lit.loc[sheet["case"].str.removeprefix("id-")]
    valid = marked["filter.near.score"].to_numpy() < 100
    sheet.assign(valid="x").to_csv("marks/sheet.csv")
    assert (
        "sheet.csv:2: `valid` is yes, no, unsure, cleared or empty"
        in sandbox.dntest("label", SPEC, "marks/sheet.csv").text
    )
    sheet.assign(valid=np.where(valid, "Yes", "FALSE")).to_csv("marks/sheet.csv")
    assert sandbox.dntest("label", SPEC, "marks/sheet.csv").code == 0

    assert "Trust near" in sandbox.run().text
    found = sandbox.metrics["validity"]["lit"]
    for name in filters:
        kept = marked[f"filter.{name}.kept"]
        assert [found[name][cell] for cell in ("tn", "fp", "fn", "tp")] == confusion_matrix(
            valid, kept
        ).ravel().tolist()
        assert found[name]["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(valid, kept))
        assert found[name]["auroc"] == pytest.approx(roc_auc_score(~valid, marked[f"filter.{name}.score"]))
    assert found["(accept everything)"]["balanced_accuracy"] == 0.5 and sandbox.metrics["suites"] == before
    assert "Which filter to trust" in (sandbox.results / "report.html").read_text()


@pytest.mark.slow
def test_gates_read_the_random_picks_alone(sandbox, live):
    edit(SPEC, "version: 1", "version: 1\ngates: {floor: {suite: live, min: 0.5}}")
    filled(live, rows=8)
    sandbox.dntest("label", SPEC, SHEET)
    assert "Label at least 20 at random" in sandbox.run(expect=1).text
    filled(live)
    sandbox.dntest("label", SPEC, SHEET)
    sandbox.run()
    gate, found = sandbox.verdict["gates"]["floor"], sandbox.metrics["labelling"]["live"]
    assert gate["verdict"] == "pass" and 30 <= found["random_picks"] <= gate["judged"] < 45  # Some stand twice.
    assert gate["value"] == pytest.approx(1 - found["random_hit_rate"], abs=0.05)
    assert "validity" not in sandbox.metrics

    grown = np.load("live.npz")["x"]
    np.savez("live.npz", x=np.concatenate([grown, grown[:200].transpose(0, 2, 1)]))
    assert "the suite has grown" in sandbox.run(expect=(0, 1)).text
