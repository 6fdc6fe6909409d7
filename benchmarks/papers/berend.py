"""Berend (2021) on MNIST: how many of a fuzzer's errors are out of distribution, and which are best to retrain on?"""

import numpy as np

from benchmarks.papers.blind import blind
from benchmarks.papers.harness import as_suite, inputs_of, joined, separation, study_spec
from benchmarks.papers.records import command
from dntest.methods.generators.ood_guidance import FilterRef

UNLIMITED = {"faint": 1.0}
"""Lifts DeepHunter's limit on changes to pixels, which its authors' code does not apply to contrast, light or blur."""
LOW_THRESHOLD = 0.25
"""The threshold of neuron coverage in Zhang et al.'s DeepXplore. More neurons can reach it."""


def each_source_alone(harness, generator):
    """Fuzz each source with a queue and a coverage map of its own, so that other sources use up no neurons."""
    sources, context = harness.sources(generator), harness.context(generator)
    own = generator.model_copy(update={"budget": generator.budget // len(sources)})
    runs = [
        harness.generate(own, context=context, sources=sources.take(np.array([i])), draws=i)
        for i in range(len(sources))
    ]
    return joined(runs)._replace(search={key: sum(run.search[key] for run in runs) for key in ("mutants", "queued")})


def searches(harness, generators, **changes):
    """Yield the name and the errors of each way to fuzz."""
    nc, kmnc = (generators[name].model_copy(update=changes) for name in ("nc", "kmnc"))
    yield "kmnc", harness.generate(kmnc)
    yield "nc", harness.generate(nc)
    eager = nc.model_copy(update={"criterion": nc.criterion.model_copy(update={"threshold": LOW_THRESHOLD})})
    yield "nc, alone", each_source_alone(harness, eager)


def chains(harness, generator, budget):
    """Yield the name and the errors of chains that are longer than any queue builds."""
    yield "10 steps", blind(harness, generator, budget, steps=10)
    for steps in (3, 10):
        yield f"{steps} steps, unlimited", blind(harness, generator.model_copy(update=UNLIMITED), budget, steps=steps)


def described(errors):
    chain = errors.table["mutations"].str.split().str.len().mean()
    return {"queued": errors.search["queued"], "errors": len(errors.inputs), "chain": chain}


def plain_errors(harness):
    inputs = inputs_of(harness.test)
    return inputs[harness.wrong(inputs, harness.test.labels)]


def fuzzed(harness, spec, suffix):
    return joined(harness.generate(spec.generators[name + suffix]) for name in ("nc", "kmnc")).errors()


def chained(harness, spec, suffix):
    generator = spec.generators["kmnc" + suffix].model_copy(update=UNLIMITED)
    return joined(blind(harness, generator, generator.budget // 4, steps=steps) for steps in (1, 3, 10)).errors()


def retraining(harness, spec, make, exposure):
    """Every arm is judged on the tested model's errors on test sources, which are made as its own cases are."""
    lessons, judged = make(harness, spec, "-train"), make(harness, spec, "")
    taught_inside, inside = exposure.keeps(lessons.inputs), exposure.keeps(judged.inputs)
    arms = {"random": lessons, "inside": lessons.take(taught_inside), "outside": lessons.take(~taught_inside)}
    for arm, added in ({"control": None} | arms).items():
        *_, copy = harness.retraining(added, spec.repair)
        fixed = ~harness.wrong(judged.inputs, judged.table["label"], copy)
        shares = {"fixed": fixed.mean(), "inside": fixed[inside].mean(), "outside": fixed[~inside].mean()}
        sizes = {"pool": len(added.inputs) if added else 0, "judged": len(fixed), "judged_inside": inside.mean()}
        yield "retraining", {"made": make.__name__, "arm": arm, "accuracy": harness.accuracy(copy)} | shares | sizes


def measure(reference, seed):
    spec, harness = study_spec("berend"), reference.lenet5("mnist", seed)
    exposure = harness.add_filter("exposure", spec.filters["exposure"], reference.clothes())
    own, foreign = (exposure.score(inputs_of(one)) for one in (harness.test, as_suite(reference.fashion[1][0])))
    yield "filter", {"auroc": separation(own, foreign), "test_dropped": np.mean(own > exposure.threshold)}

    guided = dict(searches(harness, spec.generators, guide=FilterRef(filter="exposure")))
    for name, errors in searches(harness, spec.generators):
        after = {f"guided_{key}": value for key, value in described(guided[name]).items()}
        yield (
            "errors",
            {"search": name, "outside": 1 - exposure.keeps(errors.inputs).mean()} | described(errors) | after,
        )
    for name, errors in chains(harness, spec.generators["nc"], 5000):
        yield (
            "errors",
            {"search": name, "outside": 1 - exposure.keeps(errors.inputs).mean(), "errors": len(errors.inputs)},
        )
    plain = plain_errors(harness)
    yield "errors", {"search": "plain", "outside": 1 - exposure.keeps(plain).mean(), "errors": len(plain)}
    for make in (fuzzed, chained):
        yield from retraining(harness, spec, make, exposure)


if __name__ == "__main__":
    command("berend", measure)
