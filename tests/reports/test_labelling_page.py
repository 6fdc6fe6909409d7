"""The labelling page in headless Chromium."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dntest
from dntest.data.label_files import HumanLabel
from dntest.reports import contact_sheet
from tests.few_labels.test_verdicts import models
from tests.support import LINEAR, SPEC, fit_linear

pytestmark = pytest.mark.slow
NAMES = ["=zero", "One", "two", "three", "007", "TRUE", 'a,"b"', "</script><b>", "-8", "nine"]
LIVE = {"live": {"method": "collected", "path": "live.npz"}}
TOUCH = {"has_touch": True, "is_mobile": True}


@pytest.fixture
def folder(sandbox, test, monkeypatch, tmp_path):
    """That of a sheet of 12 unlabelled digits."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    np.savez("live.npz", x=test.x[200:400])
    sandbox.run(model=LINEAR | {"classes": NAMES}, generators=LIVE, prioritizers={"gini": {"method": "deepgini"}})
    assert sandbox.dntest("sheet", SPEC, "live", "--budget", "12").code == 0
    return Path("labelling/check/live-1")


def save(page):
    """Saves the answers to the folder of downloads, and returns the arguments of the command that the page shows."""
    with page.expect_download() as download:
        page.locator("#save").click()
    file = Path.home() / "Downloads" / download.value.suggested_filename
    assert not file.exists()
    download.value.save_as(file)
    return shlex.split(page.locator("#command").inner_text())[1:]


def imported(sandbox, command, folder):
    """Runs the command, and returns what the labels file holds for each number of the sheet."""
    assert (done := sandbox.dntest(*command)).code == 0, done.text
    stored = pd.read_csv("labels/check.csv", dtype=str, keep_default_na=False).set_index("case")
    numbers = pd.read_csv(folder / "sheet.csv").set_index("case")["number"]
    return {numbers[case]: answer.lstrip("'") for case, answer in (stored["label"] + stored["valid"]).items() if answer}


def status(page):
    return page.locator("#status").inner_text()


def test_two_saves_a_reload_and_corrections_by_keyboard(sandbox, folder, visit):
    page = visit(folder / "sheet.html")
    page.keyboard.type("t\n")  # It starts three names, so the page stays on this picture.
    assert "It could be: two, three, TRUE" in status(page)
    assert page.locator("#choices button:visible").all_inner_texts() == ["two", "three", "TRUE"]
    page.keyboard.type("w\n\n=\no\n00\n")  # The second picture is left empty.
    page.keyboard.press("Shift+Enter")
    page.keyboard.press("Control+Enter")
    page.reload()
    assert "kept 6 of your answers" in status(page) and page.locator("#caption").inner_text().startswith("No. 8")
    page.keyboard.type("a\n")
    expected = {1: "two", 3: "=zero", 4: "One", 5: "007", 6: "no", 7: "unsure", 8: 'a,"b"'}
    assert "--overwrite" not in (first := save(page)) and imported(sandbox, first, folder) == expected

    page.locator("#switch").click()
    page.keyboard.type("<\n-\nth\n")
    page.keyboard.press("ArrowUp")
    page.keyboard.type("n\n")
    page.locator("#switch").click()
    assert not page.locator("#command").is_visible()
    page.locator(".tile").nth(5).click()
    page.keyboard.type("tr\n")  # A class takes the place of the mark.
    page.locator("#switch").click()
    page.locator(".tile").nth(0).click()
    page.locator("#clear").click()
    second = save(page)
    assert "is a later save of the same sheet" in " ".join(sandbox.dntest(*first).text.split())
    del expected[1]
    expected |= {6: "TRUE", 9: "</script><b>", 10: "-8", 11: "nine"}
    assert imported(sandbox, second, folder) == expected

    sandbox.run()
    cases = pd.read_csv(folder / "sheet.csv")["case"].str.removeprefix("id-")
    judged = sandbox.cases.query("suite == 'live'").set_index("case").loc[cases]
    assert judged["label_name"].fillna("").tolist() == [expected.get(n, "") * (n != 7) for n in range(1, 13)]
    assert sandbox.dntest("sheet", SPEC, "live", "--budget", "12").code == 0
    again = set(pd.read_csv("labelling/check/live-2/sheet.csv")["case"].str.removeprefix("id-"))
    assert cases[0] in again and cases[6] not in again


