"""Errors as files that the user owns: a lasting regression suite, or class folders."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dntest.data.image_files import encode
from dntest.data.sheets import Sheet, read_sheet, write_sheet
from dntest.errors import DntestError
from dntest.pipeline.stored import Fetched, Stored
from dntest.records import staged

INDEX = "cases.csv"
VERSION = 1
COLUMNS = ["file", "label", "suite", "source", "version"]
UNSAFE_IN_NAMES = r'(?i)[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]$|^_(?=_MACOSX$|_pycache__$)'


class Pinned(NamedTuple):
    added: int
    total: int


def pin(stored: Stored, errors: pd.DataFrame, folder: Path) -> Pinned:
    """Rows and columns that the user added to the index stay."""
    stored.require_users_folder(folder)
    index = folder / INDEX
    sheet = _read_index(index) if index.exists() else Sheet(index, COLUMNS, {})
    known = {Path(file).stem for file in sheet.values("file").values()}
    rows = list(sheet.rows.values())
    fetched = list(stored.fetch(errors[~errors["case"].isin(known)]))
    rows += [sheet.row(_write(one, folder, "inputs")) for one in fetched]
    if added := len(rows) - len(sheet.rows):
        write_sheet(index, sheet.header, rows, sheet.title)
    return Pinned(added, len(rows))


def export(stored: Stored, errors: pd.DataFrame, folder: Path) -> None:
    """A folder for each true class, and an index that also says what the model predicted."""
    stored.require_new_folder(folder)
    rows = []
    with staged(folder) as draft:
        for fetched in stored.fetch(errors):
            home = _folder_name(fetched.case["label_name"]) if "label_name" in errors else "inputs"
            rows.append(_write(fetched, draft, home) | {"prediction": _named(fetched.case, "prediction")})
        header = [*COLUMNS[:2], "prediction", *COLUMNS[2:]]
        write_sheet(draft / INDEX, header, ([row[column] for column in header] for row in rows))


def _read_index(index: Path) -> Sheet:
    sheet = read_sheet(index, ["file"], "Restore it from Git, or pin to another folder.")
    if sheet.column("label") is None:
        raise DntestError(f"{index} has no column called 'label'. Restore it from Git, or pin to another folder.")
    sheet.require_version(VERSION)
    return sheet


def _write(fetched: Fetched, folder: Path, home: str) -> dict[str, str]:
    """Returns the case's row of the index."""
    case = fetched.case
    content, suffix = encode(fetched.original)
    file = Path(home, case["case"] + suffix)
    with staged(folder / file) as draft:
        draft.write_bytes(content)
    values = (file.as_posix(), _named(case, "label"), case["suite"], case["source"], str(VERSION))
    return dict(zip(COLUMNS, values, strict=True))


def _named(case: Any, column: str) -> str:
    return str(case.get(f"{column}_name", case[column]))


def _folder_name(label: str) -> str:
    return re.sub(UNSAFE_IN_NAMES, lambda found: f"%{ord(found[0]):02X}", label) or "%"
