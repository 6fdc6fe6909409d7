"""Finding wrong labels among the new training rows, by what the baseline makes of them. It has not seen those labels.

The baseline also errs on rows that are only new or hard. But it is unsure of those, as it is of its errors on the test
data, or they look unlike any test case. Of a row with a wrong label it is as sure as of any other. So the confidence of
the contradicted rows shows what share of the labels is wrong. Two classes that are read as each other are wrong too,
since no shift in the inputs does that.

The constants come from `python -m benchmarks.causes.audit --development`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri
from scipy.stats import fisher_exact

from dntest.core.arrays import Array, Mask, Rows
from dntest.evaluation.causes.changes import groups_of

FAMILIAR = 0.9
"""A row is familiar if it is nearer to the test cases than this fraction of those are to each other."""
MIN_WRONG = 0.04
"""A batch is flagged if this fraction of its labels, or more, is shown to be wrong."""
MIN_EXCESS = 0.1
"""Otherwise it is new or hard if the baseline is shown to err on this much more of it than of the test data."""
RISK = 0.01
MIN_ERRORS, MIN_GAP = 10, 0.05
"""Confidence shows something only if the baseline is this much less sure of its errors than of all test cases."""
MAX_BATCHES = 3


class Opinions(NamedTuple):
    """What the baseline makes of some labelled inputs."""

    labels: Array
    predictions: Array
    """Both are classes; or for a task in which an input has no one class, zeros."""
    contradicts: Mask
    confidence: Array
    distance: Array
    """From the nearest test cases."""


class Flagged(NamedTuple):
    rows: Rows
    has_wrong_labels: bool
    expected: float
    """How often the baseline contradicts test cases with these labels."""
    swapped: tuple[int, int] | None


def audit(new: Opinions, test: Opinions, batches: Sequence[Rows]) -> list[Flagged]:
    """Return the batches, or the classes within them, whose labels are wrong; or else those that are new or hard."""
    sureness, in_test = (_sureness(opinions, test) for opinions in (new, test))
    of_errors = in_test[test.contradicts] if test.contradicts.sum() >= MIN_ERRORS else np.sort(in_test)[:MIN_ERRORS]
    gap, usual_errors = in_test.mean() - of_errors.mean(), _by_label(test.contradicts, test.labels, new.labels)
    parts = [
        (batch, rows) for batch in batches for rows in [batch, *(batch[own] for own in groups_of(new.labels[batch]))]
    ]
    risk, wrong, hard = RISK / len(parts), list[tuple[float, Flagged]](), list[tuple[float, Flagged]]()
    for batch, rows in parts if gap > MIN_GAP else ():
        # A shift can make a model surer of everything.
        usual = of_errors.mean() + max(0, sureness[batch].mean() - in_test.mean())
        excess = (denied := new.contradicts[rows]) * (sureness[rows] - usual)
        variance = (np.square(excess).sum() + gap**2) / len(rows) ** 2 + denied.mean() ** 2 * of_errors.var() / len(
            of_errors
        )
        share = (excess.mean() + ndtri(risk) * np.sqrt(variance)) / gap
        if share > MIN_WRONG and _at_least(denied, risk) > usual_errors[rows].mean():
            wrong.append((share**2 * len(rows), Flagged(rows, True, usual_errors[rows].mean(), None)))
    for batch in batches:
        for pair in _swapped_pairs(new, batch, usual_errors, RISK / len(batches)):
            rows = batch[np.isin(new.labels[batch], pair)]
            swapped = new.contradicts[rows] & np.isin(new.predictions[rows], pair)
            wrong.append(
                (len(new.labels) + swapped.sum() * swapped.mean(), Flagged(rows, True, usual_errors[rows].mean(), pair))
            )
        if (excess := _at_least(new.contradicts[batch], risk) - usual_errors[batch].mean()) > MIN_EXCESS:
            hard.append((excess**2 * len(batch), Flagged(batch, False, usual_errors[batch].mean(), None)))
    return _distinct([*sorted(wrong, key=lambda one: -one[0]), *sorted(hard, key=lambda one: -one[0])], new.contradicts)


def _sureness(opinions: Opinions, test: Opinions) -> Array:
    """Return the fraction of test cases of which the baseline is less sure. It is 0 for an unfamiliar input."""
    ranks = np.searchsorted(np.sort(np.nan_to_num(test.confidence)), np.nan_to_num(opinions.confidence))
    return np.asarray(ranks / len(test.confidence) * (opinions.distance <= np.quantile(test.distance, FAMILIAR)))


def _by_label(happens: Mask, labels: Array, wanted: Array) -> Array:
    """Return how often something happens to the test cases with each wanted label. Few cases lean on all the rest."""
    count, prior = max(labels.max(), wanted.max()) + 1, 10
    rates = (np.bincount(labels, happens, count) + prior * happens.mean()) / (
        np.bincount(labels, minlength=count) + prior
    )
    return np.asarray(rates[wanted])


def _at_least(happens: Mask, risk: float) -> float:
    """Return Clopper and Pearson's lower bound on a rate."""
    return float(betaincinv(count, len(happens) - count + 1, risk)) if (count := happens.sum()) else 0


def _swapped_pairs(new: Opinions, batch: Rows, usual_errors: Array, risk: float) -> Iterator[tuple[int, int]]:
    """Yield the pairs of classes that are read as each other more than as themselves, while the rest are read well."""
    labels, predictions = new.labels[batch], new.predictions[batch]
    pairs, counts = np.unique(np.column_stack([labels, predictions]), axis=0, return_counts=True)
    seen = dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True))
    both_ways = [(first, second) for first, second in seen if first < second and (second, first) in seen]
    for first, second in both_ways:
        cells = [[seen.get((label, read), 0) for read in (second, first)] for label in (first, second)]
        is_reversed = fisher_exact(cells, alternative="greater").pvalue < risk / len(both_ways)
        # A batch that was collected from the baseline's own errors contradicts it in every class.
        rest = batch[~np.isin(labels, (first, second))] if is_reversed else batch[:0]
        if len(rest) and 1 - new.contradicts[rest].mean() > (1 - usual_errors[rest].mean()) / 3:
            yield first, second


def _distinct(scored: Sequence[tuple[float, Flagged]], contradicts: Mask) -> list[Flagged]:
    """Keep each finding whose contradicted rows are mostly not those of an earlier one."""
    kept, is_taken = list[Flagged](), np.zeros(len(contradicts), dtype=bool)
    for _, flagged in scored:
        rows = flagged.rows[contradicts[flagged.rows]]
        if is_taken[rows].mean() < 0.25 and len(kept) < MAX_BATCHES:
            kept.append(flagged)
            is_taken[rows] = True
    return kept
