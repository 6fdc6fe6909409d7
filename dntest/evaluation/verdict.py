"""`verdict.json` and `passed.json`."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import Field

from dntest.core.errors import format_list
from dntest.core.records import FrozenModel, VersionedRecord
from dntest.data.check_config import Check
from dntest.evaluation.gate_config import is_fraction

Outcome = Literal["pass", "inconclusive", "fail", "error"]
Overall = Outcome | Literal["ungated"]

BEST_TO_WORST: tuple[Outcome, ...] = ("pass", "inconclusive", "fail", "error")


class Comparison(FrozenModel):
    """The tested model against the baseline, on the sources that both had judged. A drop is a worsening."""

    pairs: int
    """The number of those sources."""
    drop: float
    """In the metric's unit."""
    interval: tuple[float, float]
    """The drop's bounds."""
    allowance: float | None = None
    """The drop that the spread of `baseline.peers` explains."""


class GateResult(FrozenModel):
    verdict: Outcome
    """Of this gate alone."""
    reason: str
    """In words."""
    suite: str
    metric: str
    limits: dict[str, float]
    """As the spec gives them."""
    value: float | None = None
    """The tested model's figure."""
    judged: int | None = None
    """The sources that it rests on."""
    sources: int | None = None
    """All the suite's sources."""
    baseline: float | None = None
    """The baseline's figure."""
    pairs: int | None = None
    """The sources that both models had judged."""
    drop: float | None = None
    """The worsening on those."""
    interval: tuple[float, float] | None = None
    """The drop's bounds."""
    allowance: float | None = None
    """The drop that the spread of `baseline.peers` explains."""
    classes: dict[str, Comparison] | None = None
    """With `per_class`: those that dropped most, worst first."""
    cases_to_settle: int | None = None
    """About how many would decide an inconclusive gate."""
    smallest_detectable_drop: float | None = None
    """What a suite of this size can show."""
    awaits_baseline: bool | None = None
    """Inconclusive only because there is no baseline yet."""
    is_fraction: bool | None = None
    """True for a task's own metric that lies in 0-1."""

    @property
    def in_percent(self) -> bool:
        return self.is_fraction or is_fraction(self.metric)

    @property
    def only_a_class_dropped(self) -> bool:
        if not (self.classes and self.interval):
            return False
        return self.interval[0] <= self.limits["max_drop"] < max(one.interval[0] for one in self.classes.values())

    def show(self, figure: float | None, signed: bool = False) -> str:
        return format_value(figure, self.in_percent, signed)

    def amount(self, difference: float) -> str:
        return format_difference(difference, self.in_percent)


class ClassChange(FrozenModel):
    """One class's accuracy on one suite."""

    suite: str
    name: str
    cases: int
    tested: float
    baseline: float


class StepProvenance(FrozenModel):
    """The digests of what one stage read, and of those of its outputs that another stage read."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Verdict(VersionedRecord):
    verdict: Overall
    """The worst of the gates and the checks."""
    gates: dict[str, GateResult]
    """By name."""
    checks: dict[str, Check]
    """On the data and on the models."""
    inputs: dict[str, str]
    """The digests of what was tested, by spec key."""
    metrics: str
    """The digest of the `metrics.json` that belongs to this verdict."""
    dntest: str
    """The release that wrote it."""
    worst_classes: list[ClassChange] = Field(default_factory=list)
    """Those that lost most against the baseline."""
    notes: list[str] = Field(default_factory=list)
    """What a reader must know so as not to misread it."""
    provenance: dict[str, StepProvenance] | None = None
    """By stage, the digests of what it read and wrote. The gate checks this whole chain."""

    def without_provenance(self) -> "Verdict":
        """Return what stays the same when another machine repeats the run."""
        return self.model_copy(update={"provenance": None})

    @property
    def is_self_comparison(self) -> bool:
        return is_self_comparison(self.inputs)

    @property
    def reason(self) -> str:
        """Of the first thing that is as bad as the verdict."""
        results: dict[str, GateResult | Check] = {**self.checks, **self.gates}
        if self.verdict == "ungated":
            return "the spec has no gates"
        if self.verdict == "pass":
            return "the gate passed" if len(self.gates) == 1 else f"all {len(self.gates)} gates passed"
        first, *others = (name for name, one in results.items() if one.verdict == self.verdict)
        also = f" (also {self.verdict}: {format_list(others, most=3)})" if others else ""
        return f"{'gate' if first in self.gates else 'check'} {first}: {results[first].reason}{also}"


class Passed(VersionedRecord):
    verdict: Outcome
    """`pass`, or `inconclusive` where that is let through."""
    inputs: dict[str, str]
    """The digests of what passed, by spec key."""


def is_self_comparison(inputs: Mapping[str, str]) -> bool:
    return "model" in inputs and inputs["model"] == inputs.get("baseline")


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=BEST_TO_WORST.index, default="pass")


def overall(gates: Mapping[str, GateResult], checks: Mapping[str, Check]) -> Overall:
    outcomes = [gate.verdict for gate in gates.values()]
    if any(check.verdict == "fail" for check in checks.values()):
        outcomes.append("fail")
    return worst(outcomes) if outcomes else "ungated"


def format_value(value: float | None, is_fraction: bool = False, signed: bool = False) -> str:
    """Return a metric as people read it. A fraction is a percentage, or with `signed`, percentage points."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if is_fraction:
        return f"{100 * value + 0.0:{sign}.2f}" + ("" if signed else "%")
    return f"{value + 0.0:{sign},.0f}" if float(value).is_integer() else f"{value:{sign}.4g}"


def format_difference(difference: float, is_fraction: bool) -> str:
    return format_value(difference, is_fraction, signed=True).removeprefix("+") + (" points" if is_fraction else "")
