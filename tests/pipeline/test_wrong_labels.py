"""Test labels that are wrong: from `label_doubt` to a reviewed sheet, and back into the verdict."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import LINEAR, SPEC

SHEET = Path("labelling/check/test-1/sheet.csv")
SECTIONS = {"data": {"test": "test.npz"}, "baseline": LINEAR | {"path": "old.npy"}}


@pytest.fixture
def planted(sandbox, test):
    """The rows of the 12 digits that the model is surest of, which get a wrong label. The gate just fails for them."""
    digits, weights = test.first(200), np.load("linear.npy")
    logits = digits.pixels.reshape(200, -1) @ weights
    rows = np.argsort(-logits[np.arange(200), digits.y])[:12]
    labels = digits.y.copy()
    labels[rows] = logits[rows].argmin(axis=1)
    np.savez("test.npz", x=digits.x, y=labels)
    np.save("old.npy", 1.1 * weights)
    floor = round(float((logits.argmax(axis=1) == digits.y).mean()) - 0.02, 3)
    sandbox.run(1, **SECTIONS, generators={"lit": {"method": "noise", "amount": 0.01}}, gates={"clean": {"min": floor}})
    return rows


def of_model(sandbox, role, suite="test"):
    return sandbox.cases.query(f"suite == '{suite}' and model == '{role}'").reset_index(drop=True)


def test_wrong_labels_are_ranked_first_and_the_verdict_would_not_survive_without_them(sandbox, planted):
    assert set(of_model(sandbox, "tested").nlargest(12, "label_doubt").index) == set(planted)
    assert sandbox.verdict["labels"]["without_doubted"] == "pass" and sandbox.verdict["labels"]["doubted"] >= 12
    assert "without those cases the verdict would be pass" in (sandbox.results / "summary.md").read_text()
    assert "the verdict would be pass" in (sandbox.results / "report.html").read_text()


def test_corrections_apply_to_both_models_and_to_generated_cases(sandbox, planted, test):
    truth = dict(zip("id-" + of_model(sandbox, "tested")["case"], test.y[:200], strict=True))
    assert "doubt most" in sandbox.dntest("sheet", SPEC, "test", "--budget", "15").text
    sheet = pd.read_csv(SHEET)
    assert "prediction" not in sheet and "labelled " in SHEET.with_name("sheet.html").read_text()
    sheet.assign(label=sheet["case"].map(truth)).to_csv(SHEET, index=False)
    assert sandbox.dntest("label", SPEC, SHEET).code == 0

    assert "corrects 12 of the test labels. With the data's own, the verdict would be fail" in " ".join(
        sandbox.run().text.split()
    )
    for role in ("tested", "baseline"):
        cases, lit = of_model(sandbox, role), of_model(sandbox, role, "lit")
        assert cases["label"].tolist() == test.y[:200].tolist() and not cases["error"][planted].any()
        assert lit["label"].tolist() == ("id-" + lit["source"]).map(truth).tolist()
    sandbox.dntest("sheet", SPEC, "test", "--by", "label_doubt")
    assert set(pd.read_csv("labelling/check/test-2/sheet.csv")["case"]).isdisjoint(sheet["case"])


def test_a_label_from_any_other_sheet_corrects_nothing(sandbox, planted, test):
    case = of_model(sandbox, "tested")["case"][planted[0]]
    Path("labels.csv").write_text(f"case,label,pick\n{case},{test.y[planted[0]]},ranked\n")
    assert "--by label_doubt" in " ".join(sandbox.dntest("label", SPEC, "labels.csv").text.split())
    sandbox.run(**SECTIONS, labels="labels.csv")
    assert of_model(sandbox, "tested")["error"][planted[0]]


def test_an_attack_on_the_old_label_earns_no_robustness(sandbox, test, lenet_file):
    digits = test.first(20)
    np.savez("test.npz", x=digits.x, y=np.r_[5, digits.y[1:]])
    sections = {"model": {"path": str(lenet_file), "pixels": "0-1"}, "data": {"test": "test.npz"}}
    sections["generators"] = {"attacked": {"method": "pgd", "epsilon": 0.5, "steps": 10, "stop_early": True}}
    sections["data"]["checks"] = {"classes": "warn"}
    sandbox.run(**sections)
    Path("labels.csv").write_text(f"case,label,pick\n{sandbox.cases['case'][0]},{digits.y[0]},doubted\n")
    sandbox.run(**sections, labels="labels.csv")
    attacked = sandbox.metrics["suites"]["attacked"]
    assert (attacked["robustness"], attacked["accuracy"], attacked["unjudged"]) == (0, 0, 1)
