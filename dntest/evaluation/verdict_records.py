"""The formats of `verdict.json` and `passed.json`."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import Field

from dntest.core.errors import format_list
from dntest.core.records import FrozenModel, VersionedRecord
from dntest.data.check_config import Check
from dntest.evaluation.causes.records import Causes
from dntest.evaluation.drop_rule import BEST_TO_WORST, Change, Judgement, Outcome, Reference, SeedAnswer
from dntest.evaluation.label_records import LabelProgress, Survey
from dntest.evaluation.metrics import is_fraction, subject_of
from dntest.evaluation.seed_records import SeedVariation
from dntest.evaluation.slice_records import SliceSummary

Overall = Outcome | Literal["ungated"]
OnInconclusive = Literal["warn", "fail_with_baseline", "fail"]
"""From the most lenient to the strictest."""


class Comparison(Judgement):
    """The tested model compared with an earlier one, on the sources judged for both. A positive drop is a worsening."""

    pairs: int
    """Number of sources that were judged for both models."""
    drop: float
    """How much worse the tested model is, in the metric's unit."""
    interval: tuple[float, float]
    """Lower and upper confidence bounds on the drop."""


class Condition(FrozenModel):
    """One thing that a gate requires, and whether it holds."""

    verdict: Outcome
    kind: Literal["min", "max", "class_min", "max_drop", "class_max_drop", "slices", "evidence", "sample"] = "evidence"
    """The gate's key that was tested.

    `evidence` says that the suite, or the lack of a baseline, allows no answer, and `sample` asks for random labels.
    """
    reference: Reference | None = None
    """The earlier model from which a drop is measured."""
    subset: str | None = None
    """The class or the slice that did worst, where the condition is not about the whole suite."""
    observed: float | None = None
    """The metric's value, or its drop."""
    limit: float | None = None
    """The value or the drop that is accepted."""
    change: Change | None = None
    """Whether the model is shown to be `better`, within the limit (`accepted`), or `worse` by more than the limit."""
    seed: SeedAnswer | None = None
    """Whether a measured seed `explains` a drop that may be over the limit, or any seed's effect is `exceeded`."""
    reason: str
    """The same in words."""

    @property
    def is_unlucky_seed(self) -> bool:
        return self.seed == "explains" and self.verdict == "pass"


class GateResult(FrozenModel):
    verdict: Outcome
    """The outcome of this gate."""
    reason: str
    """A sentence that explains the outcome."""
    suite: str
    metric: str
    where: str | None = None
    """The conditions on metadata that narrow the suite."""
    limits: dict[str, float]
    """The gate's limits, as the spec gives them."""
    conditions: list[Condition] = Field(default_factory=list)
    """Each thing that the gate required. Its outcome is the worst of theirs."""
    value: float | None = None
    """The tested model's value of the metric."""
    judged: int | None = None
    """Number of sources that were judged, and from which the value is computed."""
    sources: int | None = None
    """Number of sources in the suite, judged or not."""
    groups: int | None = None
    """Number of independent groups among the judged sources, if any group has more than one."""
    without_metadata: int | None = None
    """Number of sources that `where` could not judge, because a column that it reads is empty for them."""
    baseline: float | None = None
    """The baseline's value of the metric, on the classes that it has."""
    compared: tuple[float, float] | None = None
    """The baseline's and the tested model's values on the pairs, if those differ from `baseline` and `value`."""
    pairs: int | None = None
    """Number of sources that were judged for both models."""
    drop: float | None = None
    """How much worse the tested model is than the baseline, on the sources judged for both."""
    interval: tuple[float, float] | None = None
    """Lower and upper confidence bounds on the drop."""
    claim: Literal["these_inputs", "these_groups", "new_groups"] | None = None
    """Whether the drop is shown for more cases from `these_groups`, for `new_groups`, or for just `these_inputs`."""
    labelling: LabelProgress | None = None
    """If the suite lacks labels, how many disagreements there are, and how many more labels the gate needs."""
    interval_on_new_groups: tuple[float, float] | None = None
    """The bounds for new groups, if the claim is about these."""
    change: Change | None = None
    """Whether the model is shown to be `better`, within the limit (`accepted`), or `worse` by more than the limit."""
    seed: SeedAnswer | None = None
    """Whether a measured seed `explains` a drop that may be over the limit, or any seed's effect is `exceeded`."""
    allowance: float | None = None
    """The drop that a new seed usually stays within; or if that was not measured, the most that one may cause."""
    seed_measured_on: dict[str, int] | None = None
    """The numbers of `peers` and of past `promotions` from which the allowance comes. Without any, the pair gave it."""
    seed_variation: SeedVariation | None = None
    """What these two models show of the seed. A promotion keeps it."""
    outlying_peers: list[str] | None = None
    """The peers that were left out of the allowance, because they are far worse than the others."""
    anchor: Comparison | None = None
    """The comparison with `baseline.anchor`."""
    failed_cases: list[str] | None = None
    """If there are more `errors` than `max`, the ids of the first 100."""
    classes: dict[str, Comparison] | None = None
    """With `per_class` or `class_max_drop`, the comparisons for the classes that dropped most, worst first."""
    slices_searched: int | None = None
    """With `slices`, the number of slices that the search looked at."""
    cases_to_settle: int | None = None
    """Estimated number of cases that would decide an inconclusive gate."""
    smallest_detectable_drop: float | None = None
    """The smallest drop that a suite of this size can show to exceed `max_drop`."""
    awaits_baseline: bool | None = None
    """True if the gate is inconclusive only because there is no baseline yet."""
    is_fraction: bool | None = None
    """True if the metric is defined by the task and is a fraction from 0 to 1."""

    @property
    def in_percent(self) -> bool:
        return self.is_fraction or is_fraction(self.metric)

    @property
    def subject(self) -> str:
        """What the gate reads, as in `test recall where camera = night`."""
        return subject_of(self.suite, self.metric, self.where)

    @property
    def before_and_after(self) -> tuple[float, float] | None:
        """The baseline's and the tested model's values on what was compared."""
        return self.compared or (None if self.baseline is None or self.value is None else (self.baseline, self.value))

    @property
    def class_limit(self) -> float:
        return self.limits.get("class_max_drop", self.limits["max_drop"])

    def format_value(self, value: float | None, signed: bool = False) -> str:
        return format_value(value, self.in_percent, signed)

    def format_difference(self, difference: float) -> str:
        return format_difference(difference, self.in_percent)


