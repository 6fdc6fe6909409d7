"""What a manifest says of each input besides its label, and the groups of inputs that are not independent."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex

from dntest.core.arrays import Array, Mask
from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.config import Bounds, Where
from dntest.data.formats.csv_io import column_key
from dntest.data.labels import folded, number, whole_number

PREFIX = "meta."
GROUP = "group_id"
"""The column that names each case's group, by the lowest id among the group's inputs."""
GROUP_VALUE = "group_value"
"""The column of a scan that holds the cells of `data.group_by`. It is never stored, since they may be private."""
MISSING = ("", "na", "n/a", "nan", "null")
"""How tools write a missing number."""
MAX_COLUMNS = 200
PATTERN_SECONDS = 1
"""How long `data.file_pattern` may take on one name."""


def metadata_table(columns: Mapping[str, Sequence[str]], chosen: Sequence[str] | None) -> pd.DataFrame:
    """Return the chosen columns, by default all, as `meta.<name>`. A column is numeric if all its cells are numbers."""
    keys = set(map(column_key, columns if chosen is None else chosen))
    if len(kept := [name for name in columns if column_key(name) in keys]) > MAX_COLUMNS:
        remedy = "List those that you need under `data.metadata`."
        raise DntestError(f"it has {len(kept):,} columns of metadata, and the limit is {MAX_COLUMNS}. {remedy}")
    return pd.DataFrame({PREFIX + name: _typed(columns[name]) for name in kept})


def _typed(cells: Sequence[str]) -> pd.Series:
    column = pd.Series([cell or None for cell in cells], dtype="string")
    texts = [text for text in column.dropna().unique() if text.lower() not in MISSING]
    # 007 and a serial number of twenty digits are names, and so are the versions 1.1 and 1.10.
    if texts and not any(text.isdecimal() and whole_number(text) is None for text in texts):
        for parse, dtype in ((whole_number, "Int64"), (number, "Float64")):
            values = {text: parse(text) for text in texts}
            if None not in values.values() and (parse is whole_number or len(set(values.values())) == len(values)):
                return column.map(values).astype(dtype)
    return column


def from_file_names(files: Sequence[str], pattern: str, must_match: bool) -> dict[str, list[str]]:
    """Return a column for each named group of `data.file_pattern`. It is empty for a file that does not match."""
    compiled, names = regex.compile(pattern), (file if "/" in pattern else file.rpartition("/")[2] for file in files)
    try:
        found = [compiled.search(name, timeout=PATTERN_SECONDS) for name in names]
    except TimeoutError:
        remedy = "Remove a repetition that lies inside another, as in (a+)+."
        raise DntestError(f"`data.file_pattern` takes over {PATTERN_SECONDS} s on one name. {remedy}") from None
    if must_match and files and not any(found):
        raise DntestError(f"`data.file_pattern` matches no file's name, such as {files[0]}.")
    return {name: [(match and match[name]) or "" for match in found] for name in compiled.groupindex}


def metadata_of(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table's columns of metadata, and that of its groups."""
    return table[[column for column in table if column.startswith(PREFIX) or column == GROUP]]


def metadata_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table's columns of metadata, under the names that the user gave them."""
    columns = [column for column in table if column.startswith(PREFIX)]
    return table[columns].rename(columns=lambda column: column.removeprefix(PREFIX))


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the column of this name, ignoring letter case and separators. Raise if there is none."""
    found = [one for one in columns if one == name] or [one for one in columns if column_key(one) == column_key(name)]
    if len(found) > 1:
        raise DntestError(f"'{name}' could be any of the columns {format_list(found)}. Write it as the file does.")
    if not found:
        hint = "A CSV's columns besides the input and the label are its metadata, unless `data.metadata` omits them."
        raise DntestError(f"the data has no column '{name}'. {suggest(name, columns) if columns else hint}")
    return found[0]


def group_values(cells: Sequence[str]) -> pd.Series:
    """Return a key for each cell of `data.group_by`, which is equal for P1 and p1, and for 7, 007 and 7.0."""
    keys = (None if cell.lower() in MISSING else re.sub(r"^0*(\d+)(\.0)?$", r"\1", folded(cell)) for cell in cells)
    return pd.Series(keys, dtype="string")


def group_ids(ids: pd.Series, values: pd.Series | None) -> Array:
    """Return each input's group, as the least id in it. Inputs are in one group if they are identical or share a value.

    An input that occurs under several values counts under the first in sorted order. It does not join their groups,
    or one blank image for each patient would make them all one.
    """
    if values is None or ids.empty:
        return np.asarray(ids)
    inputs, names = pd.factorize(ids, sort=True)
    shared, distinct = pd.factorize(values, sort=True)
    keys = pd.Series(np.where(shared < 0, len(distinct) + inputs, shared)).groupby(inputs).transform("min")
    return np.asarray(names[pd.Series(inputs).groupby(keys).transform("min")])


def matches(table: pd.DataFrame, where: Where) -> Mask:
    """Return the rows that meet every condition of a gate's `where`. Raise if the table lacks a column."""
    selected = np.ones(len(table), dtype=bool)
    for name, wanted in where.items():
        column = _column(table, name)
        selected &= np.any([_meets(column, one) for one in (wanted if isinstance(wanted, list) else [wanted])], axis=0)
    return selected


