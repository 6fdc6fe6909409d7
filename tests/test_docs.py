"""The examples in the README and the manual work, and the links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dntest.core.yaml import Document
from dntest.spec.loading import validate
from dntest.spec.schema import Spec
from dntest.tasks import TASKS
from tests.few_labels.test_verdicts import models
from tests.support import ROOT, fit_linear, save_images

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
REQUIRED = {
    "version": "version: 1",
    "model": "model: {path: a.keras, pixels: 0-1}",
    "data": "data: {train: a.npz, test: b.npz}",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_spec_is_valid():
    assert len(validate(Document.parse("README.md", blocks("README.md", "yaml")[0])).gates) == 3


@pytest.mark.parametrize("page", ["README.md", "docs/compare.md"])
def test_the_first_example_in_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(600)
    np.save("labels.npy", rows % 3)
    pd.DataFrame({"label": rows % 3, "site": rows // 300, "patient": rows // 2}).to_csv("test.csv", index=False)
    for name, wrong in (("old", rows % 20 == 0), ("new", rows % 40 == 0)):
        np.save(name, np.eye(3)[(rows + wrong) % 3] * 3)
    exec(code := blocks(page, "python")[0], names := {})
    assert names["result"].verdict == "pass" and (page != "README.md" or len(code.splitlines()) == 5)


@pytest.mark.slow
def test_the_notebook_runs_and_names_the_supplier(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "docs/compare.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    *_, first, (cause, report), (labelled,) = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert (
        first[0].text.startswith("FAIL") and "supplier cobalt" in cause.text and "<iframe" in report.data["text/html"]
    )
    assert "labels show that on these inputs" in labelled.text


def test_the_loop_that_asks_for_labels_ends_in_a_verdict():
    truth, new, old = models(0.055)
    exec(blocks("docs/labelling.md", "python")[0], names := {"new": new, "old": old, "ask_a_person": truth.item})
    assert names["result"].verdict == "fail" and names["labels"].count(None) >= len(truth) - 80


@pytest.mark.slow
def test_the_commands_for_a_verdict_on_production_data(sandbox, train, test, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_images("data/production", test, names=[""] * 10)
    np.save("old.npy", np.load("linear.npy"))
    np.save("linear.npy", fit_linear(train.first(60)))
    sandbox.spec(spec := Path("specs/classifier.yaml"))
    spec.write_text(spec.read_text() + re.sub(r"baselines/[\w.]+", "old.npy", blocks("docs/labelling.md", "yaml")[0]))
    lines = blocks("docs/labelling.md", "console")[0].splitlines()
    run, sheet, _, label, run_again = (shlex.split(line, comments=True)[2:] for line in lines)
    assert "labels should decide" in " ".join(sandbox.dntest(*run).text.split())
    assert re.findall(r"\S+sheet.html", lines[2])[0] in sandbox.dntest(*sheet).text
    picks = pd.read_csv("labelling/classifier/production-1/sheet.csv")[:60]
    Path("Downloads").mkdir()
    picks.assign(label=[test.y[int(Path(file).stem)] for file in picks["file"]]).to_csv(label[-1])
    assert sandbox.dntest(*label).code == 0
    assert "FAIL" in (done := sandbox.dntest(*run_again)).text and "predict-production" not in done.steps


def examples():
    """Yield each YAML block of the manual that is a spec or part of one, and not a file of DVC or pre-commit."""
    for page in MANUAL:
        for number, block in enumerate(blocks(page, "yaml"), 1):
            if not block.startswith(("stages:", "repos:")):
                yield pytest.param(block, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("block", list(examples()))
def test_the_manuals_specs_are_valid(block):
    omitted = [line for key, line in REQUIRED.items() if not re.search(rf"^{key}:", block, re.MULTILINE)]
    validate(Document.parse("example.yaml", "\n".join([*omitted, block])))


def test_the_plugin_passes_its_own_test(test):
    names = {}
    for block in blocks("docs/plugins.md", "python"):
        exec(block, names)
    names["test_occlusion"](*test.first(8))
    assert names["run_method"](names["Borders"](), *test.first(200)).shape == (1, 200)
    assert names["run_method"](names["Occlusion"](side=20), *test.first(8)).sum() < test.pixels[:8].sum() / 2


def test_every_method_is_documented():
    definitions = Spec.model_json_schema()["$defs"].values()
    methods = {one["properties"]["method"].get("const") for one in definitions if "method" in one["properties"]}
    pages = ("methods", "gates")
    rows = re.findall(r"^\|[^|]*", "".join((ROOT / f"docs/{page}.md").read_text() for page in pages), re.MULTILINE)
    assert methods - {None} - set(re.findall(r"`(\w+)`", "".join(rows))) == set(TASKS)


def test_the_reference_is_current(sandbox):
    assert sandbox.dntest("schema", "--markdown").text == (ROOT / "docs/reference.md").read_text()


def test_methods_are_listed_and_explained(sandbox):
    assert {"distxplore", "gradients", "wdr"} <= set(re.findall(r"\w+", sandbox.dntest("methods").text))
    assert "overshoot" in sandbox.dntest("methods", "deepfool").text
    assert "tolerance" in sandbox.dntest("methods", "regression").text
    assert "no settings" in sandbox.dntest("methods", "random").text
    unknown = sandbox.dntest("methods", "deepfol")
    assert unknown.code == 2 and "deepfool" in unknown.text


@pytest.mark.tutorial
@pytest.mark.timeout(1800)
def test_the_tutorial_ends_in_a_failed_gate_and_pinned_errors(sandbox):
    shutil.copytree(ROOT / "example", "example")
    shutil.copy(ROOT / "params.yaml", ".")
    text = sandbox.shell("sh", "-ec", "".join(blocks("docs/tutorial.md", "sh"))).text
    assert "INCONCLUSIVE" in text and "Exit code 1" in text and "class 7" in text and "Pinned 20" in text


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    """The links work in a checkout. `make docs` checks them on the site, which lacks the pages outside docs/."""
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / file if file else page).exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
