"""Checks on the data, as a spec declares them and as results record them."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from dntest.core.config import Settings, invalid
from dntest.core.errors import suggest
from dntest.core.records import FrozenModel, VersionedRecord

Split = Literal["train", "validation", "test"]
Severity = Literal["fail", "warn"]
MAX_FILES = 100
"""How many offending inputs a check names."""

COLUMNS = (
    *("split", "file", "label", "height", "width", "channels", "brightness", "contrast", "words", "hash"),
    *("readable", "finite", "turned", "duplicate", "in_train", "has_group", "group_in_train"),
)
REQUIRED_ARGUMENT = {
    "expect_column_kl_divergence_to_be_less_than": "threshold",
    "expect_column_distinct_values_to_contain_set": "value_set",
    "expect_column_values_to_not_be_in_set": "value_set",
    "expect_column_values_to_be_in_type_list": "type_list",
    "expect_column_values_to_match_regex": "regex",
}
"""The argument that each of these expectations needs. If it is missing or empty, any data would pass."""


class Expectation(Settings):
    """A Great Expectations check, which runs on a table with one row per input."""

    type: str = Field(pattern=r"^expect_\w+$")
    """Name of the expectation, such as `expect_column_values_to_be_between`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the expectation."""
    split: Split | None = None
    """The split to check. By default, all splits are checked together."""
    severity: Severity = "fail"
    """Whether an unmet expectation fails the run or only warns."""

    @property
    def columns(self) -> dict[str, list[str]]:
        """The columns that the expectation reads, keyed by the argument that names them."""
        named = {key: self.kwargs.get(key) for key in ("column", "column_A", "column_B", "column_list")}
        return {
            key: [str(one) for one in (value if isinstance(value, list) else [value])]
            for key, value in named.items()
            if value is not None
        }

    @model_validator(mode="before")
    @classmethod
    def _severity_from_kwargs(cls, written: Any) -> Any:
        """Accept a severity inside `kwargs`, as Great Expectations' gallery writes it. The `severity` key wins."""
        kwargs = written.get("kwargs") if isinstance(written, dict) else None
        if isinstance(kwargs, dict) and kwargs.get("severity") in ("warning", "info"):
            return {"severity": "warn"} | written
        return written

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        for key, columns in self.columns.items():
            for column in columns:
                if column not in COLUMNS:
                    raise invalid(f"no column '{column}'. {suggest(column, COLUMNS)}", at=["kwargs", key])
        bounds = (self.kwargs.get(key) for key in ("min_value", "max_value", "quantile_ranges"))
        if self.type.endswith("_between") and all(bound is None for bound in bounds):
            raise invalid("this could never fail. Give `min_value` or `max_value`.", at=["kwargs"])
        if self.kwargs.get("mostly") == 0:
            raise invalid("this could never fail. Give the fraction of rows that must pass.", at=["kwargs", "mostly"])
        if (needed := REQUIRED_ARGUMENT.get(self.type)) and self.kwargs.get(needed) in (None, [], ""):
            raise invalid(f"this could never fail. Give `{needed}`.", at=["kwargs"])
        return self


class BuiltInChecks(Settings):
    """The severity of each built-in data check."""

    classes: Severity = "fail"
    """Severity of the check that every class has inputs in every split."""
    finite: Severity = "fail"
    """Severity of the check that no input holds NaN or infinity. Such inputs are always left out."""
    duplicates: Severity = "warn"
    """Severity of the check that no input occurs twice in one split."""
    leakage: Severity | None = None
    """Severity of the checks that no test input, and no group of `data.group_by`, is also in the training data.

    By default they warn, and the first fails if over 1% of the test inputs are. Groups such as cameras may be meant to
    lie in both.
    """
    skipped: Severity = "fail"
    """Severity of the check that no file is left out for its suffix, and no label file for lack of its image."""
    label_files: Severity | None = None
    """Severity of the check that every YOLO image has a label file. By default it warns, and fails beyond 10%."""
    new_labels: Severity = "warn"
    """The audit finds no batch of wrong labels among the training rows that were added since the baseline."""
    changes: Severity = "fail"
    """Severity of the checks that no test case, label or class that the baseline got right has changed or gone."""
    boxes: Severity = "warn"
    """Severity of the checks that no box is empty or reaches outside its image. Empty ones are always left out."""
    annotations: Severity = "fail"
    """Severity of the checks that shapes have an area and a declared class, and that labels fit their images.

    Also of those that masks share a palette, and that the annotations of one input agree.
    """


class Check(FrozenModel):
    verdict: Literal["pass", "warn", "fail"]
    """The outcome of the check. A warning does not change the run's verdict."""
    reason: str
    """A sentence that explains the outcome."""
    observed: float | None = None
    """The value that was checked."""
    files: list[str] = Field(default_factory=list)
    """The first few offending inputs."""


class Checks(VersionedRecord):
    checks: dict[str, Check]
