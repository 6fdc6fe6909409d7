"""doccano's exports of text classification, as JSON Lines, JSON or CSV."""

import re
from dataclasses import replace

from dntest.data.formats.csv_io import CsvTable, first_bytes
from dntest.data.formats.image_folder import Location
from dntest.data.formats.manifest import JSON_SUFFIXES, as_cell, read_manifest

JSON_KEYS = (rb'"id"\s*:', rb'"(text|data)"\s*:\s*"', rb'"label"\s*:\s*\[')
HEADERS = ({b"id", b"data", b"label"}, {b"id", b"text", b"label", b"comments"})


def recognises(location: Location) -> bool:
    if (suffix := location.path.suffix.lower()) in JSON_SUFFIXES:
        return all(re.search(key, first_bytes(location.path)) for key in JSON_KEYS)
    lines = first_bytes(location.path, 2000).lower().splitlines() if suffix in (".csv", ".tsv") else ()
    rows = ({cell.strip(b'\xef\xbb\xbf" ') for cell in re.split(rb"[,;\t|]", line)} for line in lines)
    return any(header <= row for row in rows for header in HEADERS)


def table(location: Location) -> CsvTable:
    """Return the table. Older versions call the text `data`."""
    names = [location.inputs] if location.inputs else ["text", "data"]
    sheet = read_manifest(location.path, [*names, "label"], "Export it again.")
    if not location.inputs and (text := sheet.column(*names)) is not None:
        sheet = replace(sheet, header=[*sheet.header[:text], "text", *sheet.header[text + 1 :]])
    label, cells = sheet.column("label"), sheet.values("label")
    if label is None or location.path.suffix.lower() in JSON_SUFFIXES or not any("#" in one for one in cells.values()):
        return sheet
    # Only `#` joins classes, so a comma is part of a name. The model's classes tell whether `#` is too.
    listed = {line: cell and as_cell([cell]) for line, cell in cells.items()}
    return replace(
        sheet, rows={line: [*row[:label], listed[line], *row[label + 1 :]] for line, row in sheet.rows.items()}
    )
