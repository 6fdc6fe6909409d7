"""What a comparison shows of the training seed. Promotions keep it, so that later gates can learn from it."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from dntest.core.records import FrozenModel


class Spread(FrozenModel):
    """How far a new seed moves the subsets of one family, beyond the cases that flip one by one."""

    variance: float
    """The variance of a subset's change in log-odds."""
    degrees: float
    """The degrees of freedom of that estimate."""


class SeedVariation(FrozenModel):
    """How two models differ on one metric of one suite, in log-odds."""

    shift: float
    """How much the whole suite lost."""
    noise: float
    """The variance of that, from the cases that flip one by one."""
    spreads: dict[str, Spread]
    """The spread of the `classes` and the `groups`."""
    slices: dict[str, Spread] = Field(default_factory=dict)
    """The same in the cases' correctness, by which slices are judged, and the spread of each slicer's slices."""


SeedHistory = Mapping[str, Sequence[SeedVariation]]
"""By what gates read, such as `test accuracy`, the variation at each past promotion, the oldest first."""
