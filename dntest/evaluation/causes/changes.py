"""Cutting the changed training rows into changes that a person would recognise, and naming them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Rows
from dntest.core.errors import format_list
from dntest.data.metadata import metadata_columns
from dntest.data.privacy import Disclosure
from dntest.evaluation.causes.records import ADDED, RELABELLED, REMOVED

MIN_ROWS = 5
MAX_VALUES, MAX_COLUMNS = 50, 10
"""A column's commonest values are batches, for the columns that cut the rows into the fewest."""
MAX_LABELS = 100
SPLITS = 2
"""How often the rows of one class are halved into those that look alike."""
MOST = 0.9
"""A name states what this fraction of the rows have in common."""
FOLDER = "(folder)"


class Change(NamedTuple):
    rows: Rows
    """Its places in the table of changed rows. They are all of one kind."""
    is_batch: bool = False
    """Whether they are all the rows of that kind with one value in a column, or in one folder."""
    look_alike: bool = False


def batch_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that may mark a batch: the metadata, and each file's folder unless that is its class."""
    folders = rows["file"].str.extract(r"^(.*)/[^/]+\.\w+$", expand=False)
    is_class = folders.str.rpartition("/").reindex(columns=[2])[2].eq(rows["label"]).fillna(False).astype(bool)
    above = folders.str.extract(r"^(.*)/", expand=False)
    return metadata_columns(rows).assign(**{FOLDER: folders.mask(is_class, above)})


def batches(changed: pd.DataFrame) -> Iterator[Rows]:
    """Yield the places of all these rows, and then of each batch among them."""
    yield np.arange(len(changed))
    columns = [values for _, values in batch_columns(changed).items() if values.value_counts().ge(MIN_ROWS).any()]
    for values in sorted(columns, key=lambda values: values.nunique())[:MAX_COLUMNS]:
        yield from (rows for rows in groups_of(values, MAX_VALUES) if len(rows) < len(changed))


def groups_of(keys: pd.Series | Array, limit: int = MAX_LABELS) -> list[Rows]:
    """Return the places of the largest groups of equal keys. A missing key or -1 belongs to none."""
    codes = keys if isinstance(keys, np.ndarray) else keys.factorize()[0]
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return sorted((rows for rows in groups if len(rows) >= MIN_ROWS and codes[rows[0]] >= 0), key=len, reverse=True)[
        :limit
    ]


def cut(changed: pd.DataFrame, labels: Array, others: Array, points: Array) -> list[Change]:
    """Return the changes, which overlap.

    `labels` are the rows' classes, and `others` the old class of a relabelled row or the baseline's for an added one.
    """
    width, found = int(max(labels.max(), others.max())) + 2, dict[bytes, Change]()
    differs = (others >= 0) & (others != labels)
    ways = (
        labels,
        np.where(differs, labels, -1),
        np.where(differs, labels * width + others, -1),
        np.where(differs, np.minimum(labels, others) * width + np.maximum(labels, others), -1),
        np.where(differs, others, -1),
        np.where(differs, 0, -1),
    )

    def add(change: Change) -> None:
        if len(change.rows) >= MIN_ROWS:
            found.setdefault(np.sort(change.rows).tobytes(), change)

    for kind in (ADDED, RELABELLED, REMOVED):
        own = np.flatnonzero(changed["kind"] == kind)
        for number, batch in enumerate(own[rows] for rows in batches(changed.iloc[own]) if len(own)):
            add(Change(batch, is_batch=number > 0))
            for rows in (rows for keys in ways for rows in groups_of(keys[batch], MAX_LABELS // (10 if number else 1))):
                add(Change(batch[rows]))
        for rows in [own, *(own[rows] for rows in groups_of(labels[own]))] if len(own) else ():
            for half in _halves(points, rows, SPLITS):
                add(Change(half, look_alike=True))
    return list(found.values())


def _halves(points: Array, rows: Rows, depth: int) -> Iterator[Rows]:
    """Split the rows along their first principal component, where two-means would, and each part again."""
    if not depth or len(rows) < 4 * MIN_ROWS:
        return
    centred = points[rows] - points[rows].mean(axis=0)
    along, middle = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1], 0.0
    for _ in range(5 if along.min() < 0 < along.max() else 0):
        middle = (along[along < middle].mean() + along[along >= middle].mean()) / 2
    for half in (rows[along < middle], rows[along >= middle]):
        yield half
        yield from _halves(points, half, depth - 1)


class Namer(NamedTuple):
    noun: str
    """What the inputs are, such as `images`."""
    has_classes: bool
    training: pd.DataFrame
    """The `batch_columns` of all the training rows."""
    disclosure: Disclosure
    names_files: bool
    earlier: pd.DataFrame = pd.DataFrame()
    """The same columns of the baseline's rows, as far as they were kept."""

    def name(self, rows: pd.DataFrame, look_alike: bool = False) -> str:
        """Return what some changed rows have in common, as in `90 training images that were added as cat`."""
        kinds = " or ".join(rows["kind"].unique())
        labels, old = (_commonest(rows[column]) if self.has_classes else "" for column in ("label", "old_label"))
        subject = f"{len(rows):,} {'similar ' * look_alike}training {self.noun}{self._origin(rows)}"
        if kinds == REMOVED:
            return f"{subject}{f' of class {labels}' * bool(labels)} that were removed"
        if kinds == RELABELLED and old:
            return f"{subject} that were relabelled from {old}{f' to {labels}' * bool(labels)}"
        return f"{subject} that were {kinds}{f' as {labels}' * bool(labels)}"

    def _origin(self, rows: pd.DataFrame) -> str:
        """Return the value of a column that most of the rows share, and that is the rarest in the training data."""
        shared, are_old = {}, (rows["kind"] != ADDED).all()
        for column, values in batch_columns(rows).items():
            every = (self.earlier if are_old and column in self.earlier else self.training).get(column, values[:0])
            if len(counts := values.value_counts()) and counts.iloc[0] >= MOST * len(rows):
                shared[column, counts.index[0]] = (every == counts.index[0]).sum() / max(len(every), 1)
        column, value = min((key for key in shared if shared[key] < MOST), key=shared.__getitem__, default=(None, None))
        if column is None:
            return ""
        if column == FOLDER:
            return f" in the folder {value}" if self.names_files else " in one folder"
        return f" with {column} {value}" if self.disclosure.shows(column, value) else f" with one value of {column}"


def _commonest(labels: pd.Series) -> str:
    """Return the one or two labels that most of the rows have, or nothing."""
    shares = labels.value_counts().cumsum() / len(labels)
    count = int((shares < MOST).sum()) + 1
    return format_list(sorted(shares.index[:count]), separator=" or ") if count <= min(2, len(shares)) else ""
