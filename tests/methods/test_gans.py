import math

import numpy as np
import pytest

from dntest.methods.generators.generative.gan import Acgan
from dntest.testing import MethodHarness


def test_worked_losses(keras):
    from dntest.methods.nets.gan import discriminator_loss, generator_loss

    undecided = np.zeros(3, dtype=np.float32)
    assert float(discriminator_loss(undecided, undecided)) == pytest.approx(2 * math.log(2))
    assert float(generator_loss(undecided)) == pytest.approx(math.log(2))


@pytest.mark.slow
def test_an_acgan_learns_to_draw_the_class_that_it_is_asked_for(train, lenet):
    method = Acgan(steps=300)
    context = MethodHarness(method, *train, None).fitted()
    samples = method.sample([np.random.default_rng(seed) for seed in range(200)], context)
    seen = np.argmax(lenet(samples.inputs), axis=1)
    assert len(set(seen)) == 10 and (seen == samples.hints).mean() > 0.5


@pytest.mark.slow
def test_samples_are_unlabelled_and_a_larger_count_trains_nothing_again(sandbox):
    sandbox.run(generators={"drawn": {"method": "acgan", "steps": 2, "count": 30}})
    assert sandbox.metrics["suites"]["drawn"] == {"cases": 30, "labelled": 0, "kept": 30}
    drawn = sandbox.cases.query("suite == 'drawn'")
    assert drawn["error"].isna().all() and drawn["hint"].notna().all()
    assert "meant as" in (sandbox.results / "report.html").read_text()
    np.save("linear.npy", np.load("linear.npy") * 1.1)
    for steps, count, is_trained in ((2, 40, False), (3, 40, True)):
        done = sandbox.run(generators={"drawn": {"method": "acgan", "steps": steps, "count": count}})
        assert ("fit-generator-drawn" in done.steps) == is_trained and "generate-drawn" in done.steps


def test_a_users_own_generator(sandbox, keras):
    layers = [keras.Input((8,)), keras.layers.Dense(14 * 14 * 3, "tanh"), keras.layers.Reshape((14, 14, 3))]
    keras.Sequential(layers).save("painter.keras")
    painter = {"method": "pretrained", "path": "painter.keras", "count": 20}
    assert "Check `pixels`" in sandbox.refusal(generators={"mine": painter | {"pixels": "0-1"}})
    sandbox.run(generators={"mine": painter | {"pixels": {"mean": 127.5, "std": 127.5}}})
    inputs = np.load(sandbox.stored("generate-mine") / "inputs-00000.npy")
    assert inputs.shape == (20, 28, 28, 1) and 120 < inputs.mean() < 135 and inputs.std() > 5
    assert "generators.mine.path" in sandbox.verdict["inputs"]
