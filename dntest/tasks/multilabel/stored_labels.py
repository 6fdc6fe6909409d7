"""Several labels for each input, as users store them: in one cell, or as a column of 0 and 1 for each class."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dntest.core.arrays import Array
from dntest.core.errors import DntestError
from dntest.data.formats.csv_io import column_key

WORDS = {"true": True, "yes": True, "false": False, "no": False, "": False}
UNKNOWN = ("-1", "-1.0", "na", "n/a", "nan", "null", "none", "?")
MOSTLY = 0.8
NUMPY_ITEM = r"""'[^']*'|"[^"]*"|[\d.]+|True|False"""
"""Matches an item of an array as NumPy prints it, with no comma after it."""
ROBOFLOW_NO_CLASS = "unlabeled"


def mark(cell: str) -> bool | None:
    """Return whether a cell marks its class, or None if it is neither 0 nor 1 in any spelling."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return WORDS.get(cell.lower())


def split_cell(text: str | None) -> list[str]:
    """Return the names in a cell: a JSON, Python or NumPy list, or names between `|`, `;` or `,`."""
    if text and re.fullmatch(rf"\[\s*(?:(?:{NUMPY_ITEM})\s+)+(?:{NUMPY_ITEM})\s*\]", text):
        return [item.strip("'\"").strip() for item in re.findall(NUMPY_ITEM, text)]
    if text and text[0] + text[-1] in ("[]", "()"):
        try:
            found = ast.literal_eval(text)
            return [str(one).strip() for one in (found if isinstance(found, list | tuple) else [found])]
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            text = re.sub("['\"]", "", text[1:-1])
    separator = next((one for one in "|;" if one in (text or "")), ",")
    return [name.strip() for name in (text or "").split(separator) if name.strip()]


def split_at_hashes(name: str) -> list[str]:
    """Return the classes that a name may join as doccano does. The `#` that ends a name such as C# joins none."""
    return re.split(r"(?<=\S)#(?=[^#\s])", name)


def split_cells(texts: Sequence[str | None]) -> list[list[str]]:
    """Return the names in each cell. Lists of one length that repeat 0 or 1 have a place for each class."""
    cells = list(map(split_cell, texts))
    are_marks = (
        None not in (mark(name) for cell in cells for name in cell) and len({*map(len, filter(None, cells))}) == 1
    )
    if are_marks and any(len(set(cell)) < len(cell) for cell in cells):
        return [[str(index) for index, name in enumerate(cell) if mark(name)] for cell in cells]
    return cells


def class_columns(columns: Mapping[str, Sequence[str]], metadata: Collection[str]) -> dict[str, Sequence[str]]:
    """Return the columns that hold 0 and 1, perhaps with some other cells, unless the spec names them as metadata."""

    def holds_marks(cells: Sequence[str]) -> bool:
        given = [cell.lower() for cell in cells if cell and cell.lower() not in UNKNOWN]
        return bool(given) and sum(mark(cell) is not None for cell in given) >= MOSTLY * len(given)

    others = {*map(column_key, metadata), ROBOFLOW_NO_CLASS}
    return {name: cells for name, cells in columns.items() if column_key(name) not in others and holds_marks(cells)}


def from_columns(columns: Mapping[str, Sequence[str]]) -> list[list[str] | None]:
    """Return each row's classes. Where other rows write out their zeros, an empty row has no label."""
    for name, cells in columns.items():
        if odd := [cell for cell in cells if mark(cell) is None]:
            raise DntestError(
                f"the column '{name}' holds 0 and 1 like a class, but also '{odd[0][:40]}'. Make each of its cells 0 "
                "or 1. If it is no class, list it under `data.metadata`."
            )
    rows = list(zip(*columns.values(), strict=True))
    has_zeros = any(cell and not mark(cell) for row in rows for cell in row)
    return [
        [name for name, cell in zip(columns, row, strict=True) if mark(cell)] if any(row) or not has_zeros else None
        for row in rows
    ]


def from_array(marks: Array) -> list[list[str]]:
    if marks.ndim != 2 or marks.dtype.kind not in "buif" or not np.isin(marks, (0, 1)).all():
        raise DntestError(f"multi-label arrays are (n, classes) of 0 and 1, but this is {marks.dtype} {marks.shape}.")
    return [[str(index) for index in np.flatnonzero(row)] for row in marks]
