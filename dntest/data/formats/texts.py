"""Texts and their labels, from a CSV or from JSON Lines."""

import json
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.data.formats.csv import CsvTable, read_text
from dntest.data.formats.image_folder import FileList, listed_labels, read_manifest
from dntest.data.texts import normalize_text

TEXT_COLUMNS = ("text", "sentence", "review", "content", "document")
MAX_CHARACTERS = 100_000


def list_texts(path: Path, inputs: str | None, labels: str | None, is_table: bool) -> tuple[FileList, list[str]]:
    """Return each text's location (`file:line`) with its label, and the texts. `inputs` names their column."""
    columns = [inputs] if inputs else TEXT_COLUMNS
    remedy = "Call it so, or name it under `inputs`."
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        sheet = _read_lines(path)
        if sheet.rows and sheet.column(*columns) is None:
            raise DntestError(f"{path}: no line has a key called '{columns[0]}'. {remedy}")
    elif is_table:
        sheet = read_manifest(path, columns, remedy)
    else:
        raise DntestError(f"{path}: texts come in a .csv, .tsv or .jsonl file, with the columns 'text' and 'label'.")
    texts = sheet.values(*columns)
    if long := [line for line, text in texts.items() if len(text) > MAX_CHARACTERS]:
        raise DntestError(f"{path}:{long[0]}: the text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    locations = [f"{path.as_posix()}:{line}" for line in texts]
    return listed_labels(sheet, locations, columns, labels), [normalize_text(text) for text in texts.values()]


def _read_lines(path: Path) -> CsvTable:
    """Read a JSON Lines file as a table, with a row for each object."""
    objects: dict[int, dict[str, str]] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                objects[number] = {key: _cell(value) for key, value in json.loads(line).items()}
            except (ValueError, AttributeError, RecursionError):
                example = '{"text": "...", "label": "..."}'
                raise DntestError(f"{path}:{number}: each line must be one JSON object, such as {example}.") from None
    header = list(dict.fromkeys(key for found in objects.values() for key in found))
    return CsvTable(path, header, {line: [found.get(key, "") for key in header] for line, found in objects.items()})


def _cell(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="replace").decode().strip()  # A lone surrogate cannot be stored as UTF-8.
