"""Coverage-guided fuzzing (Xie et al. 2019), with Berend's guidance by an out-of-distribution filter.

A mutant that the model gets wrong is reported, and one that it gets right joins the queue if it covers something
new. The papers take one entry at a time; we take several, so that the model sees whole batches.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Fitted
from dntest.core.config import Count, Repeats
from dntest.core.errors import require_memory
from dntest.methods.base import Method
from dntest.methods.context import Context
from dntest.methods.coverage import CRITERIA
from dntest.methods.coverage.base import Criterion
from dntest.methods.coverage.neurons import Kmnc
from dntest.methods.generators.base import Cases, Sources
from dntest.methods.generators.ood_guidance import FilterRef
from dntest.methods.generators.search.mutation import UNCHANGED
from dntest.methods.generators.search.mutation_search import MutationSearch, mark_changed
from dntest.methods.generators.search.seed_queues import QUEUES, Entry
from dntest.methods.lookup import one_of


class Fuzz(MutationSearch):
    """Coverage-guided fuzzing. Yields every distinct error that it finds, with its chain of mutations."""

    method: Literal["fuzz"] = "fuzz"
    needs = ("model",)
    strengths = ("budget", "few", "faint", "changed")
    after_fit = ("queue", "budget", "mutants", "entries", "guide", *MutationSearch.model_fields)

    count: Count = 200
    """Number of source inputs, which are all held in memory."""
    criterion: Annotated[Criterion, one_of(Criterion, CRITERIA, bare_name=True, plugins=False)] = Field(
        default_factory=Kmnc
    )
    """The coverage criterion that guides the search: any method of the `coverage` section, by name or with settings."""
    queue: Literal["deephunter", "deeptest", "tensorfuzz"] = "deephunter"
    """The strategy that selects seeds from the queue."""
    budget: int = Field(default=20_000, ge=1, le=100_000_000)
    """Total number of mutants to generate, over all sources."""
    mutants: Repeats = 20
    """Number of mutants generated per seed that is taken from the queue."""
    entries: Count = 50
    """Number of seeds taken from the queue at once. With 1, the search is as in the papers."""
    guide: FilterRef | None = None
    """A filter that mutants must pass. One that it rejects is not reported or queued, and adds no coverage."""

    def parts(self) -> tuple[Method, ...]:
        return (self.criterion,)

    def uses(self) -> tuple[str, ...]:
        return (f"filters.{self.guide.filter}",) if self.guide else ()

    @property
    def is_fitted(self) -> bool:
        return self.criterion.is_fitted

    def fit(self, context: Context) -> Fitted:
        return self.criterion.fit(context)

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self.criterion.restore(fitted, context)

    def generate(self, sources: Sources, context: Context) -> Iterator[Cases]:
        mutants = min(self.mutants, self.budget)
        require_memory(mutants * sources.inputs[:1].nbytes, f"{mutants:,} mutants of such inputs", "Lower `mutants`.")
        fuzzer = _Fuzzer(self, sources, context)
        while fuzzer.queue and fuzzer.counts["mutants"] < self.budget:
            yield fuzzer.step()
        # A source that no mutant changed has not been shown to be robust.
        notes = {**fuzzer.counts, "distinct_errors": len(fuzzer.found), "coverage": fuzzer.coverage_map.coverage}
        yield Cases(sources.inputs[:0], np.empty(0, np.intp), rejected=fuzzer.refused | ~fuzzer.reached, notes=notes)


class _Fuzzer:
    def __init__(self, settings: Fuzz, sources: Sources, context: Context) -> None:
        self._settings, self._labels, self._context = settings, sources.labels, context
        self._random, self._mutator = context.random("fuzzing"), settings.mutator(context)
        self._starts, self.found = sources.inputs, set[str]()
        self.coverage_map = settings.criterion.new_map(context)
        self.counts = Counter(mutants=0, queued=0, wrong=0, rejected=0)
        self.reached, self.refused = np.zeros((2, len(sources)), dtype=bool)

        outputs, hits = settings.criterion.observe(sources.inputs, context)
        right = np.flatnonzero(~context.task.errors(outputs, sources.labels))
        self.coverage_map.add(hits[right])
        starts = self._mutator.start(sources.inputs)
        entries = [Entry(starts[i : i + 1], i) for i in self._random.permutation(right)]
        self.queue = QUEUES[settings.queue](entries, self._random) if entries else None

    def step(self) -> Cases:
        settings, context = self._settings, self._context
        assert self.queue is not None
        # Large inputs make for smaller rounds.
        taken = self.queue.take(min(settings.entries, max(1, 4 * context.form.batch_size // settings.mutants)))
        parents = np.repeat(np.arange(len(taken)), settings.mutants)[: settings.budget - self.counts["mutants"]]
        sources = np.array([entry.source for entry in taken])[parents]
        mutants = np.concatenate([entry.mutant for entry in taken]).take(parents)
        self._mutator.mutate(mutants, self._random)

        inputs = mutants["inputs"]
        outputs, hits = settings.criterion.observe(inputs, context)
        wrong = context.task.errors(outputs, self._labels[sources])
        kept = context.filters[settings.guide.filter].keeps(inputs) if settings.guide else np.ones_like(wrong)
        candidates = np.flatnonzero(kept & ~wrong)
        queued = candidates[self.coverage_map.add(hits[candidates])]

        operators, chains = mutants["operator"].tolist(), [taken[parent].chain for parent in parents.tolist()]

        def chain(i: int) -> str:
            step = "" if operators[i] == UNCHANGED else self._mutator.operators[operators[i]]
            return f"{chains[i]} {step}".strip()

        self.queue.requeue([taken[parent] for parent in np.unique(parents[queued])])
        self.queue.add([Entry(mutants.take([i]), sources[i], chain(i)) for i in queued.tolist()])
        first = kept & ~self.reached[sources]
        mark_changed(self.reached, inputs[first], sources[first], self._starts)
        self.refused[sources[wrong & ~kept]] = True
        self.counts.update(mutants=len(mutants), queued=len(queued), wrong=(wrong & kept).sum(), rejected=(~kept).sum())

        errors = np.flatnonzero(wrong & kept)
        distinct = dict(zip(context.form.ids(inputs[errors]), errors, strict=True))
        new = np.array([i for case, i in distinct.items() if case not in self.found], dtype=np.intp)
        self.found.update(distinct)
        return Cases(
            inputs[new],
            sources[new],
            columns={"mutations": np.array([*map(chain, new)], dtype=str)},
        )
