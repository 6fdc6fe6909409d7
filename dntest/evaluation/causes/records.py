"""The format of `causes.json`."""

from typing import Literal

from pydantic import Field

from dntest.core.records import FrozenModel, VersionedRecord

RowChange = Literal["added", "removed", "relabelled"]
ADDED: RowChange = "added"
REMOVED: RowChange = "removed"
RELABELLED: RowChange = "relabelled"
NEW_LABELS = "data:new_labels"
"""The check which holds what the audit of the new training rows found."""
NOT_RETRAINED = "model:retrained"
"""The check which warns that a model's outputs are the baseline's, although the training data has changed."""


class RowCounts(FrozenModel):
    added: int = 0
    removed: int = 0
    relabelled: int = 0

    @property
    def total(self) -> int:
        return self.added + self.removed + self.relabelled


class TrainingDiff(RowCounts):
    """How the training data differs from the baseline's."""

    before: int
    """Number of rows that the baseline was trained on."""
    after: int
    saved_again: int = 0
    """Number of rows whose input was resized, saved again or respelled, and that count as the same."""
    by_class: dict[str, RowCounts] = Field(default_factory=dict)
    """For the classes that changed most. A relabelled row counts under its new class."""
    by_column: dict[str, dict[str, RowCounts]] = Field(default_factory=dict)
    """For the values that changed most, of each column of metadata that may be shown."""


class Cause(FrozenModel):
    """One thing that changed since the baseline."""

    name: str
    """What changed, in words."""
    kind: RowChange | Literal["preprocessing", "parameter", "code", "test_data"]
    confirmed: bool = False
    """True if it is shown to explain a drop, on test cases that had no part in choosing it."""
    rows: int | None = None
    """Number of training rows that it concerns."""
    contradicted: float | None = None
    """The fraction of those rows whose label the baseline does not predict."""
    read_as: str | None = None
    """The class that the baseline predicts for most of the rows that it contradicts, if there is one."""
    affected: int | None = None
    """Number of test cases on which it was checked. For training rows, those are the cases that are most like them."""
    baseline: float | None = None
    """The baseline's accuracy on those cases."""
    tested: float | None = None
    """The tested model's accuracy on them."""
    mended: float | None = None
    """For `preprocessing`, the tested model's accuracy on them under the other setting."""
    files: list[str] | None = None
    """The training rows, the most harmful first. They are left out if their names may be private."""
    cases: list[str] | None = None
    """The ids of the affected test cases that are newly broken, the most affected first."""

    @property
    def is_contradicted(self) -> bool:
        """Whether these are added rows, most of which the baseline reads as another class."""
        return self.kind == ADDED and (self.contradicted or 0) > 0.5

    @property
    def summary(self) -> "Cause":
        return self.model_copy(update={"files": None, "cases": None})


class AuditedBatch(FrozenModel):
    """New training rows on which the baseline does clearly worse than on the test data."""

    name: str
    finding: Literal["wrong_labels", "new_or_hard"]
    """`wrong_labels` if the rows look like the test data and the baseline is sure, or if two classes are swapped."""
    rows: int
    contradicted: float
    """The fraction of the rows whose label the baseline does not predict."""
    expected: float
    """The same fraction among test cases with these labels."""
    swapped: tuple[str, str] | None = None
    """Two classes whose labels seem to be exchanged."""
    files: list[str] | None = None
    """The contradicted rows, those that the baseline is surest of first."""


class Causes(VersionedRecord):
    causes: list[Cause] = Field(default_factory=list)
    """The likeliest first."""
    training_data: TrainingDiff | None = None
    audit: list[AuditedBatch] | None = None
    """What the audit of the new rows found. It is absent if there was nothing to audit, or no way to."""
    missing: str | None = None
    """What the search lacked."""

    @property
    def summary(self) -> "Causes":
        """The same without the lists of rows and cases, and without the tables of the diff."""
        return Causes(
            causes=[cause.summary for cause in self.causes],
            training_data=self.training_data
            and self.training_data.model_copy(update={"by_class": {}, "by_column": {}}),
            audit=self.audit and [batch.model_copy(update={"files": None}) for batch in self.audit],
            missing=self.missing,
        )

    @property
    def wrong_labels(self) -> list[AuditedBatch]:
        return [batch for batch in self.audit or () if batch.finding == "wrong_labels"]
