from pathlib import Path

import numpy as np
import pytest

from tests.support import SPEC, Digits, edit, fit_linear

pytestmark = pytest.mark.slow

BASELINE = {"path": "baselines/linear.npy", "first_run": True, "anchor": "baselines/anchor.npy"}
SECTIONS = {"data": {"test": "test.npz"}, "baseline": BASELINE, "on_inconclusive": "fail_with_baseline"}


def forget(train, classes):
    """Retrain without these many classes, each of which costs about eight points."""
    digits = train.first(600)
    np.save("linear.npy", fit_linear(Digits(digits.x, np.where(digits.y < classes, 9, digits.y))))


@pytest.fixture
def promoted(sandbox):
    sandbox.shell("git", "init", "--quiet")
    sandbox.run(**SECTIONS, gates={"clean": {"max_drop": 0.17, "anchor_max_drop": 0.17}})
    assert "first anchor" in sandbox.dntest("promote", SPEC).text
    sandbox.commit()


@pytest.mark.slow
def test_promotions_leave_the_anchor_which_stops_drops_that_add_up(sandbox, promoted, train):
    first = Path("baselines/anchor.npy").read_bytes()
    forget(train, 1)
    sandbox.run()
    assert sandbox.dntest("promote", SPEC).code == 0 and Path("baselines/anchor.npy").read_bytes() == first
    assert sandbox.dntest("diff", "HEAD", "--fail-on-weakening").code == 0
    sandbox.commit()

    forget(train, 2)
    assert "since the anchor" in " ".join(sandbox.run(1).text.split())
    gate = sandbox.verdict["gates"]["clean"]
    assert gate["interval"][1] < 0.17 < gate["anchor"]["drop"]
    history = sandbox.dntest("history", SPEC).text
    assert f"{100 * gate['anchor']['drop']:.2f}" in history and "Test accuracy of each class" in history
    assert (sandbox.results / "history.png").exists()

    assert sandbox.dntest("anchor", SPEC).code == 0
    sandbox.run()
    moved = sandbox.dntest("diff", "HEAD", "--fail-on-weakening")
    assert moved.code == 1 and "baseline.anchor was moved" in moved.text
    assert Path("baselines/anchor.old1.npy").read_bytes() == first


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  anchor: baselines/anchor.npy", "  anchor: baselines/other.npy"),
        ("anchor_max_drop: 0.17", "anchor_max_drop: 0.2"),
        ("anchor_max_drop: 0.17", "min: 0.1"),
        ("fail_with_baseline", "warn"),
    ],
)
def test_diff_counts_a_looser_anchor_as_a_weakening(sandbox, promoted, old, new):
    edit(SPEC, old, new)
    assert "Weakens the testing" in sandbox.dntest("diff", "HEAD").text


def test_a_missing_or_replaced_anchor_is_an_error_and_no_promotion_renews_it(sandbox, promoted, train):
    forget(train, 1)
    np.save("baselines/anchor.npy", np.load("linear.npy"))
    assert "is not the file that was promoted" in sandbox.refusal()
    Path("baselines/anchor.npy").unlink()
    assert "`dntest anchor" in sandbox.refusal()
    assert sandbox.dntest("promote", SPEC, "--force").code == 2 and not Path("baselines/anchor.npy").exists()


def test_the_anchor_keeps_its_own_scaling(sandbox, promoted):
    np.save("linear.npy", np.load("linear.npy") / 255)
    edit(SPEC, "pixels: 0-1", "pixels: 0-255")
    sandbox.run()
    sandbox.dntest("promote", SPEC)
    edit(SPEC, "max_drop: 0.17\n    anchor", "metric: log_loss\n    max_drop: 0.17\n    anchor")
    sandbox.run()
    assert sandbox.verdict["gates"]["clean"]["anchor"]["drop"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("anchor", "limits"), [("old.npy", [0.1, 1.0]), ({"path": "old.npy", "max_drop": 0.07}, [0.07, 1.0])]
)
def test_each_gate_gets_its_limit_from_the_anchor_or_its_own(sandbox, anchor, limits):
    for name in ("old.npy", "last.npy"):
        np.save(name, np.load("linear.npy"))
    gates = {"clean": {"max_drop": 0.05}, "loss": {"metric": "log_loss", "max_drop": 0.5}, "floor": {"min": 0.1}}
    sandbox.run(baseline={"path": "last.npy", "anchor": anchor}, gates=gates)
    assert [gate["limits"].get("anchor_max_drop") for gate in sandbox.verdict["gates"].values()] == [*limits, None]
