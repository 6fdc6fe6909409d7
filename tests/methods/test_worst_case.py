import shutil

import numpy as np
import pytest

from dntest.methods.generators.attacks.apgd import Apgd
from dntest.methods.generators.attacks.pgd import Pgd
from dntest.methods.generators.attacks.square import Square
from dntest.methods.generators.attacks.worst_case import WorstCase
from dntest.tasks import Classification
from dntest.testing import run_method
from tests.methods.bounded import Linear, attack, can_fall, linear_problem
from tests.support import LINEAR, ROOT

EPSILON = 5 / 255


@pytest.mark.parametrize("classes", [2, 3, 10, 30])
def test_it_is_exact_on_a_linear_model(classes):
    problem = linear_problem(classes)
    cases, errors = attack(WorstCase(epsilon=EPSILON), *problem)
    assert np.array_equal(errors, can_fall(*problem, EPSILON)) and 0.2 < errors.mean() < 0.95
    assert np.abs(cases.inputs - problem[1]).max() <= EPSILON + 1e-6 and not cases.notes["masked_gradients"]


def test_it_finds_a_class_that_the_cross_entropy_ignores():
    """Class 1 trails by 1 and can gain 0.6. Class 2 trails by 15, and can gain 20 in the opposite direction."""
    network, inputs = Linear(np.tile([0, 1.5, -50], (4, 1)), [0, -4, 85]), np.full((8, 2, 2, 1), 0.5, dtype=np.float32)
    assert not attack(Apgd(epsilon=0.1), network, inputs, [0] * 8, eight_bit=False)[1].all()
    assert attack(WorstCase(epsilon=0.1), network, inputs, [0] * 8, eight_bit=False)[1].all()


def test_steps_go_to_the_sources_that_are_nearest_to_falling():
    def steps(margin):
        """The attack can take 0.4 off the margin."""
        network, inputs = Linear([[0, 1]] * 4, [2 + margin, 0]), np.full((1, 2, 2, 1), 0.5, dtype=np.float32)
        return attack(WorstCase(epsilon=0.1), network, inputs, [0], eight_bit=False)[0].notes["gradient_steps"]

    assert steps(0.3) <= 2 and steps(10) == 10 and steps(10) < steps(0.7) < steps(0.5) < steps(0.405)


@pytest.mark.parametrize("factor", [0, -1], ids=["zero", "misleading"])
def test_a_masked_gradient_does_not_hide_errors(factor):
    network, inputs, labels = linear_problem(3, count=100)
    network.claimed = factor * network.weights
    possible = can_fall(network, inputs, labels, EPSILON).sum()
    cases, errors = attack(WorstCase(epsilon=EPSILON, queries=600), network, inputs, labels)
    assert errors.sum() >= 0.95 * possible > 3 * attack(Pgd(epsilon=EPSILON), network, inputs, labels)[1].sum()
    assert cases.notes["masked_gradients"] >= 0.9 * (~errors).sum()
    assert np.array_equal(cases.zero_gradient, ~errors & (factor == 0))


def test_without_gradients_it_is_square():
    network, *problem = linear_problem(3, count=20)
    ours, square = (
        attack(one(epsilon=EPSILON, queries=50), network.forward, *problem)[0] for one in (WorstCase, Square)
    )
    assert np.array_equal(ours.inputs, square.inputs) and ours.notes["without_gradients"] == 20


@pytest.mark.parametrize("settings", [{"epsilon": EPSILON}, {"norm": "l2", "epsilon": 0.1}], ids=["linf", "l2"])
def test_a_case_is_the_same_in_any_batch(settings):
    network, inputs, labels = linear_problem(10, count=40)
    # Whole numbers, so that no sum depends on its order.
    weights = np.rint(20 * network.weights)

    class Exact(Linear):
        def forward(self, x):
            return np.float32((np.rint(255 * x.reshape(len(x), -1).astype(float)) - 128) @ weights / 4096)

    model, method = Exact(weights), WorstCase(**settings)
    labels = model.forward(inputs).argmax(axis=1)
    parts = [run_method(method, inputs[rows], labels[rows], model) for rows in np.split(np.arange(40), [1, 13])]
    assert np.array_equal(np.concatenate(parts), run_method(method, inputs, labels, model))


def test_it_attacks_the_threshold_of_the_task():
    """The log-odds of class 1 are 2, and can fall to 1.6: a probability of 0.83."""
    task = Classification(positive="1", threshold=0.85).for_model(["0", "1"])
    inputs = np.full((1, 2, 2, 1), 0.5, dtype=np.float32)
    model = Linear([[0, 1]] * 4)
    assert task.errors(model.forward(run_method(WorstCase(epsilon=0.1), inputs, [1], model, task=task)), np.array([1]))


def test_a_run_says_which_model_met_square_alone(sandbox):
    shutil.copy(ROOT / "tests/linear.py", ".")
    np.save("earlier.npy", 0.9 * np.load("linear.npy"))
    generators = {"attacked": {"method": "worst_case", "epsilon": "4/255", "count": 60, "queries": 3}}
    baseline = LINEAR | {"path": "earlier.npy", "load": "linear:LinearBackend"}
    text = " ".join(sandbox.run(generators=generators, baseline=baseline).text.split())
    assert "The tested model gives no gradients, so attacked ran `square` alone" in text
    assert "The baseline gives no gradients" not in text
    # The baseline's errors transfer, so that the model without gradients does not look the more robust for it.
    ours, theirs = (one["suites"]["attacked"] for one in (sandbox.metrics, sandbox.metrics["baseline"]))
    assert ours["black_box_errors"] > 0 and ours.get("robustness", 0) <= theirs["robustness"]
