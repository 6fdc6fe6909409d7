"""What `verdict.json` says of a suite that lacks labels."""

from pydantic import Field

from dntest.core.records import FrozenModel

USUAL_STRANGENESS = 0.95
"""An input is unlike the test data if a filter finds it stranger than this share of the test cases."""


class LabelProgress(FrozenModel):
    """How far the labels go towards deciding a gate's `max_drop`."""

    inputs: int
    disagreements: int
    """Number of inputs on which the two models' predictions differ."""
    labelled: int
    """Number of distinct inputs that can move the drop and have a label."""
    skipped: int = 0
    """Number of those of which nobody could tell the label. They count against a pass, and against a failure."""
    labels_needed: int | None = None
    """About how many more labels will decide the gate."""
    is_certain: bool = False
    """True if the decision holds whatever the other labels are."""
    next_cases: list[str] | None = None
    """The ids of the first 100 cases to label."""


class MarkedSlice(FrozenModel):
    name: str
    size: int
    share: float


class Marked(FrozenModel):
    """Which of a suite's inputs have some mark."""

    share: float
    slices: list[MarkedSlice] = Field(default_factory=list)
    """The slices in which clearly more of them do, the clearest first."""


class Survey(FrozenModel):
    """What a suite shows with no label."""

    inputs: int
    disagreement: Marked | None = None
    """Where the tested model would be wrong if the baseline's predictions were the labels."""
    unfamiliar: dict[str, Marked] = Field(default_factory=dict)
    """By filter, the inputs that it finds stranger than 95% of the test data."""
