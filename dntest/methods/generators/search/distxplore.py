"""DistXplore (Wang et al. 2023): evolve a whole suite of one class until its logits are distributed as another's.

We follow the paper. Its code stacks affine steps, and mutates whole suites where the paper mutates single inputs.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Inputs, Rows, Scores, batch_slices
from dntest.core.config import Count, NonNegative, Repeats, Share, limit_product
from dntest.core.errors import DntestError, require_memory
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Shard, Sources
from dntest.methods.generators.search.mmd import Mmd
from dntest.methods.generators.search.mutation import Mutants, Mutator
from dntest.methods.generators.search.mutation_search import MutationSearch, note_changes


class DistXplore(MutationSearch):
    """Yields whole suites, right cases and wrong ones, with the `target` class of each."""

    method: Literal["distxplore"] = "distxplore"
    needs = ("model", "training data", "classes")
    strengths = ("generations", "population", "targets", "few", "faint", "changed")

    goal: Literal["evaluate", "diversify"] = "evaluate"
    """Keep each pair's last suite, whose errors are the hardest; or one from each interval, to retrain on."""
    targets: Count = 9
    """For each class, how many of the nearest other classes it is moved toward."""
    value: float = Field(default=0.0, ge=0, lt=10)
    """The discrepancy to steer to."""
    tolerance: NonNegative = 0.0
    """A search stops this near to `value`."""
    intervals: Repeats = 10
    """The way from the first generation's best discrepancy to the last one's is cut into so many."""
    generations: Repeats = 30
    """The most for one pair of classes."""
    population: int = Field(default=100, ge=2, le=10_000)
    """The number of suites."""
    tournament: int = Field(default=20, ge=1, le=1000)
    """A parent is the best of so many suites."""
    mutation_rate: Share = 0.01
    """The chance of each input in each generation."""
    examples: Repeats = 100
    """The training inputs that stand for a target class."""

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
            self._require_room(sources.read(rows[:1]), len(rows))
            nearest = others[np.argsort(-outputs[rows].mean(axis=0)[others], kind="stable")[: self.targets]]
            shards += [Shard(rows, int(target)) for target in np.sort(nearest)]
        return shards

    def generate(self, sources: Sources, context: Context) -> Cases:
        random, train = context.random("pair", sources.labels[0], sources.target), context.train
        examples = random.permutation(np.flatnonzero(train.labels == sources.target))[: self.examples]
        measure = Mmd(context.model.predict(train.read(np.sort(examples))))
        # Drawn beforehand, so that the pool's size is known.
        mutated = random.random((self.generations, self.population - 1, len(sources))) < self.mutation_rate
        pool = _Pool(sources, self.population * len(sources) + mutated.sum(), self.mutator(context), measure, context)

        suites = pool.mutate(np.tile(np.arange(len(sources)), self.population), random).reshape(self.population, -1)
        bests, distances, wrong = [], [], 0
        for chosen in [*mutated, None]:
            found = measure.of(suites, pool.placed, pool.reach)
            misfit = np.abs(found - self.value)
            bests.append(suites[misfit.argmin()])
            distances.append(found[misfit.argmin()])
            wrong += pool.wrong[suites].sum()
            if chosen is None or misfit.min() <= self.tolerance:
                break
            children = self._crossover(suites, misfit, random)
            children[chosen] = pool.mutate(children[chosen], random)
            suites = np.vstack([bests[-1], children])

        spread = sample_per_bin(np.array(distances), self.intervals, random)
        kept = np.unique([bests[at] for at in (spread if self.goal == "diversify" else [-1])])
        notes = {"wrong": wrong, "first": distances[0], "last": distances[-1], "hit": len(spread) / self.intervals}
        return pool.cases(kept, notes)

    def summarise(self, notes: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        if not notes:
            return {}

        def distinct(key: str) -> int:
            return len(set().union(*(note[key] for note in notes)))

        def mean(key: str) -> float:
            return float(np.mean([note[key] for note in notes]))

        figures = {
            "pairs": len(notes),
            "mutants": int(sum(note["mutants"] for note in notes)),
            "wrong": int(sum(note["wrong"] for note in notes)),
            "distinct_errors": distinct("errors"),
            "target_hits": distinct("hits"),
            "success_rate": distinct("broken") / distinct("sources"),
            "first_discrepancy": mean("first"),
            "last_discrepancy": mean("last"),
        }
        return figures | ({"diversity": mean("hit")} if self.goal == "diversify" else {})

    def _crossover(self, suites: Array, misfit: Scores, random: np.random.Generator) -> Array:
        """Slot by slot, so that each input keeps descending from its own source."""
        entrants = random.integers(len(suites), size=(2, len(suites) - 1, self.tournament))
        first, second = suites[np.take_along_axis(entrants, misfit[entrants].argmin(axis=2)[..., None], 2)[..., 0]]
        return np.asarray(np.where(random.random(first.shape) < 0.5, first, second))

    def _require_room(self, one: Inputs, count: int) -> None:
        mutants = count * self.population * (1 + self.generations * self.mutation_rate)
        draws = count * self.population * self.generations
        # The pool holds each mutant twice, and its distance to each example. The mutations are drawn beforehand.
        size = max(mutants * 2 * one.nbytes, mutants * 4 * self.examples, draws * 8)
        what = f"{self.population} suites of {count} such inputs"
        require_memory(size, what, "Lower `population`, `count`, `generations` or `examples`.")


def sample_per_bin(distances: Scores, intervals: int, random: np.random.Generator) -> Rows:
    """A random generation from each interval that holds one."""
    places = (distances - distances.min()) / (np.ptp(distances) or 1)
    order = random.permutation(len(distances))
    cells = np.minimum(places[order] * intervals, intervals - 1).astype(int)
    return np.asarray(order[np.unique(cells, return_index=True)[1]])


class _Pool:
    """Every mutant of one pair, the sources first. A suite is a row of their numbers, so each is predicted once."""

    def __init__(self, sources: Sources, more: int, mutator: Mutator, measure: Mmd, context: Context) -> None:
        self._sources, self._mutator, self._measure, self._context = sources, mutator, measure, context
        starts = mutator.start(sources.inputs)
        size, self._count = len(starts) + more, len(starts)
        self._mutants: Mutants = np.empty(size, starts.dtype)
        self._mutants[: len(starts)] = starts
        self._slots, self._hits = np.arange(size), np.zeros(size, dtype=bool)
        self._changed = np.zeros(len(starts), dtype=bool)
        self.wrong = np.zeros(size, dtype=bool)
        self.placed = np.zeros((size, context.model.width), dtype=np.float32)
        self.reach = np.zeros((size, measure.reach(self.placed[:1]).shape[1]), dtype=np.float32)

    def mutate(self, parents: Rows, random: np.random.Generator) -> Rows:
        first, context = self._count, self._context
        for part in batch_slices(len(parents), context.form.batch_size):
            new = slice(self._count, self._count + len(parents[part]))
            self._count, self._slots[new] = new.stop, self._slots[parents[part]]
            self._mutants[new] = self._mutants.take(parents[part])
            self._mutator.mutate(self._mutants[new], random)
            note_changes(self._changed, self._mutants["inputs"][new], self._slots[new], self._sources.inputs)
            outputs = context.model.predict(self._mutants["inputs"][new])
            self.wrong[new] = context.task.errors(outputs, self._sources.labels[self._slots[new]])
            self._hits[new] = context.task.predictions(outputs) == self._sources.target
            self.placed[new] = self._measure.placed(outputs)
            self.reach[new] = self._measure.reach(self.placed[new])
        return np.arange(first, self._count)

    def cases(self, kept: Rows, notes: dict[str, Any]) -> Cases:
        ids, inputs, count = self._context.form.ids, self._mutants["inputs"], len(self._sources)
        kept = np.array([*dict(zip(ids(inputs[kept]), kept, strict=True)).values()])
        errors, starts = np.array(ids(inputs[self.wrong])), np.array(ids(self._sources.inputs))
        # A source that broke on the way must count against robustness, so its first error is kept as a witness.
        broken, firsts = np.unique(self._slots[self.wrong], return_index=True)
        witnesses = np.flatnonzero(self.wrong)[firsts[~np.isin(broken, self._slots[kept[self.wrong[kept]]])]]
        rows = np.append(kept, witnesses)
        found = {"errors": errors, "hits": errors[self._hits[self.wrong]], "sources": starts, "broken": starts[broken]}
        return Cases(
            inputs[rows],
            self._slots[rows],
            rejected=~self._changed,
            columns={"target": np.full(len(rows), self._sources.target), "witness": np.isin(rows, witnesses)},
            notes=notes | found | {"mutants": self._count - count},
        )
