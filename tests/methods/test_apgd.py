import numpy as np
import pytest
from pydantic import ValidationError

from dntest.core.errors import DntestError
from dntest.methods.generators.attacks.apgd import Apgd, checkpoints
from dntest.methods.generators.attacks.pgd import Pgd
from dntest.methods.generators.transforms import Blur
from dntest.plugin import Backend
from tests.methods.bounded import Linear, attack, can_fall, linear_problem

START = np.float32([0.6, 0.4]).reshape(1, 1, 2, 1)
TOY = [[1, 0, -1], [0, 1, -1]]
"""z = (x1, x2, -x1 - x2)."""


def test_the_checkpoints_are_the_papers():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("loss", ["cross_entropy", "targeted"])
def test_a_source_that_stands_gets_its_worst_corner(loss):
    cases, errors = attack(Apgd(epsilon=0.05, loss=loss), Linear(TOY), START, [0], eight_bit=False)
    assert cases.inputs.ravel() == pytest.approx([0.55, 0.45]) and not errors.any()


def test_in_l2_it_ends_on_the_sphere_along_the_weights():
    cases, _ = attack(Apgd(norm="l2", epsilon=0.05), Linear([[3, 0], [0, 4]], [1, 0]), START, [0], eight_bit=False)
    assert cases.inputs.ravel() == pytest.approx([0.57, 0.44], abs=1e-4)


class Bowl(Backend):
    """Class 1 wins only within 0.001 of the point (0.63, 0.38)."""

    def forward(self, x):
        return np.column_stack([np.abs(x.reshape(-1, 2) - [0.63, 0.38]).sum(axis=1), np.full(len(x), 0.001)])

    def vjp(self, x, cotangent, layers=(), wrt=None):
        slope = np.sign(x.reshape(-1, 2) - [0.63, 0.38]) * cotangent(outputs := self.forward(x))[0][:, :1]
        return outputs, [], slope.reshape(x.shape).astype(np.float32)


def test_the_shrinking_steps_find_an_error_inside_the_ball():
    starts = START.repeat(20, axis=0)
    assert attack(Apgd(epsilon=0.1), Bowl(), starts, [0] * 20, eight_bit=False)[1].mean() > 0.8
    assert attack(Pgd(epsilon=0.1), Bowl(), starts, [0] * 20, eight_bit=False)[1].mean() < 0.2


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_the_targeted_loss_is_exact_on_a_linear_model(classes):
    problem = linear_problem(classes)
    cases, errors = attack(Apgd(epsilon=0.02, loss="targeted", steps=5), *problem)
    assert np.array_equal(errors, can_fall(*problem, 5 / 255)) and 0.2 < errors.mean() < 0.9
    assert np.abs(cases.inputs - problem[1]).max() == pytest.approx(5 / 255, abs=1e-6)


def test_rounding_never_carries_a_case_out_of_the_l2_ball():
    problem = linear_problem(3)
    cases, errors = attack(Apgd(norm="l2", epsilon=0.1, loss="targeted", steps=20), *problem)
    assert np.linalg.norm((cases.inputs - problem[1]).reshape(200, -1), axis=1).max() <= 0.1 + 1e-7
    assert np.abs(cases.inputs * 255 - np.rint(cases.inputs * 255)).max() < 1e-4
    assert errors[can_fall(*problem, 0.095, dual=2)].all()


def test_a_source_stops_at_its_first_error_and_a_wrong_one_is_left_alone():
    cases, errors = attack(Apgd(epsilon=0.11), Linear(TOY), START.repeat(2, axis=0), [0, 1], eight_bit=False)
    assert errors.all() and cases.notes["gradient_steps"] <= 2 and np.array_equal(cases.inputs[1], START[0])


def test_a_zero_gradient_is_flagged():
    cases, _ = attack(Apgd(epsilon=0.05), Linear(TOY, claimed=np.zeros((2, 3))), START, [0], eight_bit=False)
    assert cases.zero_gradient.tolist() == [True]


def test_the_radius_is_checked_for_its_norm():
    assert Apgd(norm="l2", epsilon=3).attack_radius() == 3 and (Apgd().distance_norm, Blur().distance_norm) == (
        "linf",
        "l2",
    )
    with pytest.raises(ValidationError, match="write 8/255"):
        Apgd(epsilon=8)
    with pytest.raises(ValidationError, match="needs an `epsilon`"):
        Apgd(norm="l2")
    with pytest.raises(DntestError, match="lost in 8-bit"):
        attack(Apgd(norm="l2", epsilon=0.001), *linear_problem(2))
