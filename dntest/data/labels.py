"""Labels as users store them, and as class indexes or target values."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pandas as pd

from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.formats.manifest import R_MISSING


def number(text: str) -> float | None:
    """Parse a finite number with a decimal point or comma, or return None. The ambiguous 1,250 also gives None."""
    if not re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", text):
        with suppress(ValueError):
            return value if math.isfinite(value := float(text.replace(",", "."))) else None
    return None


def whole_number(text: str) -> int | None:
    """Parse an integer as a spreadsheet or `numpy.savetxt` writes it, or return None. 007 counts as a name."""
    if not re.fullmatch(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE]\+0?[0-9])?", text):
        return None
    return int(value) if (value := float(text.replace(",", "."))).is_integer() else None


def _nfc(name: str) -> str:
    """Return the name in Unicode NFC. macOS stores a folder's é as two code points, which look the same as one."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Return a key that is equal for names which differ only in letter case or Unicode normalisation."""
    return _nfc(name.casefold())


def class_names(folders: Iterable[str], labels: Iterable[pd.Series], count: int) -> list[str]:
    """Return the class names in the data, sorted as Keras sorts them.

    If there are more than `count`, names that differ only in case are merged under the commoner spelling.
    """
    seen = Counter(folders)
    for named in filter(are_names, labels):
        seen.update(named.value_counts().to_dict())
    if len(set(map(folded, seen))) > count:
        del seen[R_MISSING]  # Then it is no class, and `encode` says how to leave a label out.
    spellings = {folded(name): name for name, _ in reversed(seen.most_common())}
    return sorted(spellings.values() if len(seen) > count else seen)


def are_names(labels: pd.Series) -> bool:
    return bool(pd.api.types.is_string_dtype(labels.dtype) and labels.notna().any())


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the index of a class, or None. Letter case is ignored, unless that would match several classes."""
    if name in classes:
        return classes.index(name)
    for spelling in (_nfc, folded):
        if len(alike := [index for index, one in enumerate(classes) if spelling(one) == spelling(name)]) == 1:
            return alike[0]
    return None


def are_in_place(names: Sequence[str], classes: Sequence[str]) -> bool:
    """Return whether each of these names that is a class has that class's index."""
    return all(find_class(name, classes) in (None, index) for index, name in enumerate(names))


def are_indexes(classes: Sequence[str]) -> bool:
    return list(classes) == [str(index) for index in range(len(classes))]


def numbers_are_indexes(labels: Iterable[pd.Series], classes: Sequence[str]) -> bool:
    """Return whether numeric labels are class indexes, which they are unless all of them match class names.

    This is decided once for all data sets, so that no two of them read 7 differently.
    """
    numbers = {number for some in labels if not are_names(some) for number in some.dropna().unique()}
    return not {str(number) for number in numbers} <= set(classes)


def encode(labels: pd.Series, classes: Sequence[str] | None, by_index: bool) -> pd.Series:
    """Return the labels as class indexes, or as floats if there are no classes."""
    if classes is None:
        return labels.astype("Float64")
    found = {label: find_class(str(label), classes) for label in labels.dropna().unique().tolist()}
    unknown = [label for label, index in found.items() if index is None]
    if not unknown and (are_names(labels) or not by_index):
        return labels.map(found).astype("Int64")
    if unknown == [R_MISSING]:
        raise DntestError(f"the model has no class called '{R_MISSING}'. For no label, leave it empty: in R, na = ''.")
    if are_names(labels) or (len(unknown) < len(found) and not by_index and not are_indexes(classes)):
        raise DntestError(
            f"the model has no class called {format_list([repr(label) for label in unknown])}. "
            f"{suggest(str(unknown[0]), classes)} `model.classes` lists the classes in the model's order."
        )
    if outside := sorted(label for label in found if not 0 <= label < len(classes)):
        raise DntestError(
            f"the model has {len(classes)} classes, so labels run from 0 to {len(classes) - 1}, but found "
            f"{format_list(outside)}. Correct the labels, or list them in the model's order in `model.classes`."
        )
    return labels.astype("Int64")
