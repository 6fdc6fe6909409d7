"""Texts and their labels, from a CSV or from JSON Lines."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dntest.core.errors import DntestError, suggest
from dntest.data.formats.csv_io import CsvTable
from dntest.data.formats.image_folder import FileList
from dntest.data.formats.manifest import JSON_SUFFIXES, listed_labels, read_manifest, rows_of_split
from dntest.data.texts import PAIR, normalize_text

PAIR_COLUMNS = {
    "text": "text_pair",
    "sentence1": "sentence2",
    "premise": "hypothesis",
    "question1": "question2",
    "text1": "text2",
    "text_a": "text_b",
    "sentence_a": "sentence_b",
    "question": "sentence",
}
"""The usual column of a pair's second text, by that of its first."""
SINGLE_COLUMNS = ("text", "sentence", "review", "content", "document")
TEXT_COLUMNS = (*SINGLE_COLUMNS, *(first for first in PAIR_COLUMNS if first not in ("text", "question")))
"""The columns that show a table to hold texts."""
MAX_CHARACTERS = 100_000


def list_texts(
    path: Path,
    inputs: str | None,
    labels: str | None,
    is_table: bool,
    needs_labels: bool = True,
    split: str | None = None,
    role: str = "test",
    table: CsvTable | None = None,
) -> tuple[FileList, list[str]]:
    """Return each text's location (`file:line`) with its label, and the texts. `inputs` names their columns."""
    stated = inputs.split(PAIR) if inputs else []
    if not (is_table or table or path.suffix.lower() in JSON_SUFFIXES):
        raise DntestError(
            f"{path}: texts come in a .csv, .tsv, .jsonl or .parquet file, with the columns 'text' and 'label'."
        )
    sheet = read_manifest(table or path, stated or TEXT_COLUMNS, "Call it so, or name it under `inputs`.")
    sheet, split = rows_of_split(sheet, split, role)
    first, *second = columns = stated or _text_columns(sheet)
    if sheet.rows and (missing := [name for name in columns if sheet.column(name) is None]):
        raise DntestError(f"{path} has no column '{missing[0]}'. {suggest(missing[0], sheet.header)}")
    texts = _joined_texts(sheet, columns)
    if long := [line for line, text in texts.items() if len(text) > MAX_CHARACTERS]:
        raise DntestError(f"{path}:{long[0]}: the text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    locations = [f"{path.as_posix()}:{line}" for line in texts]
    header = ["" if index == sheet.column(*second) else name for index, name in enumerate(sheet.header)]
    found = listed_labels(replace(sheet, header=header), locations, [first], labels, needs_labels)
    return replace(found, split=split), list(texts.values())


def _joined_texts(sheet: CsvTable, columns: Sequence[str]) -> dict[int, str]:
    """Return the text or the pair on each line. A pair that lacks one of its texts counts as an empty text."""
    texts = {}
    for line, *cells in zip(sheet.rows, *(sheet.values(name).values() for name in columns), strict=True):
        if any(PAIR in f"{cell} " for cell in cells):
            raise DntestError(f"{sheet.path}:{line}: dntest keeps the character U+241F for pairs of texts. Remove it.")
        texts[line] = PAIR.join(map(normalize_text, cells)) if all(cells) else ""
    return texts


def _text_columns(sheet: CsvTable) -> list[str]:
    """Return the column of the texts, or the two of a pair. Raise if another column may hold a second text."""
    present = [name for name in (*SINGLE_COLUMNS, *PAIR_COLUMNS) if sheet.column(name) is not None]
    seconds = [name for name in PAIR_COLUMNS.values() if any(sheet.values(name).values())]
    single = next((name for name in TEXT_COLUMNS if name in present), TEXT_COLUMNS[0])
    for first, second in PAIR_COLUMNS.items():
        if first in present and second in seconds and single in (first, second):
            return [first, second]
    if others := [name for name in seconds if name not in SINGLE_COLUMNS]:
        raise DntestError(
            f"{sheet.path}: the column '{others[0]}' may hold the second text of a pair. Say what the model takes, "
            f"as in `inputs: [{single}, {others[0]}]` or `inputs: {single}`."
        )
    return [single]
