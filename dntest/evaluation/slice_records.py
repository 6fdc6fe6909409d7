"""The format of `slices.json`."""

from pydantic import Field

from dntest.core.records import FrozenModel, VersionedRecord
from dntest.evaluation.drop_rule import Judgement, Reference
from dntest.evaluation.seed_records import Spread

TOO_LITTLE = 1 / 3


class TrainingCases(FrozenModel):
    """How much of the training data is like a slice. In a large training set, both are estimated from a sample."""

    near: int
    """Number of training cases that meet the slice's rule, or whose nearest case of the suite lies in the slice."""
    expected: int
    """How many there would be if the slice were as common in the training data as it is in the suite."""

    @property
    def are_few(self) -> bool:
        return self.near < TOO_LITTLE * self.expected


class SliceSummary(Judgement):
    """A slice on which the tested model is worse than the baseline; or without a baseline, than on the whole suite."""

    name: str
    """What sets its cases apart, in words."""
    suite: str
    size: int
    """Number of cases in the slice; in a generated suite, of their sources."""
    drop: float
    """How much worse the tested model is on the slice, in the metric's unit."""
    interval: tuple[float, float]
    """Lower and upper confidence bounds on the drop, which allow for the search that chose the slice."""
    confirmed: bool
    """True if it fails its gate: the drop is shown to exceed the accepted one, and is more than a new seed does."""
    groups: int | None = None
    """Number of groups that its cases come from, if some share one."""
    needs_groups: bool | None = None
    """True if it lost more than a new seed usually does, in too few groups to confirm it. No gate passes then."""
    metric: str
    is_fraction: bool
    """Whether the metric is a fraction from 0 to 1."""
    value: float
    """The tested model's value of the metric on the slice."""
    baseline: float | None = None
    """The earlier model's value of the metric on the slice."""
    reference: Reference | None = None
    """`anchor` if that is the earlier model, and not the baseline."""
    accepted: float | None = None
    """The accepted drop: the gate's `max_drop`, or 0.02 for slicers that no gate names."""
    gate: str | None = None
    """The gate for which the slice was found."""
    slicers: list[str]
    """The slicer that proposed the slice, and then those whose overlapping slices were merged into it."""
    rule: str | None = None
    """The conditions behind the name, with their numbers."""
    training: TrainingCases | None = None
    """How much of `data.train` is like the slice, unless the slice passes."""

    @property
    def since(self) -> Reference:
        return self.reference or "baseline"


class FoundSlice(SliceSummary):
    """A slice, with its cases."""

    cases: list[str]
    """The ids of its cases, the most typical first."""

    @property
    def summary(self) -> SliceSummary:
        return SliceSummary.model_validate(self.model_dump(exclude={"cases"}))


class Slices(VersionedRecord):
    slices: list[FoundSlice] = Field(default_factory=list)
    """The slices, worst first: those that fail a gate, those that leave it undecided, and the rest."""


class SearchResult(FrozenModel):
    """What the search for one gate found."""

    slices: list[FoundSlice] = Field(default_factory=list)
    searched: dict[str, int] = Field(default_factory=dict)
    """Number of slices that each slicer proposed and that could be tested."""
    spreads: dict[str, Spread] = Field(default_factory=dict)
    """What the tested model's gains over the baseline show of the seed."""
