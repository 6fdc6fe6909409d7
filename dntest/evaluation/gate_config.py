"""The metrics that a gate can read, and how a spec states a gate."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from dntest.core.config import Settings, Share, invalid
from dntest.tasks.metrics import Metric, mean, median, total

METRICS = {
    "sources": Metric("The inputs that the cases were made from."),
    "cases": Metric("The size of the suite."),
    "labelled": Metric("The cases that have a label."),
    "kept": Metric("The cases that no filter dropped."),
    "errors": Metric("The kept cases that the model gets wrong.", total, higher_is_better=False),
    "accuracy": Metric("The share of the kept, labelled cases that the model gets right.", mean, is_fraction=True),
    "accuracy_all": Metric("The same, ignoring the filters.", mean, is_fraction=True),
    "robustness": Metric("The share of the judged sources that have no error.", mean, is_fraction=True),
    "robustness_all": Metric("The same, ignoring the filters.", mean, is_fraction=True),
    "median_distance": Metric("From a source to its nearest error, for `carlini_wagner` and `deepfool`.", median),
}
"""The metrics of every task. `Task.define_metrics` adds to them."""
COVERAGE = ("coverage", "coverage_all")
"""Each has a figure for every criterion, as in `coverage.sections`."""
LIMITS = ("min", "max", "class_min", "max_drop")


def is_fraction(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].is_fraction


class Gate(Settings):
    """A condition on one metric of one suite."""

    suite: str = "test"
    """The suite that it reads."""
    metric: str = Field(default="accuracy", examples=[*METRICS, "mae", "rmse", "coverage.NAME"])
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

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(include=set(LIMITS), exclude_none=True)

    def problems(self, metric: Metric) -> Iterator[tuple[str, str]]:
        """Yield each limit that does not suit the metric, with the reason."""
        for key, limit in self.limits.items():
            if metric.is_fraction and not 0 <= limit <= 1:
                hint = f" For {limit:g}%, write {limit / 100:g}." if 1 < limit <= 100 else ""
                yield key, f"{self.metric} is a share from 0 to 1, but got {limit:g}.{hint}"
            if metric.reduce is None and key not in ("min", "max"):
                yield key, f"`{self.metric}` takes only `min` and `max`."

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.metric in COVERAGE:
            raise invalid(f"needs a name from the section `coverage`, as in `{self.metric}.NAME`.", at=["metric"])
        if not self.limits:
            raise invalid("could never fail. Give it `min`, `max`, `class_min` or `max_drop`.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise invalid("is above `max`, so the gate could never pass.", at=["min"])
        if self.per_class and self.max_drop is None:
            raise invalid("applies to `max_drop`. For a floor in every class, use `class_min`.", at=["per_class"])
        return self
