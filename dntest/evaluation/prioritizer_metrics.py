"""Metrics for how early a prioritizer's ranking finds the errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask, Rows, Scores
from dntest.core.seeding import rng_for
from dntest.evaluation.case_table import CaseTable

RAUC_BUDGETS = (300, 500, 1000)


def argsort_desc(scores: Scores) -> Rows:
    """Return the indexes by descending score. Ties are shuffled, so that the order of suites does not decide them."""
    return np.lexsort((rng_for("ties").permutation(len(scores)), -scores))


def round_robin(scores: Scores, clusters: Array) -> Scores:
    """Return round-robin priorities: the best case of each cluster first, then each one's second best, and so on."""
    order = argsort_desc(scores)
    rounds = pd.Series(clusters[order]).groupby(clusters[order]).cumcount().to_numpy()
    priorities = np.empty(len(scores))
    priorities[order[np.argsort(rounds, kind="stable")]] = -np.arange(len(scores))
    return priorities


def priorities(cases: pd.DataFrame, prioritizer: str) -> Scores:
    """Return a prioritizer's priorities for these cases. A round-robin over clusters is redone among them alone."""
    if f"cluster.{prioritizer}" in cases:
        return round_robin(cases[f"score.{prioritizer}"].to_numpy(), cases[f"cluster.{prioritizer}"].to_numpy())
    return np.asarray(cases[f"priority.{prioritizer}"], dtype=np.float64)


class Ranking(NamedTuple):
    """The scores and error flags of labelled cases, sorted with the highest priority first."""

    scores: Scores
    errors: Mask

    @classmethod
    def of(cls, table: CaseTable, prioritizer: str, suites: Sequence[str], filtered: bool = True) -> "Ranking":
        def select(rows: pd.DataFrame) -> pd.DataFrame:
            return rows[(rows["kept"] | (not filtered)) & rows["error"].notna()].drop(columns=["kept", "position"])

        columns = [f"{kind}.{prioritizer}" for kind in ("priority", "score", "cluster")]
        judged = table.read(suites, columns=["kept", "error", *columns], select=select)
        scores = priorities(judged, prioritizer)
        return cls(scores[order := argsort_desc(scores)], judged["error"].to_numpy(dtype=bool)[order])

    def metrics(self) -> dict[str, float]:
        """Return the ranking metrics that are defined (APFD, RAUC, correlations). With no error, none is."""
        if not self.errors.any():
            return {}
        metrics = {"apfd": apfd(self.errors), "ceiling": apfd_ceiling(self.errors)}
        metrics |= {f"rauc_{budget}": rauc(self.errors, budget) for budget in RAUC_BUDGETS}
        metrics["rauc"] = rauc(self.errors, len(self.errors))
        for name, scores in (("point_biserial", self.scores), ("spearman", pd.Series(self.scores).rank().to_numpy())):
            # Pearson's correlation with a binary variable is the point-biserial one. On ranks, it is Spearman's.
            with np.errstate(all="ignore"):
                metrics[name] = float(np.corrcoef(scores, self.errors)[0, 1]) if not self.errors.all() else np.nan
        return {name: value for name, value in metrics.items() if np.isfinite(value)}


def rauc(errors_in_order: Mask, budget: int) -> float:
    """Return the area under the detection curve for the first `budget` cases, relative to a perfect order's."""
    found = np.cumsum(errors_in_order[:budget])
    return float(found.sum() / np.minimum(np.arange(1, len(found) + 1), errors_in_order.sum()).sum())


def apfd(errors_in_order: Mask) -> float:
    """Return the average percentage of faults detected (APFD). There must be at least one error."""
    ranks = np.flatnonzero(errors_in_order) + 1
    return float(1 - (ranks.mean() - 0.5) / len(errors_in_order))


def apfd_ceiling(errors: Mask) -> float:
    """Return the APFD of a perfect order, which falls as the error rate rises."""
    return float(1 - errors.mean() / 2)


def detection_curve(errors_in_order: Mask, fractions: Array) -> Array:
    """Return the fraction of errors found after inspecting each fraction of the cases. With no errors, it is 1."""
    if not errors_in_order.any():
        return np.ones_like(fractions)
    found = np.concatenate([[0], np.cumsum(errors_in_order)])
    return np.asarray(found[np.ceil(fractions * len(errors_in_order) - 1e-9).astype(int)] / found[-1])