@pytest.mark.parametrize("screen", [(360, 420), (390, 800), (667, 320)])
def test_by_touch_nothing_covers_the_picture(sandbox, folder, visit, screen):
    page = visit(folder / "sheet.html", viewport=dict(zip(("width", "height"), screen, strict=True)), **TOUCH)
    picture = page.locator("#stage img").bounding_box()
    assert min(picture["width"], picture["height"]) > 100 and picture["y"] + picture["height"] <= screen[1]
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight && document.activeElement.id != 'typed'")
    for box in (one.bounding_box() for one in page.locator("button:visible, input:visible").all()):
        beside = box["x"] >= picture["x"] + picture["width"] or box["y"] >= picture["y"] + picture["height"]
        assert min(box["width"], box["height"]) >= 44 and box["x"] + box["width"] <= screen[0]
        assert beside or box["y"] + box["height"] <= picture["y"]
    for name in ("nine", "No real input", "Back", "two", "Cannot tell", "Next", "One"):
        page.get_by_role("button", name=name, exact=True).tap()
    assert imported(sandbox, save(page), folder) == {1: "nine", 2: "two", 3: "unsure", 5: "One"}


def test_a_new_sheet_of_the_same_picks_starts_empty_and_answers_can_be_cleared(sandbox, folder, visit):
    page = visit(folder / "sheet.html")
    page.keyboard.type("tw\ntw\n")
    (folder / "sheet.html").rename("old.html")
    folder.rename("elsewhere")
    sandbox.dntest("sheet", SPEC, "live", "--budget", "12")
    page.reload()
    assert page.locator("#count").inner_text() == "0 of 12 answered"
    Path("old.html").replace(folder / "sheet.html")
    page.reload()
    assert "kept 2 of your answers" in status(page)
    page.locator("#switch").click()
    page.locator("#reset").click()
    assert page.locator("#count").inner_text() == "2 of 12 answered"
    page.locator("#reset").click()
    page.reload()
    assert page.locator("#count").inner_text() == "0 of 12 answered"

    plain = visit(folder / "sheet.html", java_script_enabled=False)
    assert plain.locator("img:visible").count() == 12 and "column label of sheet.csv" in plain.inner_text("body")


def test_mark_generated_cases_and_a_half_typed_answer_stops_the_save(sandbox, folder, visit):
    sandbox.run(generators={"turned": {"method": "rotation"}})
    assert sandbox.dntest("sheet", SPEC, "turned", "--budget", "5", "--to", "marks").code == 0
    page = visit("marks/sheet.html")
    page.keyboard.type("y\nn\ny")
    page.locator("#save").click()
    assert "Enter what you have typed" in status(page)
    page.keyboard.press("Enter")
    assert imported(sandbox, save(page), Path("marks")) == {1: "yes", 2: "no", 3: "yes"}


