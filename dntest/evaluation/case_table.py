"""The table of cases, as Parquet. It is written and read in parts, so that it is never all unpacked in memory."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet

from dntest.core.arrays import batch_slices

PART_ROWS = 10_000
NOT_FOR_METRICS = ("file", "text", "priority.", "score.", "cluster.")
"""How the names of the columns begin that no metric or gate reads."""


class _Part(NamedTuple):
    """A row group of the file. It holds consecutive cases of one suite, as one model judged them."""

    number: int
    suite: str
    model: str
    positions: range


class CaseTable:
    def __init__(self, file: Path | IO[bytes]) -> None:
        self._file, self._parts = parquet.ParquetFile(file), list[_Part]()
        self.columns: list[str] = self._file.schema_arrow.names
        counts: dict[tuple[str, str], int] = {}
        for number in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(number)
            suite, model = (group.column(self.columns.index(name)).statistics.min for name in ("suite", "model"))
            start = counts.get((suite, model), 0)
            counts[suite, model] = start + group.num_rows
            self._parts.append(_Part(number, suite, model, range(start, start + group.num_rows)))
        self._whole_part = lru_cache(maxsize=1)(self._read_part)

    def suites(self, model: str) -> list[str]:
        """Return the suites on which a model has cases."""
        return list(dict.fromkeys(part.suite for part in self._parts if part.model == model))

    def read(
        self,
        suites: Collection[str] | None = None,
        models: Collection[str] = ("tested",),
        columns: Collection[str] | None = None,
        select: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows,
    ) -> pd.DataFrame:
        """Return some rows, with each case's `position` in its suite. `select` chooses among the rows of each part.

        Columns that the table lacks are left out.
        """
        names = tuple(name for name in self.columns if columns is None or name in columns)
        parts = [part for part in self._parts if part.model in models and (suites is None or part.suite in suites)]
        if not parts:
            return select(self._file.schema_arrow.empty_table().select(names).to_pandas().assign(position=np.arange(0)))
        return pd.concat([select(self._read_part(part, names)) for part in parts], ignore_index=True)

    def for_metrics(self, suite: str, models: Collection[str]) -> pd.DataFrame:
        return self.read([suite], models, [name for name in self.columns if not name.startswith(NOT_FOR_METRICS)])

    def case(self, suite: str, position: int) -> Any:
        """Return the tested model's row for one case."""
        own = (part for part in self._parts if (part.suite, part.model) == (suite, "tested"))
        part = next(part for part in own if position in part.positions)
        return self._whole_part(part, tuple(self.columns)).iloc[position - part.positions.start]

    def copy(self, path: Path, models: Collection[str], version: int) -> None:
        """Write these models' rows to another file, which states the version of its format."""
        sample = self._file.schema_arrow.empty_table().to_pandas()
        sample.attrs["version"] = version
        schema = self._file.schema_arrow.with_metadata(_schema(sample).metadata)
        with parquet.ParquetWriter(path, schema) as writer:
            for part in (part for part in self._parts if part.model in models):
                writer.write_table(self._file.read_row_group(part.number, use_threads=False))

    def _read_part(self, part: _Part, columns: tuple[str, ...]) -> pd.DataFrame:
        found = self._file.read_row_group(part.number, columns, use_threads=False)
        return found.to_pandas(use_threads=False).assign(position=part.positions)


def write_case_table(file: Path | IO[bytes], tables: Iterable[pd.DataFrame], sample: pd.DataFrame) -> None:
    """Write tables that each hold one model's rows of one suite. They get the columns and the types of `sample`."""
    with parquet.ParquetWriter(file, schema := _schema(sample)) as writer:
        for part in _parts(tables):
            part = part.reindex(columns=sample.columns).astype(sample.dtypes)
            writer.write_table(pyarrow.Table.from_pandas(part, schema, preserve_index=False, nthreads=1))


def sample_of(table: pd.DataFrame) -> pd.DataFrame:
    """Return a few rows that hold a value of each column, from which its type can be told."""
    return table.iloc[sorted({int(table[name].notna().argmax()) for name in table if len(table)})].copy()


def _parts(tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    return (table.iloc[rows] for table in tables for rows in batch_slices(len(table), PART_ROWS))


def _schema(sample: pd.DataFrame) -> pyarrow.Schema:
    """Return the schema that pandas would write, whose metadata restores its types and `attrs`."""
    return parquet.read_schema(io.BytesIO(sample.to_parquet(index=False)))
