"""How early a prioritizer finds the errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dntest.arrays import Array, Mask, Rows, Scores
from dntest.randomness import stream


def ranked(scores: Scores) -> Rows:
    """Highest first. Ties are shuffled, or the order of the suites would decide them."""
    return np.lexsort((stream("ties").permutation(len(scores)), -scores))


def errors_in_order(cases: pd.DataFrame, prioritizer: str, suites: Sequence[str]) -> Mask:
    """Over the kept, labelled cases of these suites."""
    judged = cases[cases["suite"].isin(suites) & cases["kept"] & cases["error"].notna()]
    errors: Mask = judged["error"].to_numpy(dtype=bool)
    return errors[ranked(judged[f"priority.{prioritizer}"].to_numpy())]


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
