"""The kinds of error, for a task in which one case can have several, such as a missed and an invented object."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

PREFIX = "errors."
"""Begins the name of the column that counts each case's errors of one kind."""
MISTAKES = "mistakes"
"""The column that holds their sum."""
MISSED = f"{PREFIX}missed"


def totals(cases: "pd.DataFrame") -> dict[str, int]:
    return {name.removeprefix(PREFIX): int(cases[name].sum()) for name in cases if name.startswith(PREFIX)}


def in_words(kind: str) -> str:
    return kind.replace("_", " ")


def describe(case: Mapping[str, Any]) -> str:
    """Return a case's errors, as in `2 missed, 1 wrong class`."""
    counts = ((name.removeprefix(PREFIX), case[name]) for name in case.keys() if name.startswith(PREFIX))  # noqa: SIM118 - A row.
    return ", ".join(f"{count:.0f} {in_words(kind)}" for kind, count in counts if count and count > 0)


def grew_most(now: Mapping[str, int], before: Mapping[str, int]) -> str | None:
    """Return the kind whose count rose most, if that is by more than counts vary by chance."""
    kind = max(now, key=lambda kind: now[kind] - before[kind], default=None)
    return kind if kind and now[kind] - before[kind] > 2 * math.sqrt(now[kind] + before[kind]) else None
