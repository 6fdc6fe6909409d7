"""Checks on the data, as a spec declares them and as results record them."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from dntest.errors import suggest
from dntest.records import Part, Record
from dntest.settings import Settings, invalid

Split = Literal["train", "validation", "test"]
Severity = Literal["fail", "warn"]

COLUMNS = (
    *("split", "file", "label", "height", "width", "channels", "brightness", "contrast", "words", "hash"),
    *("readable", "finite", "turned", "duplicate", "in_train"),
)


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

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        for key, columns in self.columns.items():
            for column in columns:
                if column not in COLUMNS:
                    raise invalid(f"no column '{column}'. {suggest(column, COLUMNS)}", at=["kwargs", key])
        bounds = (self.kwargs.get(key) for key in ("min_value", "max_value", "quantile_ranges"))
        if self.type.endswith("_between") and all(bound is None for bound in bounds):
            raise invalid("this could never fail. Give `min_value` or `max_value`.", at=["kwargs"])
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


class Check(Part):
    verdict: Literal["pass", "warn", "fail"]
    """A warning leaves the run's verdict as it is."""
    reason: str
    """In words."""
    observed: float | None = None
    """The figure that was checked."""
    files: list[str] = Field(default_factory=list)
    """The first of the offending inputs."""


class Checks(Record):
    checks: dict[str, Check]
