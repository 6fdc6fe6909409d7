"""A suite in memory: a table with a row for each case, and a function that reads their inputs a batch at a time."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dntest.core.arrays import Array, Inputs, Labels, Rows, batch_rows, evenly_spaced
from dntest.core.errors import require_memory
from dntest.data.modality import Modality

if TYPE_CHECKING:
    import pandas as pd  # Every method imports this module, and reading a spec should not wait for pandas.

STRUCTURED_LABEL = "structured_label"
"""The column for targets that are lists or maps, such as boxes. `label` then holds a one-number summary of each."""
LABEL_HASH = "label_hash"
LABEL_CONTENT = "label_content"
"""The columns that hash such a target as it was written, and by its meaning alone. Promotion records hold either."""
READERS = min(4, max(1, (os.cpu_count() or 1) // 4))
"""The number of threads that read ahead. A model on the processor needs the other cores."""


@dataclass(frozen=True)
class Suite:
    table: "pd.DataFrame"
    """The columns `case`, `source`, `label` and `row`. Images have the `height` and `width` of their originals.

    A user's data also has `file`, and `input` for its place there. Generated cases have `distance`. Texts are stored in
    the table itself, in the column `text`.
    """
    form: Modality
    read_rows: Callable[[Rows], Inputs]
    read_original: Callable[[int], Array] | None = None
    read_ids: Callable[[int], set[str]] | None = None

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def ids(self) -> Array:
        return np.asarray(self.table["case"], dtype=object)

    @cached_property
    def labels(self) -> Labels:
        """The label of each case. A missing class is -1, a missing number is NaN, and a missing structure is None."""
        if STRUCTURED_LABEL in self.table:
            return np.asarray(self.table[STRUCTURED_LABEL], dtype=object)
        if self.table["label"].dtype.kind in "iu":
            return np.asarray(self.table["label"].fillna(-1), dtype=np.int64)
        return np.asarray(self.table["label"].astype("float64"))

    @cached_property
    def _rows(self) -> Rows:
        return np.asarray(self.table["row"])

    def read(self, rows: Rows) -> Inputs:
        return self.read_rows(self._rows[rows])

    def one(self, position: int) -> Any:
        """Return the input at one position."""
        return self.read(np.array([position]))[0]

    def original(self, position: int) -> Any:
        """Return one input before any resizing."""
        if self.read_original is None:
            return self.one(position)
        return self.read_original(self.table["row"].iloc[position])

    def possible_ids(self, position: int) -> set[str]:
        """Read one input, and return its id under each way of decoding it. Files that users stored may hold any."""
        if self.read_ids is None:
            return {self.form.identify(self.original(position))}
        return self.read_ids(self.table["row"].iloc[position])

    def current_ids(self) -> dict[str, str]:
        """Return each case's id, by every id that it would have under another way of decoding its file."""
        if self.read_ids is None:
            return {}
        return {other: case for row, case in enumerate(self.ids) for other in self.possible_ids(row) - {case}}

    def batch_rows(self) -> list[Rows]:
        return batch_rows(len(self), self.form.batch_size)

    def batches(self) -> Iterator[Inputs]:
        return self.read_ahead(self.batch_rows())

    def read_ahead(self, batches: Sequence[Rows]) -> Iterator[Inputs]:
        """Yield the inputs of each batch. The next ones are decoded on other threads meanwhile."""
        if len(batches) < 2:
            yield from map(self.read, batches)
            return
        pending = deque[Future[Inputs]]()
        # Decoding changes the filters of warnings for a moment, which several threads can leave in disorder.
        with warnings.catch_warnings(), ThreadPoolExecutor(READERS) as pool:
            for rows in batches:
                pending.append(pool.submit(self.read, rows))
                if len(pending) > READERS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def evenly_spaced_rows(self, size: int) -> Rows:
        """Return up to `size` row indexes. They span the suite, since data is often sorted by class."""
        return evenly_spaced(len(self), size)

    def draw(self, size: int, random: np.random.Generator) -> Inputs:
        """Return `size` random inputs, drawn with replacement."""
        return self.read(random.integers(len(self), size=size))

    def shuffled_rows(self, size: int, epochs: int, random: np.random.Generator) -> list[Rows]:
        # The order of every epoch is held at once: 8 bytes for a row, and about 112 for a batch.
        what = f"the batches of {epochs:,} epochs over {len(self):,} inputs"
        require_memory(epochs * len(self) * (8 + 112 / size), what, "Lower `epochs`.")
        orders = (random.permutation(len(self)) for _ in range(epochs))
        return [order[rows] for order in orders for rows in batch_rows(len(self), size)]

    def take(self, rows: Array) -> "Suite":
        """Return the suite of the cases that these positions, or this mask, select."""
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True))

    def labelled(self) -> "Suite":
        return self.take(self.table["label"].notna().to_numpy())


def concat_suites(suites: Sequence[Suite]) -> Suite:
    import pandas as pd

    starts, form = np.cumsum([0, *map(len, suites)]), suites[0].form

    def read(rows: Rows) -> Inputs:
        return read_pieces(lambda piece, own: suites[piece].read(own), starts[:-1], rows, form)

    table = pd.concat(
        [suite.table.filter(["case", "source", "label", STRUCTURED_LABEL]) for suite in suites], ignore_index=True
    )
    return Suite(table.assign(row=np.arange(len(table))), form, read)


def read_pieces(
    read: Callable[[int, Rows], Inputs], starts: Sequence[int] | Array, rows: Rows, form: Modality
) -> Inputs:
    """Read rows that span several shards or suites, given each one's first row and `read(piece, local_rows)`."""
    inputs = form.empty(len(rows))
    pieces = np.searchsorted(starts, rows, side="right") - 1
    for piece in np.unique(pieces):
        inputs[pieces == piece] = read(piece, rows[pieces == piece] - starts[piece])
    return inputs
