"""Berend (2021) on CIFAR-10: are 55% of a fuzzer's errors out of distribution?"""

import numpy as np

from benchmarks.papers.berend import chains, described, plain_errors, searches
from benchmarks.papers.harness import as_suite, in_batches, inputs_of, separation, study_spec
from benchmarks.papers.records import command
from dntest.core.arrays import softmax
from dntest.methods.context import CalibratedFilter

SCORED = 600
"""Maximum number of errors of each search that the filters score."""
CLEAN = 1500
"""Number of training images that set each threshold, and of test images."""


def own_confidence(harness):
    """Return the trivial rival: the tested model's own top probability, cut at the same percentile."""

    def score(inputs):
        return -softmax(harness.model.predict(inputs).astype(np.float64)).max(axis=1)

    return CalibratedFilter(score, np.quantile(in_batches(score, inputs_of(harness.train)[:CLEAN]), 0.99))


def measure(reference, seed):
    spec, harness = study_spec("berend-cifar"), reference.published("cifar10_resnet20_epoch171.h5", "cifar10", seed)
    random, (numbers, foreign) = np.random.default_rng(seed), reference.svhn(seed)
    harness.test = harness.test.take(np.arange(CLEAN) + seed % 3 * CLEAN)
    outliers = {"svhn": numbers, "cifar100": as_suite(np.load(reference.folder / "cifar100.npz")["x_train"])}
    filters = {name: harness.add_filter(name, one, outliers[name], CLEAN) for name, one in spec.filters.items()}
    filters["confidence"] = own_confidence(harness)
    for name, one in filters.items():
        own, other = one.score(inputs_of(harness.test)), one.score(inputs_of(foreign))
        dropped = {"test_dropped": np.mean(own > one.threshold), "svhn_dropped": np.mean(other > one.threshold)}
        yield "filter", {"filter": name, "auroc": separation(own, other)} | dropped

    def outside(inputs):
        return {name: 1 - one.keeps(inputs).mean() for name, one in filters.items()}

    harness.train = harness.train.take(np.arange(2000))  # KMNC's ranges.
    for name, errors in searches(harness, spec.generators):
        yield "errors", {"search": name} | described(errors) | outside(errors.sample(SCORED, random).inputs)
    for name, errors in chains(harness, spec.generators["nc"], 1000):
        yield "errors", {"search": name, "errors": len(errors.inputs)} | outside(errors.sample(SCORED, random).inputs)
    plain = plain_errors(harness)
    yield "errors", {"search": "plain", "errors": len(plain)} | outside(plain)


if __name__ == "__main__":
    command("berend_cifar", measure)
