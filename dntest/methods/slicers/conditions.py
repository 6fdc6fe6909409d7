"""Conditions on what is known of a case, from which slices are made and by which they are named."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask
from dntest.data.properties import ADJECTIVES

if TYPE_CHECKING:
    import pandas as pd

AttributeKind = Literal["property", "class", "word", "metadata"]
TAILS = 0.005 * 2 ** (np.arange(14) / 2)
"""The fractions of a suite, from 0.5% to 45%, that the slices at either end of a number hold."""
EMPTY = ""


class Attribute(NamedTuple):
    kind: AttributeKind
    name: str


class Condition(NamedTuple):
    """An attribute has a value, or lies in a range whose ends count as inside."""

    attribute: Attribute
    value: Any = None
    """The value, which is `EMPTY` for an empty cell. It is None for a range."""
    low: float = -math.inf
    high: float = math.inf
    is_private: bool = False
    """Whether its value, or the ends of its range, must stay out of names."""

    def holds(self, column: "pd.Series") -> Mask:
        if self.value is None:
            values = column.to_numpy(dtype=float, na_value=np.nan)
            return np.asarray((self.low <= values) & (values <= self.high))
        return np.asarray(column.isna() if self.value == EMPTY else (column == self.value).fillna(False), dtype=bool)

    def disclosed(self, shows: Callable[[str, Any], bool]) -> "Condition":
        """Return the condition, marked private unless `shows` allows each metadata value that it would quote."""
        quoted = [self.value] if self.value is not None else filter(math.isfinite, (self.low, self.high))
        is_allowed = self.attribute.kind != "metadata" or all(shows(self.attribute.name, value) for value in quoted)
        return self._replace(is_private=not is_allowed)

    @property
    def phrase(self) -> str:
        """The condition as part of a name: an adjective for a property, and otherwise what follows the noun."""
        kind, name = self.attribute
        if kind == "property":
            return ADJECTIVES[name].high if math.isfinite(self.low) else ADJECTIVES[name].low
        return {"class": f"of class {self.value}", "word": f"like '{name}'", "metadata": f"with {self.rule}"}[kind]

    @property
    def rule(self) -> str:
        """The condition with its numbers, as in `brightness up to 0.15`."""
        kind, name = self.attribute
        if self.value == EMPTY:
            return f"no {name}"
        if self.value is not None:
            return f"one value of {name}" if self.is_private else f"{name} = {self.value}"
        if self.is_private:
            return f"{'low' if math.isinf(self.low) else 'high' if math.isinf(self.high) else 'a range of'} {name}"
        ends = (f"{word} {end:.12g}" for word, end in (("from", self.low), ("up to", self.high)) if math.isfinite(end))
        return " ".join([f"similarity to '{name}'" if kind == "word" else name, *ends])


def name_of(conditions: Sequence[Condition], noun: str) -> str:
    """Return what the cases that meet these conditions are called, as in `dark images of class cat`."""

    def phrases(kind: AttributeKind) -> list[str]:
        return [one.phrase for one in conditions if one.attribute.kind == kind]

    metadata = " and ".join(one.rule for one in conditions if one.attribute.kind == "metadata")
    words = [", ".join(phrases("property")), noun, *phrases("class"), " and ".join(phrases("word"))]
    return " ".join(filter(None, [*words, metadata and f"with {metadata}"]))


def cut_points(values: Array, fractions: Array) -> list[float]:
    """Return the distinct quantiles of some numbers, rounded to about a thousandth of their range."""
    if not len(known := values[np.isfinite(values)]):
        return []
    spread = np.ptp(np.quantile(known, [0.01, 0.99])) or np.ptp(known) or 1
    cuts = np.quantile(known, fractions, method="nearest").astype(float)
    return sorted({round(cut, 3 - math.ceil(math.log10(spread))) for cut in cuts.tolist()})


def in_ranges(values: Array, ranges: Sequence[Condition]) -> Iterator[tuple[Condition, Array]]:
    """Yield each range with its rows, which are views of one array. Of ranges with the same rows, the first counts."""
    order = np.argsort(values, kind="stable").astype(np.int32)
    ordered, seen = values[order], {(0, len(values))}
    for one in ranges:
        ends = int(np.searchsorted(ordered, one.low)), int(np.searchsorted(ordered, one.high, side="right"))
        if ends not in seen:
            seen.add(ends)
            yield one, order[slice(*ends)]


def tails(attribute: Attribute, values: Array, low_end: bool = True) -> list[Condition]:
    """Return the ranges that hold the highest values of a number, and with `low_end` those with the lowest."""
    highest = [Condition(attribute, low=cut) for cut in cut_points(values, 1 - TAILS)]
    return highest + [Condition(attribute, high=cut) for cut in cut_points(values, TAILS) if low_end]
