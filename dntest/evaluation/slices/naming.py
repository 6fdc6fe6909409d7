"""Name a slice by the class, metadata, properties and words that set it apart, and check that name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Mask
from dntest.data.privacy import Disclosure
from dntest.evaluation.gate_config import ALPHA
from dntest.evaluation.slices.evidence import Evidence
from dntest.evaluation.slices.search import TestedSlice
from dntest.methods.slicers.conditions import Attribute, Condition, cut_points, name_of

Attributes = Mapping[Attribute, pd.Series]
"""What is known of each case."""

CLASS = Attribute("class", "class")
MAX_CONDITIONS = 3
MIN_GAIN, MIN_FIT, MIN_CLASS_FIT = 0.1, 0.5, 0.8
"""F1 scores between a slice and the cases that a name describes: what a condition must add, and a name must reach."""
MOSTLY, NEARLY_ALL = 0.7, 0.9
ENRICHMENT = 3
"""How many times as common in a slice as outside it something must be, to be mentioned."""


class Name(NamedTuple):
    text: str
    conditions: tuple[Condition, ...] = ()
    """The rule that describes the slice's cases, if one does."""


@dataclass(frozen=True)
class Namer:
    attributes: Attributes
    evidence: Evidence
    noun: str
    """What the cases are: images or texts."""
    disclosure: Disclosure
    mistaken_for: pd.Series | None = None
    """The class that the tested model predicts, for the cases that it newly gets wrong."""

    def name(self, found: TestedSlice) -> Name:
        members = np.zeros_like(self.evidence.judged)
        members[found.slice.rows] = True
        options = dict(self._conditions_met_by(members))
        conditions = found.slice.conditions or self._description(members, options, found.drop)
        # Whatever singles out one group, such as a patient, may identify it.
        is_one_group = not np.ptp(self.evidence.groups[members])
        shows = (Disclosure() if is_one_group else self.disclosure).shows
        conditions = tuple(one.disclosed(shows) for one in conditions)
        options = {one.disclosed(shows): met for one, met in options.items()}
        if found.slice.name:
            return Name(f"{self.noun} of one group" if is_one_group else found.slice.name, conditions)
        if conditions:
            also = self._also(members, options, conditions) if len(conditions) < MAX_CONDITIONS else ""
            return Name(name_of(conditions, self.noun) + also, conditions)
        of_class = [one for one in options if one.attribute == CLASS and options[one][members].mean() >= NEARLY_ALL]
        detail = self._also(members, options, of_class) or self._confusion(members)
        return Name(f"similar {name_of(of_class, self.noun)}{detail or ('' if of_class else ' of several classes')}")

    def _conditions_met_by(self, members: Mask) -> Iterator[tuple[Condition, Mask]]:
        """Yield the conditions that most members meet, each with the judged cases that meet it."""
        for attribute, column in self.attributes.items():
            own = column[members].dropna()
            conditions = [Condition(attribute, one) for one in own.mode()[:1]]
            if column.dtype.kind in "iuf":
                values, fractions = own.to_numpy(dtype=float), np.array([0.02, 0.1, 0.2, 0.3])
                conditions = conditions if attribute.kind == "metadata" else []
                conditions += [Condition(attribute, low=cut) for cut in cut_points(values, fractions)]
                if attribute.kind != "word":
                    conditions += [Condition(attribute, high=cut) for cut in cut_points(values, 1 - fractions)]
            for condition in conditions:
                met = condition.holds(column) & self.evidence.judged
                # "Dark" must mean darker than most. A value that only one group has describes nothing.
                is_extreme = attribute.kind in ("class", "metadata") or 2 * met.sum() <= self.evidence.judged.sum()
                if is_extreme and met[members].mean() >= 0.5 and np.ptp(self.evidence.groups[met]):
                    yield condition, met

    def _description(self, members: Mask, options: Mapping[Condition, Mask], drop: float) -> tuple[Condition, ...]:
        """Return the conditions that best single out the members, or none if they fit badly or did not get worse."""

        def fit(described: Mask) -> float:
            return float(2 * (described & members).sum() / (described.sum() + members.sum()))

        chosen: list[Condition] = []
        described = self.evidence.judged
        while len(chosen) < MAX_CONDITIONS:
            used = {one.attribute for one in chosen}
            fits = {one: fit(described & met) for one, met in options.items() if one.attribute not in used}
            if not fits or max(fits.values()) < fit(described) + MIN_GAIN:
                break
            chosen.append(max(fits, key=fits.__getitem__))
            described = described & options[chosen[-1]]
        needed = MIN_CLASS_FIT if [one.attribute for one in chosen] == [CLASS] else MIN_FIT
        is_right = fit(described) >= needed and self._got_worse(described) and self.evidence.drop(described) >= drop / 2
        return tuple(chosen) if is_right else ()

    def _also(self, members: Mask, options: Mapping[Condition, Mask], named: Sequence[Condition]) -> str:
        """Return a clause on what else most members share and few other cases do, as in `, mostly dark`."""
        # A slice of one class is compared with the rest of that class.
        scope = next((options[one] for one in named if one.attribute == CLASS), self.evidence.judged)
        others, used = scope & ~members, {one.attribute for one in named}
        shares = {
            one: (met[members].mean(), met[others].sum() / max(1, others.sum()))
            for one, met in options.items()
            if one.attribute not in used and others.any()
        }
        for one in sorted(shares, key=lambda one: shares[one][1] - shares[one][0]):
            inside, outside = shares[one]
            if inside >= max(MOSTLY, ENRICHMENT * outside) and self._got_worse(scope & options[one]):
                return f", {'nearly all' if inside >= NEARLY_ALL else 'mostly'} {one.phrase}"
        return ""

    def _confusion(self, members: Mask) -> str:
        if self.mistaken_for is None:
            return ""
        shares = self.mistaken_for[members].value_counts(normalize=True)
        return f", often taken for {shares.index[0]}" if len(shares) and shares.iloc[0] > 0.5 else ""

    def _got_worse(self, described: Mask) -> bool:
        return self.evidence.bounds(described, ALPHA)[0] > 0
