"""Blind mutation: the searches' own mutations, drawn at random with no search at all. It is their trivial rival."""

import numpy as np
import pandas as pd

from benchmarks.papers.harness import Generated, inputs_of
from dntest.core.arrays import batch_slices
from dntest.core.seeding import rng_for


def right_sources(harness, generator):
    sources = harness.sources(generator)
    return sources.take(~harness.wrong(inputs_of(sources), sources.labels))


def blind(harness, generator, budget, only_errors=True, steps=1):
    """Return the distinct ones of `budget` cases, each a chain of so many of the generator's mutations."""
    sources, random = right_sources(harness, generator), rng_for(harness.seed, "blind")
    mutator = generator.mutator(harness.context(generator))
    starts, rows, found, tables = mutator.start(inputs_of(sources)), np.arange(budget) % len(sources), [], []
    for part in batch_slices(budget, 1024):
        mutants, labels = starts.take(rows[part]), sources.labels[rows[part]]
        for _ in range(steps):
            mutator.mutate(mutants, random)
        wrong = harness.wrong(mutants["inputs"], labels)
        kept = wrong | (not only_errors)
        found.append(mutants["inputs"][kept])
        tables.append(pd.DataFrame({"label": labels, "source": rows[part], "error": wrong})[kept])
    inputs, table = np.concatenate(found), pd.concat(tables, ignore_index=True)
    table["distance"] = harness.test.form.distance(inputs, starts["inputs"][table["source"]], generator.distance_norm)
    return Generated(inputs, table.assign(case=harness.test.form.ids(inputs)), {}).typical()
