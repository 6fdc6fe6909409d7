"""Reading targets as users store them: classes, numbers or structures. A missing target is NA."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dntest.core.arrays import Array
from dntest.core.errors import DntestError
from dntest.data.labels import number, whole_number

MAX_CLASS_NUMBER = 2**53
"""A float holds every whole number up to this."""

Stored = Array | Sequence[str | None]


def read_classes(stored: Stored, are_names: bool = False) -> pd.Series:
    """Return whole numbers if every label is one, and otherwise names. An array may also be one-hot."""
    if isinstance(stored, np.ndarray) and stored.ndim == 2 and stored.shape[1] != 1 and stored.dtype.kind in "buif":
        if not (stored.shape[1] and np.allclose(stored.sum(axis=1), 1, atol=1e-2)):
            raise DntestError(
                "the labels have several columns but are not one-hot. Multi-label data needs `task: multilabel`."
            )
        stored = stored.argmax(axis=1)
    labels = _column(stored, MAX_CLASS_NUMBER)
    if labels.dtype == "string":
        whole = {text: whole_number(text) for text in labels.dropna().unique()}
        return labels if are_names or None in whole.values() else labels.map(whole).astype("Int64")
    if len(fractions := labels[labels.notna() & (labels % 1 != 0)]):
        raise DntestError(f"class labels are whole numbers or names, but found {fractions.iloc[0]:g}.")
    return labels.astype("Int64")


def read_numbers(stored: Stored) -> pd.Series:
    labels = _column(stored, float(np.finfo(np.float64).max))
    numbers = labels.map(number, na_action="ignore") if labels.dtype == "string" else labels
    if len(words := labels[numbers.isna() & labels.notna()]):
        raise DntestError(f"a label is a number such as 0.25, with no thousands separator, not '{words.iloc[0]}'.")
    return numbers.astype("Float64")


def read_structures(stored: Stored) -> pd.Series:
    """Return nested lists and maps: the rows of an array, or the JSON in each cell of a table."""
    if isinstance(stored, np.ndarray) and stored.ndim > 1:
        return pd.Series(stored.tolist(), dtype=object)
    try:
        return pd.Series([None if pd.isna(text) else json.loads(text) for text in _column(stored, 0)], dtype=object)
    except (TypeError, ValueError) as error:
        raise DntestError(f"each label must be a JSON list or object, such as [0.5, 0.25] ({error}).") from None


def _column(stored: Stored, largest: float) -> pd.Series:
    """Return one text or one float for each input. NaN and the empty text mean unlabelled."""
    if not isinstance(stored, np.ndarray):
        return pd.Series(stored, dtype="string")
    if stored.dtype.kind not in "buifUS":
        raise DntestError(f"labels are numbers or names, but these are of type {stored.dtype}. Save them again.")
    if stored.shape[1:] not in ((), (1,)):
        raise DntestError(f"the labels have shape {stored.shape}, but each input takes one label.")
    if stored.dtype.kind in "US":
        return pd.Series([_as_text(label) or None for label in stored.ravel().tolist()], dtype="string")
    numbers = pd.Series(np.array(stored, dtype=np.float64).ravel())
    if len(huge := numbers[numbers.abs() > largest]):
        raise DntestError(f"the label {huge.iloc[0]:g} is too large. Correct it, or write NaN for no label.")
    return numbers


def _as_text(label: str | bytes) -> str:
    try:
        return (label if isinstance(label, bytes) else label.encode()).decode()
    except UnicodeError:
        raise DntestError(f"the label {label!r} is not UTF-8 text. Save the labels as strings, or as UTF-8.") from None
