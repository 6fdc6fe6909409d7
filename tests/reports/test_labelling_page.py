"""The labelling page in headless Chromium."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import LINEAR, SPEC

pytestmark = pytest.mark.slow
NAMES = ["=zero", "One", "two", "three", "007", "TRUE", 'a,"b"', "</script><b>", "-8", "nine"]


def saved(sandbox, page):
    """Saves the answers, runs the command that the page names, and returns the label file."""
    with page.expect_download() as download:
        page.locator("#save").click()
    download.value.save_as(download.value.suggested_filename)
    done = sandbox.dntest(*page.locator(".command code").inner_text().split()[1:])
    assert done.code == 0, done.text
    return pd.read_csv("labels/check.csv", dtype=str, keep_default_na=False)


def test_label_by_keyboard_correct_reload_and_save(sandbox, test, visit):
    np.savez("live.npz", x=test.x[200:400])
    generators = {"live": {"method": "collected", "path": "live.npz"}}
    sandbox.run(model=LINEAR | {"classes": NAMES}, generators=generators, prioritizers={"gini": {"method": "deepgini"}})
    assert sandbox.dntest("sheet", SPEC, "live", "--budget", "12").code == 0
    folder = Path("labelling/check/live-1")
    page, sheet = visit(folder / "sheet.html"), pd.read_csv(folder / "sheet.csv", dtype=str)
    assert "prediction" not in sheet and page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.keyboard.type("t\n")  # It starts three names, so the page stays on this picture.
    assert "It could be: two, three, TRUE" in page.locator("#status").inner_text()
    page.keyboard.type("w\n=\no\n00\na\n<\n-\nth\n")
    page.keyboard.press("ArrowUp")
    page.keyboard.type("n\n")
    page.keyboard.press("Shift+Enter")
    page.reload()
    assert page.locator("#status").inner_text() == "9 of 12 done."
    page.keyboard.type("tr\n")

    assert saved(sandbox, page)["valid"].tolist().count("no") == 1
    sandbox.run()
    given = sandbox.cases.query("suite == 'live'").set_index("case")["label_name"]
    expected = ["two", "=zero", "One", "007", 'a,"b"', "</script><b>", "-8", "nine", "", "TRUE", "", ""]
    assert given[sheet["case"].str.removeprefix("id-")].fillna("").tolist() == expected


def test_mark_generated_cases_and_an_unclear_answer_stops_the_save(sandbox, visit):
    sandbox.run(generators={"turned": {"method": "rotation"}}, prioritizers={"gini": {"method": "deepgini"}})
    assert sandbox.dntest("sheet", SPEC, "turned", "--budget", "5").code == 0
    page = visit("labelling/check/turned-1/sheet.html")
    page.keyboard.type("y\nn\nmaybe")
    page.locator("#save").click()
    assert "1 marked in red must be corrected" in page.locator("#status").inner_text()
    page.locator("[aria-invalid=true]").fill("y")
    assert sorted(saved(sandbox, page)["valid"]) == ["no", "yes", "yes"]
