"""Wang et al. (2023) on their LeNet-4 of MNIST: does retraining on DistXplore's suites fix 81% of fresh errors?"""

import numpy as np

from benchmarks.papers.blind import blind
from benchmarks.papers.distxplore import MODELS
from benchmarks.papers.harness import joined, study_spec
from benchmarks.papers.records import command
from dntest.core.seeding import rng_for

FAMILIES = {"attacks": ("pgd", "bim"), "fuzzers": ("kmnc", "nbc"), "lsc": ("lsc",), "distxplore": ("distxplore",)}
FUZZED = 60_000
"""Number of mutants with which each fuzzer finds the errors to be fixed."""
SHORT = {"count": 10_000, "epochs": 3, "learning_rate": 3e-4}
"""A small repair, with the default epochs and learning rate."""


def fresh_errors(harness, spec):
    """Return each family's errors, which are made from test sources."""

    def errors(name):
        generator = spec.generators[name]
        changes = {"budget": FUZZED} if generator.method == "fuzz" else {}
        return harness.generate(generator.model_copy(update=changes), name).errors()

    random = rng_for(harness.seed, "held out")
    return {name: joined(map(errors, own)).sample(spec.repair.held_out, random) for name, own in FAMILIES.items()}


def lessons(harness, spec):
    """Return each arm's cases. All come from the same training sources."""
    search, count = spec.generators["diverse"], spec.repair.count
    diverse = harness.generate(search)
    fuzzer = spec.generators["lsc-train"].model_copy(update={"budget": diverse.search["mutants"]})
    return {
        "control": None,
        "distxplore": diverse.typical(),
        "lsc": harness.generate(fuzzer, "lsc").errors(),
        "blind": blind(harness, search, count, only_errors=False),
    }


def measure(reference, seed):
    spec, harness = study_spec("distxplore"), reference.published(*MODELS["MNIST LeNet-4"], seed)
    judged = fresh_errors(harness, spec)
    for arm, added in lessons(harness, spec).items():
        pool = {"pool": len(added.inputs), "pool_errors": added.table["error"].mean()} if added else {}
        for settings in (spec.repair.model_copy(update=SHORT), spec.repair):
            *_, copy = harness.retraining(added, settings)
            fixed = {
                name: 1 - harness.wrong(one.inputs, one.table["label"], copy).mean() for name, one in judged.items()
            }
            facts = {"arm": arm, "count": settings.count, "epochs": settings.epochs, "accuracy": harness.accuracy(copy)}
            yield "repair", facts | pool | fixed | {"mean": np.mean(list(fixed.values()))}


if __name__ == "__main__":
    command("distxplore_repair", measure, seeds=(0,))