def test_a_regression_takes_numbers(visit, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    tiles = [contact_sheet.SheetTile(number, "<b>a text", None, "", f"id-{number}", "random") for number in "12"]
    (tmp_path / "sheet.html").write_text(contact_sheet.page("my spec.yaml", "live", None, tiles, "label"))
    page = visit(tmp_path / "sheet.html", **TOUCH)
    for text in ("1,250", "-2.5"):
        page.locator("#typed").fill(text)
        page.get_by_role("button", name="OK").tap()
    _, spec, file = save(page)
    assert spec == "my spec.yaml" and pd.read_csv(file)[["case", "label"]].to_numpy().tolist() == [["id-1", -2.5]]


def deciding_page(found, path, count):
    cases = found.cases[found.is_open][:count]
    tiles = [contact_sheet.SheetTile("1", "text", None, "", f"id-{case}", "deciding") for case in cases["case"]]
    path.write_text(contact_sheet.page("spec.yaml", "live", list("0123"), tiles, "label", found))
    return cases


ANSWER = """(names) => names.map((name) => {
  [...document.querySelectorAll("#one button")].find((button) => button.textContent === name).click();
  return [document.getElementById("status").textContent, document.getElementById("progress").value];
})"""


@pytest.mark.parametrize(
    ("drop", "gate", "lacks"),
    [
        (0.055, {}, ()),
        (-0.03, {}, ()),
        (-0.05, {}, (3,)),
        (0.004, {"max_drop": 0.06}, ()),
        (0.08, {"claim": "these_groups"}, ()),
        (0.09, {"metric": "precision"}, ()),
        (-0.09, {"metric": "recall"}, ()),
    ],
)
def test_the_page_says_stop_at_the_label_at_which_the_gate_is_decided(visit, tmp_path, drop, gate, lacks):
    truth, new, old = models(drop)
    random = np.random.default_rng(1)
    earlier = np.where(random.random(len(truth)) < 0.15, truth, -1)
    options = {"task": {"method": "classification", "positive": "1"}, "gates": {"g": {"max_drop": 0.01} | gate}}
    options |= {"group_by": np.arange(len(truth)) // 5} if "claim" in gate else {}
    found = replace(dntest.compare(new, old, earlier, **options)._disagreements("g"), lacks=lacks)
    cases = deciding_page(found, tmp_path / "sheet.html", 150)
    given, names, decided = {}, [], []
    for number, (case, row) in enumerate(zip(cases["case"], cases["position"], strict=True)):
        is_unsure, is_unreal = number % 23 == 3, number % 17 == 1
        label = None if is_unsure or is_unreal else truth[row]
        given[case] = HumanLabel(0, label, False if is_unreal else None, "deciding", is_unsure and not is_unreal)
        names.append("No real input" if is_unreal else "Cannot tell" if is_unsure else str(label))
        decided.append(found.with_answers(given).test.decision is not None)

    texts, bars = zip(*visit(tmp_path / "sheet.html").evaluate(ANSWER, names), strict=True)
    assert ["You can stop" in text for text in texts] == decided and decided[-1] and not decided[0]
    steps = np.diff(bars[: decided.index(True)])
    assert (steps >= 0).all() and {*(np.flatnonzero(steps) + 2) % 10} <= {0} and bars[-1] == 10
    assert not any(word in text for text in texts for word in ("pass", "fail", "baseline"))


def test_the_page_holds_only_the_start_of_a_long_order():
    found = dntest.compare(*models(0.02, count=20_000)[1:])._disagreements("clean")
    terms = contact_sheet.gate_terms(found, ["id-" + case for case in found.cases["case"][:20]])
    assert len(found.cases) == 2000 and len(json.dumps(terms)) < 30_000


def test_a_sheet_that_is_labelled_until_the_page_says_stop_decides_the_gate(sandbox, folder, visit, train, test):
    np.save("old.npy", np.load("linear.npy"))
    np.save("linear.npy", fit_linear(train.first(60)))
    sandbox.run(1, baseline={"path": "old.npy"}, generators=LIVE, gates={"today": {"suite": "live", "max_drop": 0.01}})
    assert sandbox.dntest("sheet", SPEC, "live", "--to", "deciding").code == 0
    page, sheet = visit("deciding/sheet.html"), pd.read_csv("deciding/sheet.csv")
    for file in sheet["file"]:
        page.keyboard.type(f"{test.y[200 + int(file[9:-1])]}\n")
        if "You can stop" in status(page):
            break
    count = len(imported(sandbox, save(page), Path("deciding")))
    sandbox.run(1)
    gate = sandbox.verdict["gates"]["today"]
    assert gate["verdict"] == "fail" and gate["labelling"]["labelled"] == count < len(sheet)
