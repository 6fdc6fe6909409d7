"""Attacks that can be aimed at a class."""

import numpy as np

from dntest.core.arrays import Inputs, Labels, Mask
from dntest.core.errors import DntestError, suggest
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, GradientAttack, Sources
from dntest.models.config import ClassName


class TargetedAttack(GradientAttack):
    moves_pixels = False

    target: ClassName | None = None
    """The target class, or `random` for a random wrong class per source. By default the attack is untargeted."""

    @property
    def all_needs(self) -> set[Need]:
        return super().all_needs if self.target is None else {*super().all_needs, "classes"}

    def target_classes(self, sources: Sources, context: Context) -> Labels | None:
        """Return the target class of each source, or None for an untargeted attack."""
        if self.target is None:
            return None
        from dntest.data.labels import find_class

        width = context.model.width
        classes = context.classes or [str(index) for index in range(width)]
        if (index := find_class(self.target, classes)) is not None:
            return np.full(len(sources), index)
        if self.target != "random":
            raise DntestError(f"the model has no class '{self.target}'. {suggest(self.target, [*classes, 'random'])}")
        offsets = np.array([random.integers(1, len(classes)) for random in sources.random], dtype=np.int64)
        return np.asarray((sources.labels + offsets) % len(classes))


def build_cases(
    inputs: Inputs, stuck: Mask, rejected: Mask, targets: Labels | None, sources: Sources, context: Context
) -> Cases:
    """Wrap an attack's results. A source that already has the target class is left unchanged, and unjudged."""
    if targets is None:
        return Cases(inputs, zero_gradient=stuck, rejected=rejected)
    skipped = targets == sources.labels
    inputs[skipped] = sources.inputs[skipped]
    hits = ~skipped & (context.task.predictions(context.judge(inputs, sources.labels).outputs) == targets)
    return Cases(
        inputs,
        None,
        stuck & ~skipped,
        rejected | skipped,
        {"target": targets},
        {"target_hits": hits.sum()},
    )
