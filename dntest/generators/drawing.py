"""Running a generator: drawing its sources, and settling what it proposes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dntest.arrays import Inputs, Mask, Rows, Scores
from dntest.context import Context
from dntest.errors import DntestError
from dntest.generators.base import Generator, Sampler, Samples, Sources
from dntest.randomness import lottery

if TYPE_CHECKING:
    from dntest.data.suites import Suite


class Settled(NamedTuple):
    inputs: Inputs
    source: Rows
    """Rows of the suite of sources."""
    distance: Scores
    zero_gradient: Mask
    rejected: Mask
    """Both for each source of the batch."""


def draw_sources(test: Suite, count: int, seed: int, by_class: bool) -> Suite:
    """Depends on the data and the seed alone, and a smaller count draws a subset of a larger one."""
    table = test.table[test.table["label"].notna()].drop_duplicates("case")
    table = table.assign(lot=lottery(table["case"], seed, "sources")).sort_values("lot")
    if by_class:
        table = table.assign(turn=table.groupby("label").cumcount()).sort_values(["turn", "lot"])
    return test.take(np.sort(table.index[:count]))


def generate(generator: Generator, sources: Suite, context: Context) -> Iterator[Settled]:
    form = context.form
    for rows in sources.batch_rows():
        inputs = form.settle(sources.read(rows))
        streams = [context.random(source) for source in sources.ids[rows]]
        cases = generator.generate(Sources(inputs.copy(), sources.labels[rows], streams), context)

        made = np.asarray(cases.inputs, dtype=np.float32)
        made = made if made.size else made.reshape(0, *form.shape)
        if cases.source is not None and not generator.finds_only:
            raise DntestError("it sets `Cases.source`, so its class must say `finds_only = True`.")
        source = np.arange(len(rows)) if cases.source is None else np.asarray(cases.source, dtype=np.intp)
        _require_sound(made, (len(source), *form.shape))

        # In the order of the sources, so that a search's suite does not depend on the batch size.
        order = np.argsort(source, kind="stable")
        made, source = form.settle(made[order]), source[order]
        none = np.zeros(len(rows), dtype=bool)
        stuck, rejected = (none if flags is None else flags for flags in (cases.zero_gradient, cases.rejected))
        yield Settled(made, rows[source], form.distance(made, inputs[source], generator.norm), stuck, rejected)


def sample(sampler: Sampler, numbers: Rows, context: Context) -> Samples:
    """The cases with these numbers, which no count or batch size changes."""
    made = sampler.sample([context.random("sample", number) for number in numbers], context)
    _require_sound(made.inputs, (len(numbers), *context.form.shape))
    return Samples(context.form.settle(made.inputs), made.hints)


def _require_sound(made: Inputs, shape: tuple[int, ...]) -> None:
    if made.shape != shape:
        raise DntestError(f"it made cases of shape {made.shape}, not {shape}.")
    if not np.isfinite(made).all():
        raise DntestError("it made cases that hold NaN or infinity.")
