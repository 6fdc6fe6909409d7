"""Write cases to files that the user owns: a regression suite (`pin`) or class folders (`export`)."""

import re
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED
from dntest.comparison.first_gates import slice_limits
from dntest.comparison.shared_inputs import is_made_on_canvas
from dntest.core.errors import DntestError
from dntest.core.files import atomic_write, locked
from dntest.data.formats.csv_io import CsvTable, read_csv, update_csv, write_csv
from dntest.data.formats.images import encode
from dntest.data.formats.manifest import WHOLE_IMAGE
from dntest.data.formats.texts import PAIR_COLUMNS
from dntest.data.label_files import PREFIX
from dntest.data.metadata import GROUP
from dntest.data.modality import Modality
from dntest.data.texts import PAIR
from dntest.evaluation import error_kinds
from dntest.evaluation.slice_records import FoundSlice
from dntest.evaluation.suite_results import CORRECTNESS
from dntest.workflows.last_run import LastRun, LoadedCase

INDEX = "cases.csv"
VERSION = 1
COLUMNS = ["label", "suite", "source", "version"]
INPUT_COLUMNS = {"images": "file", "texts": "text"}
"""The index's input column, by modality. An image is a file beside the index, and a text is stored in the index."""
SECOND_TEXT = PAIR_COLUMNS["text"]
UNSAFE_IN_NAMES = r'(?i)[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]$|^_(?=_MACOSX$|_pycache__$)'


class PinSummary(NamedTuple):
    added: int
    ids: list[str]
    """Every case that the suite now lists."""


def pin(last_run: LastRun, errors: pd.DataFrame, folder: Path) -> PinSummary:
    """Add cases to the regression suite in `folder`, keeping any rows and columns that the user added to its index."""
    last_run.require_users_folder(folder)
    index = folder / INDEX
    column = INPUT_COLUMNS[(form := last_run.artifacts.info.form).kind]
    with locked(index):
        sheet = _read_index(index, column) if index.exists() else CsvTable(index, [column, *COLUMNS], {})
        known = _ids(sheet, form)
        loaded = [one for one in last_run.load_cases(errors[~errors["case"].isin(known)]) if one.ids.isdisjoint(known)]
        # Without their groups, the frames of one video would count as independent in the new suite.
        groups = [GROUP] if last_run.project.spec.data.group_by else []
        added = [
            _write(last_run, one, folder, "inputs") | {key: PREFIX + one.case[key] for key in groups} for one in loaded
        ]
        if added:
            update_csv(sheet, {}, added, groups + _marks(added))
    return PinSummary(len(added), known + [one.case["case"] for one in loaded])


def slice_folder(last_run: LastRun, found: FoundSlice) -> Path:
    """Return the default folder of a pinned slice: named after its first few words, and never that of other cases."""
    words = re.findall(r"[a-z0-9]+", found.name.partition(",")[0].lower())
    name, form = "-".join([last_run.project.name, *words[:6]]), last_run.artifacts.info.form

    def is_free(folder: Path) -> bool:
        index = folder / INDEX
        return not index.exists() or set(found.cases) >= set(_ids(_read_index(index, INPUT_COLUMNS[form.kind]), form))

    return next(filter(is_free, (Path("regressions", name + f"-{n}" * (n > 1)) for n in count(1))))


def _ids(sheet: CsvTable, form: Modality) -> list[str]:
    rows = zip(
        sheet.values(column := INPUT_COLUMNS[form.kind]).values(), sheet.values(SECOND_TEXT).values(), strict=True
    )
    cells = [PAIR.join(filter(None, row)) for row in rows]
    return [Path(cell).stem if column == "file" else form.identify(cell) for cell in cells]


