"""DeepXplore, DLFuzz and SINVAD, and guidance by a filter."""

import shutil

import numpy as np
import pytest

from dntest.methods.generators import runner
from dntest.methods.generators.attacks.carlini_wagner import CarliniWagner
from dntest.methods.generators.attacks.pgd import Fgsm, Pgd
from dntest.methods.generators.generative.sinvad import Sinvad, evolve
from dntest.methods.generators.search.deepxplore import DeepXplore
from dntest.methods.generators.search.dlfuzz import DlFuzz
from dntest.testing import MethodHarness


def search(method, digits, model, **options):
    """Returns the finds, their sources' pixels, whether each is an error, and the batch."""
    bench = MethodHarness(method, *digits, model, **options)
    (batch,) = runner.generate(method, bench.suite, bench.fitted())
    errors = bench.model.predict(batch.inputs).argmax(axis=1) != digits.y[batch.source]
    return batch.inputs, digits.pixels[batch.source], errors, batch


@pytest.mark.slow
def test_deepxplore_keeps_to_its_constraint(test, lenet_file):
    changes = {}
    for constraint in ("light", "occlusion", "blackout"):
        found, sources, errors, batch = search(DeepXplore(constraint=constraint), test.first(100), lenet_file)
        assert errors.all() and len(set(batch.source)) == len(found) > 2
        changes[constraint] = np.where((found > 0) & (found < 1) | (constraint != "light"), found - sources, np.nan)
    assert np.nanmedian(np.nanstd(changes["light"], axis=(1, 2, 3))) < 0.002
    assert not changes["occlusion"][:, 10:].any() and not changes["occlusion"][:, :, 10:].any()
    assert changes["blackout"].max() == 0


def test_deepxplore_light_passes_a_local_optimum_and_keeps_to_its_limit(keras):
    """Class 1 scores -|x - 0.6|, plus 6 times what x lacks of 0.35. It beats the 0.1 of class 0 below x = 0.28."""
    layers = [keras.layers.Flatten(), keras.layers.Dense(3, "relu"), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((1, 1, 1)), *layers])
    hidden = [np.array([[1.0, -1, -1]]), np.array([-0.6, 0.6, 0.35])]
    model.set_weights([*hidden, np.array([[0, -1.0], [0, -1], [0, 6]]), np.array([0.1, 0])])
    toy = type("Toy", (tuple,), {"y": np.array([0]), "pixels": np.float32([0.55]).reshape(1, 1, 1, 1)})

    def found(**settings):
        return search(DeepXplore(neuron_weight=0, **settings), toy((toy.pixels, toy.y)), model)[0].ravel().tolist()

    assert found(light_limit=0.9) == pytest.approx([0.25]) and found(light_limit=0.54) == pytest.approx([0.253])
    assert found(light_limit=0.4) == found(light_search="gradient") == []


def test_deepxplore_searches_both_classes_of_a_one_output_model(keras, lenet, test):
    head = keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((28, 28, 1)), *lenet.layers[:-1], head])
    head.set_weights([weights[..., 1:2] - weights[..., :1] for weights in lenet.layers[-1].get_weights()])
    digits = test._make(part[test.y < 2][:10] for part in test)
    *_, batch = search(DeepXplore(constraint="occlusion", patch=1, neuron_weight=0), digits, model)
    assert set(digits.y[batch.source]) == {0, 1} and not len(batch.zero_gradient)


def test_dlfuzz_follows_a_linear_models_gradient(keras):
    layers = [keras.layers.Flatten(), keras.layers.Dense(2, use_bias=False), keras.layers.Dense(3, use_bias=False)]
    model = keras.Sequential([keras.Input((1, 2, 1)), *layers])
    model.set_weights([np.eye(2), np.array([[1.0, 0, -1], [0, 1, -1]])])
    toy = type("Toy", (tuple,), {"y": np.array([0]), "pixels": np.float32([0.61, 0.4]).reshape(1, 1, 2, 1)})
    found, sources, errors, _ = search(DlFuzz(neurons=2, steps=10), toy((toy.pixels, toy.y)), model)
    # Half of both rivals, minus the label, plus half of both neurons: (-1, 0.5).
    step = 0.02 * np.array([-1, 0.5]) / np.sqrt(0.625)
    assert errors.all() and (found - sources).reshape(-1, 2) == pytest.approx(np.outer(range(6, 11), step), abs=1e-4)


@pytest.mark.parametrize("strategy", ["heavy", "often", "rarely", "near"])
def test_dlfuzz_finds_errors(strategy, test, lenet_file):
    _, _, errors, batch = search(DlFuzz(strategy=strategy), test.first(50), lenet_file)
    assert errors.all() and len(errors) > len(set(batch.source)) > 10


