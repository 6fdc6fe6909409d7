"""Which change to the training data caused a regression, without retraining.

A vote of nearby training rows stands in for the model. Undoing a change in that vote shows which test cases it should
have harmed, and how much: their *exposure*. The change whose exposure best fits the real loss on half of the test cases
comes first. It is confirmed if, on the other half, the exposed cases lost more than other neighbourhoods of cases did.

The constants come from `python -m benchmarks.causes.causes --development`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dntest.core.arrays import Array, Mask, Rows, batch_slices
from dntest.evaluation.causes.changes import Change
from dntest.evaluation.causes.neighbours import Landmarks
from dntest.evaluation.seed_model import PRIOR, log_odds, members_of

VOTERS = 20
"""A test case counts the votes that reach this many of its nearest test cases."""
ABSTENTION = 0.1
"""The votes for no class, as a fraction of all. So a case suffers when most of its rows go, and hardly when some do."""
MAX_SLOPE = 2
"""A change explains a loss of at most this many times the exposure. So a small one cannot take a large one's blame."""
NOISE = 0.04
"""An exposure up to this is the vote's own noise, and explains nothing."""
AS_GOOD = 0.85
"""A change with a plainer name comes first if it explains this fraction as much."""
MIN_EXPOSURE, MIN_CASES, MIN_DEVIATIONS = 0.1, 10, 3
"""What confirms a change: the exposure, the number of exposed cases, and how far their loss stands out."""
PLACEBOS = 100
MAX_CAUSES = 3


class Losses(NamedTuple):
    """The test cases, with each model's probability of the right class."""

    labels: Array
    before: Array
    after: Array
    broken: Array
    """1 if only the baseline is right, -1 if only the tested model is, and otherwise 0."""
    groups: Array
    chooses: Mask
    """Which of them rank the changes. The others confirm."""


class Votes(NamedTuple):
    """Some training rows: the test cases that are nearest to each, or -1, and the class that it votes for, or -1."""

    neighbours: Rows
    labels: Array


class Suspect(NamedTuple):
    change: Change
    harm: Array
    """How much each of its rows adds to the exposure."""
    confirmed: bool
    affected: Rows
    """The test cases that it should have harmed, the most exposed first."""


@dataclass(frozen=True)
class _Tally:
    right: sparse.csr_array
    every: sparse.csr_array
    """The votes that undoing each changed row adds to each test case, for its label and in all."""
    right_now: Array
    every_now: Array
    abstaining: Array

    def exposure(self, changes: Sequence[Change]) -> Array:
        """Return how much of each test case's vote each change has cost its label, as (changes, cases)."""
        members = members_of([change.rows for change in changes], self.right.shape[0])
        right, every = ((members @ votes).toarray() for votes in (self.right, self.every))
        undone = (self.right_now + right) / (self.every_now + every + self.abstaining)
        return np.asarray(undone - self.right_now / (self.every_now + self.abstaining))

    def harm(self, rows: Rows, weights: Array) -> Array:
        """Return what undoing each row alone would give back to the test cases, in a weighted sum."""
        total = self.every_now + self.abstaining
        return np.asarray(
            self.right[rows] @ (weights / total) - self.every[rows] @ (weights * self.right_now / total**2)
        )


def rank(
    changes: Sequence[Change], now: Votes, gained: Votes, lost: Array, losses: Losses, landmarks: Landmarks
) -> list[Suspect]:
    """Return the changes that explain most of the loss. Each after the first is judged on the loss that is left.

    `now` is the new training data. `gained` has the changed rows with their new labels, and `lost` is their old ones.
    """
    tally, loss = _tally(now, gained, lost, losses.labels, landmarks), losses.before - losses.after
    loss, found = loss - _usual_loss(losses.before, loss), list[Suspect]()

    def explained(changes: Sequence[Change]) -> Array:
        parts = (tally.exposure(changes[part])[:, losses.chooses] for part in batch_slices(len(changes), 200))
        return np.concatenate([_explained(exposure, loss[losses.chooses]) for exposure in parts])

    while changes and len(found) < MAX_CAUSES and (scores := explained(changes)).max() > 0:
        change = _simplest(changes, scores, explained)
        # In a large batch, the harm may lie in a few classes.
        labels = np.where(gained.labels >= 0, gained.labels, lost)[change.rows]
        parts = [change, *_worst_classes(change, labels, tally.harm(change.rows, loss * losses.chooses))]
        (exposure,) = tally.exposure([change := _simplest(parts, explained(parts), explained)])
        typical = np.square(exposure.clip(0)).sum() / exposure.clip(0).sum()
        affected = np.argsort(-exposure, kind="stable")[: (exposure >= typical / 2).sum()]
        confirmed = typical >= MIN_EXPOSURE and _stands_out(affected, losses, landmarks)
        found.append(Suspect(change, tally.harm(change.rows, exposure.clip(0)), bool(confirmed), affected))
        # Its cases are accounted for, and a change that shares its rows would only repeat it.
        loss[affected] = 0
        is_open = np.bincount(affected, minlength=len(loss)) == 0
        losses = losses._replace(after=np.where(is_open, losses.after, losses.before), broken=losses.broken * is_open)
        is_taken = np.bincount(change.rows, minlength=len(lost)) > 0
        changes = [other for other in changes if is_taken[other.rows].mean() < 1 - AS_GOOD]
    return sorted(found, key=lambda suspect: not suspect.confirmed)


