"""Check that neither the baseline nor the test data has changed since the promotion.

A change to something that both models share, such as preprocessing code, hurts both alike. A change to the test data
can take away the cases that the new model gets wrong. A comparison of the two models sees neither.
"""

import math
from collections.abc import Mapping

from dntest.data.check_config import Check, Severity
from dntest.evaluation.outcomes import MAX_CASES, Matches, RecordedOutcomes

TOLERANCE = 0.005
"""Fraction of cases whose outcome another processor or library version may flip without causing a warning."""
DATA_REMEDY = "Restore the data; or if the change is intended, `dntest promote` records it, with --force if this fails"
REMEDY = (
    "Something that both models use has changed: their code, a file beside them, or a setting under `data` or "
    "`baseline`. Fix that; or if it is intended, run `dntest promote --force`"
)


def changed_data_check(
    then: RecordedOutcomes,
    matches: Matches,
    cases: int,
    tested: Mapping[str, int] | None,
    severity: Severity,
    data: str,
) -> Check:
    """Check that the test data still has the cases and labels on which the baseline was promoted.

    `cases` is today's number of labelled cases, and `tested` the tested model's mistakes on each. It is None for a
    task in which an error can get larger, so that a model can be worse even where the baseline was wrong.
    """
    recorded, relabelled, gone = len(then.counts), matches.relabelled, matches.gone
    before = then.cases or (recorded if recorded < MAX_CASES else cases)
    if not (relabelled or gone or cases != before):
        return Check(verdict="pass", reason=f"{data} still has the {recorded:,} cases recorded at the promotion")

    changes = [f"{len(gone):,} are gone" + (" or have another label" if then.inputs is None else "")] * bool(gone)
    changes += [f"{len(relabelled):,} have another label"] * bool(relabelled)
    stated = [f"{data} had {before:,} cases at the promotion, and has {cases:,}"] * (cases != before)
    stated += [f"of {recorded:,} cases recorded at the promotion, {' and '.join(changes)}"] * bool(changes)
    doubtful = len(gone) + len(relabelled)
    if tested is not None:
        doubtful = gone.count(0) + sum(not mistakes or tested[now.case] < now.mistakes for mistakes, now in relabelled)
    if not (doubtful or (cases < before and recorded < before)):
        return Check(verdict="warn", reason="; ".join(stated), observed=0)
    return Check(
        verdict=severity, reason=f"{'; '.join(stated)}. That could hide a drop. {DATA_REMEDY}", observed=doubtful
    )


def drift_check(then: RecordedOutcomes, matches: Matches) -> Check:
    """Compare the recorded outcomes with the baseline's outcomes on the same cases today."""
    pairs = [(mistakes, now.mistakes) for mistakes, now in matches.same]
    if not (count := len(pairs)):
        reason = "the test data has none of the cases on which the baseline was promoted, so a fault that both models"
        return Check(verdict="warn", reason=f"{reason} share would go unseen. Give a gate a `min`")
    lost, won = sum(later > earlier for earlier, later in pairs), sum(later < earlier for earlier, later in pairs)
    before, now = (counts.count(0) / count for counts in zip(*pairs, strict=True))
    stated = f"the baseline was {before:.2%} right on {count:,} test cases when it was promoted, and is {now:.2%} now"
    if then.mistakes is not None:
        before, now = map(sum, zip(*pairs, strict=True))
        stated = (
            f"the baseline made {before:,} mistakes on {count:,} test cases when it was promoted, and makes {now:,} now"
        )
    if lost - won > max(TOLERANCE * count, 2.5 * math.sqrt(lost + won)):  # McNemar's test, for a model that is random.
        return Check(verdict="fail", reason=f"{stated}. {REMEDY}", observed=now)
    if lost + won > TOLERANCE * count:
        return Check(verdict="warn", reason=f"{stated}, and {lost + won:,} of its answers changed", observed=now)
    return Check(verdict="pass", reason=stated, observed=now)


def score_check(then: float, now: float, higher_is_better: bool) -> Check:
    """Compare the baseline's score then and now on the same test data, for a promotion record without outcomes."""
    stated = f"the baseline scored {then:.4g} on this test data when it was promoted, and scores {now:.4g} now"
    has_dropped = (then - now if higher_is_better else now - then) > 2 * TOLERANCE * then
    return Check(verdict="fail" if has_dropped else "pass", reason=stated + f". {REMEDY}" * has_dropped, observed=now)
