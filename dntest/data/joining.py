"""Match the rows of some predictions with the test inputs that they are for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dntest.core.errors import DntestError, format_list
from dntest.data.formats.image_folder import IMAGE_SUFFIXES
from dntest.data.formats.predictions import GivenPredictions, as_objects

ID = "id"
"""The column for the user's own name of each input, such as COCO's image id."""


def in_order_of(given: GivenPredictions, inputs: pd.DataFrame) -> GivenPredictions:
    """Return the predictions with one row for each input. Raise unless every row and every input finds the other.

    `inputs` may have the columns `id` and `file`. A prediction's id is either of them, or else the number of a row.
    """
    if given.ids is None:
        if len(given.values) != len(inputs):
            raise DntestError(
                f"it has {len(given.values):,} rows, but the test data has {len(inputs):,} inputs. Without a column "
                "of ids, it needs one row for each input, in the same order."
            )
        return given
    candidates = [pair for pair in _candidate_keys(given.ids, inputs) if pair[1].is_unique]
    theirs, ours = max(candidates, key=lambda pair: pair[0].isin(pair[1]).sum())
    written = pd.Index(given.ids)
    if theirs.has_duplicates:
        repeated = written[theirs.duplicated()].unique()
        raise DntestError(f"{len(repeated):,} ids stand in it more than once: {_some(repeated)}. Keep one row of each.")
    if len(unknown := written[~theirs.isin(ours)]):
        like = f"Its inputs have ids like '{ours[0]}'" if len(ours) else "It has no inputs"
        raise DntestError(f"{len(unknown):,} of its ids are not in the test data: {_some(unknown)}. {like}.")
    rows = theirs.get_indexer(ours)
    if given.omitted is not None:
        return replace(given, values=as_objects(given.values[row] if row >= 0 else given.omitted for row in rows))
    if len(missing := ours[rows < 0]):
        raise DntestError(f"it has no prediction for {len(missing):,} of {len(ours):,} test inputs: {_some(missing)}.")
    return replace(given, values=given.values[rows])


def _candidate_keys(ids: Sequence[str], inputs: pd.DataFrame) -> Iterator[tuple[pd.Index, pd.Index]]:
    """Yield the predictions' keys and the inputs' keys, for each way in which the ids may name the inputs."""
    if ID in inputs:
        yield pd.Index(map(_plain, ids)), pd.Index(map(_plain, inputs[ID].fillna("")))
    if "file" in inputs:
        # Another machine has the files in another folder, so only the last parts of the paths can match.
        theirs, ours = ([_path_parts(path) for path in paths] for paths in (ids, inputs["file"]))
        for count in range(1, max(map(len, ours), default=0) + 1):
            keys = [pd.Index("/".join(parts[-count:]) for parts in paths) for paths in (theirs, ours)]
            yield keys[0], keys[1]
            yield keys[0].map(_without_suffix), keys[1].map(_without_suffix)
            yield keys[0].map(_without_zeros), keys[1].map(_without_suffix).map(_without_zeros)
    # An input that has a name of its own is not named by its row, since ids that count from 1 would then be shifted.
    if not (ID in inputs and inputs[ID].is_unique) and "file" not in inputs:
        yield pd.Index(map(_plain, ids)), pd.Index(np.arange(len(inputs)).astype(str))


def _plain(text: str) -> str:
    """Return an id without the decimal point that a spreadsheet or pandas gives a whole number."""
    return re.sub(r"^(\d+)\.0$", r"\1", text.strip())


def _path_parts(path: str) -> list[str]:
    return re.split(r"[/\\]", _plain(path))


def _without_suffix(key: str) -> str:
    return key.rpartition(".")[0] if key.lower().endswith(IMAGE_SUFFIXES) else key


def _without_zeros(key: str) -> str:
    """Return 42 for 000042, as COCO's ids name its files."""
    return str(int(key)) if key.isdecimal() and len(key) < 100 else key


def _some(ids: pd.Index) -> str:
    return format_list([repr(one[:80]) for one in ids], limit=3)
