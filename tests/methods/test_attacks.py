import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.methods.generators.attacks.carlini_wagner import CarliniWagner
from dntest.methods.generators.attacks.deepfool import DeepFool
from dntest.methods.generators.attacks.pgd import Bim, Fgsm, Pgd
from dntest.methods.generators.base import Sources
from dntest.tasks import Classification
from dntest.testing import run_method
from tests.support import as_model, batches_of, context_of

START, LABEL = np.array([0.6, 0.4], dtype=np.float32).reshape(1, 1, 2, 1), np.array([0])


def linear(keras, weights):
    model = keras.Sequential([keras.Input((1, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(len(weights[0]))])
    model.layers[-1].kernel.assign(np.array(weights, dtype=np.float32))
    return as_model(model, START, eight_bit=False, outputs="logits")


@pytest.fixture
def toy(keras):
    """z = (x1, x2, -x1 - x2)."""
    return linear(keras, [[1, 0, -1], [0, 1, -1]])


def attack(method, model):
    sources = Sources(START.copy(), LABEL, [np.random.default_rng(0)])
    return method.generate(sources, context_of(model, START, eight_bit=False))


def test_toy_gradient(toy):
    gradient = toy.gradient(START, lambda outputs: Classification().loss_gradient(outputs, LABEL)).gradient
    assert gradient.ravel() == pytest.approx([-0.605022, 0.305269], abs=1e-6)


def test_toy_fgsm(toy):
    assert attack(Fgsm(epsilon=0.15), toy).inputs.ravel() == pytest.approx([0.45, 0.55])


def test_bim_equals_fgsm_on_two_linear_classes(keras):
    model = linear(keras, [[1, -2], [0.5, 3]])
    assert attack(Bim(epsilon=0.15), model).inputs == pytest.approx(attack(Fgsm(epsilon=0.15), model).inputs)


def test_toy_carlini_wagner_finds_the_optimum(toy):
    found = attack(CarliniWagner(constant=0.3, searches=1, steps=300, learning_rate=0.005), toy).inputs
    assert (found - START).ravel() == pytest.approx([-0.1, 0.1], abs=2e-3)


def test_toy_carlini_wagner_stalls_on_a_small_constant_until_it_searches(toy):
    settings = {"constant": 0.1, "steps": 200, "learning_rate": 0.005}
    assert np.array_equal(attack(CarliniWagner(searches=1, **settings), toy).inputs, START)
    assert toy.predict(attack(CarliniWagner(searches=2, **settings), toy).inputs).argmax() == 1


def test_toy_deepfool(toy):
    assert attack(DeepFool(), toy).inputs.ravel() == pytest.approx([0.498, 0.502], abs=1e-4)


@pytest.mark.parametrize("method", [Bim, Pgd, CarliniWagner])
def test_a_targeted_attack_reaches_its_class_and_leaves_that_class_unjudged(method, test, lenet, lenet_file):
    settings = (
        {"searches": 3} if method is CarliniWagner else {"epsilon": 0.3, "steps": 30, "stop_early": method is Pgd}
    )
    (batch,) = batches_of(method(target=3, **settings), *test.first(20), lenet_file)
    assert (np.argmax(lenet(batch.inputs), axis=1) == 3).sum() >= 19 and batch.notes["target_hits"] >= 17
    assert batch.rejected.tolist() == [3, 13] and np.array_equal(batch.inputs[3], test.pixels[3])


def test_a_random_target_is_another_class_and_an_unknown_one_is_named(test, lenet_file):
    (batch,) = batches_of(Fgsm(target="random"), *test.first(100), lenet_file)
    assert (batch.columns["target"] != test.y[:100]).all() and len(set(batch.columns["target"])) == 10
    with pytest.raises(DntestError, match="Did you mean 'random'"):
        run_method(Fgsm(target="randon"), *test.first(2), lenet_file)


def test_a_find_beyond_epsilon_does_not_count(toy):
    assert np.array_equal(attack(CarliniWagner(epsilon=0.14, searches=1), toy).inputs, START)


@pytest.mark.parametrize("method", [Fgsm(), Pgd(steps=2), CarliniWagner(steps=2, searches=1)], ids=lambda m: m.method)
def test_a_zero_gradient_is_reported(method, keras, toy):
    assert attack(method, linear(keras, [[0, 0], [0, 0]])).zero_gradient.all()
    assert not attack(method, toy).zero_gradient.any()


def test_rounding_never_leaves_the_box(test, lenet_file):
    digits = test.first(10)
    cases = run_method(Pgd(epsilon=0.1, steps=5), *digits, lenet_file)
    assert np.abs(cases - digits.pixels).max() * 255 == pytest.approx(25, abs=1e-3)
    with pytest.raises(DntestError, match="lost in 8-bit"):
        run_method(Fgsm(epsilon=0.001), *digits, lenet_file)


def test_stopping_early_breaks_as_many_with_less_change(test, lenet_file, lenet):
    digits = test.first(100)
    full, early = (run_method(Bim(epsilon=0.15, stop_early=stop), *digits, lenet_file) for stop in (False, True))
    full_errors, early_errors = (np.argmax(lenet(cases), axis=1) != digits.y for cases in (full, early))
    assert early_errors.sum() >= full_errors.sum() - 1 > 50
    assert np.abs(early - digits.pixels).mean() < 0.9 * np.abs(full - digits.pixels).mean()


@pytest.mark.slow
class TestAgainstFoolbox:
    EPSILON = 25 / 255

    @pytest.fixture
    def foolbox(self, keras):
        import foolbox

        return foolbox

    @pytest.fixture
    def theirs(self, foolbox, keras, lenet):
        import tensorflow as tf

        lenet.layers[-1].activation = keras.activations.linear
        model = foolbox.TensorFlowModel(tf.function(lenet), bounds=(0, 1))
        return lambda method, digits, epsilon: method(
            model, tf.constant(digits.pixels), tf.constant(digits.y), epsilons=epsilon
        )[1].numpy()

    def test_fgsm_and_bim_change_the_same_pixels(self, foolbox, theirs, test, lenet_file):
        digits = test.first(100)
        pairs = [
            (Fgsm(epsilon=self.EPSILON), foolbox.attacks.FGSM()),
            (
                Bim(epsilon=self.EPSILON, steps=5, step_size=6 / 255),
                foolbox.attacks.LinfBasicIterativeAttack(steps=5, abs_stepsize=6 / 255),
            ),
        ]
        for ours, peer in pairs:
            same = np.isclose(run_method(ours, *digits, lenet_file), theirs(peer, digits, self.EPSILON), atol=1e-4)
            assert same.mean() > 0.995

    def test_pgd_breaks_the_same_sources(self, foolbox, theirs, test, lenet, lenet_file):
        digits = test.first(200)
        ours = run_method(Pgd(epsilon=self.EPSILON, steps=20, step_size=0.02), *digits, lenet_file)
        peer = theirs(foolbox.attacks.LinfPGD(steps=20, abs_stepsize=0.02), digits, self.EPSILON)
        our_errors, peer_errors = (np.argmax(lenet(cases), axis=1) != digits.y for cases in (ours, peer))
        assert 0.2 < our_errors.mean() < 0.95
        assert (our_errors == peer_errors).mean() >= 0.97

    def test_carlini_wagner_finds_errors_as_near(self, foolbox, theirs, test, lenet, lenet_file):
        digits = test.first(20)
        ours = run_method(CarliniWagner(searches=3), *digits, lenet_file)
        method = foolbox.attacks.L2CarliniWagnerAttack(3, steps=100, stepsize=0.1, initial_const=1, abort_early=False)
        peer = theirs(method, digits, None)
        assert (np.argmax(lenet(ours), axis=1) != digits.y).all()
        ours, peer = (np.linalg.norm((cases - digits.pixels).reshape(20, -1), axis=1) for cases in (ours, peer))
        assert np.median(ours) == pytest.approx(np.median(peer), rel=0.05)

    def test_deepfool_finds_errors_as_near(self, foolbox, theirs, test, lenet, lenet_file):
        digits = test.first(100)
        ours, peer = (
            run_method(DeepFool(), *digits, lenet_file),
            theirs(foolbox.attacks.L2DeepFoolAttack(), digits, None),
        )
        assert (np.argmax(lenet(ours), axis=1) != digits.y).all()
        ours, peer = (np.linalg.norm((cases - digits.pixels).reshape(100, -1), axis=1) for cases in (ours, peer))
        assert np.median(ours) == pytest.approx(np.median(peer), rel=0.05)
        assert np.corrcoef(ours, peer)[0, 1] > 0.98
