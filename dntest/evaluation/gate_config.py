"""The metrics that a gate can read, and how a spec states a gate."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from dntest.core.config import Settings, Share, invalid
from dntest.core.errors import suggest


class Metric(NamedTuple):
    pooled_by: Literal["mean", "root mean square", "sum", "median", "count"]
    """A `count` describes the suite and not the model, so it is never compared with a baseline."""
    meaning: str = ""
    higher_is_better: bool = True
    is_fraction: bool = False


METRICS = {
    "sources": Metric("count", "The inputs that the cases were made from."),
    "cases": Metric("count", "The size of the suite."),
    "labelled": Metric("count", "The cases that have a label."),
    "kept": Metric("count", "The cases that no filter dropped."),
    "errors": Metric("sum", "The kept cases that the model gets wrong.", higher_is_better=False),
    "accuracy": Metric("mean", "Over the kept, labelled cases.", is_fraction=True),
    "accuracy_all": Metric("mean", "The same, ignoring the filters.", is_fraction=True),
    "robustness": Metric("mean", "Robust sources, as a share of the robust and the broken.", is_fraction=True),
    "robustness_all": Metric("mean", "The same, ignoring the filters.", is_fraction=True),
    "median_distance": Metric("median", "From a source to its nearest error, for `carlini_wagner` and `deepfool`."),
    "mae": Metric("mean", "For a regression, the mean absolute error.", higher_is_better=False),
    "rmse": Metric("root mean square", "Likewise, the root mean square error.", higher_is_better=False),
}
COVERAGE = ("coverage", "coverage_all")
"""Each has a figure for every criterion, as in `coverage.sections`."""
LIMITS = ("min", "max", "class_min", "max_drop")


def describe(metric: str) -> Metric:
    return METRICS.get(metric, Metric("count"))


class Gate(Settings):
    """A condition on one metric of one suite."""

    suite: str = "test"
    """The suite that it reads."""
    metric: str = Field(default="accuracy", examples=[*METRICS, "coverage.NAME"])
    """A key under the suite in `metrics.json`."""
    min: float | None = None
    """On the point value."""
    max: float | None = None
    """On the point value."""
    class_min: float | None = None
    """A floor for every class."""
    max_drop: float | None = Field(default=None, ge=0)
    """The worsening against the baseline that is accepted, judged by an interval."""
    per_class: bool = False
    """Also fail when any one class is shown to drop by more than `max_drop`."""
    cases: Literal["kept", "all"] = "kept"
    """With `all`, the filters are ignored."""
    min_kept: Share = 0.5
    """The gate is inconclusive when a smaller share of its sources is judged."""

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.metric in COVERAGE:
            raise invalid(f"needs a name from the section `coverage`, as in `{self.metric}.NAME`.", at=["metric"])
        if self.metric not in METRICS and self.metric.partition(".")[0] not in COVERAGE:
            raise invalid(f"no metric is called '{self.metric}'. {suggest(self.metric, METRICS)}", at=["metric"])
        metric = describe(self.metric)
        limits = {key: limit for key in LIMITS if (limit := getattr(self, key)) is not None}
        if not limits:
            raise invalid("could never fail. Give it `min`, `max`, `class_min` or `max_drop`.")
        for key, limit in limits.items():
            if metric.is_fraction and not 0 <= limit <= 1:
                hint = f" For {limit:g}%, write {limit / 100:g}." if 1 < limit <= 100 else ""
                raise invalid(f"{self.metric} is a share from 0 to 1, but got {limit:g}.{hint}", at=[key])
            if metric.pooled_by == "count" and key not in ("min", "max"):
                raise invalid(f"`{self.metric}` takes only `min` and `max`.", at=[key])
        if self.min is not None and self.max is not None and self.min > self.max:
            raise invalid("is above `max`, so the gate could never pass.", at=["min"])
        if self.per_class and self.max_drop is None:
            raise invalid("applies to `max_drop`. For a floor in every class, use `class_min`.", at=["per_class"])
        return self
