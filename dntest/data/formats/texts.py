"""Texts and their labels, from a CSV or from JSON Lines."""

from dataclasses import replace
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList
from dntest.data.formats.manifest import JSON_SUFFIXES, listed_labels, read_manifest, rows_of_split
from dntest.data.texts import normalize_text

TEXT_COLUMNS = ("text", "sentence", "review", "content", "document")
MAX_CHARACTERS = 100_000


def list_texts(
    path: Path,
    inputs: str | None,
    labels: str | None,
    is_table: bool,
    needs_labels: bool = True,
    split: str | None = None,
    role: str = "test",
) -> tuple[FileList, list[str]]:
    """Return each text's location (`file:line`) with its label, and the texts. `inputs` names their column."""
    columns = [inputs] if inputs else TEXT_COLUMNS
    if not (is_table or path.suffix.lower() in JSON_SUFFIXES):
        raise DntestError(
            f"{path}: texts come in a .csv, .tsv, .jsonl or .parquet file, with the columns 'text' and 'label'."
        )
    sheet, split = rows_of_split(read_manifest(path, columns, "Call it so, or name it under `inputs`."), split, role)
    texts = sheet.values(*columns)
    if long := [line for line, text in texts.items() if len(text) > MAX_CHARACTERS]:
        raise DntestError(f"{path}:{long[0]}: the text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    locations = [f"{path.as_posix()}:{line}" for line in texts]
    found = listed_labels(sheet, locations, columns, labels, needs_labels)
    return replace(found, split=split), [normalize_text(text) for text in texts.values()]
