"""The one rule by which a drop is judged: on a whole suite, a class or a slice, from the baseline or the anchor.

It asks two questions. Is the model worse by more than the limit? And is that more than a new training seed does?
"""

from typing import Literal, NamedTuple

from dntest.core.records import FrozenModel

Outcome = Literal["pass", "inconclusive", "fail", "error"]
BEST_TO_WORST: tuple[Outcome, ...] = ("pass", "inconclusive", "fail", "error")
Reference = Literal["baseline", "anchor"]
Change = Literal["better", "accepted", "unclear", "worse"]
SeedAnswer = Literal["explains", "unclear", "exceeded"]


class Allowance(NamedTuple):
    """How large a drop a new seed causes."""

    usual: float
    """A drop that few seeds exceed."""
    extreme: float
    """A drop that next to no seed exceeds."""
    is_measured: bool
    """Whether it comes from peers or past promotions. What one pair of models shows can excuse nothing."""

    def answer(self, drop: float) -> SeedAnswer:
        return (
            "exceeded" if drop > self.extreme else "explains" if self.is_measured and drop <= self.usual else "unclear"
        )


class Judgement(FrozenModel):
    change: Change | None = None
    """Whether the model is shown to be `better`, within the limit (`accepted`), or `worse` by more than the limit."""
    seed: SeedAnswer | None = None
    """Whether a measured seed `explains` a drop that may be over the limit, or any seed's effect is `exceeded`."""
    allowance: float | None = None
    """The drop that a new seed usually stays within; or if that was not measured, the most that one may cause."""
    outcome: Outcome | None = None
    """What follows from the two answers."""

    @property
    def is_unlucky_seed(self) -> bool:
        return self.seed == "explains" and self.outcome == "pass"

    @property
    def severity(self) -> tuple[int, bool]:
        return BEST_TO_WORST.index(self.outcome or "pass"), self.change == "worse"


class Rule(NamedTuple):
    limit: float
    accepts_unlucky_seed: bool = True
    must_be_safe: bool = False
    """Whether a pass needs the drop to be shown within the limit. Few test sets can show that of every class."""

    def judge(
        self, drop: float, bounds: tuple[float, float], allowance: Allowance | None, is_suspect: bool = False
    ) -> Judgement:
        """Judge a drop. It `is_suspect` if it would be shown to exceed the limit, but for few cases or groups.

        Without an allowance, no drop is put down to the seed.
        """
        low, high = bounds
        stated = allowance and (allowance.usual if allowance.is_measured else allowance.extreme)
        if high <= self.limit:
            return Judgement(change="better" if high < 0 else "accepted", allowance=stated, outcome="pass")

        seed = allowance.answer(drop) if allowance else "exceeded"
        # Seeds differ widely on a test set that is too small for the limit, and that must earn no pass.
        can_resolve = not self.must_be_safe or high - drop <= self.limit
        is_excused = seed == "explains" and self.accepts_unlucky_seed and can_resolve
        if low > self.limit:
            fails = seed == "exceeded" or not self.accepts_unlucky_seed
            outcome: Outcome = "pass" if is_excused else "fail" if fails else "inconclusive"
            return Judgement(change="worse", seed=seed, allowance=stated, outcome=outcome)
        if self.must_be_safe:
            outcome = "pass" if is_excused else "inconclusive"
            return Judgement(change="unclear", seed=seed, allowance=stated, outcome=outcome)
        if is_suspect and (allowance is None or drop > allowance.usual):
            return Judgement(change="unclear", seed=seed, allowance=stated, outcome="inconclusive")
        return Judgement(change="unclear", allowance=stated, outcome="pass")
