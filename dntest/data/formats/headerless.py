"""A TSV without a header row, whose columns are told apart by their content."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.data.formats.csv_io import CsvTable, read_headerless_rows
from dntest.data.formats.image_folder import IMAGE_SUFFIXES

NUMBERS = re.compile(r"[-+\d.,\s]*\d")


def read_headerless(path: Path, known_columns: Sequence[str]) -> CsvTable | None:
    """Return a table of inputs and labels, or None if its first row is a header or it has no column of inputs.

    The first row is data if its label is a number, or stands in other rows too.
    """
    rows = read_headerless_rows(path, [*known_columns, "text", "label"])
    width = max((index + 1 for row in rows.values() for index, cell in enumerate(row) if cell), default=0)
    columns = [[row[index] if index < len(row) else "" for row in rows.values()] for index in range(min(width, 4))]
    roles = [_role(cells) for cells in columns]
    if width < 2 or not {"text", "file"} & {*roles}:
        return None
    if len(roles) == 2:  # Labels that are all different look like ids.
        roles = [role if role != "id" else "label" for role in roles]
    if "label" not in roles or len({*roles}) < width or not _is_data(columns[roles.index("label")]):
        raise DntestError(
            f"{path}: found no header row with a column called '{known_columns[0]}', and the cells do not show for "
            "sure which column holds what. Add a first row of names, such as 'text', 'label' and 'id'. If it has one, "
            "name its columns under `inputs` and `labels`."
        )
    return CsvTable(path, roles, dict(zip(rows, map(list, zip(*columns, strict=True)), strict=True)), "\t")


def _role(cells: Sequence[str]) -> str:
    if 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells):
        return "file"
    worded = {cell for cell in cells if " " in cell and not NUMBERS.fullmatch(cell)}
    if 2 * len(worded) > len(cells):
        return "text"
    return "id" if len(set(cells)) == len(cells) and not any(re.search(r"[.,]", cell) for cell in cells) else "label"


def _is_data(labels: Sequence[str]) -> bool:
    names = [re.split(r"\s*[,;|#]\s*", cell) for cell in labels]
    counts = Counter(name for own in names for name in set(own))
    return bool(NUMBERS.fullmatch(labels[0])) or any(name and counts[name] > 1 for name in names[0])
