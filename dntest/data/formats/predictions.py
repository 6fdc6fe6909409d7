"""Predictions as users store them: arrays, tables, COCO's results, YOLO's text files and folders of masks."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, format_list, short_message
from dntest.data.formats.arrays import open_array
from dntest.data.formats.csv_io import SEPARATORS, column_key, read_text
from dntest.data.formats.image_folder import images_in, visible_files
from dntest.data.formats.malformed import MALFORMED
from dntest.data.formats.manifest import FILE_COLUMNS, ID_COLUMNS, LABEL_COLUMNS, read_manifest, read_parquet
from dntest.data.formats.masks import NAME_ENDINGS

ANSWER_COLUMNS = ("prediction", "pred", "predicted", "ypred", "yhat", "predictedlabel", "predictedclass", "predlabel")
TRUTH_COLUMNS = ("ytrue", "truth", "truelabel", "trueclass", "groundtruth", "actual")
SCORE_COLUMNS = ("score", "probability", "probabilitie", "prob", "proba", "logit", "output", "yscore", "yprob", "p")
SCORE_PREFIX = re.compile(r"(?:scores?|probability|probs?|proba|logits?|outputs?|p|class)(?:[_ .:-]+|(?=\d))", re.I)
MISSING = ("", "na", "n/a", "nan", "null", "none")
DETECTION_KEYS = ("boxes", "scores", "labels")


@dataclass(frozen=True)
class GivenPredictions:
    """One model's predictions as they were handed over, with a row for each input."""

    values: Array
    """Numbers; or objects, each the name of a class, an image's detections, or a mask or its file."""
    ids: Sequence[str] | None = None
    """What says which input each row is for. Without them, the rows are in the order of the test data."""
    classes: Sequence[str] = ()
    """The class of each column of scores, where the columns have names."""
    omitted: Any = None
    """What an input without a row stands for, in a format that writes nothing for an image without detections."""


