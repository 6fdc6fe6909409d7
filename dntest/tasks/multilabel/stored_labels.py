"""Several labels for each input, as users store them: in one cell, or as a column of 0 and 1 for each class."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError
from dntest.data.formats.csv import column_key

MARKS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no", ""), False)


def split_cell(text: str | None) -> list[str]:
    """Return the names in a cell: a JSON or Python list, or names between `|`, `;` or `,`. An empty cell has none."""
    if text and text[0] + text[-1] in ("[]", "()"):
        try:
            found = ast.literal_eval(text)
            return [str(one).strip() for one in (found if isinstance(found, list | tuple) else [found])]
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            text = re.sub("['\"]", "", text[1:-1])
    separator = next((one for one in "|;" if one in (text or "")), ",")
    return [name.strip() for name in (text or "").split(separator) if name.strip()]


def class_columns(columns: Mapping[str, Sequence[str]], metadata: Collection[str]) -> dict[str, list[bool]]:
    """Return the columns that hold only 0 and 1, but for those that the spec names as metadata."""
    others = set(map(column_key, metadata))
    return {
        name: [MARKS[cell.lower()] for cell in cells]
        for name, cells in columns.items()
        if column_key(name) not in others and any(cells) and all(cell.lower() in MARKS for cell in cells)
    }


def from_array(marks: Array) -> list[list[str]]:
    if marks.ndim != 2 or marks.dtype.kind not in "buif" or not np.isin(marks, (0, 1)).all():
        raise DntestError(f"multi-label arrays are (n, classes) of 0 and 1, but this is {marks.dtype} {marks.shape}.")
    return [[str(index) for index in np.flatnonzero(row)] for row in marks]
