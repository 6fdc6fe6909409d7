"""Checks on the data, as a spec declares them and as results record them."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from dntest.core.config import Settings, invalid
from dntest.core.errors import suggest
from dntest.core.records import FrozenModel, VersionedRecord

Split = Literal["train", "validation", "test"]
Severity = Literal["fail", "warn"]

COLUMNS = (
    *("split", "file", "label", "height", "width", "channels", "brightness", "contrast", "words", "hash"),
    *("readable", "finite", "turned", "duplicate", "in_train"),
)
NEEDED_TO_FAIL = {
    "expect_column_kl_divergence_to_be_less_than": "threshold",
    "expect_column_distinct_values_to_contain_set": "value_set",
    "expect_column_values_to_not_be_in_set": "value_set",
    "expect_column_values_to_be_in_type_list": "type_list",
    "expect_column_values_to_match_regex": "regex",
}
"""Great Expectations lets these arguments be missing or empty, and then passes any data."""


class Expectation(Settings):
    """One of Great Expectations' checks, on a table with a row for each input."""

    type: str = Field(pattern=r"^expect_\w+$")
    """The expectation's name."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its arguments."""
    split: Split | None = None
    """Check one split alone. By default the table holds them all."""
    severity: Severity = "fail"
    """What it does to the verdict when it does not hold."""

    @property
    def columns(self) -> dict[str, list[str]]:
        """The columns that it reads, by the argument that names them."""
        named = {key: self.kwargs.get(key) for key in ("column", "column_A", "column_B", "column_list")}
        return {
            key: [str(one) for one in (value if isinstance(value, list) else [value])]
            for key, value in named.items()
            if value is not None
        }

    @model_validator(mode="before")
    @classmethod
    def _severity_from_kwargs(cls, written: Any) -> Any:
        """Great Expectations' gallery writes the severity among the arguments. Ours wins where both are given."""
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
            raise invalid("this could never fail. Give the share of rows that must hold.", at=["kwargs", "mostly"])
        if (needed := NEEDED_TO_FAIL.get(self.type)) and self.kwargs.get(needed) in (None, [], ""):
            raise invalid(f"this could never fail. Give `{needed}`.", at=["kwargs"])
        return self


class BuiltInChecks(Settings):
    """How seriously each built-in check is taken."""

    classes: Severity = "fail"
    """Every class has inputs in every split."""
    finite: Severity = "fail"
    """No input holds NaN or infinity. Those that do are left out."""
    duplicates: Severity = "warn"
    """No input stands twice in one split."""
    leakage: Severity = "warn"
    """No test input is also in the training data."""


class Check(FrozenModel):
    verdict: Literal["pass", "warn", "fail"]
    """A warning leaves the run's verdict as it is."""
    reason: str
    """In words."""
    observed: float | None = None
    """The figure that was checked."""
    files: list[str] = Field(default_factory=list)
    """The first of the offending inputs."""


class Checks(VersionedRecord):
    checks: dict[str, Check]
