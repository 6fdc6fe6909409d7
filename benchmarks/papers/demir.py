"""Demir et al. (2023): generate, filter and rank on MNIST. Does an ensemble rank best, and Flipout worst?"""

from dataclasses import replace

import numpy as np

from benchmarks.papers import ranking
from benchmarks.papers.harness import TASK, inputs_of, study_spec
from benchmarks.papers.records import command
from dntest.core.seeding import derive_seed, rng_for
from dntest.methods.generators import runner
from dntest.models.training import train

PUBLISHED_SCALE = float(np.logaddexp(0, -3))
"""The weights' initial standard deviation in TensorFlow Probability's Flipout layers, which the paper uses."""


def trained_member(harness, settings, number):
    """Return a member as `uncertainty.ensemble` trains one: at a constant learning rate."""
    key = harness.seed, "member", number
    member, random = harness.model.copy(derive_seed(*key)), rng_for(*key)
    member.network.reset(random)
    train(member, harness.train, TASK.loss_gradient, settings, random, "Training a member")
    return member


def flipout_samples(harness, settings, anew):
    model, random = harness.model.copy(harness.seed), rng_for(harness.seed, "flipout")
    if anew:
        model.network.reset(random)
    posterior = model.network.flipout(settings.scale, harness.seed, settings.learning_rate, len(harness.train))
    train(model, harness.train, TASK.loss_gradient, settings, random, "Training with Flipout", posterior.step)
    samples = [harness.model.copy() for _ in range(settings.samples)]
    for sample in samples:
        sample.network.set_weights(posterior.sample(random))
    return samples


def gan_samples(reference, sampler, seed):
    """One GAN serves every seed, which draws samples of its own. They are model-labelled."""
    context = reference.without_model("mnist", 0).context(sampler)
    images = runner.sample(sampler, np.arange(sampler.count), replace(context, seed=seed)).inputs
    return images, reference.model_labels(images)


def make_suites(reference, harness, generators):
    """Return the inputs and labels of all suites together, and each case's suite."""
    suites = {"test": (inputs_of(harness.test), harness.test.labels)}
    for name, generator in generators.items():
        if name == "dcgan":
            suites[name] = gan_samples(reference, generator, harness.seed)
        else:
            cases = harness.generate(generator)
            suites[name] = cases.inputs, cases.table["label"].to_numpy()
    inputs, labels = map(np.concatenate, zip(*suites.values(), strict=True))
    return inputs, labels, np.repeat(list(suites), [len(own) for own, _ in suites.values()])


def measure(reference, seed):
    spec, harness = study_spec("demir"), reference.lenet5("mnist", seed)
    inputs, labels, suite = make_suites(reference, harness, spec.generators)
    wrong, kept = harness.wrong(inputs, labels), suite == "test"
    kept[~kept] = harness.add_filter("vae", spec.filters["vae"], reference.clothes()).keeps(inputs[~kept])
    for name in spec.generators:
        own = suite == name
        yield "suites", {"suite": name, "dropped": 1 - kept[own].mean(), "wrong": wrong[own].mean()}
    pools = {name: np.isin(suite, suites) & (kept | (name == "generated")) for name, suites in spec.groups.items()}
    pools["test"] = suite == "test"

    ensemble, flipout = spec.uncertainty.ensemble, spec.uncertainty.flipout
    anew = flipout.model_copy(update={"epochs": ensemble.epochs, "scale": PUBLISHED_SCALE, "learning_rate": 0.003})
    papers = {
        "ensemble": ranking.own_recipe(reference, "mnist", seed, ensemble.members),
        "flipout": ranking.committee(flipout_samples(harness, anew, anew=True)),
    }
    built_in = {
        "ensemble": ranking.committee([trained_member(harness, ensemble, i) for i in range(ensemble.members)]),
        "flipout": ranking.committee(flipout_samples(harness, flipout, anew=False)),
    }
    yield "accuracy", {"training": "paper", "source": "model", "accuracy": harness.accuracy()}
    yield from (("apfd", {"training": "paper"} | row) for row in ranking.ceilings(wrong, pools))
    with_members = {name: one for name, one in spec.prioritizers.items() if one.uses()}
    for training, committees, prioritizers in (
        ("paper", papers | {"shifts": ranking.shifts(harness)}, spec.prioritizers),
        ("built in", built_in, with_members),
    ):
        for source in ("ensemble", "flipout"):
            right = committees[source](inputs[pools["test"]]).argmax(axis=2) == harness.test.labels
            yield "accuracy", {"training": training, "source": source, "accuracy": right.mean()}
        for row in ranking.rank(harness, prioritizers, committees, inputs, wrong, pools):
            yield "apfd", {"training": training} | row


if __name__ == "__main__":
    command("demir", measure)
