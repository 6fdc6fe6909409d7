"""Reading human labels, keyed by case id, from a filled-in labelling sheet or from the permanent label file."""

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.formats.csv import CsvTable, read_csv
from dntest.data.labels import find_class, number, whole_number

VERSION = 1
COLUMNS = ["case", "label", "valid", "pick", "version"]
PREFIX = "id-"
"""Prefix of case ids in a sheet. Without it, a spreadsheet would read an id such as 12e4 as a number."""
DOUBTED = "doubted"
"""The pick of a test case whose label was offered for review. Only such a row can correct the data's label."""
PICKS = ("ranked", "random", DOUBTED)
VALIDITY_WORDS = dict.fromkeys(("yes", "y", "true", "1", "1.0", "valid"), True)
VALIDITY_WORDS |= dict.fromkeys(("no", "n", "false", "0", "0.0", "invalid"), False)
EMPTY_IN_R = "NA"


class HumanLabel(NamedTuple):
    line: int
    label: float | None
    """The class index or regression target, if given."""
    valid: bool | None
    """Whether the person judged the input a valid test of the model, if given."""
    pick: str
    """How the case was chosen for labelling: one of `PICKS`, or `other`."""


class LabelFile(NamedTuple):
    sheet: CsvTable
    given: dict[str, HumanLabel]
    """The labels by case id. Rows with neither `label` nor `valid` are left out."""


def read_labels(path: Path, classes: Sequence[str] | None) -> LabelFile:
    """Read a label file. If any rows are faulty, raise one error that lists them."""
    sheet = read_csv(path, ["case"], "Keep the header of the sheet that `dntest sheet` wrote.")
    sheet.require_version(VERSION)
    if sheet.column("label", "valid") is None:
        raise DntestError(f"{path} has no column called 'label'. Keep the header of the sheet.")
    given: dict[str, HumanLabel] = {}
    if faults := list(_parse(sheet, classes, given)):
        raise DntestError(format_list(faults, limit=50, separator="\n"))
    return LabelFile(sheet, given)


def case_lines(sheet: CsvTable, cases: Container[str]) -> dict[int, str]:
    """Return the case id by line number, for the lines about these cases. A merge can leave a case on several lines."""
    return {line: case for line, cell in sheet.values("case").items() if (case := _case_id(cell)) in cases}


def merge_labels(old: HumanLabel, new: HumanLabel) -> HumanLabel:
    """Return the old label, updated with whichever fields the new one gives."""
    label, valid = (old.label if new.label is None else new.label), (old.valid if new.valid is None else new.valid)
    return old._replace(label=label, valid=valid, pick=DOUBTED if new.pick == DOUBTED else old.pick)


def conflicts(old: HumanLabel, new: HumanLabel) -> bool:
    return any(None not in pair and pair[0] != pair[1] for pair in ((old.label, new.label), (old.valid, new.valid)))


def _parse(sheet: CsvTable, classes: Sequence[str] | None, given: dict[str, HumanLabel]) -> Iterator[str]:
    cases, texts, valid, picks = (sheet.values(column) for column in COLUMNS[:4])
    labels = {text: _parse_label(text, classes) for text in set(texts.values()) if text}
    valid = {line: "" if word == EMPTY_IN_R else word for line, word in valid.items()}
    for line, text in texts.items():
        if any(re.search(rf"\n.*{PREFIX}[0-9a-f]{{16}}", cell, re.IGNORECASE) for cell in sheet.rows[line]):
            yield f"{sheet.path}:{sheet.spans[line].start + 1}: a stray quotation mark swallows the rows below."
            continue
        text = "" if text == EMPTY_IN_R and labels[text] is None else text
        if not (text or valid[line]):
            continue
        where, case, pick = f"{sheet.path}:{line}", _case_id(cases[line]), picks[line].lower()
        row = HumanLabel(
            line, labels.get(text), VALIDITY_WORDS.get(valid[line].lower()), pick if pick in PICKS else "other"
        )
        if not re.fullmatch("[0-9a-f]{16}", case):
            yield f"{where}: '{cases[line]}' is no case's id. Restore it from the sheet."
        elif text and row.label is None and classes is None:
            yield f"{where}: a label is a number such as 0.25, with no thousands separator, but this is '{text}'."
        elif text and row.label is None:
            yield f"{where}: the model has no class called '{text}'. {suggest(text, classes or [])} Or leave it empty."
        elif valid[line] and row.valid is None:
            yield f"{where}: `valid` is yes, no or empty, but this is '{valid[line]}'."
        elif conflicts(earlier := given.get(case, row), row):
            yield f"{where}: this conflicts with the same case on line {earlier.line}. Keep one."
        else:
            given[case] = merge_labels(earlier, row)


def _case_id(cell: str) -> str:
    return cell.lower().removeprefix(PREFIX)


def _parse_label(text: str, classes: Sequence[str] | None) -> float | None:
    """Parse a label. Classes match only by name: 3 in a sheet is more likely a typo than the fourth class."""
    if classes is None:
        return number(text)
    whole = whole_number(text)
    found = (find_class(name, classes) for name in (text, text if whole is None else str(whole)))
    return next((index for index in found if index is not None), None)