def _tally(now: Votes, gained: Votes, lost: Array, labels: Array, landmarks: Landmarks) -> _Tally:
    reach = _shares(landmarks.nearest(landmarks.points, VOTERS)[0], len(landmarks)).T.tocsr()

    def counted(reached: sparse.csr_array, classes: Array) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return, of the votes that reach each test case, those for its label and those for any class."""
        voted = np.repeat(classes, np.diff(reached.indptr))
        masks = (voted == labels[reached.indices], voted >= 0)
        right, every = (
            sparse.csr_array((reached.data * mask, reached.indices, reached.indptr), reached.shape) for mask in masks
        )
        return right, every

    classes, voting = np.unique(now.labels, return_inverse=True)
    by_class = sparse.csr_array((np.ones(len(voting), np.float32), (voting, np.arange(len(voting)))))
    right_now, every_now = (
        votes.sum(axis=0) for votes in counted(by_class @ _shares(now.neighbours, len(landmarks)) @ reach, classes)
    )
    reached = _shares(gained.neighbours, len(landmarks)) @ reach
    right, every = (old - new for old, new in zip(counted(reached, lost), counted(reached, gained.labels), strict=True))
    every_before = every_now + every.sum(axis=0)
    return _Tally(right, every, right_now, every_now, ABSTENTION * (every_before + every_before.mean() / 10) + 1e-9)


def _shares(neighbours: Rows, count: int) -> sparse.csr_array:
    """Return a matrix in which each row shares a weight of one among its neighbours."""
    is_known = neighbours >= 0
    weights = is_known / np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    starts = np.arange(len(neighbours) + 1) * neighbours.shape[1]
    return sparse.csr_array(
        (weights.ravel().astype(np.float32), neighbours.clip(0).ravel(), starts), (len(neighbours), count)
    )


def _usual_loss(before: Array, loss: Array) -> Array:
    """Return what cases of like confidence lost. Any new model loses a little where the baseline was sure by luck."""
    levels = (10 * before).astype(int)
    return np.asarray((np.bincount(levels, loss) / np.maximum(np.bincount(levels), 1))[levels])


def _explained(exposures: Array, loss: Array) -> Array:
    """Return how much of the loss's sum of squares each change explains."""
    harms = (exposures - NOISE).clip(0)
    shared, own = harms @ loss, np.square(harms).sum(axis=1)
    slopes = (shared / np.maximum(own, 1e-12)).clip(0, MAX_SLOPE)
    return np.asarray(2 * slopes * shared - slopes**2 * own)


def _simplest(changes: Sequence[Change], scores: Array, explained: Callable[[Sequence[Change]], Array]) -> Change:
    """Return the best change without its innocent rows, under the plainest name that fits."""
    best, top = changes[int(scores.argmax())], scores.max()

    def lies_in(part: Change, whole: Change) -> bool:
        return bool(np.isin(part.rows, whole.rows).mean() > 0.5)

    def rest(whole: Change, part: Change) -> Change:
        return Change(np.setdiff1d(whole.rows, part.rows))

    def size(change: Change) -> int:
        return len(change.rows)

    parts = [one for one, score in zip(changes, scores, strict=True) if score >= top / 2 and lies_in(one, best)]
    is_enough = explained([rest(best, part) for part in parts]) <= (1 - AS_GOOD) * top
    least = min(compress(parts, is_enough), key=size)
    wholes = [one for one, score in zip(changes, scores, strict=True) if score >= AS_GOOD * top and lies_in(least, one)]
    # Some of a class's removed rows explain as much as all of them. They are all guilty if the others do so too.
    if least.look_alike and (plain := [one for one in wholes if not one.look_alike]):
        least = min(compress(plain, explained([rest(one, least) for one in plain]) >= top / 2), key=size, default=least)
    rivals = [least, *(one for one in wholes if size(least) <= size(one) <= 2 * size(least))]
    return max(rivals, key=lambda one: (one.is_batch, not one.look_alike, -size(one)))


def _worst_classes(change: Change, labels: Array, harm: Array) -> list[Change]:
    """Return the change's rows of the two classes that did most harm, those of the worst three, and so on."""
    classes, places = np.unique(labels, return_inverse=True)
    ranks = np.argsort(np.argsort(-np.bincount(places, harm)))[places]
    return [Change(change.rows[ranks < count], look_alike=change.look_alike) for count in range(2, len(classes))[:8]]


def _stands_out(affected: Rows, losses: Losses, landmarks: Landmarks) -> bool:
    """Return whether the affected cases that chose nothing lost more than a new seed, or a worse recipe, explains."""
    is_affected = np.bincount(affected, minlength=len(landmarks)) > 0
    exposed, others = (np.flatnonzero(~losses.chooses & mask) for mask in (is_affected, ~is_affected))
    groups = np.unique(losses.groups[exposed], return_inverse=True)[1]
    if min(len(np.unique(groups)), len(others)) < MIN_CASES:
        return False

    def shift(rows: Rows) -> float:
        return float(
            np.subtract(*(log_odds(scores[rows].mean(), len(rows)) for scores in (losses.before, losses.after)))
        )

    points, size = landmarks.points[others], max(MIN_CASES, min(len(exposed), len(others) // 4))
    centres = points[:: len(points) // PLACEBOS + 1]
    placebos = np.array([shift(others[np.square(points - centre).sum(axis=1).argsort()[:size]]) for centre in centres])
    usual = np.median(placebos)
    spread = max(1.48 * np.median(np.abs(placebos - usual)), PRIOR.variance**0.5)
    loss = losses.broken[exposed]
    error = np.sqrt(np.square(np.bincount(groups, loss - loss.mean())).sum()) / len(exposed)
    return bool(loss.mean() > MIN_DEVIATIONS * error and shift(exposed) - max(usual, 0) > MIN_DEVIATIONS * spread)
