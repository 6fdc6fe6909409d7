"""A model that masks its gradients is no more robust than it was."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, fit_linear

MASKING = """\
import numpy as np
from linear import LinearBackend


class Masked(LinearBackend):
    \"\"\"The same outputs, but a gradient that points nowhere useful.\"\"\"

    def vjp(self, x, *arguments, **options):
        outputs, activations, gradient = super().vjp(x, *arguments, **options)
        return outputs, activations, np.full_like(gradient, -1)
"""
HONEST = {"path": "linear.npy", "load": "linear:LinearBackend", "pixels": "0-1"}
MASKED = HONEST | {"load": "masking:Masked"}
ATTACKED = {"attacked": {"method": "bim", "epsilon": 0.1, "steps": 5, "count": 100}}


@pytest.fixture(autouse=True)
def project(sandbox, train):
    shutil.copy(ROOT / "tests/linear.py", "linear.py")
    Path("masking.py").write_text(MASKING)
    np.save("old.npy", fit_linear(train.first(620)))


def test_masked_gradients_earn_no_robustness(sandbox):
    gates = {name: {"suite": "attacked", "metric": name, "min": 0.3} for name in ("robustness", "accuracy", "recall")}
    sandbox.run(1, model=MASKED, baseline=HONEST | {"path": "old.npy"}, generators=ATTACKED, gates=gates)
    attacked = sandbox.cases.query("suite == 'attacked' and model == 'tested'")
    assert 1 - attacked["error"].mean() > 0.6  # What the attack alone would report.
    assert "transfer" in set(attacked["broken_by"].dropna())
    assert [(gate["verdict"], gate["value"]) for gate in sandbox.verdict["gates"].values()] == [("fail", 0)] * 3
    assert [name for name in sandbox.verdict["checks"] if "masking" in name] == ["model:masking:attacked"]


@pytest.mark.parametrize(
    "attack",
    [{"method": "deepfool", "epsilon": 1.0}, {"method": "pgd", "epsilon": 3 / 255, "steps": 5}],
    ids=["l2", "mild"],
)
@pytest.mark.parametrize("masked", ["model", "baseline"])
def test_masking_is_seen_where_few_errors_transfer_as_they_are(sandbox, attack, masked):
    models = {"model": HONEST, "baseline": HONEST | {"path": "old.npy"}}
    models[masked] = models[masked] | {"load": MASKED["load"]}
    gates = {"attack": {"suite": "attacked", "metric": "robustness", "max_drop": 0.9}}
    sandbox.run(1, **models, generators={"attacked": attack | {"count": 100}}, gates=gates)
    gate = sandbox.verdict["gates"]["attack"]
    assert gate["verdict"] == "inconclusive" and f"on the {masked}, attacks that need no gradient" in gate["reason"]


def test_without_a_baseline_noise_finds_the_errors(sandbox):
    strong = {"attacked": ATTACKED["attacked"] | {"epsilon": 0.3, "step_size": 1 / 255, "steps": 1}}
    sandbox.run(model=MASKED, generators=strong)
    assert set(sandbox.cases["broken_by"].dropna()) == {"noise"}
    assert sandbox.metrics["suites"]["attacked"]["robustness"] == 0


def test_honest_models_keep_their_robustness(sandbox):
    mild = {"attacked": ATTACKED["attacked"] | {"epsilon": 2 / 255}}
    sandbox.run(model=HONEST, baseline=HONEST | {"path": "old.npy"}, generators=mild)
    attacked = sandbox.cases.query("suite == 'attacked' and model == 'tested'")
    assert 0.2 < sandbox.metrics["suites"]["attacked"]["robustness"] == pytest.approx(1 - attacked["error"].mean())
    assert not any("masking" in name for name in sandbox.verdict["checks"])


def test_a_model_without_gradients_masks_none(sandbox):
    generators = {"attacked": {"method": "worst_case", "epsilon": 0.02, "queries": 50, "count": 100}}
    tested = HONEST | {"load": "toys:load_linear"}
    np.save("same.npy", np.load("linear.npy"))
    sandbox.run(model=tested, baseline=HONEST | {"path": "same.npy"}, generators=generators)
    found, exact = (one["suites"]["attacked"] for one in (sandbox.metrics, sandbox.metrics["baseline"]))
    assert found["black_box_errors"] > 0 and 0 < found["robustness"] == exact["robustness"]
