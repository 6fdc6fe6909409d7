from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dntest.core.arrays import Array
from dntest.core.config import as_list
from dntest.core.errors import DntestError
from dntest.methods.context import Context
from dntest.methods.slicers.base import MIN_SIZE, Slice, SliceData, Slicer
from dntest.methods.slicers.conditions import EMPTY, Attribute, Condition, cut_points, in_ranges, tails

if TYPE_CHECKING:
    import pandas as pd

MAX_PAIRED_COLUMNS = 8
MAX_PAIRED_NUMBERS = 12
"""A numeric column with more distinct values is cut into quarters before it is paired."""

Columns = Annotated[list[str], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=str | list[str])]


class Column(Slicer):
    """A slice for each value of a metadata column, for ranges of a number, and for each pair of two columns' values."""

    method: Literal["column"] = "column"

    column: Columns | None = None
    """A column of the data, or a list of them. By default, every column of metadata."""
    pairs: bool = True
    """Also cross each two columns, as in camera and site. Of more than 8 columns, those with the fewest values are."""

    @property
    def reads_inputs(self) -> bool:
        return False

    @property
    def named_columns(self) -> Sequence[str]:
        return self.column or ()

    def check_metadata(self, columns: Sequence[str]) -> None:
        self._columns(columns)

    def slices(self, data: SliceData, context: Context) -> Iterator[Slice]:
        parts = []
        for name in self._columns(list(data.metadata)):
            attribute, column = Attribute("metadata", name), data.metadata[name]
            codes, conditions = _by_value(attribute, column)
            yield from (Slice(rows, conditions=(conditions[code],)) for code, rows in _groups(codes))
            if column.dtype.kind in "iuf":
                values = column.to_numpy(dtype=float, na_value=np.nan)
                inner = combinations(cut_points(values, np.arange(1, 10) / 10), 2)
                ranges = tails(attribute, values) + [Condition(attribute, None, *ends) for ends in inner]
                for condition, rows in in_ranges(values, ranges):
                    if len(rows) and values[rows[0]] < values[rows[-1]]:  # One value is a slice already.
                        yield Slice(rows, conditions=(condition,))
                if len(conditions) > MAX_PAIRED_NUMBERS:
                    codes, conditions = _by_quarter(attribute, column)
            if len(conditions) > 1:
                parts.append((codes, conditions))

        paired = sorted(parts, key=lambda part: len(part[1]))[:MAX_PAIRED_COLUMNS] if self.pairs else []
        for (first, of_first), (second, of_second) in combinations(paired, 2):
            sizes = np.bincount(first), np.bincount(second)
            for code, rows in _groups(first * len(of_second) + second):
                one, other = divmod(code, len(of_second))
                if len(rows) < min(sizes[0][one], sizes[1][other]):  # Otherwise one column says it all.
                    yield Slice(rows, conditions=(of_first[one], of_second[other]))

    def _columns(self, known: Sequence[str]) -> list[str]:
        from dntest.data.metadata import find_column  # It imports pandas, which reading a spec does not need.

        if not (self.column or known):
            raise DntestError("the data has no metadata. Those are a CSV's columns besides the input and the label.")
        return list(dict.fromkeys(find_column(name, known) for name in self.column or known))


def _by_value(attribute: Attribute, column: "pd.Series") -> tuple[Array, list[Condition]]:
    """Return for each row the index of the condition that it meets, and those conditions."""
    codes, values = column.factorize(sort=True)
    conditions = [Condition(attribute, value) for value in values.tolist()]
    if (codes < 0).any():
        return np.where(codes < 0, len(values), codes), [*conditions, Condition(attribute, EMPTY)]
    return codes, conditions


def _by_quarter(attribute: Attribute, column: "pd.Series") -> tuple[Array, list[Condition]]:
    values = column.to_numpy(dtype=float, na_value=np.nan)
    codes = np.searchsorted(cut_points(values, np.array([0.25, 0.5, 0.75])), values)
    codes = np.unique(np.where(np.isnan(values), -1, codes), return_inverse=True)[1]
    parts = (values[codes == code] for code in range(codes.max() + 1))
    return codes, [
        Condition(attribute, EMPTY) if np.isnan(part[0]) else Condition(attribute, None, part.min(), part.max())
        for part in parts
    ]


def _groups(codes: Array) -> Iterator[tuple[int, Array]]:
    """Yield each code that enough rows share, with those rows."""
    order = np.argsort(codes, kind="stable").astype(np.int32)
    found, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    for code, start, size in np.column_stack([found, starts, sizes])[sizes >= MIN_SIZE].tolist():
        yield code, order[start : start + size]
