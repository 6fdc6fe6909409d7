"""Attacks that can be aimed at a class."""

import numpy as np

from dntest.core.arrays import Inputs, Labels, Mask
from dntest.core.errors import DntestError, suggest
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Generator, Sources
from dntest.models.config import ClassName


class TargetedAttack(Generator):
    moves_pixels = False

    target: ClassName | None = None
    """The class to reach, or `random` for another class for each source. By default any wrong one will do."""

    @property
    def all_needs(self) -> set[Need]:
        return super().all_needs if self.target is None else {*super().all_needs, "classes"}

    def aims(self, sources: Sources, context: Context) -> Labels | None:
        if self.target is None:
            return None
        from dntest.data.labels import find_class

        width = context.model.width
        classes = context.classes or [str(index) for index in range(width)]
        if (index := find_class(self.target, classes)) is not None:
            return np.full(len(sources), index)
        if self.target != "random":
            raise DntestError(f"the model has no class '{self.target}'. {suggest(self.target, [*classes, 'random'])}")
        steps = np.array([random.integers(1, len(classes)) for random in sources.random], dtype=np.int64)
        return np.asarray((sources.labels + steps) % len(classes))


def build_cases(
    made: Inputs, stuck: Mask, rejected: Mask, aims: Labels | None, sources: Sources, context: Context
) -> Cases:
    """A source of the target class itself stays as it is, and unjudged."""
    if aims is None:
        return Cases(made, zero_gradient=stuck, rejected=rejected)
    idle = aims == sources.labels
    made[idle] = sources.inputs[idle]
    hits = ~idle & (context.task.predictions(context.judge(made, sources.labels).outputs) == aims)
    return Cases(made, None, stuck & ~idle, rejected | idle, {"target": aims}, {"target_hits": hits.sum()})