class ClassChange(FrozenModel):
    """One class's accuracy on one suite."""

    suite: str
    name: str
    cases: int
    tested: float
    baseline: float
    taken_for: str | None = None
    """The class that the tested model predicts for most of its errors on this one."""


class LabelReview(FrozenModel):
    """The verdict as it would be if the gates on the test data read other labels."""

    doubted: int = 0
    """Number of test cases with a `label_doubt` of 0.99 or more, that every model gets wrong and nobody reviewed."""
    without_doubted: Overall | None = None
    """The verdict if those cases are left out."""
    corrected: int = 0
    """Number of test cases whose label the file under `labels` corrects."""
    without_corrections: Overall | None = None
    """The verdict if those cases keep the data's own labels."""


class StepProvenance(FrozenModel):
    """The digests of what one stage read, and of those of its outputs that another stage read."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Verdict(VersionedRecord):
    verdict: Overall
    """The worst outcome of all gates and checks."""
    gates: dict[str, GateResult]
    """The result of each gate, by name."""
    checks: dict[str, Check]
    """The result of each check on the data and on the models, by name."""
    inputs: dict[str, str]
    """The digests of what was tested, by spec key."""
    metrics: str
    """The digest of the `metrics.json` that belongs to this verdict."""
    dntest: str
    """The version of dntest that wrote this verdict."""
    worst_classes: list[ClassChange] = Field(default_factory=list)
    """The classes whose accuracy fell most from the baseline's."""
    slices: list[SliceSummary] | None = None
    """The first five slices of `slices.json`, without their cases."""
    causes: Causes | None = None
    """What `causes.json` holds, without its lists of rows and cases."""
    unlabelled: dict[str, Survey] | None = None
    """For each suite that lacks labels, where the models disagree, and what is unlike the test data."""
    labels: LabelReview | None = None
    """Whether the verdict depends on test labels that the models doubt, or that a person corrected."""
    class_accuracy: dict[str, float] | None = None
    """The tested model's accuracy on each class of the test data."""
    class_metric: str | None = None
    """The metric that `worst_classes` and `class_accuracy` give in place of the accuracy, such as `map`."""
    same_file_run_otherwise: bool | None = None
    """True if the baseline's file equals the tested model's, but its loader, scaling or threshold differs."""
    notes: list[str] = Field(default_factory=list)
    """Caveats that are needed to interpret the verdict."""
    provenance: dict[str, StepProvenance] | None = None
    """The digests of what each stage read and wrote, by stage. `dntest gate` verifies this whole chain."""

    def without_provenance(self) -> "Verdict":
        """Return what stays the same when another machine repeats the run."""
        return self.model_copy(update={"provenance": None})

    @property
    def awaits_baseline(self) -> bool:
        """Whether the verdict is inconclusive only because there is no baseline yet."""
        undecided = (gate for gate in self.gates.values() if gate.verdict != "pass")
        return self.verdict == "inconclusive" and all(gate.awaits_baseline for gate in undecided)

    @property
    def waiting_for_labels(self) -> dict[str, LabelProgress]:
        """The gates that more labels of disagreements can decide, by name."""
        return {name: own for name, gate in self.gates.items() if (own := gate.labelling) and own.next_cases}

    def stops_the_pipeline(self, on_inconclusive: OnInconclusive) -> bool:
        """Return whether the verdict is `fail`, or is `inconclusive` and counts as one."""
        is_excused = on_inconclusive == "warn" or (on_inconclusive == "fail_with_baseline" and self.awaits_baseline)
        return self.verdict == "fail" or (self.verdict == "inconclusive" and not is_excused)

    @property
    def is_self_comparison(self) -> bool:
        return are_one_file(self.inputs) and not self.same_file_run_otherwise

    @property
    def reason(self) -> str:
        """The explanation of the verdict, taken from the first check or gate that has the same outcome."""
        results: dict[str, GateResult | Check] = {**self.checks, **self.gates}
        if self.verdict == "ungated":
            return "the spec has no gates"
        if self.verdict == "pass":
            passed = "the gate passed" if len(self.gates) == 1 else f"all {len(self.gates)} gates passed"
            return passed + ", but the model was compared only with itself" * self.is_self_comparison
        # The gate with the worst slice leads, since it says where to look. Only a failed check comes before it.
        leading = [*self.checks, *(one.gate for one in self.slices or () if one.confirmed and one.gate)]
        first, *others = (name for name in dict.fromkeys([*leading, *results]) if results[name].verdict == self.verdict)
        also = f" (also {self.verdict}: {format_list(others, limit=3)})" if others else ""
        return f'{"gate" if first in self.gates else "check"} "{first}": {results[first].reason}{also}'


class Passed(VersionedRecord):
    verdict: Outcome
    """`pass`, or `inconclusive` if `on_inconclusive` allows that."""
    inputs: dict[str, str]
    """The digests of what passed, by spec key."""


def are_one_file(inputs: Mapping[str, str]) -> bool:
    """Return whether these digests show the baseline to be a copy of the tested model's file."""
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
