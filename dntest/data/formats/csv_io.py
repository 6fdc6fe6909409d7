"""Reading and editing CSV files, with tolerance for what people and spreadsheets do to them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dntest.core.errors import DntestError, require_memory
from dntest.core.files import write_text

SEPARATORS = ",;\t|"
MAX_CELL = 10_000_000
"""Maximum length of a cell, in characters."""
MAX_COLUMNS = 25_000
MAX_CELLS = 200_000_000
FORMULA = r"'*(?![+-]?\d[\d.]*(e[+-]?\d+)?$)[=+\-@]"
"""Matches the start of a cell that a spreadsheet would run as a formula. A leading apostrophe escapes it."""


@dataclass(frozen=True)
class CsvTable:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    """The rows by line number, each padded to the width of the header."""
    separator: str = ","
    spans: dict[int, range] = field(default_factory=dict)
    """The indexes of the lines that the header and each row take up. A quoted cell can hold line breaks."""

    def column(self, *names: str) -> int | None:
        """Return the index of the first of these columns that exists, ignoring case, separators and a plural s."""
        for wanted in names:
            found = [index for index, name in enumerate(self.header) if column_key(name) == column_key(wanted)]
            if len(found) > 1:
                raise DntestError(f"{self.path}: {len(found)} columns are called '{wanted}'. Rename all but one.")
            if found:
                return found[0]
        return None

    def values(self, *names: str) -> dict[int, str]:
        """Return a column's cells by line number. If there is no such column, all are empty."""
        index = self.column(*names)
        return {line: "" if index is None else row[index] for line, row in self.rows.items()}

    def require_version(self, known: int) -> None:
        if any(version.isdecimal() and int(version) > known for version in self.values("version").values()):
            raise DntestError(f"{self.path} is in a format newer than this dntest. Upgrade dntest.")


def require_table_size(path: Path, rows: int, columns: int) -> None:
    """Refuse a table before it is built. In JSON, a few bytes can add a column to every row."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        limits = f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        raise DntestError(f"{path} has {rows:,} rows of {columns:,} columns, and the limits are {limits}.")


def read_text(path: Path) -> str:
    require_memory(path.stat().st_size, f"the contents of {path}", "Split the file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        hint = "; in a spreadsheet, as 'CSV UTF-8'" if path.suffix.lower() in (".csv", ".tsv", ".txt") else ""
        raise DntestError(f"{path} is not UTF-8 text. Save it as UTF-8{hint}.") from None


def first_bytes(path: Path, count: int = 2**17) -> bytes:
    """Return the start of a file, by which its format is guessed, or nothing if it is no file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(count)


def read_headerless_rows(path: Path, known_columns: Sequence[str]) -> dict[int, list[str]]:
    """Return a TSV's rows by line number, or none if it does not start with cells, or has a known column's name."""
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    lines, known = io.StringIO(read_text(path)).readlines(), set(map(column_key, known_columns))
    top = [_cells(path, line, "\t") for line in lines[:100] if line.strip()]
    if not top or len(top[0]) < 2 or any(known.intersection(map(column_key, cells)) for cells in top):
        return {}
    return {span.stop: cells for span, cells in _table_records(path, lines, "\t")}


def read_csv(path: Path, known_columns: Sequence[str], remedy: str) -> CsvTable:
    """Read a CSV whose header is the first row with a known column. `remedy` ends the error if there is none."""
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    known = {column_key(name) for name in known_columns}
    lines = io.StringIO(read_text(path)).readlines()
    headers = [
        (start, separator, sum(map(bool, cells)))
        for start, line in enumerate(lines[:100])
        for separator in SEPARATORS
        if known.intersection(map(column_key, cells := _cells(path, line, separator)))
    ]
    if not headers:
        raise DntestError(f"{path}: found no header row with a column called '{known_columns[0]}'. {remedy}")
    start, separator, width = headers[0]
    if width == 1:  # A title such as 'Reviews' is a column's name too, and then the header is the next row.
        after = next((index for index in range(start + 1, len(lines)) if lines[index].strip(SEPARATORS + " \n")), None)
        start, separator, _ = next((one for one in headers if one[0] == after and one[2] > 1), headers[0])
    spans, below = {}, {}
    for span, cells in _table_records(path, ["\n"] * start + lines[start:], separator):
        spans[span.stop], below[span.stop] = span, cells
    header = below.pop(next(iter(below)))
    require_table_size(path, len(below), len(header))
    return CsvTable(path, header, _fit_to_header(path, header, below), separator, spans)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, "".join(f"{_line(map(_escape_formula, row), ',')}\n" for row in [header, *rows]))


