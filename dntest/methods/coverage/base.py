from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from dntest.core.arrays import Array, Inputs, Mask, Outputs
from dntest.methods.base import ANY_KIND, Method
from dntest.methods.context import Context

NO_CELL = -1


class CoverageHits(NamedTuple):
    outputs: Outputs
    marks: Array
    """A row for each input, which the criterion's tally takes."""


class CoverageMap(Protocol):
    def add(self, marks: Array) -> Mask:
        """Which inputs cover something that none before them did."""

    @property
    def coverage(self) -> float: ...


class BitmapCoverage:
    """The share of a fixed set of cells that was hit. A mark is a cell's number, or `NO_CELL`."""

    def __init__(self, count: int) -> None:
        self._hit = np.zeros(count + 1, dtype=bool)
        self._hit[NO_CELL] = True

    def add(self, marks: Array) -> Mask:
        places = np.flatnonzero(~self._hit.take(marks))
        cells, first = np.unique(marks.ravel()[places], return_index=True)
        self._hit[cells] = True
        new = np.zeros(len(marks), dtype=bool)
        new[places[first] // marks.shape[1]] = True
        return new

    @property
    def coverage(self) -> float:
        return float(self._hit[:NO_CELL].mean())


class Criterion(Method):
    takes = ANY_KIND
    is_fraction: ClassVar[bool] = True

    @abstractmethod
    def observe(self, inputs: Inputs, context: Context) -> CoverageHits: ...

    @abstractmethod
    def tally(self, context: Context) -> CoverageMap:
        """An empty one."""

    @abstractmethod
    def layer_names(self, context: Context) -> list[str]:
        """Those that it watches. Figures on other layers do not compare."""

    def outside(self, marks: Array) -> int | None:
        """How many of these inputs lie beyond the range that it measures, if it has one."""
        return None