def slice_gate(last_run: LastRun, ids: list[str]) -> dict[str, float]:
    """Return the limits of a gate on these cases' accuracy, which a harmless retrain of the baseline should meet."""
    cases = last_run.cases[last_run.cases["case"].isin(ids) & last_run.cases["error"].notna()]
    has_baseline = (cases["model"] == BASELINE).any()
    rows = cases[cases["model"] == (BASELINE if has_baseline else TESTED)].drop_duplicates("case")
    right = ~rows["error"].to_numpy(dtype=bool) if error_kinds.MISTAKES not in rows else rows[CORRECTNESS].to_numpy()
    limits = slice_limits(right, pd.factorize(rows[GROUP])[0])
    return {key: limit for key, limit in limits.items() if key == "min" or last_run.project.spec.baseline}


def export(last_run: LastRun, errors: pd.DataFrame, folder: Path) -> None:
    """Write errors into a folder for each true class, with an index that also gives the model's predictions."""
    last_run.require_new_folder(folder)
    rows = []
    with atomic_write(folder) as draft:
        for loaded in last_run.load_cases(errors):
            subfolder = _folder_name(loaded.case["label_name"]) if "label_name" in errors else "inputs"
            rows.append(_write(last_run, loaded, draft, subfolder) | {"prediction": _prediction(loaded)})
        header = [INPUT_COLUMNS[last_run.artifacts.info.form.kind], "label", "prediction", *COLUMNS[1:]]
        write_csv(
            draft / INDEX, header := header + _marks(rows), ([row.get(column) for column in header] for row in rows)
        )


def _marks(rows: list[dict[str, str]]) -> list[str]:
    return [column for column in (WHOLE_IMAGE, SECOND_TEXT) if any(column in row for row in rows)]


def _read_index(index: Path, column: str) -> CsvTable:
    sheet = read_csv(index, [column], "Restore it from Git, or pin to another folder.")
    if sheet.column("label") is None:
        raise DntestError(f"{index} has no column called 'label'. Restore it from Git, or pin to another folder.")
    sheet.require_version(VERSION)
    return sheet


def _write(last_run: LastRun, loaded: LoadedCase, folder: Path, subfolder: str) -> dict[str, str]:
    """Write a case's image, if it has one, and return its row of the index."""
    case = loaded.case
    row = dict(zip(COLUMNS, (_named(case, "label"), case["suite"], case["source"], str(VERSION)), strict=True))
    if loaded.structure is not None:
        label = _structured_label(last_run, loaded)
        row["label"] = label if isinstance(label, str) else _save(folder, Path("masks", f"{case['case']}.png"), label)
    if isinstance(loaded.original, str):
        return row | dict(zip(("text", SECOND_TEXT), loaded.original.split(PAIR, 1), strict=False))
    if last_run.artifacts.info.canvas and is_made_on_canvas(last_run.project.spec, case["suite"]):
        row[WHOLE_IMAGE] = "yes"
    content, suffix = encode(loaded.original)
    return row | {"file": _save(folder, Path(subfolder, case["case"] + suffix), content)}


def _structured_label(last_run: LastRun, loaded: LoadedCase) -> str | bytes:
    assert loaded.structure is not None and loaded.frame is not None
    height, width = (0, 0) if isinstance(loaded.original, str) else loaded.original.shape[:2]
    # A generated case is written as the model saw it, and not at its source's size.
    frame = loaded.frame if pd.isna(loaded.case["distance"]) else np.array([0, 0, width, height])
    return last_run.artifacts.task().target_format.export(loaded.structure[0], frame, (height, width))


def _prediction(loaded: LoadedCase) -> str:
    """Return the predicted class or number, or for a structure, its kinds of error."""
    return _named(loaded.case, "prediction") if loaded.structure is None else error_kinds.describe(loaded.case)


def _save(folder: Path, file: Path, content: bytes) -> str:
    if (folder / file).exists() and (folder / file).read_bytes() != content:
        raise DntestError(f"{folder / file} has been changed since it was pinned. Move it away, and pin again.")
    with atomic_write(folder / file) as draft:
        draft.write_bytes(content)
    return file.as_posix()


def _named(case: Any, column: str) -> str:
    return str(case.get(f"{column}_name", case[column]))


def _folder_name(label: str) -> str:
    return re.sub(UNSAFE_IN_NAMES, lambda found: f"%{ord(found[0]):02X}", label) or "%"
