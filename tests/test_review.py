"""`dntest diff`."""

import json
import textwrap
from pathlib import Path

import numpy as np
import pytest

from dntest.core.yaml import Document
from dntest.spec.discovery import looks_like_spec
from dntest.spec.loading import validate
from dntest.workflows.diff.spec_diff import compare
from tests.support import SPEC, edit

pytestmark = pytest.mark.slow

TEXT = """\
version: 1
model: {path: m.keras, pixels: 0-1}
baseline: {path: b.keras}
data:
  train: train.npz
  test: test.npz
  expect:
    lit: {type: expect_column_mean_to_be_between, kwargs: {column: brightness, min_value: 0.05}}
generators:
  turned: {method: rotation, degrees: 20}
  attacked: {method: pgd, epsilon: 8/255, count: 500}
  mine: {method: evil:Generator, power: 3}
filters:
  familiar: {method: vae, keep: 0.99}
prioritizers:
  gini: {method: deepgini}
gates:
  clean: {min: 0.95, max_drop: 0.01, per_class: true}
  turning: {suite: turned, metric: errors, max: 50, cases: all}
on_inconclusive: fail
"""


def changes(old, new):
    assert old in TEXT
    return list(compare(*(validate(Document.parse("s.yaml", text)) for text in (TEXT, TEXT.replace(old, new)))))


@pytest.mark.parametrize(
    ("old", "new", "effect", "words"),
    [
        ("min: 0.95", "min: 0.9", "weakens", "lowered from 0.95 to 0.9: a looser gate"),
        ("min: 0.95, ", "", "weakens", "removed; it was 0.95"),
        ("min: 0.95", "min: 0.96", "strengthens", "raised"),
        ("max_drop: 0.01", "max_drop: 0.02", "weakens", "a looser gate"),
        ("max: 50", "max: 50, min_kept: 1", "may weaken", "inconclusive"),
        ("turned", "spun", "other", "renamed to spun"),
        ("max: 50", "max: 40", "strengthens", "lowered"),
        (", per_class: true", "", "weakens", "one class"),
        (", cases: all", "", "weakens", "no longer count"),
        ("suite: turned", "suite: test", "weakens", "loses this gate"),
        ("  turning:", "#", "weakens", "removed"),
        ("  turning:", "  spinning:", "other", "renamed to spinning"),
        ("  attacked:", "#", "weakens", "removed"),
        ("count: 500", "count: 50", "weakens", "fewer sources"),
        ("degrees: 20", "degrees: 20, count: 500", "weakens", "from 1000 to 500"),
        ("8/255", "4/255", "weakens", "milder"),
        ("degrees: 20", "degrees: 30", "strengthens", "raised"),
        ("pgd", "fgsm", "may weaken", "another method"),
        ("power: 3", "power: 4", "may weaken", "raised"),
        ("keep: 0.99", "keep: 0.9", "weakens", "a stricter filter"),
        ("filters:", "filters:\n  more: {method: vae, latent: 2}", "weakens", "no longer count"),
        ("b.keras", "c.keras", "weakens", "another baseline"),
        ("b.keras", "b.keras, peers: [p.keras]", "weakens", "peers"),
        ("b.keras", "b.keras, first_run: true", "weakens", "may be missing"),
        ("0-1", "0-255", "may weaken", "changed from 0-1 to 0-255"),
        ("test.npz", "easy.npz", "may weaken", "other test data"),
        ("0.05}", "0.05}, severity: warn", "weakens", "warns where it failed"),
        ("  expect:", "  checks: {finite: warn}\n  expect:", "weakens", "warns where it failed"),
        ("on_inconclusive: fail", "", "weakens", "exits 0"),
        ("version: 1", "version: 1\nseed: 7", "may weaken", "other sources"),
        ("deepgini", "margin", "other", "margin"),
        ("gates:", "uncertainty: {flipout: {}}\ngates:", "other", "added"),
    ],
)
def test_one_edit_is_one_change(old, new, effect, words):
    (change,) = changes(old, new)
    assert change.effect == effect and words in change.what


