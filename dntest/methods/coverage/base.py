from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from dntest.core.arrays import Array, Inputs, Mask, Outputs
from dntest.methods.base import ANY_KIND, Method
from dntest.methods.context import Context

NO_CELL = -1


class CoverageHits(NamedTuple):
    outputs: Outputs
    hits: Array
    """What each input covers, one row per input, in the form that the criterion's `CoverageMap.add` takes."""


class CoverageMap(Protocol):
    def add(self, hits: Array) -> Mask:
        """Record a batch's hits, and return which inputs cover something that no earlier input did."""

    @property
    def coverage(self) -> float: ...


class BitmapCoverage:
    """Coverage as the fraction of a fixed set of cells that was hit. Each hit is a cell's index, or `NO_CELL`."""

    def __init__(self, count: int) -> None:
        self._hit = np.zeros(count + 1, dtype=bool)
        self._hit[NO_CELL] = True

    def add(self, hits: Array) -> Mask:
        unseen = np.flatnonzero(~self._hit.take(hits))
        cells, first = np.unique(hits.ravel()[unseen], return_index=True)
        self._hit[cells] = True
        new = np.zeros(len(hits), dtype=bool)
        new[unseen[first] // hits.shape[1]] = True
        return new

    @property
    def coverage(self) -> float:
        return float(self._hit[:NO_CELL].mean())


class Criterion(Method):
    takes = ANY_KIND
    is_fraction: ClassVar[bool] = True

    @abstractmethod
    def observe(self, inputs: Inputs, context: Context) -> CoverageHits:
        """Run the model on a batch, and return its outputs and what each input covers."""

    @abstractmethod
    def new_map(self, context: Context) -> CoverageMap:
        """Return an empty coverage map."""

    @abstractmethod
    def layer_names(self, context: Context) -> list[str]:
        """Return the names of the monitored layers. Coverage of different layers is not comparable."""

    def outside(self, hits: Array) -> int | None:
        """Return how many inputs fall outside the criterion's range, or None if it has no range."""
        return None
