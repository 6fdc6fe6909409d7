"""The diff of two versions of the training data. An input that was renamed, resized or saved again is the same row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask, Rows
from dntest.data.metadata import metadata_columns
from dntest.data.privacy import Disclosure
from dntest.evaluation.causes import signatures
from dntest.evaluation.causes.records import ADDED, RELABELLED, REMOVED, RowCounts, TrainingDiff
from dntest.evaluation.causes.training_rows import TrainingRows

MAX_LISTED = 20


class Diff(NamedTuple):
    old_rows: Rows
    """For each new row, its place among the old ones, or -1."""
    signatures: Array
    """Those of the new rows."""
    is_saved_again: Mask
    changes: pd.DataFrame
    """The changed rows, with their `kind` of change, their `old_label`, and their `row` among the new or the old."""


def diff_rows(old: TrainingRows, new: pd.DataFrame, sign: Callable[[Rows], Array]) -> Diff:
    """Match the rows of a new table with the old ones. `sign` reads some of them, and returns their signatures."""
    old_rows = np.full(len(new), -1)

    def unmatched() -> tuple[Rows, Rows]:
        return np.setdiff1d(np.arange(len(old)), old_rows), np.flatnonzero(old_rows < 0)

    def pairs(before: pd.DataFrame, after: pd.DataFrame) -> tuple[Rows, Rows]:
        """Return the unmatched old and new rows that have equal keys. A key that is repeated is paired in turn."""
        sides = [table.iloc[rows].assign(row=rows) for table, rows in zip((before, after), unmatched(), strict=True)]
        first, second = (side.assign(turn=side.groupby([*before], dropna=False).cumcount()) for side in sides)
        both = first.merge(second, on=[*before, "turn"])
        return both["row_x"].to_numpy(), both["row_y"].to_numpy()

    for keys in (["id", "label"], ["id"]):
        before, after = pairs(old.table[keys], new[keys])
        old_rows[after] = before
    is_equal, signed = old_rows >= 0, np.empty((len(new), signatures.LENGTH), np.uint8)
    signed[is_equal], signed[~is_equal] = old.signatures[old_rows[is_equal]], sign(np.flatnonzero(~is_equal))

    before, after = pairs(_names(old.table), _names(new))
    are_alike = signatures.differences(old.signatures[before], signed[after]) <= signatures.MAX_DIFFERENCE_BY_NAME
    old_rows[after[are_alike]] = before[are_alike]
    before, after = unmatched()
    found = signatures.match(old.signatures[before], signed[after])
    old_rows[after[found >= 0]] = before[found[found >= 0]]

    (removed, added), kept = unmatched(), np.flatnonzero(old_rows >= 0)
    old_labels = old.table["label"].iloc[old_rows[kept]].set_axis(kept)
    relabelled = kept[old_labels.fillna("").to_numpy() != new["label"].iloc[kept].fillna("").to_numpy()]
    parts = (
        new.iloc[added].assign(kind=ADDED, row=added),
        new.iloc[relabelled].assign(kind=RELABELLED, row=relabelled, old_label=old_labels[relabelled].array),
        old.table.iloc[removed].assign(kind=REMOVED, row=removed),
    )
    return Diff(old_rows, signed, (old_rows >= 0) & ~is_equal, pd.concat(parts, ignore_index=True))


def _names(table: pd.DataFrame) -> pd.DataFrame:
    """Return each file's name without its folder and suffix. A row of a table or an array has only its own id."""
    stems = table["file"].str.extract(r"([^/]+)\.\w+$", expand=False)
    return stems.fillna(table["id"]).to_frame("name")


def summarise(diff: Diff, before: int, has_classes: bool, disclosure: Disclosure) -> TrainingDiff:
    changes = diff.changes

    def counts(kinds: pd.Series) -> RowCounts:
        return RowCounts(**kinds.value_counts().to_dict())

    def by_value(values: pd.Series) -> dict[str, RowCounts]:
        return {
            str(value): counts(changes["kind"][values == value]) for value in values.value_counts().index[:MAX_LISTED]
        }

    shown = {name: disclosure.shown(name, values) for name, values in metadata_columns(changes).items()}
    return TrainingDiff(
        **counts(changes["kind"]).model_dump(),
        before=before,
        after=len(diff.old_rows),
        saved_again=int(diff.is_saved_again.sum()),
        by_class=by_value(changes["label"]) if has_classes else {},
        by_column={name: found for name, values in shown.items() if (found := by_value(values))},
    )
