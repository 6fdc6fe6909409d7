from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Inputs, Rows
from dntest.core.errors import DntestError
from dntest.methods.base import ANY_KIND, Method
from dntest.methods.context import Context
from dntest.methods.slicers.conditions import Condition

if TYPE_CHECKING:
    import pandas as pd

MIN_SIZE = 10
"""A slice with fewer cases is ignored."""
MAX_PROPOSALS = 2_000_000


class Slice(NamedTuple):
    rows: Rows
    """The indexes of its cases in the `SliceData`, or a mask of them."""
    name: str = ""
    """Without a name, dntest gives it one from the class, metadata and properties that set it apart."""
    conditions: tuple[Condition, ...] = ()
    """The rule that selects the cases, if a built-in slicer went by one."""

    @property
    def is_named(self) -> bool:
        return bool(self.name or self.conditions)


@dataclass(frozen=True)
class SliceData:
    """The labelled cases of a suite. It does not say which a model gets wrong, so that no slicer can pick those."""

    classes: Array
    """Each case's class index. Where the target is a number, it is the tenth of the targets in which that lies."""
    metadata: "pd.DataFrame"
    """The data's own columns, such as `camera`."""
    properties: "pd.DataFrame"
    """The columns `brightness`, `contrast` and so on; for texts, `words`."""
    features: Array
    """What the slicer's `measure` gave for each case, of shape (n, k)."""

    def __len__(self) -> int:
        return len(self.classes)


class Slicer(Method):
    """Proposes slices. They may overlap and be many: the search allows for their number."""

    takes = ANY_KIND

    def measure(self, inputs: Inputs, context: Context) -> Array:
        """Return (n, k) features of a batch. A slicer that overrides this gets a cached step for it."""
        return np.empty((len(inputs), 0), dtype=np.float32)

    @abstractmethod
    def slices(self, data: SliceData, context: Context) -> Iterable[Slice]:
        """Yield the slices to search."""

    def check_metadata(self, columns: Sequence[str]) -> None:
        """Raise `DntestError` if the slicer needs a column that the data lacks. Called before any work starts."""

    @property
    def named_columns(self) -> Sequence[str]:
        """The columns of metadata that the slicer's settings name, which allows slices to quote their values."""
        return ()

    @property
    def vocabulary(self) -> Sequence[str]:
        """If the features say how well each of some words fits a case, those words. Any slice may be named by them."""
        return ()

    @property
    def is_measured(self) -> bool:
        return type(self).measure is not Slicer.measure


def checked_slices(slices: Iterable[Slice], count: int) -> list[Slice]:
    """Return a slicer's slices of `count` cases, with any mask turned into indexes. Raise if one is faulty."""
    found = []
    for one in slices:
        rows = np.asarray(one.rows) if isinstance(one, Slice) else np.empty(())
        if rows.dtype == bool and rows.shape == (count,):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or (len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count)):
            raise DntestError(f"it must yield `Slice(rows, name)`, where rows are a mask or indexes of {count} cases.")
        if len(rows) >= MIN_SIZE:
            found.append(one if rows is one.rows else one._replace(rows=rows))
        if len(found) > MAX_PROPOSALS:
            raise DntestError(f"it proposed more than {MAX_PROPOSALS:,} slices, which is the limit.")
    return found
