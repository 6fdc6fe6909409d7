"""Whether a sum of unknown terms exceeds a limit, from a random few of them, whenever one stops looking.

It is a test by betting (Waudby-Smith and Ramdas 2024), on weighted draws without replacement (Shekhar et al. 2023).
One fortune bets that the sum is over the limit, and another that it is not. The chance that the one which is wrong ever
grows to 1 / risk is at most the risk. A term that is unknown counts against each of them.

The labelling page repeats `Side.fortune` in JavaScript.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Mask

PRIOR_TERMS, PRIOR_GAP = 80, 0.24
"""A fortune bets as if this many terms had already favoured it, by at least this many standard deviations."""
VARIANCE_TERMS, PRIOR_VARIANCE = 5, 0.7
"""It also starts as if so many terms had shown this variance, in units of half their range."""
MAX_STAKE = 0.75
"""No bet can lose more than this fraction of the fortune."""
TOLERANCE = 1e-9

Decision = Literal["pass", "fail"]


class Side(NamedTuple):
    """The claim that a sum is over a limit. With all signs reversed, it is the claim that the sum is not."""

    values: Array
    """Each term, or its floor where it is unknown."""
    floors: Array
    guess: Array
    weights: Array
    limit: float

    def fortune(self, noise: Array | float = 0) -> Array:
        """Return its logarithm after each term. A forecast gives each term's expected value, and its `noise`."""

        def before(terms: Array) -> Array:
            return np.asarray(np.cumsum(terms) - terms)

        surprises, seen = (self.values - self.guess) / self.weights, np.arange(len(self.values))
        # This is the mean of the surprises still to come, if the sum is just at the limit.
        fair = (self.limit - self.guess.sum() - before(self.values - self.guess)) / np.cumsum(self.weights[::-1])[::-1]
        variances = (VARIANCE_TERMS * PRIOR_VARIANCE + before(surprises**2 + noise)) / (VARIANCE_TERMS + seen)
        hopes = np.maximum(0, fair[:1] + PRIOR_GAP * np.sqrt(variances))
        gaps = (PRIOR_TERMS * hopes + before(surprises)) / (PRIOR_TERMS + seen) - fair
        losses = np.maximum(fair - ((self.floors - self.guess) / self.weights).min(initial=0), TOLERANCE)
        bets = np.clip(gaps / variances, 0, MAX_STAKE / losses)
        return np.asarray(np.cumsum(np.log1p(bets * (surprises - fair)) - bets**2 * noise / 2))


@dataclass(frozen=True)
class SequentialTest:
    """The terms are in a random order, in which each next one was drawn with a chance in proportion to its range."""

    low: Array
    high: Array
    """What each term can be."""
    guess: Array
    """What it is expected to be. A bad guess costs labels, and adds no risk."""
    values: Array
    """NaN where a term is unknown."""
    limits: tuple[float, float]
    """The sum is accepted up to the first, and rejected over the second."""
    risk: float

    def sides(self, values: Array) -> dict[Decision, Side]:
        least, most = (np.where(np.isnan(values), end, values) for end in (self.low, self.high))
        weights = (self.high - self.low) / 2
        return {
            "pass": Side(-most, -self.high, -self.guess, weights, -self.limits[0] - TOLERANCE),
            "fail": Side(least, self.low, self.guess, weights, self.limits[1] + TOLERANCE),
        }

    @cached_property
    def certain(self) -> Decision | None:
        """The decision, if it holds whatever the unknown terms are."""
        return next((name for name, side in self.sides(self.values).items() if side.values.sum() > side.limit), None)

    @cached_property
    def decision(self) -> Decision | None:
        wins = {name: side.fortune() >= -np.log(self.risk) for name, side in self.sides(self.values).items()}
        firsts = {name: int(own.argmax()) for name, own in wins.items() if own.any()}
        return self.certain or min(firsts, key=firsts.__getitem__, default=None)

    @cached_property
    def _surprises(self) -> Array:
        """How far the known terms at the start of the order lie from their guesses, in units of half their range."""
        reached = int(np.cumsum(np.append(0, np.where(np.isnan(self.values), -1, 1))).argmax())
        found = (2 * (self.values - self.guess) / (self.high - self.low))[:reached]
        return np.asarray(found[~np.isnan(found)])

    def _expected(self, mean: float) -> Array:
        return np.asarray(np.clip(self.guess + mean * (self.high - self.low) / 2, self.low, self.high))

    @property
    def estimate(self) -> float | None:
        """The sum, if the unknown terms are like those that were drawn."""
        if not len(self._surprises) and np.isnan(self.values).any():
            return None
        mean = self._surprises.sum() / max(len(self._surprises), 1)
        return float(np.where(np.isnan(self.values), self._expected(mean), self.values).sum())

    def forecast(self, is_open: Mask) -> int | None:
        """Return about how many more of the unknown terms that can be found out will decide, or None if none will."""
        seen = len(self._surprises)
        variance = (VARIANCE_TERMS * PRIOR_VARIANCE + np.square(self._surprises).sum()) / (VARIANCE_TERMS + seen)
        filled = np.where(is_open, self._expected(self._surprises.sum() / (seen + VARIANCE_TERMS)), self.values)
        is_decided = np.zeros(len(filled), dtype=bool)
        for now, then in zip(self.sides(self.values).values(), self.sides(filled).values(), strict=True):
            is_decided |= now.values.sum() + np.cumsum(then.values - now.values) > now.limit
            is_decided |= then.fortune(variance * is_open) >= -np.log(self.risk)
        return max(1, int(is_open[: is_decided.argmax() + 1].sum())) if is_decided.any() else None
