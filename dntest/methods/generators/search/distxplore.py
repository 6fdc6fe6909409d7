"""DistXplore (Wang et al. 2023): evolve a whole suite of one class until its logits are distributed as another's.

We follow the paper. Its code stacks affine steps, and mutates whole suites where the paper mutates single inputs.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Inputs, Rows, Scores, batch_slices
from dntest.core.config import Count, Fraction, NonNegative, Repeats, limit_product
from dntest.core.errors import DntestError, require_memory
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Shard, Sources
from dntest.methods.generators.search.mmd import Mmd
from dntest.methods.generators.search.mutation import Mutants, Mutator
from dntest.methods.generators.search.mutation_search import MutationSearch, mark_changed


class DistXplore(MutationSearch):
    """Evolves suites of one class toward another's logits. Yields cases, right or wrong, with their `target` class."""

    method: Literal["distxplore"] = "distxplore"
    needs = ("model", "training data", "classes")
    strengths = ("generations", "population", "targets", "few", "faint", "changed")

    goal: Literal["evaluate", "diversify"] = "evaluate"
    """Which suites to keep for each pair of classes.

    `evaluate` keeps the last one, whose errors are the hardest. `diversify` keeps one from each interval of
    discrepancy, to retrain on.
    """
    targets: Count = 9
    """Number of target classes per source class. The nearest ones are chosen."""
    value: float = Field(default=0.0, ge=0, lt=10)
    """The maximum mean discrepancy (MMD) from the target class that the search aims for."""
    tolerance: NonNegative = 0.0
    """The search stops once the discrepancy is within this distance of `value`."""
    intervals: Repeats = 10
    """Number of equal intervals into which the range of the generations' best discrepancies is cut."""
    generations: Repeats = 30
    """Maximum number of generations per pair of classes."""
    population: int = Field(default=100, ge=2, le=10_000)
    """Number of candidate suites in the population."""
    tournament: int = Field(default=20, ge=1, le=1000)
    """Tournament size: each parent is the best of this many random suites."""
    mutation_rate: Fraction = 0.01
    """Probability that an input is mutated in a generation."""
    examples: Repeats = 100
    """Number of training inputs that represent a target class."""

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        limit_product(self, "generations", "population", 10_000_000)
        return self

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        if not len(sources):
            return []
        outputs = np.concatenate([context.model.predict(inputs) for inputs in sources.batches()])
        right, shards = ~context.task.errors(outputs, sources.labels), []
        known = np.unique(context.train.labelled().labels)
        if not len(known):
            raise DntestError("it takes each target class from `data.train`, which has no labels. Give it labels.")
        for label in np.unique(sources.labels[right]):
            rows, others = np.flatnonzero(right & (sources.labels == label)), known[known != label]
            self._require_memory(sources.read(rows[:1]), len(rows))
            nearest = others[np.argsort(-outputs[rows].mean(axis=0)[others], kind="stable")[: self.targets]]
            shards += [Shard(rows, int(target)) for target in np.sort(nearest)]
        return shards

    def generate(self, sources: Sources, context: Context) -> Cases:
        random, train = context.random("pair", sources.labels[0], sources.target), context.train
        examples = random.permutation(np.flatnonzero(train.labels == sources.target))[: self.examples]
        mmd = Mmd(context.model.predict(train.read(np.sort(examples))))
        # Drawn beforehand, so that the pool's size is known.
        mutated = random.random((self.generations, self.population - 1, len(sources))) < self.mutation_rate
        pool = _Pool(sources, self.population * len(sources) + mutated.sum(), self.mutator(context), mmd, context)

        suites = pool.mutate(np.tile(np.arange(len(sources)), self.population), random).reshape(self.population, -1)
        bests, distances, wrong = [], [], 0
        for chosen in [*mutated, None]:
            found = mmd.of(suites, pool.placed, pool.reach)
            misfit = np.abs(found - self.value)
            bests.append(suites[misfit.argmin()])
            distances.append(found[misfit.argmin()])
            wrong += pool.wrong[suites].sum()
            if chosen is None or misfit.min() <= self.tolerance:
                break
            children = self._crossover(suites, misfit, random)
            children[chosen] = pool.mutate(children[chosen], random)
            suites = np.vstack([bests[-1], children])

        sampled = sample_per_bin(np.array(distances), self.intervals, random)
        kept = np.unique([bests[i] for i in (sampled if self.goal == "diversify" else [-1])])
        notes = {"wrong": wrong, "first": distances[0], "last": distances[-1], "hit": len(sampled) / self.intervals}
        return pool.cases(kept, notes)

    def summarise(self, notes: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        if not notes:
            return {}

        def distinct(key: str) -> int:
            return len(set().union(*(note[key] for note in notes)))

        def mean(key: str) -> float:
            return float(np.mean([note[key] for note in notes]))

        metrics = {
            "pairs": len(notes),
            "mutants": int(sum(note["mutants"] for note in notes)),
            "wrong": int(sum(note["wrong"] for note in notes)),
            "distinct_errors": distinct("errors"),
            "target_hits": distinct("hits"),
            "success_rate": distinct("broken") / distinct("sources"),
            "first_discrepancy": mean("first"),
            "last_discrepancy": mean("last"),
        }
        return metrics | ({"diversity": mean("hit")} if self.goal == "diversify" else {})

    def _crossover(self, suites: Array, misfit: Scores, random: np.random.Generator) -> Array:
        """Return children by tournament selection and uniform crossover. Each position keeps its own source."""
        entrants = random.integers(len(suites), size=(2, len(suites) - 1, self.tournament))
        first, second = suites[np.take_along_axis(entrants, misfit[entrants].argmin(axis=2)[..., None], 2)[..., 0]]
        return np.asarray(np.where(random.random(first.shape) < 0.5, first, second))

    def _require_memory(self, one: Inputs, count: int) -> None:
        mutants = count * self.population * (1 + self.generations * self.mutation_rate)
        draws = count * self.population * self.generations
        # The pool holds each mutant twice, and its distance to each example. The mutations are drawn beforehand.
        size = max(mutants * 2 * one.nbytes, mutants * 4 * self.examples, draws * 8)
        what = f"{self.population} suites of {count} such inputs"
        require_memory(size, what, "Lower `population`, `count`, `generations` or `examples`.")


def sample_per_bin(distances: Scores, intervals: int, random: np.random.Generator) -> Rows:
    """Return the index of one random generation from each non-empty interval of the distances."""
    relative = (distances - distances.min()) / (np.ptp(distances) or 1)
    order = random.permutation(len(distances))
    bins = np.minimum(relative[order] * intervals, intervals - 1).astype(int)
    return np.asarray(order[np.unique(bins, return_index=True)[1]])


class _Pool:
    """All mutants of one class pair, sources first. Suites hold indexes into it, so each mutant is predicted once."""

    def __init__(self, sources: Sources, more: int, mutator: Mutator, mmd: Mmd, context: Context) -> None:
        self._sources, self._mutator, self._mmd, self._context = sources, mutator, mmd, context
        starts = mutator.start(sources.inputs)
        size, self._count = len(starts) + more, len(starts)
        self._mutants: Mutants = np.empty(size, starts.dtype)
        self._mutants[: len(starts)] = starts
        self._source_rows, self._hits = np.arange(size), np.zeros(size, dtype=bool)
        self._changed = np.zeros(len(starts), dtype=bool)
        self.wrong = np.zeros(size, dtype=bool)
        self.placed = np.zeros((size, context.model.width), dtype=np.float32)
        self.reach = np.zeros((size, mmd.distances_to_target(self.placed[:1]).shape[1]), dtype=np.float32)

    def mutate(self, parents: Rows, random: np.random.Generator) -> Rows:
        first, context = self._count, self._context
        for part in batch_slices(len(parents), context.form.batch_size):
            new = slice(self._count, self._count + len(parents[part]))
            self._count, self._source_rows[new] = new.stop, self._source_rows[parents[part]]
            self._mutants[new] = self._mutants.take(parents[part])
            self._mutator.mutate(self._mutants[new], random)
            mark_changed(self._changed, self._mutants["inputs"][new], self._source_rows[new], self._sources.inputs)
            outputs = context.model.predict(self._mutants["inputs"][new])
            self.wrong[new] = context.task.errors(outputs, self._sources.labels[self._source_rows[new]])
            self._hits[new] = context.task.predictions(outputs) == self._sources.target
            self.placed[new] = self._mmd.centre(outputs)
            self.reach[new] = self._mmd.distances_to_target(self.placed[new])
        return np.arange(first, self._count)

    def cases(self, kept: Rows, notes: dict[str, Any]) -> Cases:
        ids, inputs, count = self._context.form.ids, self._mutants["inputs"], len(self._sources)
        kept = np.array([*dict(zip(ids(inputs[kept]), kept, strict=True)).values()])
        errors, starts = np.array(ids(inputs[self.wrong])), np.array(ids(self._sources.inputs))
        # A source that broke on the way must count against robustness, so its first error is kept as a witness.
        broken, firsts = np.unique(self._source_rows[self.wrong], return_index=True)
        witnesses = np.flatnonzero(self.wrong)[firsts[~np.isin(broken, self._source_rows[kept[self.wrong[kept]]])]]
        rows = np.append(kept, witnesses)
        found = {"errors": errors, "hits": errors[self._hits[self.wrong]], "sources": starts, "broken": starts[broken]}
        return Cases(
            inputs[rows],
            self._source_rows[rows],
            rejected=~self._changed,
            columns={"target": np.full(len(rows), self._sources.target), "witness": np.isin(rows, witnesses)},
            notes=notes | found | {"mutants": self._count - count},
        )
