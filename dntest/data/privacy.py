"""Which metadata values may appear outside the table of cases: in reports, in slices' names and in files for Git."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dntest.data.config import ReadOptions
from dntest.data.formats.csv import column_key
from dntest.data.metadata import GROUP, metadata_columns

MIN_GROUPS = 10
"""A value is common if at least this many independent cases have it."""
MAX_VALUES, MIN_COMMON_FRACTION = 20, 0.9
"""A column describes many cases each if it has at most this many common values, and they fill this much of it."""
SAMPLE_SIZE = 200


@dataclass(frozen=True)
class Disclosure:
    """The metadata values that may be shown. All others are private."""

    named: frozenset[str] = frozenset()
    """The `column_key` of each column that the spec allows to be shown whole."""
    common: Mapping[str, Collection[Any]] = field(default_factory=dict)
    """By `column_key`, the common values of the other columns that describe many cases each, such as a camera."""

    @classmethod
    def of(cls, cases: pd.DataFrame, reading: ReadOptions, sliced: Iterable[str] = ()) -> "Disclosure":
        """Decide from cases with their metadata and groups. `sliced` are the columns that slicers name."""
        if reading.show is not None:
            return cls(frozenset(map(column_key, reading.show)))
        grouping = column_key(reading.group_by or "")
        common = {column_key(name): _common_values(one, cases[GROUP]) for name, one in metadata_columns(cases).items()}
        return cls(
            frozenset(map(column_key, [*(reading.metadata or ()), *sliced])) - {grouping},
            {key: values for key, values in common.items() if values and key != grouping},
        )

    def shows(self, column: str, value: Any) -> bool:
        return (key := column_key(column)) in self.named or value in self.common.get(key, ())

    def shows_column(self, column: str) -> bool:
        """Return whether any of a column's values may be shown."""
        return (key := column_key(column)) in self.named or key in self.common


def _common_values(column: pd.Series, groups: pd.Series) -> set[Any]:
    """Return a column's common values, or none if it does not describe many cases each."""
    counts = pd.Series(groups.factorize()[0], column.index).groupby(column).nunique()
    common = counts[counts >= MIN_GROUPS]
    return (
        set(common.index) if len(common) <= MAX_VALUES and common.sum() >= MIN_COMMON_FRACTION * counts.sum() else set()
    )


def columns_in_file_names(files: Sequence[str], columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the columns whose values mostly stand in their files' paths too, as in `scans/jane-roe/1.png`."""

    def is_in_path(cell: str, file: str) -> bool:
        words = "[\\W_]*".join(re.findall(r"[^\W_]+", cell[:200]))
        return bool(words and re.search(rf"(?<![^\W_]){words}(?![^\W_])", file, re.IGNORECASE))

    rows = np.linspace(0, len(files) - 1, min(SAMPLE_SIZE, len(files)), dtype=np.intp)
    found = {
        name: [is_in_path(cells[row], files[row]) for row in rows if cells[row]] for name, cells in columns.items()
    }
    return [name for name, matches in found.items() if 2 * sum(matches) > len(matches)]
