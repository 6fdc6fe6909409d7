"""The report in headless Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.support import LINEAR, fit_linear, mislabelled

NAMES = ["<script>alert(1)</script>", "=1+1", "a|b", '"]{}', "</style>", "5", "6", "7", "8", "9"]
SECTIONS = {
    "model": LINEAR | {"classes": NAMES},
    "baseline": {"path": "old.npy"},
    "generators": {"turned": {"method": "rotation", "degrees": 60}},
    "filters": {"near": {"method": "toys:NearMean", "keep": 0.8}},
    "prioritizers": {"gini": {"method": "deepgini"}},
    "explainers": {"ink": {"method": "toys:Ink", "top": 40}},
    "gates": {"clean": {"max_drop": 0.01}},
}


@pytest.fixture
def page():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser.new_page(viewport={"width": 375, "height": 700})
        browser.close()


@pytest.fixture
def retrained(sandbox, train):
    shutil.copy("linear.npy", "old.npy")
    np.save("linear.npy", fit_linear(mislabelled(train.first(600))))
    return sandbox


@pytest.mark.slow
def test_it_opens_offline_on_a_phone_and_its_gallery_narrows(retrained, page):
    retrained.run(expect=1, **SECTIONS)
    events, address = [], (retrained.results / "report.html").resolve().as_uri()
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, events.append)
    page.goto(address)

    titles = page.locator("h1, h2").all_inner_texts()
    assert [title for title in titles if title != "Test labels"] == [
        "Fail",
        "Gates",
        "What changed",
        "Suites",
        "Filters",
        "Prioritizers",
        "Confused pairs",
        "Errors",
        "Checks",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")

    shown = page.locator("#narrowed .tile:visible")
    assert shown.count() == 40
    page.get_by_label("Suite").select_option(label="turned")
    assert shown.count() == 20 and all("turned ·" in text for text in shown.all_inner_texts())
    page.get_by_label("Suite").select_option(label="any")
    counts = []
    for name in (names := page.locator("#class option").all_inner_texts()[1:]):
        page.get_by_label("True class").select_option(label=name)
        counts.append(shown.count())
        assert all(f"{name}, predicted" in text for text in shown.all_inner_texts())
    assert sum(counts) == 40 and min(counts) > 0 and set(names) & set(NAMES[:5])
    assert [getattr(event, "url", event) for event in events] == [address]


@pytest.mark.slow
def test_without_pictures_it_holds_figures_and_no_input(retrained):
    retrained.run(expect=1, report={"pictures": False}, **SECTIONS)
    text = (retrained.results / "report.html").read_text()
    assert text.count("<img") == text.count('class="plot"') > 0 and 'class="tile' in text and "test.npz[" not in text
    assert retrained.dntest("report", "specs/check.yaml").text.strip().endswith("results/check/report.html")


@pytest.mark.slow
def test_many_large_pictures_stay_under_the_limit(sandbox):
    random = np.random.default_rng(0)
    np.savez("test.npz", x=random.integers(256, size=(900, 64, 64, 3), dtype=np.uint8), y=np.arange(900) % 10)
    np.save("linear.npy", random.normal(size=(64 * 64 * 3, 10)))
    sandbox.run(expect=1, data={"test": "test.npz"}, explainers={"ink": {"method": "toys:Ink", "top": 800}})
    text = (sandbox.results / "report.html").read_text()
    assert 3_000_000 < len(text) < 10_000_000 and "left out" in text
