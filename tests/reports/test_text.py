"""A user's names stay text in every report."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from dntest.data.check_config import Check
from dntest.evaluation.verdict_records import Verdict
from dntest.reports import markdown
from tests.support import DATA, LINEAR, SPEC, fit_linear, save_images

NAMES = ["<script>alert(1)<", "=1+1", "a|b", "[x](y)", "**$\\frac$**", "@team", "\x1b[31m", "a&amp;b", "[red]", "`"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 2, 3, 4, 6])
def test_a_class_name_comes_through_as_text(victim, sandbox, train, test):
    save_images("odd 'test' \"images\"", test.first(400), NAMES)
    shutil.copy("linear.npy", "old.npy")
    weights = fit_linear(train.first(600))
    weights[:, victim] = 0
    np.save("linear.npy", weights)
    done = sandbox.run(
        expect=1,
        model=LINEAR | {"classes": NAMES},
        baseline={"path": "old.npy"},
        data={"test": "odd 'test' \"images\"", "train": DATA["train"]},
        gates={"drop": {"max_drop": 0.3, "per_class": True}},
    )
    name = NAMES[victim]
    assert name.replace("\x1b", "\ufffd") in " ".join(done.text.split())
    assert "\x1b" not in done.text

    report = Page((sandbox.results / "report.html").read_text())
    assert name in report.text
    assert (sandbox.results / "report.html").read_text().count("<script") == 2  # Its own data, and its own code.
    assert all(address.startswith(("data:", "#")) for address in report.addresses)

    comment = Page(MarkdownIt("commonmark").enable("table").render(Path(sandbox.results, "summary.md").read_text()))
    assert f"class {name} fell from".replace("\x1b", "\ufffd") in comment.text.replace("\u200b", "")
    assert comment.tags.isdisjoint({"script", "a", "em"})

    failure = ElementTree.parse(sandbox.results / "junit.xml").find("testsuite/testcase/failure")
    assert name.replace("\x1b", "\ufffd") in failure.text


def test_a_class_name_starts_no_line_of_the_log(sandbox):
    names = [f"{digit}\n" + "::error::x " * 20 for digit in range(10)]
    done = sandbox.run(expect=1, model=LINEAR | {"classes": names}, gates={"floor": {"class_min": 0.99}})
    assert "\ufffd::error::" in done.text.replace("\u200b", "")
    assert not re.search(r"^\s*::error", done.text, re.MULTILINE)


def test_every_gate_shows_in_every_report_whatever_its_verdict(sandbox):
    np.savez("live.npz", x=np.load("test.npz")["x"][:5])
    gates = {
        "passing": {"min": 0.5},
        "failing": {"min": 0.99},
        "waiting": {"max_drop": 0.01},
        "undefined": {"suite": "live", "min": 0.5},
    }
    done = sandbox.run(
        expect=2,
        baseline={"path": "old.npy", "first_run": True},
        generators={"live": {"method": "collected", "path": "live.npz"}},
        gates=gates,
    )
    assert [gate["verdict"] for gate in sandbox.verdict["gates"].values()] == ["pass", "fail", "inconclusive", "error"]
    for text in (done.text, *((sandbox.results / name).read_text() for name in ("summary.md", "report.html"))):
        assert all(name in text for name in gates)
    cases = ElementTree.parse(sandbox.results / "junit.xml").find("testsuite")
    assert {case.get("name"): case[0].tag for case in cases} == dict(
        zip(gates, ("system-out", "failure", "skipped", "error"), strict=True)
    )


def rendered(text):
    return Page(MarkdownIt("commonmark").enable("table").render(text))


@pytest.mark.parametrize(
    "name",
    [
        *("GH-12", "gh-12", "JIRA-7", "#12", "!12", "@team", "%v1", '%"next week"', "[issue:12]", "[[page]]"),
        *(":smile:", ":+1:", "https://a.invalid", "www.a.invalid", "me@a.invalid", "{+ added +}"),
    ],
)
def test_a_name_that_a_forge_would_link_is_split_invisibly(name):
    shown = rendered(markdown.escape(name)).text.strip()
    assert shown != name and shown.replace("\u200b", "") == name


@pytest.mark.parametrize(
    "text", ["data:leakage", "data:test_classes", "baseline:accuracy", "80.45% (was 81.00%)", "-1.20 [-2.00, +0.40]"]
)
def test_the_names_of_checks_and_the_figures_can_be_copied(text):
    assert text in rendered(markdown.escape(f"check {text}: why")).text


@pytest.mark.parametrize(("checks", "suites", "is_cut"), [(1, 1, False), (500, 1, True), (1, 5000, True)])
def test_the_summary_fits_in_a_comment(checks, suites, is_cut):
    failed = {f"data:check{at}": Check(verdict="fail", reason="#é " * 50_000) for at in range(checks)}
    verdict = Verdict(verdict="fail", gates={}, checks=failed, inputs={}, metrics="", dntest="")
    figures = {f"suite{at}": {"cases": 1, "kept": 1} for at in range(suites)}
    text = markdown.summary(SPEC, verdict, {"suites": figures}, [])
    assert len(text.encode()) <= 50_000
    assert text.startswith("## ❌ dntest: fail") and 'The check "data:check0" fails' in text
    assert ("cut short" in text) == is_cut
    assert text.count("<details>") == text.count("</details>")
