from typing import Literal

import numpy as np

from dntest.core.arrays import Scores, flatten
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled


class Spread(Prioritizer):
    """The standard deviation across ensemble members of their outputs, or for a classifier of their probabilities."""

    method: Literal["spread"] = "spread"

    using: Literal["ensemble", "flipout", "dropout", "shifts"] = "ensemble"
    """The source of the members' predictions."""

    def uses(self) -> tuple[str, ...]:
        return (f"uncertainty.{self.using}",)

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        members = context.task.output_format.comparable(cases.opinions(self.using).astype(np.float64))
        return np.asarray(np.sqrt(flatten(members.var(axis=0)).sum(axis=1)))
