"""Wang et al. (2023) on their own LeNets: on equal budgets, does DistXplore find more errors, and harder ones?"""

import numpy as np

from benchmarks.papers.blind import blind, right_sources
from benchmarks.papers.harness import in_batches, inputs_of, separation, study_spec
from benchmarks.papers.records import command
from dntest.core.seeding import rng_for

MODELS = {
    "MNIST LeNet-4": ("mnist_lenet4_distxplore.h5", "mnist"),
    "Fashion LeNet-4": ("fmnist_lenet4_distxplore.h5", "fashion"),
    "MNIST LeNet-5": ("mnist_lenet5_distxplore.h5", "mnist"),
}
FUZZERS = ("kmnc", "nbc", "lsc")


def detection(harness, name, defence, errors):
    """Yield how well the defence tells each set of errors from test inputs that the model gets right."""
    test, random, context = inputs_of(harness.test), rng_for(harness.seed, "defences"), harness.context(defence)
    wrong = harness.wrong(test, harness.test.labels)
    sets = {"right": test[~wrong], "plain": test[wrong]} | errors
    sets = {suite: one[random.permutation(len(one))[: defence.sample]] for suite, one in sets.items()}
    suites = np.repeat(list(sets), [len(one) for one in sets.values()])
    scores = in_batches(lambda batch: defence.score(batch, context), np.concatenate(list(sets.values())), 1024)
    flags = defence.flags(scores, context)
    for suite, inputs in sets.items():
        found = {"auroc": separation(scores[suites == "right"], scores[suites == suite])}
        yield {"defence": name, "suite": suite, "cases": len(inputs), "detected": flags[suites == suite].mean()} | found


def measure(reference, seed):
    """Each seed takes one of the models, with sources of its own."""
    spec, (model, (file, data)) = study_spec("distxplore"), list(MODELS.items())[seed % len(MODELS)]
    harness, search = reference.published(file, data, seed), spec.generators["distxplore"]
    made = harness.generate(search)
    budget, sources = made.search["mutants"], len(right_sources(harness, search))
    own = {"errors": made.search["distinct_errors"], "success": made.search["success_rate"]}
    yield "search", {"model": model, "tool": "distxplore", "mutants": budget, "hits": made.search["target_hits"]} | own

    errors = {"distxplore": made.errors().inputs, "pgd": harness.generate(spec.generators["pgd"]).errors().inputs}
    for name in (*FUZZERS, "blind"):
        if name == "blind":
            made = blind(harness, search, budget)
        else:
            made = harness.generate(spec.generators[name].model_copy(update={"budget": budget}), name).errors()
        errors[name], success = made.inputs, made.table["source"].nunique() / sources
        yield (
            "search",
            {"model": model, "tool": name, "mutants": budget, "errors": len(made.inputs), "success": success},
        )
    for name, defence in spec.defences.items():
        yield from (("detection", {"model": model} | row) for row in detection(harness, name, defence, errors))


if __name__ == "__main__":
    command("distxplore", measure)
