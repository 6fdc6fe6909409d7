"""Multiple-boundary clustering and prioritization (Shen et al. 2020).

The paper selects a subset. We extend that to a full order, in which the boundaries take turns.
"""

from typing import Literal

import numpy as np

from dntest.core.arrays import Rows, Scores
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import Prioritizer, Unlabelled


class Mcp(Prioritizer):
    """Clusters cases by their top two classes, and takes each cluster's smallest-margin case in turn."""

    method: Literal["mcp"] = "mcp"
    needs = ("classes",)

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        """Return the log-ratio of the runner-up's probability to the top class's."""
        ordered = np.sort(context.task.decision_scores(cases.outputs).astype(np.float64), axis=1)
        return np.asarray(ordered[:, -2] - ordered[:, -1])

    def clusters(self, cases: Unlabelled) -> Rows:
        order = np.argsort(-cases.outputs, axis=1, kind="stable")
        return np.asarray(order[:, 0] * order.shape[1] + order[:, 1])
