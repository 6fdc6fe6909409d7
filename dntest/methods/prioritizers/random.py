from typing import Literal

from dntest.core.arrays import Scores
from dntest.core.seeding import hash_uniform
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled


class Random(Prioritizer):
    """A random order: the score to beat, with an APFD of about 0.5."""

    method: Literal["random"] = "random"

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        return hash_uniform(cases.ids, context.seed)
