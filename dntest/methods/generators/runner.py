"""Running a generator: drawing its sources, then validating and quantizing the cases that it proposes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Inputs, Labels, Rows, Scores
from dntest.core.errors import DntestError
from dntest.core.seeding import hash_uniform
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, GenerativeSampler, Generator, Samples, Shard, Sources
from dntest.tasks import Task


class GeneratedBatch(NamedTuple):
    """Validated cases. `source`, `zero_gradient` and `rejected` are row indexes into the suite of sources."""

    inputs: Inputs
    distance: Scores
    source: Rows
    zero_gradient: Rows
    rejected: Rows
    labels: Labels
    """The targets of the cases, warped along with the pixels."""
    columns: Mapping[str, Array]
    notes: Mapping[str, Any]


def draw_sources(split: Suite, count: int, seed: int, task: Task) -> Suite:
    """Return up to `count` distinct labelled inputs, balanced across the classes.

    The draw depends only on the data and the seed, and a smaller count gives a subset of a larger one.
    """
    table = split.table.loc[split.table["label"].notna(), ["case", "label"]].drop_duplicates("case")
    table = table.assign(draw=hash_uniform(table["case"], seed, "sources")).sort_values("draw")
    turns = table.groupby(task.target_format.strata(split.labels[table.index])).cumcount()
    return split.take(np.sort(table.assign(turn=turns).sort_values(["turn", "draw"]).index[:count]))


def generate(generator: Generator, sources: Suite, context: Context) -> Iterator[GeneratedBatch]:
    for shard in generator.shards(sources, context):
        yield from generate_shard(generator, sources, shard, context)


def generate_shard(generator: Generator, sources: Suite, shard: Shard, context: Context) -> Iterator[GeneratedBatch]:
    form, rows = context.form, shard.rows
    inputs = form.settle(sources.read(rows))
    streams = [context.random(source) for source in sources.ids[rows]]
    proposed = generator.generate(Sources(inputs.copy(), sources.labels[rows], streams, shard.target), context)
    for cases in [proposed] if isinstance(proposed, Cases) else proposed:
        if cases.source is not None and not generator.finds_only and generator.cases_per_source() == 1:
            raise DntestError("it sets `Cases.source`, so its class must say `finds_only = True`.")
        source = np.arange(len(rows)) if cases.source is None else np.asarray(cases.source, dtype=np.intp)
        # In the order of the sources, so that a search's suite does not depend on the batch size.
        order = np.argsort(source, kind="stable")
        made, source = form.settle(form.accept(cases.inputs, len(source))[order]), source[order]
        stuck, rejected = (
            rows[:0] if flags is None else rows[flags] for flags in (cases.zero_gradient, cases.rejected)
        )
        distance = form.distance(made, inputs[source], generator.distance_norm)
        columns = {name: values[order] for name, values in cases.columns.items()}
        labels = sources.labels[rows[source]]
        if cases.warps is not None:
            labels = context.task.warp_targets(labels, cases.warps[order])
        elif generator.moves_pixels:
            raise DntestError("its class says `moves_pixels = True`, so it must give `Cases.warps`.")
        yield GeneratedBatch(made, distance, rows[source], stuck, rejected, labels, columns, cases.notes)


def sample(sampler: GenerativeSampler, indexes: Rows, context: Context) -> Samples:
    """Return the samples with these indexes. Each is the same whatever the count and the batch size."""
    made = sampler.sample([context.random("sample", index) for index in indexes], context)
    return Samples(context.form.settle(context.form.accept(made.inputs, len(indexes))), made.hints)
