"""`dissent` against published strategies, and against entropy over the same shifts. No filter runs.

Its form was chosen on the last 10,000 training images of MNIST and Fashion-MNIST, with other models, and on
CIFAR-10's test images from the 2,500th on. So none of those is judged here.
"""

import numpy as np

from benchmarks.papers import ranking
from benchmarks.papers.harness import inputs_of, study_spec
from benchmarks.papers.records import command
from dntest.methods.generators import GENERATORS

MOVES = [
    {"method": "rotation", "degrees": 30},
    {"method": "translation", "amount": 0.15},
    {"method": "blur"},
    {"method": "brightness", "amount": 0.3},
]
CIFAR_IMAGES = 800
"""For each seed, which has test images of its own."""


def make_pools(harness, epsilon, count, learning_rate):
    """Return each pool's inputs and labels."""
    attacks = [
        {"method": "fgsm", "epsilon": epsilon},
        {"method": "pgd", "epsilon": epsilon, "steps": 10},
        {"method": "carlini_wagner", "steps": 40, "searches": 1, "constant": 5, "learning_rate": learning_rate},
    ]
    attacked = [*(one | {"count": count // 2} for one in attacks), {"method": "original"}]
    pools = {"clean": (inputs_of(harness.test), harness.test.labels)}
    for name, written in (("moved", MOVES), ("attacked", attacked)):
        made = [harness.generate(GENERATORS[one["method"]].model_validate({"count": count} | one)) for one in written]
        pools[name] = np.concatenate([one.inputs for one in made]), np.concatenate([one.table["label"] for one in made])
    return pools


def compare(data, harness, committees, **attack):
    pools = make_pools(harness, **attack)
    inputs, labels = map(np.concatenate, zip(*pools.values(), strict=True))
    names = np.repeat(list(pools), [len(own) for own, _ in pools.values()])
    masks, wrong = {name: names == name for name in pools}, harness.wrong(inputs, labels)
    prioritizers, committees = study_spec("demir").prioritizers, committees | {"shifts": ranking.shifts(harness)}
    for row in (
        *ranking.rank(harness, prioritizers, committees, inputs, wrong, masks),
        *ranking.ceilings(wrong, masks),
    ):
        yield "apfd", {"data": data} | row


def measure(reference, seed):
    ensemble = {"ensemble": ranking.own_recipe(reference, "mnist", seed, 5)}
    yield from compare("MNIST", reference.lenet5("mnist", seed), ensemble, epsilon=0.1, count=1000, learning_rate=0.1)
    yield from compare("Fashion", reference.lenet5("fashion", seed), {}, epsilon=8 / 255, count=1000, learning_rate=0.1)
    harness = reference.published("cifar10_resnet20_epoch171.h5", "cifar10", seed, size=2000)
    harness.test = harness.test.take(np.arange(CIFAR_IMAGES) + seed % 3 * CIFAR_IMAGES)
    yield from compare("CIFAR-10", harness, {}, epsilon=2 / 255, count=100, learning_rate=0.01)


if __name__ == "__main__":
    command("prioritizers", measure)
