"""How early a prioritizer finds the errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask, Rows, Scores
from dntest.core.seeding import rng_for

RAUC_BUDGETS = (300, 500, 1000)


def argsort_desc(scores: Scores) -> Rows:
    """Highest first. Ties are shuffled, or the order of the suites would decide them."""
    return np.lexsort((rng_for("ties").permutation(len(scores)), -scores))


def in_rounds(scores: Scores, clusters: Array) -> Scores:
    """Priorities under which each cluster gives its best case, then each its second best, and so on."""
    order = argsort_desc(scores)
    rounds = pd.Series(clusters[order]).groupby(clusters[order]).cumcount().to_numpy()
    priorities = np.empty(len(scores))
    priorities[order[np.argsort(rounds, kind="stable")]] = -np.arange(len(scores))
    return priorities


def priorities(cases: pd.DataFrame, prioritizer: str) -> Scores:
    """Among just these cases, which matters where clusters take turns."""
    if f"cluster.{prioritizer}" in cases:
        return in_rounds(cases[f"score.{prioritizer}"].to_numpy(), cases[f"cluster.{prioritizer}"].to_numpy())
    return np.asarray(cases[f"priority.{prioritizer}"], dtype=np.float64)


class Ranking(NamedTuple):
    """Labelled cases, the highest priority first."""

    scores: Scores
    errors: Mask

    @classmethod
    def of(cls, cases: pd.DataFrame, prioritizer: str, suites: Sequence[str], filtered: bool = True) -> "Ranking":
        judged = cases[cases["suite"].isin(suites) & (cases["kept"] | (not filtered)) & cases["error"].notna()]
        scores = priorities(judged, prioritizer)
        return cls(scores[order := argsort_desc(scores)], judged["error"].to_numpy(dtype=bool)[order])

    def figures(self) -> dict[str, float]:
        """Those that are defined; with no error, none is."""
        if not self.errors.any():
            return {}
        figures = {"apfd": apfd(self.errors), "ceiling": apfd_ceiling(self.errors)}
        figures |= {f"rauc_{budget}": rauc(self.errors, budget) for budget in RAUC_BUDGETS}
        figures["rauc"] = rauc(self.errors, len(self.errors))
        for name, scores in (("point_biserial", self.scores), ("spearman", pd.Series(self.scores).rank().to_numpy())):
            # Against a flag, Pearson's correlation is the point-biserial one, and of ranks, Spearman's.
            with np.errstate(all="ignore"):
                figures[name] = float(np.corrcoef(scores, self.errors)[0, 1]) if not self.errors.all() else np.nan
        return {name: figure for name, figure in figures.items() if np.isfinite(figure)}


def rauc(errors_in_order: Mask, budget: int) -> float:
    """The area under the detection curve over the first cases, as a share of a perfect order's."""
    found = np.cumsum(errors_in_order[:budget])
    return float(found.sum() / np.minimum(np.arange(1, len(found) + 1), errors_in_order.sum()).sum())


def apfd(errors_in_order: Mask) -> float:
    """The average percentage of faults detected. There must be an error."""
    ranks = np.flatnonzero(errors_in_order) + 1
    return float(1 - (ranks.mean() - 0.5) / len(errors_in_order))


def apfd_ceiling(errors: Mask) -> float:
    """The APFD of a perfect order, which falls as errors get commoner."""
    return float(1 - errors.mean() / 2)


def detection_curve(errors_in_order: Mask, shares: Array) -> Array:
    """The share of the errors that is found in each leading share of the cases. With none, it is 1."""
    if not errors_in_order.any():
        return np.ones_like(shares)
    found = np.concatenate([[0], np.cumsum(errors_in_order)])
    return np.asarray(found[np.ceil(shares * len(errors_in_order) - 1e-9).astype(int)] / found[-1])
