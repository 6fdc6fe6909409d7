"""The orders in which a fuzzer takes up the inputs that it has queued."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np

from dntest.methods.generators.search.mutation import Mutants

MAX_BYTES = 2**29
"""Past this, a queue forgets what it has held for longest."""


@dataclass(slots=True, eq=False)
class Entry:
    mutant: Mutants
    """One record."""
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

    def give_back(self, fruitful: list[Entry]) -> None:  # noqa: B027
        """Those of the last taken whose mutants covered something new."""


class DeepTest(Queue):
    """Tian et al. (2018): take the newest, and drop it once it gains nothing. An empty queue starts over."""

    def take(self, count: int) -> list[Entry]:
        if not self._entries:
            self._entries.extend(self._sources)
        return [self._entries.pop() for _ in range(min(count, len(self._entries)))]

    def give_back(self, fruitful: list[Entry]) -> None:
        self._entries.extend(reversed(fruitful))


class DeepHunter(Queue):
    """Xie et al. (2019): go round the queue, and pass over an entry the more often, the more it was used."""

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
        return [self._entries[at] for at in np.where(back, size - back, self._random.integers(size, size=count))]


QUEUES: dict[str, type[Queue]] = {"deeptest": DeepTest, "deephunter": DeepHunter, "tensorfuzz": TensorFuzz}
