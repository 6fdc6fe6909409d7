"""Which metadata values may appear outside the table of cases: in reports, in slices' names and in files for Git."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dntest.data.config import ReadOptions
from dntest.data.formats.csv_io import column_key
from dntest.data.labels import folded
from dntest.data.metadata import GROUP, metadata_columns

MIN_GROUPS = 10
"""A value is common if at least this many independent cases have it."""
MAX_VALUES, MIN_COMMON_FRACTION = 20, 0.9
"""A column describes many cases each if it has at most this many common values, and they fill this much of it."""
SAMPLE_SIZE = 2000
PERSONAL = (
    r"patient|person|subject|participant|customer|client|user|speaker|author|employee|student|birth|mail|phone|addres"
    r"|doctor|physician|surgeon|nurse|clinician|radiologist|annotator|labeller|labeler|reviewer|driver|owner"
    r"|^(dob|mrn|ssn|(first|last|full|sur|family|given)?name)$"
)
"""Matches the `column_key` of a column about people, since counting cannot tell a dozen patients from a dozen sites."""
PATH_PART, WORD = r"[^\W\d_]+|\d+", r"[^\W\d_]{3,}"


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
            {
                key: values
                for key, values in common.items()
                if values and key != grouping and not re.search(PERSONAL, key)
            },
        )

    def shows(self, column: str, value: Any) -> bool:
        return (key := column_key(column)) in self.named or value in self.common.get(key, ())

    def shown(self, column: str, values: pd.Series) -> pd.Series:
        """Return a column without its private values."""
        return values.where(values.isin([value for value in values.dropna().unique() if self.shows(column, value)]))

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
    """Return the columns whose values can be read from their files' paths too, as in `scans/roe_jane/1.png`.

    One row is enough for a value with a word in it. A number or a letter must match in most, since it can by chance.
    """

    def is_in_path(cell: str, file: str) -> bool:
        parts = set(re.findall(PATH_PART, file := folded(file)))
        own = re.findall(PATH_PART, folded(cell[:200]))
        return bool(own) and all(part in parts or (re.fullmatch(WORD, part) and part in file) for part in own)

    def is_readable(cells: Sequence[str]) -> bool:
        given = [row for row in rows if cells[row]]
        matching = [cells[row] for row in given if is_in_path(cells[row], files[row])]
        return 2 * len(matching) > len(given) or any(re.search(WORD, cell) for cell in matching)

    rows = np.linspace(0, len(files) - 1, min(SAMPLE_SIZE, len(files)), dtype=np.intp).tolist()
    return [name for name, cells in columns.items() if is_readable(cells)]
