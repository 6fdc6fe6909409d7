"""Choose cases to label, and estimate a suite's accuracy from those labels.

Ranked picks find errors but bias accuracy downward, so a random sample is labelled too. Random picks are taken in
the order of a hash of each case's content, so they stay a uniform sample across models, reruns and sheets.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Mask, Rows, Scores
from dntest.core.seeding import hash_uniform
from dntest.data.label_files import DECIDING
from dntest.evaluation.prioritizer_metrics import argsort_desc

Z = 1.959964
MIN_SAMPLED = 20
"""Minimum number of randomly labelled cases with which a partly labelled suite can pass a gate."""
MIN_RESPONSE = 0.8
"""Fraction of the picks so far that must be labelled for them to count. Gaps widen the interval to the worst case."""


class Pick(NamedTuple):
    row: int
    kind: str


def hash_order(cases: Sequence[str]) -> Rows:
    return np.argsort(hash_uniform(cases, "labelling"), kind="stable")


def choose(cases: Sequence[str], priorities: Scores, labelled: Mask, random_share: float) -> Iterator[Pick]:
    """Yield ranked and random picks interleaved, so that a partly filled sheet is still a valid, smaller sample."""
    taken = labelled.copy()
    queues = {"ranked": iter(argsort_desc(priorities)), "random": iter(hash_order(cases))}
    for i in range(int((~labelled).sum())):
        due = math.floor((i + 1) * random_share + 1e-9) > math.floor(i * random_share + 1e-9)
        kind = "random" if due else "ranked"
        row = next(row for row in queues[kind] if not taken[row])
        taken[row] = True
        yield Pick(int(row), kind)


def estimate_accuracy(cases: pd.DataFrame, rankings: Sequence[Scores]) -> dict[str, float]:
    """Return the hit rates of the picks, and the estimated accuracy with its 95% interval.

    `cases` are distinct, with the columns `case`, `error` and `pick`. `rankings` are all that a sheet may have used.
    """
    errors, picks = cases["error"].astype("Float64").to_numpy(dtype=float, na_value=np.nan), cases["pick"].fillna("")
    labelled = ~np.isnan(errors)
    results: dict[str, float] = {"labelled": int(labelled.sum())}
    order, is_random = hash_order(cases["case"].tolist()), (picks == "random").to_numpy(dtype=bool)
    drawn = _labelled_prefix(order, labelled, is_random)
    due = order[: max(np.flatnonzero(is_random[order]), default=-1) + 1]
    results["missing_picks"] = int((~labelled[due]).sum())
    is_ranked = (picks == "ranked").to_numpy(dtype=bool)
    for kind, rows in (("ranked", is_ranked & labelled), ("random", drawn & labelled)):
        if rows.any():
            results |= {f"{kind}_picks": int(rows.sum()), f"{kind}_hit_rate": float(errors[rows].mean())}

    # The labelled top of the ranking is counted exactly. The rest is estimated from the random picks.
    tops = [_labelled_prefix(argsort_desc(scores), labelled, is_ranked) for scores in rankings]
    top = max(tops, key=np.count_nonzero, default=np.zeros_like(labelled))
    parts = [_errors_among(errors[top], int(top.sum())), _errors_among(errors[drawn & ~top], int((~top).sum()))]
    if np.isfinite(total := np.sum(parts, axis=0)).all():
        accuracy, high, low = (1 - total / len(cases)).tolist()
        results |= {"accuracy": accuracy, "low": low, "high": high}
    return results


def uniform_sample(cases: pd.DataFrame) -> Mask:
    """Return a mask of the random sample: the first cases in hash order, as far as they are labelled."""
    is_random = (cases["pick"].fillna("") == "random").to_numpy(dtype=bool)
    sample = _labelled_prefix(hash_order(cases["case"].tolist()), cases["error"].notna().to_numpy(), is_random)
    # The first few cases may have been labelled for another reason, and would then be a sample only by chance.
    return sample if (sample & is_random).any() or sample.sum() >= min(MIN_SAMPLED, len(cases)) else sample & False


def randomly_labelled(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the cases without the labels that are not known to be a random sample. This is what gates read.

    Labels on one model's likely errors make it look worse than it is, and any other model better.
    """
    if "pick" not in cases:
        return cases
    biased = cases["pick"].fillna("random") != "random"
    tested = cases[cases["model"] == "tested"].drop_duplicates(["suite", "case"])
    for suite, rows in tested[tested["suite"].isin(cases["suite"][biased])].groupby("suite"):
        for among in (rows[rows["kept"]], rows):
            biased &= ~((cases["suite"] == suite) & cases["case"].isin(among["case"][uniform_sample(among)]))
    return cases.assign(label=cases["label"].mask(biased), error=cases["error"].mask(biased))


def without_deciding_labels(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the cases without the labels that were picked for a disagreement. Both models do badly on those."""
    if "pick" not in cases or not (picked := cases["pick"].eq(DECIDING).fillna(False)).any():
        return cases
    sample = randomly_labelled(cases)
    return cases.assign(**{name: cases[name].mask(picked, sample[name]) for name in ("label", "error")})


def _labelled_prefix(order: Rows, labelled: Mask, picked: Mask) -> Mask:
    """Return a mask of the cases from the start of `order` to the point that labelling has reached."""
    response = np.cumsum(labelled[order]) / np.arange(1, len(order) + 1)
    ends = np.flatnonzero((response == 1) | (picked[order] & (response >= MIN_RESPONSE)))
    reached = np.zeros(len(order), dtype=bool)
    reached[order[: ends[-1] + 1 if len(ends) else 0]] = True
    return reached


def _errors_among(sample: Scores, population: int) -> tuple[float, float, float]:
    """Return the estimated number of errors in a population, and its 95% bounds. NaN in `sample` is unlabelled."""
    gaps, errors = int(np.isnan(sample).sum()), float(np.nansum(sample))
    if gaps == len(sample):
        return (np.nan, np.nan, np.nan) if population else (0, 0, 0)

    def bound(count: float, side: int) -> float:
        # The Agresti-Coull interval, with a finite-population correction: its width is 0 once all are labelled.
        size, unseen = len(sample) + Z**2, population - len(sample)
        rate = (count + Z**2 / 2) / size
        margin = Z * math.sqrt(rate * (1 - rate) / size * population / max(unseen, 1))
        return count + unseen * min(1, max(0, rate + side * margin))

    return population * errors / (len(sample) - gaps), bound(errors, -1), bound(errors + gaps, 1)
