from types import SimpleNamespace

import numpy as np
import pytest

from dntest.evaluation.filter_agreement import auroc
from dntest.methods.defences.a2d import A2d
from dntest.methods.defences.dissector import Dissector, anomaly_score
from dntest.methods.generators.attacks.pgd import Pgd
from dntest.testing import run_method
from tests.support import as_model, context_of, fitted_context


def test_worked_dissector():
    assert 1 - anomaly_score([np.log([[0.3, 0.6, 0.1]]), np.log([[0.8, 0.15, 0.05]])]) == pytest.approx([0.672515])


def test_an_input_nearer_to_the_boundary_costs_less(keras):
    inputs = np.float32([[0.45, 0.4], [0.65, 0.4], [0.85, 0.4], [1, 0]]).reshape(4, 1, 2, 1)
    model = keras.Sequential([keras.Input((1, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(2)])
    model.layers[-1].kernel.assign(np.eye(2))
    context = context_of(as_model(model, inputs, eight_bit=False, outputs="logits"), inputs)
    assert A2d(steps=50).attack(inputs, context).costs.tolist() == [1, 3, 5, 50]


def test_the_z_score_flags_a_tenth_of_skewed_clean_costs():
    clean, fresh = np.random.default_rng(0).lognormal(4, 0.5, (2, 3000)).round()
    context = SimpleNamespace(fitted={"clean": clean, "attacked": clean[:0]})
    assert A2d(detector="z_score").flags(-fresh, context).mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("defence", [Dissector(), A2d(examples=120, steps=200)], ids=lambda one: one.method)
def test_it_catches_an_attack_and_lets_clean_inputs_by(defence, train, test, lenet_file):
    context, digits = fitted_context(defence, *train.first(1500), lenet_file), test.first(60)
    attacked = run_method(Pgd(epsilon=0.3, stop_early=True), *digits, lenet_file)
    scores = defence.score(np.concatenate([digits.pixels, attacked]), context)
    flagged = defence.flags(scores, context)
    assert auroc(scores, np.arange(120) >= 60) > 0.9
    assert flagged[:60].mean() < 0.25 and flagged[60:].mean() > 0.75
