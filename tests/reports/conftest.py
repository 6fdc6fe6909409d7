import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield started
        started.close()


@pytest.fixture
def visit(browser):
    """Opens a file, at a phone's width by default. Afterwards, no page may have logged, alerted or made a request."""
    events, contexts = [], []

    def visit(file, fragment="", **options):
        contexts.append(context := browser.new_context(**{"viewport": PHONE} | options))
        page, address = context.new_page(), Path(file).resolve().as_uri()
        page.set_default_timeout(20_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.on("request", lambda request: request.url.startswith(address) or events.append(request.url))
        page.goto(address + fragment)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not events