@pytest.mark.parametrize(
    ("old", "new", "effect"),
    [
        ("corruption, count: 9, severity: 3", "corruption, count: 9, severity: 2", "weakens"),
        ("corruption, count: 9, severity: 3", "corruption, count: 9, severity: [4, 5]", "strengthens"),
        ("corruption, count: 9, severity: 3", "corruption, count: 9, severity: [1, 3]", "may weaken"),
        ("corruption, count: 9", "corruption, count: 9, severity: [2, 3]", "weakens"),
        ("corruption, count: 9", "corruption, count: 9, kind: snow", "weakens"),
        ("corruption, kind: fog", "corruption, kind: [fog, brightness]", "may weaken"),
        ("corruption, kind: [snow, fog]", "corruption, kind: [fog, snow]", None),
        ("worst_case, effort: 2", "worst_case", "weakens"),
        ("worst_case", "worst_case, queries: 100", "weakens"),
        ("square", "square, epsilon: 2/255", "weakens"),
        ("apgd", "apgd, restarts: 5", "strengthens"),
        ("deepxplore", "deepxplore, light_limit: 0.1", "weakens"),
    ],
)
def test_the_strengths_of_attacks_and_sweeps(old, new, effect):
    specs = (
        validate(Document.parse("s.yaml", TEXT.replace("pgd, epsilon: 8/255, count: 500", one))) for one in (old, new)
    )
    assert [change.effect for change in compare(*specs)] == ([effect] if effect else [])


def test_writing_a_default_out_changes_nothing():
    assert changes("degrees: 20", "degrees: 20.0, count: 1000, fill: edge") == []


@pytest.mark.slow
def test_diff_puts_weakening_first_and_runs_no_code(sandbox):
    sandbox.init_repository()
    Path("specs").mkdir()
    Path(SPEC).write_text(TEXT)
    Path("evil.py").write_text("open('ran', 'w')")
    sandbox.commit()
    assert sandbox.dntest("diff", "HEAD", "--fail-on-weakening").code == 0
    edit(SPEC, "min: 0.95", "min: 0.99")
    assert sandbox.dntest("diff", "HEAD", "--fail-on-weakening").code == 0
    edit(SPEC, "keep: 0.99", "keep: 0.5")
    done = sandbox.dntest("diff", "HEAD")
    assert done.code == 0 and done.text.index("filters.familiar.keep") < done.text.index("gates.clean.min")
    assert sandbox.dntest("diff", "HEAD", SPEC, "--fail-on-weakening").code == 1
    assert not Path("ran").exists()

    Path(SPEC).unlink()
    assert "the spec removed" in sandbox.dntest("diff", "HEAD").text
    assert "no revision 'nowhere'" in sandbox.dntest("diff", "nowhere").text


@pytest.mark.slow
def test_diff_sees_a_detached_gate_and_a_forced_promotion(sandbox):
    sandbox.init_repository()
    sandbox.run(expect=1, baseline={"path": "old.npy", "first_run": True}, gates={"floor": {"min": 0.99}})
    sandbox.dntest("sync", SPEC, "--attach")
    sandbox.commit()
    sandbox.dntest("promote", SPEC, "--force")
    sandbox.dntest("sync", SPEC, "--detach")
    text = sandbox.dntest("diff", "HEAD").text
    assert "no longer gates" in text and "promoted by force" in text

    sandbox.commit()
    np.save("old.npy", np.zeros(3))
    sandbox.dvc("add", "old.npy")
    assert "changed without a promotion" in sandbox.dntest("diff", "HEAD").text


