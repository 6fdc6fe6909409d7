"""Naming the slices in which the models disagree, or in which the inputs are unlike the test data."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from dntest.core.arrays import Array, Mask
from dntest.data.privacy import Disclosure
from dntest.evaluation.label_records import Marked, MarkedSlice
from dntest.methods.slicers.base import MIN_SIZE, Slice
from dntest.methods.slicers.conditions import name_of

RISK, TIMES_THE_REST, MAX_SLICES = 0.01, 1.5, 3


def marked(is_marked: Mask, slices: Sequence[Slice], groups: Array, noun: str, disclosure: Disclosure) -> Marked:
    """Return the slices with clearly more marks than the rest. Each is judged without the cases of those before it."""
    is_left, found = np.ones(len(is_marked), dtype=bool), list[MarkedSlice]()

    def surprise(one: Slice) -> tuple[float, float]:
        rows = one.rows[is_left[one.rows]]
        count, others = int(is_marked[rows].sum()), left - len(rows)
        if min(len(rows), others) < MIN_SIZE or count / len(rows) <= TIMES_THE_REST * (marks - count) / others:
            return 1, 0
        chance = float(bdtrc(count - 1, len(rows), marks / left))
        return chance, -(count / len(rows) - marks / left) * np.sqrt(len(rows))  # The chance may underflow.

    while slices and len(found) < MAX_SLICES:
        left, marks = int(is_left.sum()), int(is_marked[is_left].sum())
        if surprise(best := min(slices, key=surprise))[0] > RISK / len(slices):
            break
        # Whatever singles out one group, such as a patient, may identify it.
        shows = (disclosure if np.ptp(groups[best.rows]) else Disclosure()).shows
        name = name_of([condition.disclosed(shows) for condition in best.conditions], f"{noun} {best.name}".strip())
        found.append(MarkedSlice(name=name, size=len(best.rows), share=is_marked[best.rows].mean()))
        is_left[best.rows] = False
    return Marked(share=is_marked.mean(), slices=found)
