"""A gate's conditions on the drop from one earlier model: on the whole suite, on each class and on its slices."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from dntest.core.errors import format_list
from dntest.evaluation.drop_rule import Judgement, Outcome, Reference, Rule
from dntest.evaluation.gate_config import ALPHA, Gate
from dntest.evaluation.pairs import PairedStatistics, SeedEvidence
from dntest.evaluation.seed_model import MIN_PEERS, MIN_PROMOTIONS
from dntest.evaluation.slice_records import SearchResult, SliceSummary
from dntest.evaluation.verdict_records import Comparison, Condition, format_difference

MAX_CLASSES_SHOWN = 10
MAX_MORE_CASES = 5000
"""No message asks for more labels than this."""
CALIBRATE = "measure what a new seed does to your recipe"


class ConditionResult(NamedTuple):
    verdict: Outcome
    reason: str
    details: dict[str, Any] | None = None
    """Fields for the gate's result."""
    subject: Mapping[str, Any] = MappingProxyType({})
    """The other fields of its `Condition`."""

    def about(self, **subject: Any) -> "ConditionResult":
        return self._replace(subject={**self.subject, **subject})

    @property
    def condition(self) -> Condition:
        return Condition(verdict=self.verdict, reason=self.reason, **self.subject)


def measured_on(seed: SeedEvidence | None) -> dict[str, int]:
    """Return the numbers of peers and of past promotions from which the seed's effect is known."""
    counts = {"peers": len(seed.pairs.peers), "promotions": len(seed.past)} if seed else {}
    return {
        kind: count for kind, count in counts.items() if count >= (MIN_PEERS if kind == "peers" else MIN_PROMOTIONS)
    }


