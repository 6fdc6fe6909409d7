"""A gate's condition on slices."""

from collections.abc import Iterator

from dntest.core.errors import format_list
from dntest.evaluation.comparison import COLLAPSE, ConditionResult
from dntest.evaluation.slice_records import SearchResult, SliceSummary
from dntest.evaluation.verdict import Outcome, format_difference


def judge_slices(result: SearchResult, accepted: float, is_fraction: bool) -> Iterator[ConditionResult]:
    """Fail on a confirmed slice. A hint fails nothing. Where the cases are too few to tell, the gate cannot pass."""
    limit, searched = format_difference(accepted, is_fraction), sum(result.searched.values())

    def judged(verdict: Outcome, reason: str, worst: SliceSummary | None = None) -> ConditionResult:
        result = ConditionResult(verdict, reason, {"slices_searched": searched})
        result = result.about(kind="slices", reference="baseline", limit=accepted)
        return (
            result.about(subset=worst.name, observed=worst.drop, unconfirmed=verdict == "pass" or None)
            if worst
            else result
        )

    if confirmed := [one for one in result.slices if one.confirmed]:
        more = len(confirmed) - 1
        others = (
            f", as {'is that of 1 more slice' if more == 1 else f'are those of {more} more slices'}" if more else ""
        )
        reason = f"{_worsened(confirmed[0])}. That drop is shown to exceed the accepted {limit}{others}"
        yield judged("fail", reason, confirmed[0])
    elif undecided := [one for one in result.slices if one.needs_groups]:
        reason = f"{_worsened(undecided[0])}, but those are too few groups to confirm it"
        yield judged("inconclusive", f"{reason}. To decide, add such cases from other groups", undecided[0])
    elif idle := [name for name, count in result.searched.items() if not count]:
        reason = f"{format_list(idle)} found no slice with enough cases from more than one group"
        yield judged("inconclusive", f"{reason}. Add test cases, or remove it from `slices`")
    elif by_seed := [one for one in result.slices if one.may_be_the_seed]:
        reason = f"no slice is confirmed: {_worsened(by_seed[0])}, but a new seed alone can do that"
        yield judged("pass", reason, by_seed[0])
    elif large := [one for one in result.slices if is_fraction and one.drop >= COLLAPSE]:
        yield judged("pass", f"no slice is confirmed: {_worsened(large[0])}, which may be chance", large[0])
    else:
        yield judged("pass", f"none of {searched:,} slices is shown to drop by more than {limit}")


def _worsened(one: SliceSummary) -> str:
    groups = "" if one.groups is None else " in one group" if one.groups == 1 else f" in {one.groups:,} groups"
    drop = format_difference(one.drop, one.is_fraction)
    return f"{one.metric} is {drop} worse on {one.name} ({one.size:,} cases{groups})"
