"""CSV files that pass through people's hands and spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dntest.errors import DntestError
from dntest.records import write_text

SEPARATORS = ",;\t|"
FORMULA = r"'*(?![+-]?\d[\d.]*(e[+-]?\d+)?$)[=+\-@]"
"""How a cell starts that a spreadsheet would run. One more apostrophe in front keeps it text."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    """By line number, each as wide as the header."""
    title: str = ""
    """The lines above the header."""

    def column(self, *names: str) -> int | None:
        """The place of the first of these that the header has, however it is spelt."""
        for wanted in names:
            found = [at for at, name in enumerate(self.header) if _plain(name) == _plain(wanted)]
            if len(found) > 1:
                raise DntestError(f"{self.path}: {len(found)} columns are called '{wanted}'. Rename all but one.")
            if found:
                return found[0]
        return None

    def values(self, *names: str) -> dict[int, str]:
        """By line number. All are empty where there is no such column."""
        at = self.column(*names)
        return {line: "" if at is None else row[at] for line, row in self.rows.items()}

    def row(self, cells: Mapping[str, object], others: Sequence[str] = ()) -> list[str]:
        """These cells under their columns, where the sheet has them, and `others` or nothing under the rest."""
        places = {self.column(name): str(cell) for name, cell in cells.items()}
        return [places.get(at, others[at] if others else "") for at in range(len(self.header))]

    def widened(self, columns: Sequence[str]) -> "Sheet":
        """With an empty column for each of these that it lacks."""
        more = [name for name in columns if self.column(name) is None]
        rows = {line: row + [""] * len(more) for line, row in self.rows.items()}
        return Sheet(self.path, self.header + more, rows, self.title)

    def require_version(self, known: int) -> None:
        if any(version.isdecimal() and int(version) > known for version in self.values("version").values()):
            raise DntestError(f"{self.path} is in a format newer than this dntest. Upgrade dntest.")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DntestError(f"{path} is not UTF-8 text. Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'.") from None


def read_sheet(path: Path, known_columns: Sequence[str], remedy: str) -> Sheet:
    """The header is the first row that has a known column. `remedy` is for a file without one."""
    known = {_plain(name) for name in known_columns}
    lines = io.StringIO(read_text(path)).readlines()
    headers = [
        (start, separator, sum(map(bool, cells)))
        for start, line in enumerate(lines[:100])
        for separator in SEPARATORS
        if known.intersection(map(_plain, cells := _rows(path, [line], separator, strict=False).get(1, [])))
    ]
    if not headers:
        raise DntestError(f"{path}: found no header row with a column called '{known_columns[0]}'. {remedy}")
    start, separator, width = headers[0]
    if width == 1:  # A title such as 'Reviews' is a column's name too, and then the header is the next row.
        after = next((at for at in range(start + 1, len(lines)) if lines[at].strip(SEPARATORS + " \n")), None)
        start, separator, _ = next((one for one in headers if one[0] == after and one[2] > 1), headers[0])
    below = _rows(path, ["\n"] * start + lines[start:], separator, strict=True)
    header = below.pop(start + 1)
    return Sheet(path, header, _fit_to_header(path, header, below), "".join(lines[:start]))


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    text = io.StringIO()
    cells = (["" if cell is None else str(cell) for cell in row] for row in [header, *rows])
    csv.writer(text, lineterminator="\n").writerows(
        [re.sub(f"^(?={FORMULA})", "'", one) for one in row] for row in cells
    )
    write_text(path, title + text.getvalue())


def _rows(path: Path, lines: list[str], separator: str, strict: bool) -> dict[int, list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    guard = re.compile(f"^'(?={FORMULA})")
    try:
        numbered = [(reader.line_num, [guard.sub("", cell.strip()) for cell in row]) for row in reader]
    except csv.Error as error:
        raise DntestError(f"{path}:{reader.line_num}: {error}. Check the quotation marks.") from None
    return {line: cells for line, cells in numbered if any(cells)}


def _fit_to_header(path: Path, header: list[str], rows: dict[int, list[str]]) -> dict[int, list[str]]:
    width = max(at for at, name in enumerate(header) if name) + 1
    for line, row in rows.items():
        if any(row[width:]):
            raise DntestError(
                f"{path}:{line}: the row has more cells than the header. "
                "Put quotation marks around a value that holds the separator."
            )
    return {line: (row + [""] * len(header))[: len(header)] for line, row in rows.items() if row != header}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower().removesuffix("s")
