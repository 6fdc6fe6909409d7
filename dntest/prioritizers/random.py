from typing import Literal

from dntest.arrays import Scores
from dntest.context import Context
from dntest.prioritizers.base import Prioritizer, Unlabelled
from dntest.randomness import lottery


class Random(Prioritizer):
    """A random order: the score to beat, with an APFD of about 0.5."""

    method: Literal["random"] = "random"

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        return lottery(cases.ids, context.seed)