def update_csv(
    sheet: CsvTable,
    changed: Mapping[int, Mapping[str, object]],
    added: Sequence[Mapping[str, object]],
    columns: Sequence[str] = (),
) -> None:
    """Set cells of the rows with these line numbers, and append rows. Every other line of the file stays as it is.

    `columns` are added where the file lacks them. Call this under the lock that was held to read the sheet.
    """
    path, separator = sheet.path, sheet.separator
    new_columns = [name for name in columns if sheet.column(name) is None]
    wide = CsvTable(path, sheet.header + new_columns, {})
    text = path.read_bytes().decode() if sheet.spans else _line(wide.header, separator) + "\n"
    lines = io.StringIO(text, newline="").readlines()
    newline = next(iter(re.findall(r"\r\n|\r|\n", text)), "\n")

    def filled(cells: Mapping[str, object], stored: Sequence[str] = ()) -> str:
        """Return a row's text with these cells set. Its other cells come from `stored`, its lines in the file."""
        row = next(csv.reader(stored, delimiter=separator, skipinitialspace=True), [])
        given = dict(enumerate(row)) | {wide.column(name): _escape_formula(cell) for name, cell in cells.items()}
        return _line([given.get(index, "") for index in range(len(wide.header))], separator)

    for number, span in sheet.spans.items():
        if number in changed:
            edited = filled(changed[number], lines[span.start : span.stop]) + newline
            lines[span.start : span.stop] = [edited, *[""] * (len(span) - 1)]
        elif new_columns and not lines[span.start].startswith("#"):
            cells = [""] * len(new_columns) if number in sheet.rows else new_columns
            lines[span[-1]] = lines[span[-1]].rstrip("\r\n") + separator + separator.join(cells) + newline
    kept = "".join(lines)
    kept += "" if kept.endswith(("\n", "\r")) else newline
    write_text(path, kept + "".join(filled(cells) + newline for cells in added))


def _escape_formula(cell: object) -> str:
    return re.sub(f"^(?={FORMULA})", "'", "" if cell is None else str(cell))


def _line(cells: Iterable[str], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _table_records(path: Path, lines: list[str], separator: str) -> Iterable[tuple[range, list[str]]]:
    """Return a table's rows. Plain TSV quotes nothing, so there a quotation mark can be part of a text.

    A file is plain TSV if its header has no quotes, its lines have as many tabs as the header, and reading quotes would
    fail or join such lines.
    """
    quoted, header = _records(path, lines, separator, strict=True), next(line for line in lines if line.strip())
    tabs = [line.count("\t") for line in lines]
    if separator != "\t" or '"' in header or set(tabs) - {0} != {header.count("\t")}:
        return quoted
    with suppress(DntestError):
        records = list(quoted)
        if not any(len(span) > 1 and tabs[span[0]] and tabs[span[-1]] for span, _ in records):
            return records
    return _records(path, lines, separator, strict=True, quotes=False)


def _records(
    path: Path, lines: list[str], separator: str, strict: bool, quotes: bool = True
) -> Iterator[tuple[range, list[str]]]:
    """Yield the rows that are not empty, each with the indexes of its lines."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting)
    guard, start = re.compile(f"^'(?={FORMULA})"), 0
    try:
        for row in reader:
            if any(cells := [guard.sub("", cell.strip()) for cell in row]):
                yield range(start, reader.line_num), cells
            start = reader.line_num
    except csv.Error as error:
        raise DntestError(f"{path}:{start + 1}: {error}. Check the quotation marks.") from None


def _cells(path: Path, line: str, separator: str) -> list[str]:
    return next((cells for _, cells in _records(path, [line], separator, strict=False)), [])


def _fit_to_header(path: Path, header: list[str], rows: dict[int, list[str]]) -> dict[int, list[str]]:
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, row in rows.items():
        if any(row[width:]):
            raise DntestError(
                f"{path}:{line}: the row has more cells than the header. "
                "Put quotation marks around a value that holds the separator."
            )
    return {line: (row + [""] * len(header))[: len(header)] for line, row in rows.items() if row != header}


def column_key(name: str) -> str:
    """Return a key that is equal for column names which differ in letter case, separators or a plural s."""
    return re.sub(r"[\s_-]", "", name).lower().removesuffix("s")
