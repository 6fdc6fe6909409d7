"""Labels that people gave to cases, by the cases' content: a filled-in sheet, and the lasting file of them all."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.data.labels import find_class, whole_number
from dntest.data.sheets import Sheet, read_sheet
from dntest.errors import DntestError, listing, suggest

VERSION = 1
COLUMNS = ["case", "label", "pick", "version"]
PREFIX = "id-"
"""Without it, a spreadsheet would take an id such as 12e4 for a number."""
PICKS = ("ranked", "random")


class Given(NamedTuple):
    line: int
    label: float
    """A class's index, or a value."""
    pick: str
    """One of `PICKS`, or `other`."""


class LabelFile(NamedTuple):
    sheet: Sheet
    given: dict[str, Given]
    """By case. A row without a label gives none."""


def read_labels(path: Path, classes: Sequence[str] | None) -> LabelFile:
    """Names every faulty row at once."""
    sheet = read_sheet(path, ["case"], "Keep the header of the sheet that `dntest sheet` wrote.")
    sheet.require_version(VERSION)
    if sheet.column("label") is None:
        raise DntestError(f"{path} has no column called 'label'. Keep the header of the sheet.")
    given: dict[str, Given] = {}
    if faults := list(_parse(sheet, classes, given)):
        raise DntestError(listing(faults, most=50, separator="\n"))
    return LabelFile(sheet, given)


def _parse(sheet: Sheet, classes: Sequence[str] | None, given: dict[str, Given]) -> Iterator[str]:
    cases, texts, picks = (sheet.values(column) for column in COLUMNS[:3])
    labels = {text: _label(text, classes) for text in set(texts.values())}
    for line, text in texts.items():
        if not text:
            continue
        where, case, label = f"{sheet.path}:{line}", cases[line].lower().removeprefix(PREFIX), labels[text]
        if not re.fullmatch("[0-9a-f]{16}", case):
            yield f"{where}: '{cases[line]}' is no case's id. Restore it from the sheet."
        elif label is None and classes is None:
            yield f"{where}: a label is a number such as 0.25, but this is '{text}'."
        elif label is None:
            yield f"{where}: the model has no class called '{text}'. {suggest(text, classes or [])} Or leave it empty."
        elif case in given and given[case].label != label:
            yield f"{where}: '{text}' conflicts with '{texts[given[case].line]}' on line {given[case].line}. Keep one."
        else:
            given.setdefault(case, Given(line, label, picks[line].lower() if picks[line].lower() in PICKS else "other"))


def _label(text: str, classes: Sequence[str] | None) -> float | None:
    """A class goes by its name alone: 3 in a sheet is more likely a slip than the fourth class."""
    if classes is None:
        value = pd.to_numeric(text, errors="coerce")
        return float(value) if np.isfinite(value) else None
    number = whole_number(text)
    found = (find_class(name, classes) for name in (text, text if number is None else str(number)))
    return next((index for index in found if index is not None), None)
