"""Which cases to label, and what those labels say about all the others.

Ranked picks find errors, and would slander the accuracy. So every case also holds a lot, drawn from its content
alone, and the random picks are the lowest lots. They stay a uniform sample across models, reruns and sheets.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Mask, Rows, Scores
from dntest.core.seeding import hash_uniform
from dntest.evaluation.ranking import argsort_desc

Z = 1.959964
MIN_RESPONSE = 0.8
"""A run of picks counts while this share of it is labelled. The gaps widen the interval to their worst case."""


class Pick(NamedTuple):
    row: int
    kind: str


def hash_order(cases: Sequence[str]) -> Rows:
    return np.argsort(hash_uniform(cases, "labelling"), kind="stable")


def choose(cases: Sequence[str], priorities: Scores, labelled: Mask, random_share: float) -> Iterator[Pick]:
    """The two kinds take turns, so that whoever stops early has still filled in a sound, smaller sheet."""
    taken = labelled.copy()
    queues = {"ranked": iter(argsort_desc(priorities)), "random": iter(hash_order(cases))}
    for at in range(int((~labelled).sum())):
        due = math.floor((at + 1) * random_share + 1e-9) > math.floor(at * random_share + 1e-9)
        kind = "random" if due else "ranked"
        row = next(row for row in queues[kind] if not taken[row])
        taken[row] = True
        yield Pick(int(row), kind)


def figures(cases: pd.DataFrame, rankings: Sequence[Scores]) -> dict[str, float]:
    """`cases` are distinct, with `case`, `error` and `pick`. `rankings` are any that a sheet may have followed."""
    errors, picks = cases["error"].astype("Float64").to_numpy(dtype=float, na_value=np.nan), cases["pick"].fillna("")
    labelled = ~np.isnan(errors)
    found: dict[str, float] = {"labelled": int(labelled.sum())}
    lots, is_random = hash_order(cases["case"].tolist()), (picks == "random").to_numpy(dtype=bool)
    drawn, due = (
        _labelled_prefix(lots, labelled, is_random),
        lots[: max(np.flatnonzero(is_random[lots]), default=-1) + 1],
    )
    found["missing_picks"] = int((~labelled[due]).sum())
    is_ranked = (picks == "ranked").to_numpy(dtype=bool)
    for kind, rows in (("ranked", is_ranked & labelled), ("random", drawn & labelled)):
        if rows.any():
            found |= {f"{kind}_picks": int(rows.sum()), f"{kind}_hit_rate": float(errors[rows].mean())}

    # The labelled top of the ranking is known case by case. The random picks stand for everything below it.
    tops = [_labelled_prefix(argsort_desc(scores), labelled, is_ranked) for scores in rankings]
    top = max(tops, key=np.count_nonzero, default=np.zeros_like(labelled))
    parts = [_errors_among(errors[top], int(top.sum())), _errors_among(errors[drawn & ~top], int((~top).sum()))]
    if np.isfinite(total := np.sum(parts, axis=0)).all():
        accuracy, high, low = (1 - total / len(cases)).tolist()
        found |= {"accuracy": accuracy, "low": low, "high": high}
    return found


def uniform_sample(cases: pd.DataFrame) -> Mask:
    """The lowest lots, as far as they are labelled."""
    is_random = (cases["pick"].fillna("") == "random").to_numpy(dtype=bool)
    return _labelled_prefix(hash_order(cases["case"].tolist()), cases["error"].notna().to_numpy(), is_random)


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


def _labelled_prefix(order: Rows, labelled: Mask, picked: Mask) -> Mask:
    """The cases up to where the labelling got, in this order."""
    response = np.cumsum(labelled[order]) / np.arange(1, len(order) + 1)
    ends = np.flatnonzero((response == 1) | (picked[order] & (response >= MIN_RESPONSE)))
    reached = np.zeros(len(order), dtype=bool)
    reached[order[: ends[-1] + 1 if len(ends) else 0]] = True
    return reached


def _errors_among(sample: Scores, population: int) -> tuple[float, float, float]:
    """How many of a population are errors, and at least and at most, at 95%. NaN in the sample is unlabelled."""
    gaps, found = int(np.isnan(sample).sum()), float(np.nansum(sample))
    if gaps == len(sample):
        return (np.nan, np.nan, np.nan) if population else (0, 0, 0)

    def bound(count: float, side: int) -> float:
        # Agresti and Coull's interval. Its width is scaled to what is left unseen, and vanishes with that.
        size, unseen = len(sample) + Z**2, population - len(sample)
        share = (count + Z**2 / 2) / size
        reach = Z * math.sqrt(share * (1 - share) / size * population / max(unseen, 1))
        return count + unseen * min(1, max(0, share + side * reach))

    return population * found / (len(sample) - gaps), bound(found, -1), bound(found + gaps, 1)