@pytest.mark.slow
def test_diff_sees_an_unguarded_export_and_a_promotion_under_looser_gates(sandbox):
    sandbox.init_repository()
    Path("dvc.yaml").write_text("stages:\n  export: {cmd: echo, deps: [results/check/passed.json]}\n")
    baseline = {"path": "old.npy", "first_run": True}
    sandbox.spec(baseline=baseline, gates={"floor": {"min": 0.99}})
    sandbox.commit()
    sandbox.run(baseline=baseline, gates={"floor": {"min": 0.5}})
    sandbox.dntest("promote", SPEC)
    sandbox.shell("git", "checkout", SPEC)
    edit("dvc.yaml", "results/check/passed.json", "linear.npy")
    text = sandbox.dntest("diff", "HEAD").text
    assert "export no longer depends on passed.json" in text and "passed some other spec" in text


@pytest.mark.parametrize(
    ("gate", "filter", "effect", "words"),
    [
        ("metric: errors, max: 50", "drop: true", "may weaken", "a filter may drop"),
        ("metric: errors, max: 50", "drop: false", "strengthens", "raised"),
        ("metric: accuracy_all, min: 0.5", "drop: true", "strengthens", "raised"),
        ("max_drop: 0.02", "drop: false", "may weaken", "the baseline fails too"),
    ],
)
def test_harsher_cases_weaken_a_gate_that_may_not_see_them(gate, filter, effect, words):
    old = TEXT.replace("metric: errors, max: 50, cases: all", gate).replace("keep: 0.99", filter)
    new = old.replace("degrees: 20", "degrees: 90, count: 2000")
    found = {one.key: one for one in compare(*(validate(Document.parse("s.yaml", text)) for text in (old, new)))}
    assert found["generators.turned.degrees"].effect == effect and words in found["generators.turned.degrees"].what
    assert found["generators.turned.count"].effect == "strengthens"


OPENAPI = """\
openapi: 3.1.0
info: {version: 1, title: Digits}
components:
  schemas:
    Request:
      properties: {data: {type: string}, pixels: {type: array}}
"""


@pytest.mark.parametrize(
    ("text", "is_spec"),
    [
        (TEXT, True),
        (TEXT.replace("version", "verson"), True),
        (TEXT.replace("{path: b.keras}", "{path: b.keras"), True),
        ("---\n# Indented.\n" + textwrap.indent(TEXT, "  "), True),
        (json.dumps(Document.parse("s.yaml", TEXT).content, indent=2), True),
        ("version: 1\nmodel: {path: m.keras, pixels: 0-1}\ndata: {test: t.npz}\n", True),
        ("version: 1\nmodel: {path: m.keras}\ndata: {test: t.csv, kind: texts}\n", True),
        (OPENAPI, False),
        ("model: {layers: 3}\ndata: {pixels: 28}\nbaseline: linear\n", False),
        ("", False),
    ],
    ids=["plain", "mistyped", "broken", "indented", "JSON", "ungated", "texts", "OpenAPI", "parameters", "empty"],
)
def test_a_spec_is_told_from_other_yaml(text, is_spec):
    assert looks_like_spec(text) == is_spec


@pytest.fixture
def repository(sandbox):
    """Git alone, and a spec with a baseline. `diff` needs no more."""
    sandbox.shell("git", "init", "--quiet")
    sandbox.spec(baseline={"path": "old.npy", "first_run": True}, gates={"floor": {"min": 0.5}})
    return sandbox


def diff(sandbox):
    return sandbox.dntest("diff", "HEAD", "--fail-on-weakening")


def test_diff_compares_what_is_a_spec_on_either_side_and_nothing_else(repository):
    Path("specs/api.yaml").write_text(OPENAPI)
    Path("template.yaml").write_text(TEXT.replace("0.95", "FILL IN"))
    Path("elsewhere.yml").write_text(TEXT)
    repository.commit()
    edit("specs/api.yaml", "Digits", "Numbers")
    assert diff(repository) == (0, "The testing is as it was in HEAD (specs compared: 2).\n")

    edit("elsewhere.yml", "min: 0.95", "min: 0.5")
    assert "elsewhere.yml: gates.clean.min lowered" in diff(repository).text
    Path("elsewhere.yml").write_text(OPENAPI)
    done = diff(repository)
    assert done.code == 2 and "elsewhere.yml" in done.text


