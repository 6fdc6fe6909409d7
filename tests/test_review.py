"""`dntest diff`."""

from pathlib import Path

import numpy as np
import pytest

from dntest.review.changes import compare
from dntest.spec.document import Document
from dntest.spec.loading import validate
from tests.support import SPEC, edit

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
        ("0.05}", "0.05}, severity: warn", "weakens", "only warns"),
        ("  expect:", "  checks: {finite: warn}\n  expect:", "weakens", "only warns"),
        ("on_inconclusive: fail", "", "weakens", "exits 0"),
        ("version: 1", "version: 1\nseed: 7", "may weaken", "other sources"),
        ("deepgini", "margin", "other", "margin"),
        ("gates:", "uncertainty: {flipout: {}}\ngates:", "other", "added"),
    ],
)
def test_one_edit_is_one_change(old, new, effect, words):
    (change,) = changes(old, new)
    assert change.effect == effect and words in change.what


def test_writing_a_default_out_changes_nothing():
    assert changes("degrees: 20", "degrees: 20.0, count: 1000, fill: edge") == []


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