def read_predictions(path: Path, categories: Mapping[int, str] | None = None) -> GivenPredictions:
    """Read a file or a folder of predictions. `categories` names the class of each of COCO's category ids."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_masks(path) if images_in(path) else _read_yolo(path)
    if suffix == ".npy":
        return GivenPredictions(open_array(path))
    if suffix == ".parquet":
        return from_table(read_parquet(path))
    if suffix == ".json" and re.match(r'\s*(\[\s*\]|.*?"bbox")', text := read_text(path), re.DOTALL):
        return _read_coco(text, categories or {})
    if suffix not in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json"):
        formats = ".npy, CSV, Parquet, JSON Lines or COCO's results JSON, or a folder of YOLO's text files or of masks"
        raise DntestError(f"predictions come as {formats}.")
    known = [*ANSWER_COLUMNS, *ID_COLUMNS, *FILE_COLUMNS, *SCORE_COLUMNS, *LABEL_COLUMNS, *_first_full_row(path)]
    sheet = read_manifest(path, known, "Name the columns, as in 'id,prediction'.")
    if all(re.fullmatch(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", name, re.IGNORECASE) for name in sheet.header):
        rows = [sheet.header, *sheet.rows.values()]  # As `numpy.savetxt` writes scores: without a header.
        return from_table(pd.DataFrame(rows, dtype="string"))
    return from_table(pd.DataFrame(list(sheet.rows.values()), columns=sheet.header, dtype="string"))


def _first_full_row(path: Path) -> list[str]:
    """Return the cells of the first line that has as many as the last, since a header may hold only class names."""
    lines = [line for line in read_text(path).splitlines() if line.strip(SEPARATORS + " `~")] or [""]
    separator = max(reversed(SEPARATORS), key=lambda one: min(line.count(one) for line in lines[-3:]))
    rows = ([cell.strip(' "{') for cell in line.split(separator)] for line in lines)
    cells = next((row for row in rows if sum(map(bool, row)) >= lines[-1].count(separator)), [])
    return [cell.partition('":')[0] for cell in cells if cell]


def from_table(table: pd.DataFrame) -> GivenPredictions:
    """Read a table with a column of predictions, or with a column of scores for each class."""
    table = table.reset_index() if table.index.name else table
    table = table.rename(columns=str)
    table = table.drop(columns=[name for name in table if re.fullmatch(r"(Unnamed: \d+)?", name)])  # pandas' index.
    if table.columns.has_duplicates:
        raise DntestError(f"two columns are called '{table.columns[table.columns.duplicated()][0]}'. Rename one.")

    def columns(names: Iterable[str]) -> list[str]:
        return [name for wanted in names for name in table if column_key(name) == column_key(wanted)]

    id_columns = list(dict.fromkeys(columns([*ID_COLUMNS, *FILE_COLUMNS])))
    ids = table[id_columns[0]].astype("string").fillna("").tolist() if id_columns else None
    if columns(["boxes"]):
        found = {key: table[name].map(_parsed) for key in DETECTION_KEYS for name in columns([key])}
        return GivenPredictions(as_objects(pd.DataFrame(found).to_dict("records")), ids)

    answers, labels = columns(ANSWER_COLUMNS), columns(LABEL_COLUMNS)
    others = table.drop(columns=[*id_columns, *answers, *labels, *columns(TRUTH_COLUMNS)])
    scores, classes = _scores(others)
    if scores is not None and scores.shape[1] > 1:
        agreed = _agreed_classes(table[answers[0]], scores, classes) if answers else classes
        if agreed is not None:
            return GivenPredictions(scores, ids, agreed)
    if answers:
        return GivenPredictions(_answers(table[answers[0]]), ids)
    if labels and len(others.columns):
        raise DntestError(
            f"the column '{labels[0]}' could be the prediction or the true label. "
            "Call it 'prediction' if it is the first, and 'y_true' if it is the second."
        )
    if scores is None and not labels:
        raise DntestError(
            f"none of its columns ({format_list(list(table))}) is called 'prediction' or holds scores. Rename one."
        )
    return (
        GivenPredictions(_answers(table[labels[0]]), ids) if scores is None else GivenPredictions(scores, ids, classes)
    )


def _scores(table: pd.DataFrame) -> tuple[Array | None, list[str]]:
    """Return the scores, from one column of lists or maps or from a column for each class, and the classes' names."""
    named = [name for name in table if column_key(name) in SCORE_COLUMNS]
    for name in named if len(table) else ():
        if isinstance(first := _parsed(table[name].iloc[0]), Mapping | list | np.ndarray):
            scores = pd.DataFrame(table[name].map(_parsed).tolist()).rename(columns=str)
            return np.column_stack([_numbers(scores[one]) for one in scores]), [*scores] * isinstance(first, Mapping)
    prefixed = {name: SCORE_PREFIX.sub("", name, 1) for name in table if SCORE_PREFIX.match(name)}
    classes = prefixed or {name: name for name in named or table if _parse_numbers(table[name]).notna().mean() > 0.5}
    order = (
        sorted(classes, key=lambda name: int(classes[name]))
        if all(map(str.isdecimal, classes.values()))
        else [*classes]
    )
    if not order:
        return None, []
    return np.column_stack([_numbers(table[name]) for name in order]), [
        classes[name] for name in order if name not in named
    ]


def _agreed_classes(answers: pd.Series, scores: Array, classes: list[str]) -> list[str] | None:
    """Return the class of each column of scores, if each row's prediction is its highest score.

    Otherwise the predictions are what was served. Columns without names take those of the predictions.
    """
    best, written = scores.argmax(axis=1), answers.astype("string").str.removesuffix(".0").fillna("").to_numpy(str)
    if (written == best.astype(str)).all():
        return classes
    classes = classes or [name for _, name in sorted(dict(zip(best.tolist(), written.tolist(), strict=True)).items())]
    return classes if len(set(classes)) == scores.shape[1] and (written == np.array(classes)[best]).all() else None


def _parse_numbers(column: pd.Series) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(column):
        column = column.astype("string").str.replace(",", ".")
    return pd.to_numeric(column, errors="coerce")


def _numbers(column: pd.Series) -> Array:
    numbers = _parse_numbers(column)
    unread = column[numbers.isna()].dropna().astype("string")
    if len(words := unread[~unread.str.lower().isin(MISSING)]):
        raise DntestError(f"the column '{column.name}' holds scores, but also '{words.iloc[0][:40]}'. Mend that cell.")
    return np.asarray(numbers.to_numpy(dtype=np.float32, na_value=np.nan))


