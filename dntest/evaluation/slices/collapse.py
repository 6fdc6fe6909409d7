"""Find the named slices that lost half of a fraction, in too few groups for any bound to show it."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc

from dntest.evaluation.comparison import COLLAPSE
from dntest.evaluation.slices.search import Evidence, Proposals, TestedSlice, candidates_of, stands_out
from dntest.methods.slicers.base import MIN_SIZE


def collapsed_slices(proposals: Proposals, evidence: Evidence, alpha: float) -> Iterator[TestedSlice]:
    """Yield them, the least likely first. One `needs_groups` if more of its groups fell than chance explains.

    The chance that a group falls is taken from the share of the other groups that fell or rose by as much.
    """
    pairs, groups = evidence.pairs, evidence.groups
    if evidence.baseline is None or not pairs.metric.is_fraction or np.bincount(groups).max() == 1:
        return
    is_counted = pairs.paired & (evidence.positions >= 0)
    positions = evidence.positions[is_counted]
    new_errors = pairs.tested.wrong[is_counted].astype(float) - pairs.baseline.wrong[is_counted]
    lost = np.bincount(positions, new_errors, len(groups)) / np.bincount(positions, minlength=len(groups)).clip(1)
    sizes = np.bincount(groups, evidence.judged)
    has_moved = np.abs(np.bincount(groups, lost)) >= COLLAPSE * sizes.clip(1)

    found = []
    named = {name: [one for one in slices if one.is_named] for name, slices in proposals.items()}
    for slicer, one, weight in candidates_of(named):
        rows = one.rows[evidence.judged[one.rows]]
        if len(rows) < MIN_SIZE or lost[rows].mean() < COLLAPSE:
            continue
        if (drop := evidence.drop(rows)) < COLLAPSE or not stands_out(rows, drop, evidence):
            continue
        own, index = np.unique(groups[rows], return_inverse=True)
        fallen = int((np.bincount(index, lost[rows]) >= COLLAPSE * np.bincount(index)).sum())
        chance = (has_moved.sum() - has_moved[own].sum() + 1) / (np.count_nonzero(sizes) - len(own) + 2)
        risk = bdtrc(fallen - 1, len(own), chance) / weight
        low, high = evidence.bounds(rows, alpha * weight) if len(own) > 1 else (-1, 1)
        interval = max(-1, min(low, drop)), min(1, max(high, drop))
        found.append((risk, TestedSlice(one._replace(rows=rows), [slicer], drop, interval, False, risk <= alpha)))
    yield from (one for _, one in sorted(found, key=lambda entry: entry[0]))