def test_diff_sees_a_baseline_being_forgotten(repository):
    repository.results.mkdir(parents=True)
    (owner := repository.results / "owner.json").write_text(json.dumps({"spec": SPEC, "baseline": "old.npy"}))
    Path("old.npy.dvc").write_text("outs: [{path: old.npy}]\n")
    repository.commit()
    assert diff(repository).code == 0
    for forget, words in [
        (lambda: owner.write_text(json.dumps({"spec": SPEC})), "no longer recorded in owner.json"),
        (owner.unlink, "no longer recorded in owner.json"),
        (Path("old.npy.dvc").unlink, "lost old.npy.dvc"),
    ]:
        forget()
        done = diff(repository)
        assert done.code == 1 and done.text.startswith("Weakens") and words in done.text
        repository.shell("git", "checkout", ".")


PASSED = "results/check/passed.json"
ROOT_STAGES = f"""\
stages:
  dntest-check:
    cmd: dntest gate {SPEC}
    deps: [approvals.txt, linear.npy, test.npz, results/check/verdict.json]
    params: [{{{SPEC}: null}}]
    outs: [{{{PASSED}: {{cache: false}}}}]
    always_changed: true
  ship: {{cmd: cp linear.npy shipped.npy, deps: [linear.npy, {PASSED}], outs: [shipped.npy]}}
  announce: {{cmd: ./announce, deps: [shipped.npy]}}
"""
DEPLOY_STAGES = """\
stages:
  upload: {cmd: ./upload, deps: [../results/check/passed.json]}
  copy:
    foreach: ${regions}
    do: {cmd: "./copy ${item}", wdir: .., deps: ["results/${tests}/passed.json"]}
  convert:
    matrix: {format: [onnx, tflite]}
    cmd: ./convert ${item.format}
    deps: [../results/check]
"""
ROOT, DEPLOY = "dvc.yaml", "deploy/dvc.yaml"
SHIP = f"ship: {{cmd: cp linear.npy shipped.npy, deps: [linear.npy, {PASSED}]"
UPLOAD = "upload: {cmd: ./upload, deps: [../results/check/passed.json]}"
WEAKENS, MAY_WEAKEN, OTHER, SAME = "Weakens", "May weaken", "Other changes", "The testing is as it was"
STAGE_EDITS = {
    "renamed": (ROOT, SHIP, "export: {cmd: ./export, deps: [linear.npy]", WEAKENS, "export no longer depends"),
    "in a folder": (DEPLOY, "../results/check/passed.json", "../linear.npy", WEAKENS, "deploy/dvc.yaml: upload no"),
    "only mentioned": (ROOT, f"npy, {PASSED}]", f"npy], desc: {PASSED}", WEAKENS, "ship no longer depends"),
    "gate's model": (ROOT, "txt, linear.npy,", "txt,", WEAKENS, "check no longer depends on linear.npy"),
    "gate's verdict": (ROOT, ", results/check/verdict.json", "", WEAKENS, "on results/check/verdict.json"),
    "gate's data": (ROOT, " test.npz,", "", WEAKENS, "on test.npz"),
    "gate's extra": (ROOT, "approvals.txt, ", "", MAY_WEAKEN, "on approvals.txt"),
    "gate skipped": (ROOT, "always_changed: true", "", WEAKENS, "lost `always_changed`"),
    "gate frozen": (ROOT, "always_changed", "frozen: true\n    always_changed", WEAKENS, "frozen"),
    "gate's command": (ROOT, f"gate {SPEC}", f"gate {SPEC} || true", MAY_WEAKEN, "|| true"),
    "gate's output": (ROOT, f"{{{PASSED}: {{cache: false}}}}", "log", WEAKENS, "does not write"),
    "pass kept": (ROOT, "cache: false", "cache: false, persist: true", MAY_WEAKEN, "other options"),
    "results moved": (SPEC, "version: 1", "version: 1\noutput: out", WEAKENS, "ship no longer depends"),
    "indirect": (ROOT, "deps: [shipped.npy]", "deps: [linear.npy]", WEAKENS, "announce no longer depends"),
    "behind a freeze": (ROOT, "ship: {", "ship: {frozen: true, ", WEAKENS, "announce no longer depends"),
    "another model": (ROOT, "[linear.npy, res", "[other.npy, res", MAY_WEAKEN, "may ship another"),
    "wdir": (DEPLOY, " wdir: ..,", "", WEAKENS, "copy@eu no longer depends"),
    "variable": ("deploy/params.yaml", "check", "quick", WEAKENS, "copy@us no longer depends"),
    "matrix": (DEPLOY, "[../results/check]", "[../results/check/plots]", WEAKENS, "convert@onnx no longer"),
    "same command": (DEPLOY, UPLOAD, "send: {cmd: ./upload}", WEAKENS, "send no longer depends"),
    "rewritten": (DEPLOY, UPLOAD, "send: {cmd: ./send}", MAY_WEAKEN, "unlike the new deploy/dvc.yaml: send"),
    "unreadable": (DEPLOY, "${regions}", "${nowhere}", MAY_WEAKEN, "deploy/dvc.yaml cannot be read"),
    "removed": (DEPLOY, UPLOAD, "", OTHER, "upload removed"),
    "renamed only": (ROOT, "ship:", "export:", SAME, ""),
    "gate renamed": (ROOT, "dntest-check:", "gate:", SAME, ""),
    "respelt": (DEPLOY, "../results/check/passed", "./../results/./check/passed", SAME, ""),
    "one more stage": (ROOT, "  announce:", "  plot: {cmd: ./plot, deps: [linear.npy]}\n  announce:", SAME, ""),
    "one more region": ("deploy/params.yaml", "us]", "us, asia]", SAME, ""),
}