def _answers(column: pd.Series) -> Array:
    """Return numbers if every cell is one, and otherwise texts. 007 is a name."""
    texts = column.map(lambda cell: json.dumps([*map(str, cell)]) if isinstance(cell, list | np.ndarray) else cell)
    texts = texts.astype("string").replace("", None)
    numbers, is_given = _parse_numbers(texts), texts.notna() & ~texts.str.lower().isin(MISSING)
    if numbers[is_given].notna().all() and not texts.str.match(r"0\d").any():
        return np.asarray(numbers.to_numpy(dtype=np.float64, na_value=np.nan))
    return np.asarray(texts.to_numpy(dtype=object, na_value=None))


def _parsed(cell: Any) -> Any:
    """Return the list or map that a cell holds, as JSON or as such."""
    if isinstance(cell, np.ndarray):
        return [_parsed(item) for item in cell] if cell.dtype == object else cell
    try:
        return json.loads(cell) if isinstance(cell, str) and cell[:1] in "[{" and cell else cell
    except (ValueError, RecursionError):
        raise DntestError(f"the cell '{cell[:40]}' is not a JSON list, such as [0.9, 0.1].") from None


def as_objects(items: Iterable[Any]) -> Array:
    return np.fromiter(items, dtype=object)


def _no_detections() -> dict[str, Any]:
    return {key: [] for key in DETECTION_KEYS}


def _read_coco(text: str, categories: Mapping[int, str]) -> GivenPredictions:
    by_image = defaultdict[str, dict[str, Any]](_no_detections)
    try:
        for entry in json.loads(text):
            (left, top, width, height), category = map(float, entry["bbox"]), int(entry["category_id"])
            if categories and category not in categories:
                raise DntestError(
                    f"it has the `category_id` {category}, and the test data has {format_list([*categories])}."
                )
            image = by_image[str(entry["image_id"])]
            image["boxes"].append([left, top, left + width, top + height])
            image["scores"].append(float(entry["score"]))
            image["labels"].append(categories.get(category, category))
    except MALFORMED as error:
        expected = "a list of objects with `image_id`, `category_id`, `bbox` and `score`"
        raise DntestError(f"COCO's results are {expected} ({short_message(error)}).") from None
    return GivenPredictions(as_objects(by_image.values()), [*by_image], omitted=_no_detections())


def _read_yolo(folder: Path) -> GivenPredictions:
    files = [file for file in visible_files(folder) if file.suffix.lower() == ".txt" and file.name != "classes.txt"]
    if not files:
        raise DntestError("the folder holds neither masks nor YOLO's text files.")

    def detections(file: Path) -> dict[str, Any]:
        lines = [line.split() for line in read_text(file).splitlines() if line.strip()]
        try:
            rows = np.array(lines, dtype=np.float64).reshape(len(lines), 6)
        except ValueError:
            expected = "a class's number, a box's centre, width and height, and a score"
            raise DntestError(f"{file.name}: each line must be {expected}. In Ultralytics, set `save_conf`.") from None
        if (rows[:, 1:5] > 2).any():
            raise DntestError(f"{file.name}: YOLO's boxes are fractions of the image's sides, and these are not.")
        corners = np.hstack([rows[:, 1:3] - rows[:, 3:5] / 2, rows[:, 1:3] + rows[:, 3:5] / 2])
        return {"boxes": corners, "scores": rows[:, 5], "labels": rows[:, 0], "relative": True}

    ids = [file.with_suffix("").as_posix() for file in files]
    return GivenPredictions(as_objects(map(detections, files)), ids, omitted=_no_detections())


def _read_masks(folder: Path) -> GivenPredictions:
    files = images_in(folder)
    names = [file.with_suffix("").as_posix() for file in files]
    ending = next(one for one in ("_pred", *reversed(NAME_ENDINGS)) if all(name.endswith(one) for name in names))
    return GivenPredictions(
        as_objects(file.as_posix() for file in files), [name.removesuffix(ending) for name in names]
    )
