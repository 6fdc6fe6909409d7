"""The examples in the README and the manual work, and the links lead somewhere."""

import re

import pytest

from dntest.spec.document import Document
from dntest.spec.loading import validate
from dntest.spec.model import Spec
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_spec_is_valid():
    assert len(validate(Document.parse("README.md", blocks("README.md", "yaml")[0])).gates) == 2


def test_the_plugin_passes_its_own_test(test):
    names = {}
    for block in blocks("docs/plugins.md", "python"):
        exec(block, names)
    names["test_occlusion"](*test.first(8))
    assert names["run_method"](names["Occlusion"](side=20), *test.first(8)).sum() < test.pixels[:8].sum() / 2


def test_every_method_is_documented():
    definitions = Spec.model_json_schema()["$defs"].values()
    methods = {one["properties"]["method"].get("const") for one in definitions if "method" in one["properties"]}
    text = (ROOT / "docs/methods.md").read_text()
    assert {name for name in methods - {None} if f"| `{name}` |" not in text} == {"classification", "regression"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / file if file else page).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