@dataclass(frozen=True)
class Drops:
    gate: Gate
    reference: Reference
    pairs: PairedStatistics
    seed: SeedEvidence | None
    classes: Sequence[str]
    more_cases: str = "add test cases"
    """How to enlarge the suite."""

    def conditions(self, slices: SearchResult | None = None) -> Iterator[ConditionResult]:
        results = [self._overall().about(kind="max_drop", limit=self._limit)]
        if self.gate.class_limit is not None and math.isfinite(self.pairs.drop.observed):
            # A class may lose twice as much since the anchor as since the baseline.
            limit = self.gate.class_limit * (2 if self.reference == "anchor" else 1)
            results.append(self._classes(limit).about(kind="class_max_drop", limit=limit))
        if slices:
            results.append(self._slices(slices).about(kind="slices", limit=self._limit))
        for result in results:
            if self.reference == "anchor":
                overall = result.details if result.subject["kind"] == "max_drop" else None
                details = overall and {"anchor": Comparison.model_validate(overall | {"outcome": result.verdict})}
                result = result._replace(reason=f"since the anchor, {result.reason}", details=details)
            yield result.about(reference=self.reference)

    @property
    def _limit(self) -> float:
        return self.gate.drop_limits[self.reference]

    def _points(self, difference: float | None) -> str:
        return format_difference(difference or 0, self.pairs.metric.is_fraction)

    def _compare(self, pairs: PairedStatistics, rule: Rule, share: float = 1) -> Comparison | None:
        """Judge one subset, which has this share of its family's risk. Return None if its drop has no bound."""
        low, high = pairs.drop.bounds(self.gate.risk * share)
        if not (math.isfinite(low) or math.isfinite(high) or pairs.claim == "new_groups"):
            return None
        high = pairs.drop.bounds(ALPHA)[1] if rule.must_be_safe else high  # A pass needs no correction.
        interval = pairs.possible(low, high)
        has_noise = math.isfinite(pairs.on_these_groups.drop.standard_error)
        allowance = pairs.allowance(self.seed.model, share, self.seed.cancels) if self.seed and has_noise else None
        is_suspect = pairs.on_these_groups.drop.bounds(ALPHA)[0] > rule.limit
        judgement = rule.judge(pairs.drop.observed, interval, allowance, is_suspect)
        return Comparison(pairs=pairs.paired.sum(), drop=pairs.drop.observed, interval=interval, **dict(judgement))

    def _overall(self) -> ConditionResult:
        drop, limit, name = self.pairs.drop, self._limit, self.gate.metric
        if not math.isfinite(drop.observed):
            return ConditionResult("error", f"the earlier model's {name} is undefined")
        whole = self._compare(self.pairs, self.gate.rule(limit)._replace(must_be_safe=True))
        if whole is None or (whole.change == "unclear" and not math.isfinite(whole.interval[1])):
            reason = f"too few cases decide {name} to bound its drop. To decide, {self.more_cases}"
            return ConditionResult("inconclusive", reason).about(observed=drop.observed)

        detectable = drop.min_detectable_drop(limit, self.gate.risk)
        detectable = None if self.pairs.metric.is_fraction and (detectable or 0) > 1 else detectable
        details = whole.model_dump(exclude={"outcome"})
        details["smallest_detectable_drop"] = detectable and max(detectable, whole.allowance or 0)
        if whole.change == "better":
            reason = f"{name} is shown to be better, by {self._points(-whole.drop)}"
        elif whole.change == "accepted":
            reason = f"the overall drop is shown to be within the accepted {self._points(limit)}"
        elif whole.change == "worse" or whole.is_unlucky_seed:
            reason = f"{name} worsened by {self._points(whole.drop)}, {self._explanation(whole, limit)}"
        else:
            needed = drop.required_sample_size(limit, self.gate.risk if whole.drop > limit else ALPHA)
            reason, details["cases_to_settle"] = self._how_to_settle(whole, needed), needed
        return _result(whole, reason, details).about(observed=whole.drop)

    def _how_to_settle(self, whole: Comparison, needed: int | None) -> str:
        counted = f"about {needed or 0:,} cases are needed, and {whole.pairs:,} are usable now"
        needed = needed if needed and needed - whole.pairs <= MAX_MORE_CASES else None
        remedies = [f"{self.more_cases} ({counted})" if needed else "retrain, since it would take too many more cases"]
        if whole.seed == "unclear" and whole.interval[1] - whole.drop <= self._limit:
            can_excuse = self.gate.unlucky_seed == "pass" and not measured_on(self.seed)
            remedies = [CALIBRATE if can_excuse else "retrain with another seed", *remedies[: bool(needed)]]
        key = "max_drop" if self.reference == "baseline" else "anchor_max_drop"
        return (
            f"the drop could be as large as {self._points(whole.interval[1])}, over the accepted "
            f"{self._points(self._limit)}. To decide, {'; or '.join(remedies)}; or to accept such a drop, raise `{key}`"
        )

    def _explanation(self, judged: Judgement, limit: float) -> str:
        """Return the answers to both questions on a drop that is over its limit, or may be."""
        over = f"shown to exceed the accepted {self._points(limit)}"
        counts = measured_on(self.seed)
        evidence = " and ".join(f"{count} {'past ' * (kind != 'peers')}{kind}" for kind, count in counts.items())
        usual = f"going by {evidence}, a new seed alone costs up to {self._points(judged.allowance)}"
        if judged.is_unlucky_seed:
            return f"which is an unlucky seed: {usual}"
        if judged.seed == "exceeded" and judged.change == "worse":
            return over + " and more than a new seed does" * (judged.allowance is not None)
        if judged.outcome == "fail":
            return f"{over}. It may be an unlucky seed, which `unlucky_seed: fail` rejects. Retrain with another seed"
        if judged.change == "unclear":
            return "more than a new seed usually costs, but on too few cases or groups to be sure. Add such test cases"
        if judged.seed == "explains":
            return (
                f"{over}, and {usual}. This test set cannot resolve so small a limit. Add test cases, or else raise it"
            )
        if counts and judged.allowance is not None:
            return f"{over}, and {usual}, and rarely more. To decide, retrain with another seed"
        return f"{over}, but a new seed alone may do that"

    def _classes(self, limit: float) -> ConditionResult:
        by_class = {self.classes[label]: self.pairs.of_class(label) for label in self.pairs.labels}
        drops = {name: own.drop.observed for name, own in by_class.items() if math.isfinite(own.drop.observed)}
        # A class that lost less than the limit cannot be shown to exceed it, and needs bounds only to be listed.
        compared = {
            name: comparison
            for rank, name in enumerate(sorted(drops, key=lambda name: -drops[name]))
            if (rank < MAX_CLASSES_SHOWN or drops[name] > limit)
            and (comparison := self._compare(by_class[name], self.gate.rule(limit), 1 / len(by_class)))
        }
        worst_first = sorted(compared, key=lambda name: compared[name].severity, reverse=True)
        details = {"classes": {name: compared[name] for name in worst_first[:MAX_CLASSES_SHOWN]} or None}
        if worst_first and (worst := compared[name := worst_first[0]]).seed:
            reason = f"{self.gate.metric} of class {name} worsened by {self._points(worst.drop)}"
            result = _result(worst, f"{reason}, {self._explanation(worst, limit)}", details)
            return result.about(subset=name, observed=worst.drop)
        shown = " is shown to have" * any(drop > limit for drop in drops.values())
        return ConditionResult("pass", f"no class{shown} lost more than {self._points(limit)}", details)

    def _slices(self, result: SearchResult) -> ConditionResult:
        searched = sum(result.searched.values())
        details, own = {"slices_searched": searched}, [one for one in result.slices if one.since == self.reference]
        worst = max(own, key=lambda found: found.severity, default=None)
        if (idle := [name for name, count in result.searched.items() if not count]) and not (worst and worst.confirmed):
            reason = f"{format_list(idle)} found no slice with enough cases from more than one group"
            return ConditionResult("inconclusive", f"{reason}. Add test cases, or remove it from `slices`", details)
        if worst is None or not worst.seed:
            reason = f"none of {searched:,} slices is shown to drop by more than {self._points(self._limit)}"
            return ConditionResult("pass", reason, details)
        more = sum(one.confirmed for one in own) - 1
        others = f". The gate fails on {more} more slice{'s' * (more > 1)} too" if more > 0 else ""
        reason = f"{_worsened(worst)}, {self._explanation(worst, self._limit)}{others}"
        return _result(worst, reason, details).about(subset=worst.name, observed=worst.drop)


def _result(judged: Judgement, reason: str, details: dict[str, Any]) -> ConditionResult:
    return ConditionResult(judged.outcome or "pass", reason, details).about(change=judged.change, seed=judged.seed)


def _worsened(found: SliceSummary) -> str:
    groups = "" if found.groups is None else " in one group" if found.groups == 1 else f" in {found.groups:,} groups"
    drop = format_difference(found.drop, found.is_fraction)
    return f"{found.metric} is {drop} worse on {found.name} ({found.size:,} cases{groups})"