def require_matches(table: pd.DataFrame, where: Where, shows: Callable[[str, Any], bool]) -> Mask:
    """Return `matches`, but raise if any value matches no row, so that a typo cannot narrow a gate unseen.

    `shows` says whether the message may suggest a value of a column.
    """
    for name, wanted in where.items():
        column = _column(table, name)
        for one in wanted if isinstance(wanted, list) else [wanted]:
            if not _meets(column, one).any():
                values = column.dropna().drop_duplicates().sort_values()
                values = values[[shows(column.name.removeprefix(PREFIX), value) for value in values]]
                hint = _nearest(values, one) if len(values) else "Its values are private: see `data.show`."
                raise DntestError(f"no case has {describe({name: one})}. {hint}")
    if not (selected := matches(table, where)).any():
        raise DntestError(f"no case has both {describe(where)}. Remove a condition.")
    return selected


def lacks_values(table: pd.DataFrame, where: Where) -> Mask:
    """Return the rows that are empty in a column which `where` reads."""
    return np.asarray(np.any([_column(table, name).isna() for name in where], axis=0))


def describe(where: Where) -> str:
    def text(wanted: object) -> str:
        if isinstance(wanted, Bounds):
            ends = (("from", wanted.min), ("up to", wanted.max))
            return " ".join(f"{word} {end:g}" for word, end in ends if end is not None)
        return "= " + " or ".join(map(_as_text, wanted if isinstance(wanted, list) else [wanted]))

    return " and ".join(f"{name} {text(wanted)}" for name, wanted in where.items())


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    names = [column.removeprefix(PREFIX) for column in table if column.startswith(PREFIX)]
    return table[PREFIX + find_column(name if name in names else name.removeprefix(PREFIX), names)]


def _meets(column: pd.Series, wanted: object) -> Mask:
    is_numeric = pd.api.types.is_numeric_dtype(column)
    if isinstance(wanted, Bounds):
        if not is_numeric:
            words = (text for text in column.dropna().unique() if text.lower() not in MISSING and number(text) is None)
            if any(words):
                name = column.name.removeprefix(PREFIX)
                raise DntestError(f"'{name}' holds text that is no number, so it takes no `min` or `max`.")
            column = column.map(number, na_action="ignore").astype("Float64")
        low, high = (-np.inf if wanted.min is None else wanted.min), (np.inf if wanted.max is None else wanted.max)
        found = column.between(low, high)
    elif is_numeric:
        found = column == (wanted if isinstance(wanted, bool) else number(str(wanted)))
    else:
        found = column.isin([one for one in column.dropna().unique() if folded(one) == folded(str(wanted).strip())])
    return np.asarray(found.fillna(False), dtype=bool)


def _nearest(values: pd.Series, wanted: object) -> str:
    if not pd.api.types.is_numeric_dtype(values):
        return suggest(_as_text(wanted), values)
    if (target := number(str(wanted))) is None:
        return f"Its values run from {values.iloc[0]:g} to {values.iloc[-1]:g}."
    return f"The nearest values are {format_list(values[(values - target).abs().nsmallest(3).index].tolist())}."
