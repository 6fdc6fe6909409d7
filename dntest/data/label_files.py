"""Reading human labels, keyed by case id, from a filled-in labelling sheet or from the permanent label file."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.formats.csv_io import CsvTable, read_csv
from dntest.data.labels import find_class, number, whole_number

VERSION = 1
COLUMNS = ["case", "label", "valid", "pick", "version"]
PREFIX = "id-"
"""Prefix of case ids in a sheet. Without it, a spreadsheet would read an id such as 12e4 as a number."""
DOUBTED = "doubted"
"""The pick of a test case whose label was offered for review. Only such a row can correct the data's label."""
TRAINING = "training"
"""The pick of a training row. Its answer goes into a list of corrections, and never into the labels file."""
DECIDING = "deciding"
"""The pick of a case on which the two models may differ, to decide a gate."""
PICKS = ("ranked", "random", DECIDING, DOUBTED, TRAINING)
UNSURE = "unsure"
"""What stands under `valid` if a person could not tell the label."""
CLEARED = "cleared"
"""What stands under `valid` to take an imported answer back. An empty row never does."""
VALIDITY_WORDS = dict.fromkeys(("yes", "y", "true", "1", "1.0", "valid"), True)
VALIDITY_WORDS |= dict.fromkeys(("no", "n", "false", "0", "0.0", "invalid"), False)
EMPTY_IN_R = "NA"


class HumanLabel(NamedTuple):
    line: int
    label: float | str | None
    """The class index, the regression target, or the JSON of a structure such as boxes, if given."""
    valid: bool | None
    """Whether the person judged the input a valid test of the model, if given."""
    pick: str
    """How the case was chosen for labelling: one of `PICKS`, or `other`."""
    is_unsure: bool = False
    """Whether the person could not tell the label."""


class LabelFile(NamedTuple):
    sheet: CsvTable
    given: dict[str, HumanLabel]
    """The labels by case id. Rows with neither `label` nor `valid` are left out."""
    cleared: dict[str, HumanLabel]
    """The rows that take an answer back, by case id."""


ReadStructure = Callable[[str], str]


def read_labels(path: Path, classes: Sequence[str] | None, read_structure: ReadStructure | None = None) -> LabelFile:
    sheet = read_csv(path, ["case"], "Keep the header of the sheet that `dntest sheet` wrote.")
    sheet.require_version(VERSION)
    if sheet.column("label", "valid") is None:
        raise DntestError(f"{path} has no column called 'label'. Keep the header of the sheet.")
    return parse_labels(sheet, classes, read_structure)


def parse_labels(sheet: CsvTable, classes: Sequence[str] | None, read_structure: ReadStructure | None) -> LabelFile:
    """Return a table's labels. If any rows are faulty, raise one error that lists them."""
    found = LabelFile(sheet, {}, {})
    # Only a class or a number can correct the data's own label.
    picks = PICKS[:3] if read_structure else PICKS
    if faults := list(_parse(found, read_structure or partial(_parse_label, classes=classes), picks)):
        raise DntestError(format_list(faults, limit=50, separator="\n"))
    return found._replace(cleared={case: row for case, row in found.cleared.items() if case not in found.given})


def case_lines(sheet: CsvTable, cases: Container[str]) -> dict[int, str]:
    """Return the case id by line number, for the lines about these cases. A merge can leave a case on several lines."""
    return {line: case for line, cell in sheet.values("case").items() if (case := _case_id(cell)) in cases}


def merge_labels(old: HumanLabel, new: HumanLabel) -> HumanLabel:
    """Return the old label, updated with whichever fields the new one gives."""
    label, valid = (old.label if new.label is None else new.label), (old.valid if new.valid is None else new.valid)
    is_unsure = (old.is_unsure or new.is_unsure) and label is None and valid is None
    return old._replace(
        label=label, valid=valid, is_unsure=is_unsure, pick=DOUBTED if new.pick == DOUBTED else old.pick
    )


def conflicts(old: HumanLabel, new: HumanLabel) -> bool:
    return any(None not in pair and pair[0] != pair[1] for pair in ((old.label, new.label), (old.valid, new.valid)))


def _parse(found: LabelFile, parse: Callable[[str], float | str], known_picks: Container[str]) -> Iterator[str]:
    sheet, given, labels, faults = found.sheet, found.given, dict[str, float | str](), {}
    cases, texts, valid, picks = (sheet.values(column) for column in COLUMNS[:4])
    for text in set(texts.values()) - {""}:
        try:
            labels[text] = parse(text)
        except DntestError as error:
            faults[text] = error
    for line, text in texts.items():
        if any(re.search(rf"\n.*{PREFIX}[0-9a-f]{{16}}", cell, re.IGNORECASE) for cell in sheet.rows[line]):
            yield f"{sheet.path}:{sheet.spans[line].start + 1}: a stray quotation mark swallows the rows below."
            continue
        text = "" if text == EMPTY_IN_R and text in faults else text
        word = "" if valid[line] == EMPTY_IN_R else valid[line].lower()
        if not (text or word):
            continue
        where, case, pick = f"{sheet.path}:{line}", _case_id(cases[line]), picks[line].lower()
        pick = pick if pick in known_picks else "other"
        row = HumanLabel(line, labels.get(text), VALIDITY_WORDS.get(word), pick, word == UNSURE and not text)
        if not re.fullmatch("[0-9a-f]{16}", case):
            yield f"{where}: '{cases[line]}' is no case's id. Restore it from the sheet."
        elif text in faults:
            yield f"{where}: {faults[text]}"
        elif word not in ("", UNSURE, CLEARED, *VALIDITY_WORDS):
            yield f"{where}: `valid` is yes, no, {UNSURE}, {CLEARED} or empty, but this is '{valid[line]}'."
        elif word == CLEARED and text:
            yield f"{where}: this has a label, and is {CLEARED} too. Keep one of the two."
        elif word == CLEARED:
            found.cleared[case] = row
        elif conflicts(earlier := given.get(case, row), row):
            yield f"{where}: this conflicts with the same case on line {earlier.line}. Keep one."
        else:
            given[case] = merge_labels(earlier, row)


def _case_id(cell: str) -> str:
    return cell.lower().removeprefix(PREFIX)


def _parse_label(text: str, classes: Sequence[str] | None) -> float:
    """Parse a label. Classes match only by name: 3 in a sheet is more likely a typo than the fourth class."""
    if classes is None:
        if (value := number(text)) is None:
            raise DntestError(f"a label is a number such as 0.25, with no thousands separator, but this is '{text}'.")
        return value
    whole = whole_number(text)
    for name in (text, text if whole is None else str(whole)):
        if (index := find_class(name, classes)) is not None:
            return index
    raise DntestError(f"the model has no class called '{text}'. {suggest(text, classes)} Or leave it empty.")
