"""The data from which the reports are rendered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from pydantic import Field

from dntest.core.arrays import Array, ArrayFile, Mask
from dntest.core.records import FrozenModel, VersionedRecord
from dntest.data.info import DatasetInfo
from dntest.data.privacy import Disclosure
from dntest.data.suite import Suite
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.causes.records import Causes
from dntest.evaluation.promotion import GateValues
from dntest.evaluation.slice_records import FoundSlice
from dntest.evaluation.verdict_records import Verdict
from dntest.reports.next_steps import NextStep, next_steps
from dntest.spec.schema import Spec
from dntest.tasks import Task


class Explained(FrozenModel):
    subject: str
    by: str | None = None
    top: list[tuple[str, int]]
    """The suite and position of each explained error, in the order of the maps."""
    no_baseline: str | None = None
    """Why the baseline has no maps."""


class Explanations(VersionedRecord):
    explainers: dict[str, Explained] = Field(default_factory=dict)


@dataclass(frozen=True)
class Illustrations:
    """What the explainers and the defences add to the report."""

    explanations: Explanations = field(default_factory=Explanations)
    maps: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    """The uint8 attribution maps, by explainer and then by group of cases.

    The groups are `top`, and `tested` and `baseline` for the newly broken cases. The first explainer also has one for
    each side of each confused pair, such as `wrong0`.
    """
    defended: pd.DataFrame | None = None
    """The defences' scores, with a row for each defence and each error that it scored."""


@dataclass(frozen=True)
class ReportData:
    spec_path: str | None
    """The spec's file, for the commands that a report suggests. A comparison from Python has none."""
    spec: Spec
    info: DatasetInfo
    verdict: Verdict
    metrics: dict[str, Any]
    cases: CaseTable
    structures: pd.DataFrame | None
    """The targets and predictions of the same rows as `cases`, if they are lists or maps."""
    suite: Callable[[str], Suite]
    """Opens a suite by name, as the tested model saw it."""
    outputs: Mapping[str, Array | ArrayFile]
    """The tested model's outputs, by suite."""
    tasks: Mapping[str, Task]
    """The task, with each model's own threshold, by role."""
    baseline_outputs: Mapping[str, Array | ArrayFile]
    """The baseline's outputs, on the suites whose cases both models saw."""
    slices: Sequence[FoundSlice]
    causes: Causes
    training_rows: pd.DataFrame | None
    """The rows behind the causes and the audit, each with its `row` in the training data."""
    training_data: Callable[[], Suite]
    disclosure: Disclosure
    """Which values of the metadata may be shown."""
    names_files: bool
    """Whether the paths of the inputs' files may be shown."""
    illustrations: Illustrations
    differing: Callable[[str], Mask]
    """Returns the cases of a suite on which the tested model would be wrong, if the baseline gave the labels."""
    past_gates: Sequence[GateValues]
    commit: str | None = None
    """The Git commit that was checked out. The run may have used changes that came after it."""

    @property
    def name(self) -> str:
        baseline = self.spec.baseline.name if self.spec.baseline else None
        return self.spec_path or f"{self.spec.model.name} against {baseline}"

    @property
    def shows_inputs(self) -> bool:
        return self.spec.report.pictures and self.spec.data.kind != "none"

    @property
    def next_steps(self) -> list[NextStep]:
        return next_steps(self.spec_path, self.verdict, self.metrics, self.spec.data.kind != "none")

    @property
    def subjects(self) -> list[tuple[str, str, str]]:
        """What was tested: a title, the path, and the key of its digest."""
        baseline = (
            [("baseline", self.spec.baseline.name, "baseline")]
            if self.spec.baseline and "baseline" in self.metrics
            else []
        )
        return [
            ("Model", self.spec.model.name, "model"),
            *baseline,
            ("test data", self.spec.data.test.path, "data.test"),
        ]
