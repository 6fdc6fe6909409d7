import numpy as np
import pytest

from dntest.methods.generators.attacks.square import Square, square_side
from tests.methods.bounded import attack, can_fall, linear_problem


def test_the_squares_shrink_as_in_the_paper():
    sides = [square_side((32, 32, 3), query / 10_000) for query in (10, 11, 51, 201, 501, 1001, 2001, 4001, 6001, 8001)]
    assert sides == [29, 20, 14, 10, 7, 5, 4, 3, 2, 1]
    assert square_side((2, 100, 1), 0) == 2


@pytest.mark.parametrize("classes", [2, 3])
def test_it_finds_a_linear_models_errors_from_outputs_alone(classes):
    network, inputs, labels = linear_problem(classes, count=100)
    cases, errors = attack(Square(epsilon=5 / 255, queries=600), network.forward, inputs, labels)
    possible = can_fall(network, inputs, labels, 5 / 255)
    assert 20 < 0.95 * possible.sum() <= errors.sum() and not errors[~possible].any()
    assert np.abs(cases.inputs - inputs) == pytest.approx(5 / 255, abs=1e-6)  # Every case is a corner of the ball.
    assert not cases.zero_gradient.any()


def test_in_l2_it_stays_in_the_ball_and_beats_its_start():
    network, inputs, labels = linear_problem(2, count=100)
    cases, errors = attack(Square(norm="l2", epsilon=0.15, queries=600), network.forward, inputs, labels)
    at_start = attack(Square(norm="l2", epsilon=0.15, queries=1), network.forward, inputs, labels)[1]
    assert np.linalg.norm((cases.inputs - inputs).reshape(100, -1), axis=1).max() <= 0.15 + 1e-7
    assert errors.sum() >= 0.7 * can_fall(network, inputs, labels, 0.15, dual=2).sum() > 2 * at_start.sum()


def test_it_keeps_to_its_queries():
    network, inputs, labels = linear_problem(2, count=10)
    network.bias += np.float32([100, 0])
    cases, _ = attack(Square(queries=30), network, inputs, 0 * labels)
    assert cases.notes["queries"] == 300 and network.seen < 400


def test_a_model_that_gives_only_its_class_is_not_called_robust():
    network, inputs, labels = linear_problem(3, count=20)
    cases, errors = attack(Square(queries=20), lambda x: np.eye(3)[network.forward(x).argmax(axis=1)], inputs, labels)
    assert np.array_equal(cases.zero_gradient, ~errors) and not errors.all()


@pytest.mark.parametrize("shape", [(1, 2, 1), (3, 17, 3), (9, 4, 5)])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_any_shape(shape, norm):
    def brightness(x):
        return np.column_stack([np.full(len(x), 0.41), x.mean(axis=(1, 2, 3))])

    inputs = np.full((2, *shape), 0.4, dtype=np.float32)
    assert attack(Square(norm=norm, epsilon=0.9, queries=300), brightness, inputs, [0, 0])[1].all()
