"""Seed selection strategies: the order in which a fuzzer takes inputs from its queue."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np

from dntest.methods.generators.search.mutation import Mutants

MAX_BYTES = 2**29
"""Maximum size of a queue. Beyond it, the oldest entries are dropped."""


@dataclass(slots=True, eq=False)
class Entry:
    mutant: Mutants
    """The seed, as an array of one record."""
    source: int
    chain: str = ""
    uses: int = 0


class Queue(ABC):
    def __init__(self, sources: list[Entry], random: np.random.Generator) -> None:
        self._sources, self._random = sources, random
        self._entries = deque(sources, maxlen=max(len(sources), MAX_BYTES // sources[0].mutant.nbytes))

    @abstractmethod
    def take(self, count: int) -> list[Entry]: ...

    def add(self, entries: list[Entry]) -> None:
        self._entries.extend(entries)

    def requeue(self, productive: list[Entry]) -> None:  # noqa: B027
        """Receive the entries from the last `take` whose mutants increased coverage."""


class DeepTest(Queue):
    """Tian et al. (2018): take the newest, and drop it once it gains nothing. An empty queue starts over."""

    def take(self, count: int) -> list[Entry]:
        if not self._entries:
            self._entries.extend(self._sources)
        return [self._entries.pop() for _ in range(min(count, len(self._entries)))]

    def requeue(self, productive: list[Entry]) -> None:
        self._entries.extend(reversed(productive))


class DeepHunter(Queue):
    """Xie et al. (2019): cycle through the queue, and skip an entry with a probability that grows with its uses."""

    def take(self, count: int) -> list[Entry]:
        taken: list[Entry] = []
        while len(taken) < count:
            entry = self._entries[0]
            self._entries.rotate(-1)
            if self._random.random() < max(0.2, 0.8 - 0.2 * entry.uses):
                entry.uses += 1
                taken.append(entry)
        return taken


class TensorFuzz(Queue):
    """Odena et al. (2019): choose among the five newest, and one drawn from all."""

    def take(self, count: int) -> list[Entry]:
        size = len(self._entries)
        back = self._random.integers(min(5, size) + 1, size=count)
        return [self._entries[i] for i in np.where(back, size - back, self._random.integers(size, size=count))]


QUEUES: dict[str, type[Queue]] = {"deeptest": DeepTest, "deephunter": DeepHunter, "tensorfuzz": TensorFuzz}