def write_stages(sandbox):
    assert sandbox.dntest("sync", SPEC).code == 0
    Path("deploy").mkdir()
    Path(ROOT).write_text(ROOT_STAGES)
    Path(DEPLOY).write_text(DEPLOY_STAGES)
    Path("deploy/params.yaml").write_text("regions: [eu, us]\ntests: check\n")
    sandbox.commit()


@pytest.mark.slow
@pytest.mark.parametrize(("file", "old", "new", "heading", "words"), STAGE_EDITS.values(), ids=STAGE_EDITS)
def test_diff_judges_stages_by_what_they_read_and_write(repository, file, old, new, heading, words):
    write_stages(repository)
    edit(file, old, new)
    done = diff(repository)
    assert done.text.startswith(heading) and words in done.text, done.text
    assert done.code == (heading in (WEAKENS, MAY_WEAKEN))


def test_a_gate_may_drop_what_its_spec_no_longer_reads(repository):
    write_stages(repository)
    edit(SPEC, "test.npz", "train.npz")
    edit(ROOT, " test.npz,", " train.npz,")
    repository.dntest("sync", SPEC)
    assert "other test data" in (text := diff(repository).text) and "on test.npz" not in text


def test_diff_reads_the_stages_of_a_project_in_a_subfolder(repository, monkeypatch):
    Path("ml/.dvc").mkdir(parents=True)
    for name in ("specs", "toys.py"):
        Path(name).rename(Path("ml", name))
    monkeypatch.chdir("ml")
    write_stages(repository)
    assert diff(repository).code == 0
    edit("deploy/params.yaml", "check", "quick")
    assert "deploy/dvc.yaml: copy@eu no longer depends" in diff(repository).text
