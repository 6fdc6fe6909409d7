"""Chen et al. (2019): does boundary augmentation raise NGTC more than other ways of doubling a test set do?"""

import numpy as np

from benchmarks.papers.harness import joined, study_spec
from benchmarks.papers.records import command
from dntest.methods.coverage.ngtc import StateCoverage

MODELS = {
    "LeNet-1": ("mnist_lenet1_deephunter.h5", 926),
    "LeNet-4": ("mnist_lenet4_distxplore.h5", 861),
    "LeNet-5": ("mnist_lenet5_distxplore.h5", 781),
}
"""Each model's file, and the paper's NGTC of its original set."""


def ngtc(logits, distance):
    return StateCoverage(distance).add(logits).sum()


def distance_for(logits, wanted):
    """The paper gives no distance. This one gives its count for the originals, and leaves the growth to be measured."""
    low, high = 0.0, 100.0
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if ngtc(logits, middle) > wanted else (low, middle)
    return middle


def measure(reference, seed):
    """Each seed takes one of the models, with sources of its own."""
    spec, (name, (file, wanted)) = study_spec("chen"), list(MODELS.items())[seed % len(MODELS)]
    harness = reference.published(file, "mnist", seed, size=1)
    suites = {suite: harness.generate(generator) for suite, generator in spec.generators.items()}
    suites |= {control: joined([suites["original"], suites[control]]) for control in ("deepfool", "noise")}
    distance = distance_for(harness.model.predict(suites["original"].inputs), wanted)
    for suite, cases in suites.items():
        logits = harness.model.predict(cases.inputs)
        counts = {"ngtc": ngtc(logits, distance), "ngtc_default": ngtc(logits, spec.coverage["states"].distance)}
        facts = {"cases": len(logits), "errors": np.sum(cases.table["error"])}
        yield "growth", {"model": name, "distance": distance, "suite": suite} | facts | counts


if __name__ == "__main__":
    command("chen", measure)