def test_sinvad_approaches_the_toy_optimum_and_never_passes_it():
    def are_errors(_, codes):
        return (codes[..., 1] > codes[..., 0]) | (-codes.sum(axis=2) > codes[..., 0])

    _, distances = evolve(np.array([[0.6, 0.4]] * 20), are_errors, [np.random.default_rng(n) for n in range(20)], 100)
    assert distances.min() >= 0.2 and np.median(distances) < 0.21


@pytest.mark.slow
def test_sinvad_yields_errors_that_resemble_their_sources(train, lenet_file):
    found, sources, errors, _ = search(Sinvad(epochs=300, generations=5, latent=16), train.first(60), lenet_file)
    assert errors.all() and len(found) > 10
    assert np.abs(found - sources).mean() < 0.9 * np.abs(found - sources[::-1]).mean()


GRADIENT_GENERATORS = [
    Fgsm(epsilon=0.15),
    Pgd(epsilon=0.15, steps=5),
    Pgd(epsilon=0.15, steps=5, stop_early=True),
    CarliniWagner(steps=25, searches=1, constant=10),
    DeepXplore(constraint="occlusion", patch=0.7, steps=10),
    DlFuzz(),
]


def ink(inputs):
    return inputs.sum(axis=(1, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("method", GRADIENT_GENERATORS, ids=lambda method: method.method)
def test_guidance(method, test, lenet_file):
    def guided(weight, threshold):
        settings = dict(method) | {"guide": {"filter": "ink", "weight": weight}}
        return search(type(method)(**settings), digits, lenet_file, filters={"ink": (ink, threshold, np.ones_like)})

    digits = test.first(30)
    plain, sources, errors, _ = search(method, digits, lenet_file)
    assert np.array_equal(guided(0.0, np.inf)[0], plain)

    lighter, their_sources, *_ = guided(0.3, np.inf)
    assert ink(lighter - their_sources).mean() < ink(plain - sources).mean()

    limit = np.median(ink(plain[errors]))
    found, sources, errors, batch = guided(0.0, limit)
    assert (ink(found[errors & (found != sources).any(axis=(1, 2, 3))]) <= limit).all() and len(batch.rejected)


@pytest.mark.slow
def test_in_a_run_a_rejected_error_is_never_robust_and_a_model_reading_filter_moves_no_gate(sandbox, lenet, lenet_file):
    shutil.copy(lenet_file, "a.keras")
    random = np.random.default_rng(0)
    lenet.set_weights([weights + random.normal(0, 0.02, weights.shape) for weights in lenet.get_weights()])
    lenet.save("b.keras")
    attack = {"method": "fgsm", "epsilon": 0.1, "count": 60}
    generators = {
        "plain": attack,
        "guided": attack | {"guide": {"filter": "near", "weight": 0}},
        "apart": {"method": "deepxplore", "constraint": "occlusion", "patch": 0.7, "against": "baseline", "count": 60},
    }
    gates = {name: {"suite": name, "metric": "robustness", "max_drop": 1} for name in generators}
    filters = {"near": {"method": "toys:NearMean", "keep": 0.7, "drop": False}}

    def run(tested, baseline, **more):
        model = {"path": tested, "pixels": "0-1"}
        sandbox.run(
            model=model, baseline={"path": baseline}, generators=generators, gates=gates, filters=filters | more
        )
        return sandbox.verdict["gates"]

    forward = run("a.keras", "b.keras")
    plain, guided = (sandbox.metrics["suites"][name] for name in ("plain", "guided"))
    assert 0 < guided["unjudged"] == plain["errors"] - guided["errors"]
    assert guided["accuracy"] == pytest.approx(1 - guided["errors"] / (60 - guided["unjudged"]))
    apart = sandbox.cases.query("suite == 'apart'")
    assert apart["error"].all() and set(apart["model"]) == {"tested", "baseline"}
    assert [-gate["drop"] for gate in run("b.keras", "a.keras").values()] == [gate["drop"] for gate in forward.values()]

    reading = {name: {"method": name, "keep": 0.6} for name in ("deepknn", "mahalanobis", "energy")}
    assert run("a.keras", "b.keras", **reading) == forward
    assert sandbox.metrics["suites"]["plain"]["kept"] < plain["kept"]
    generators["guided"]["guide"]["filter"] = "deepknn"
    assert "no gate can use this suite" in sandbox.refusal(
        generators=generators, filters=reading, gates={"g": gates["guided"]}
    )


@pytest.mark.slow
def test_a_new_model_does_not_fit_sinvads_vae_again(sandbox):
    sandbox.run(generators={"latent": {"method": "sinvad", "count": 5, "epochs": 1, "generations": 1}})
    np.save("linear.npy", np.load("linear.npy") * 1.1)
    assert {"generate-latent", "fit-generator-latent"} & sandbox.run().steps == {"generate-latent"}
