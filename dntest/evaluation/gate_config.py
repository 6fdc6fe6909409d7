"""How a spec states a gate."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from dntest.core.config import Fraction, Settings, invalid
from dntest.data.config import Where
from dntest.evaluation.drop_rule import Reference, Rule
from dntest.evaluation.metrics import AGAINST_BASELINE, COVERAGE, METRICS, subject_of
from dntest.models.config import ClassName
from dntest.tasks.classification_metrics import DESCRIPTIONS
from dntest.tasks.metrics import Metric, mean, root_mean_square

ALPHA = 0.05
GroupClaim = Literal["these_groups", "new_groups"]
LIMITS = ("min", "max", "class_min", "max_drop", "class_max_drop", "anchor_max_drop")


class Gate(Settings):
    """A condition on one metric of one suite."""

    suite: str = "test"
    """Name of the suite that the gate reads."""
    metric: str = Field(
        default="accuracy", examples=[*METRICS, *DESCRIPTIONS, "mae", "rmse", "map", "miou", "coverage.NAME"]
    )
    """The metric to test: a key under the suite in `metrics.json`."""
    where: Where = Field(default_factory=dict)
    """Conditions on metadata that narrow the suite, such as `{camera: night}`. Each is a value, a list, or a range."""
    min: float | None = None
    """Lowest accepted value of the metric. It is compared with the point estimate, not with an interval."""
    max: float | None = None
    """Highest accepted value of the metric. It is compared with the point estimate, not with an interval."""
    class_min: float | None = None
    """Lowest accepted value of the metric within each class."""
    classes: list[ClassName] = Field(default_factory=list)
    """The classes that `class_min` applies to. By default, all."""
    max_drop: float | None = Field(default=None, ge=0)
    """Largest accepted worsening from the baseline, in the metric's unit. It is tested with a confidence interval."""
    per_class: bool = False
    """Also fail when any one class is shown to drop by more than `max_drop`."""
    class_max_drop: float | None = Field(default=None, ge=0)
    """Largest accepted drop in any one class. Set it above `max_drop`, since classes vary more between seeds."""
    slices: list[str] = Field(default_factory=list)
    """Names from the section `slices`. The gate also fails if one of their slices is confirmed to lose more."""
    anchor_max_drop: float | None = Field(default=None, ge=0)
    """Largest accepted worsening from `baseline.anchor`. By default the anchor's `max_drop`, or twice this gate's."""
    unlucky_seed: Literal["pass", "fail"] = "pass"
    """What to do about a drop over the limit that a measured seed explains. With `fail`, no seed excuses a drop."""
    claim: GroupClaim | None = None
    """With `data.group_by`, whether the bounds are about more cases from `these_groups`, or about `new_groups`.

    By default `new_groups`, if the groups are worth at least 50 of equal size. A suite that lacks labels is judged for
    just its own inputs, unless this is stated.
    """
    cases: Literal["kept", "all"] = "kept"
    """Which cases count: those that the filters `kept`, or `all` of them."""
    min_kept: Fraction = 0.5
    """Minimum fraction of the suite's sources that must be judged. Below it, the gate cannot pass."""

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(include=set(LIMITS), exclude_none=True)

    @property
    def sampled_limits(self) -> list[str]:
        """The keys that the two models' disagreements cannot judge."""
        others = [key for key in ("per_class", "slices") if getattr(self, key)]
        return [key for key in (*self.limits, *others) if key != "max_drop"]

    @property
    def drop_limits(self) -> dict[Reference, float]:
        """The accepted drop from each earlier model that the gate compares with."""
        limits: dict[Reference, float | None] = {"baseline": self.max_drop, "anchor": self.anchor_max_drop}
        return {reference: limit for reference, limit in limits.items() if limit is not None}

    @property
    def class_limit(self) -> float | None:
        """The largest accepted drop in one class, or None if classes are not compared."""
        return self.max_drop if self.per_class and self.class_max_drop is None else self.class_max_drop

    @property
    def risk(self) -> float:
        """The chance of a false failure that each part gets: the whole suite, the classes and the slices share 5%."""
        return ALPHA / (1 + (self.class_limit is not None) + bool(self.slices))

    @property
    def subject(self) -> str:
        """What the gate reads, as in `test recall where camera = night`."""
        from dntest.data.metadata import describe  # It imports pandas, which reading a spec does not need.

        return subject_of(self.suite, self.metric, describe(self.where))

    @property
    def reads_test_data(self) -> bool:
        return self.suite == "test" and not self.where

    def rule(self, limit: float) -> Rule:
        return Rule(limit, accepts_unlucky_seed=self.unlucky_seed == "pass")

    @property
    def looks_at_classes(self) -> bool:
        return self.class_min is not None or self.class_limit is not None

    def problems(self, metric: Metric) -> Iterator[tuple[str, str]]:
        """Yield each limit that does not suit the metric, with the reason."""
        for key, limit in self.limits.items():
            if metric.is_fraction and not 0 <= limit <= 1:
                hint = f" For {limit:g}%, write {limit / 100:g}." if 1 < limit <= 100 else ""
                yield key, f"{self.metric} is a fraction from 0 to 1, but got {limit:g}.{hint}"
            if metric.reduce is None and key not in ("min", "max"):
                yield key, f"`{self.metric}` takes only `min` and `max`."
        if self.looks_at_classes and (metric.label is not None or self.metric == "agreement"):
            why = "needs no labels" if metric.label is None else "is about the class under `task.positive`"
            yield "metric", f"`{self.metric}` {why}, so it has no value for each class. Use `accuracy` for that."
        if self.class_min is not None and not metric.higher_is_better and self.metric != "errors":
            yield "class_min", f"a lower `{self.metric}` is better, so a minimum guards nothing. Use `class_max_drop`."
        if self.slices and (
            not (metric.reduce in (mean, root_mean_square) or metric.support) or self.metric in AGAINST_BASELINE
        ):
            yield "slices", f"need a metric that any few cases have, such as `accuracy`, and not `{self.metric}`."
        if self.where and self.metric.startswith(COVERAGE):
            yield "where", "cannot narrow a coverage metric, which is measured on the whole suite."
        if self.anchor_max_drop is not None and self.metric in AGAINST_BASELINE:
            yield "anchor_max_drop", f"`{self.metric}` compares with the baseline, and has no value for the anchor."

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.metric in COVERAGE:
            raise invalid(f"needs a name from the section `coverage`, as in `{self.metric}.NAME`.", at=["metric"])
        if self.slices and self.max_drop is None:
            raise invalid("needs `max_drop`, the drop that a slice may have.", at=["slices"])
        if not self.limits:
            raise invalid("could never fail. Give it `min`, `max`, `class_min` or `max_drop`.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise invalid("is above `max`, so the gate could never pass.", at=["min"])
        if self.classes and self.class_min is None:
            raise invalid("chooses the classes for `class_min`, which the gate lacks.", at=["classes"])
        if self.per_class and self.max_drop is None:
            raise invalid("applies to `max_drop`. For a floor in every class, use `class_min`.", at=["per_class"])
        if self.class_max_drop is not None and self.max_drop is None:
            raise invalid("needs `max_drop`, the accepted drop of the whole suite.", at=["class_max_drop"])
        return self
