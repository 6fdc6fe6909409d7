"""Check that the baseline still behaves as it did when it was promoted.

If not, something that both models share has changed, such as preprocessing code. That hurts both alike, and a
comparison of the two cannot see it.
"""

import hashlib
import math
from typing import TYPE_CHECKING

from dntest.core.records import FrozenModel
from dntest.data.check_config import Check

if TYPE_CHECKING:
    import pandas as pd

MAX_CASES = 3000
TOLERANCE = 0.005
"""Fraction of cases whose outcome another processor or library version may flip without causing a warning."""
REMEDY = (
    "Something that both models use has changed: their code, a file beside them, or a setting under `data` or "
    "`baseline`. Fix that; or if it is intended, run `dntest promote --force`"
)


class RecordedOutcomes(FrozenModel):
    """A model's outcomes on a sample of test cases, as space-separated short hashes of each input and its label."""

    right: str
    wrong: str
    task: str
    """The digest of the task's settings, which say what counts as an error."""

    @classmethod
    def of(cls, test: "pd.DataFrame", task: str) -> "RecordedOutcomes":
        sample = sorted(_errors(test).items())[:MAX_CASES]
        right, wrong = (" ".join(key for key, error in sample if error == wanted) for wanted in (False, True))
        return cls(right=right, wrong=wrong, task=task)


def drift_check(then: RecordedOutcomes, test: "pd.DataFrame") -> Check:
    """Compare the recorded outcomes with the baseline's rows of today's test suite."""
    errors = _errors(test)
    was_right, was_wrong = ([errors[key] for key in keys.split() if key in errors] for keys in (then.right, then.wrong))
    if not (count := len(was_right) + len(was_wrong)):
        reason = "the test data has none of the cases on which the baseline was promoted, so a fault that both models"
        return Check(verdict="warn", reason=f"{reason} share would go unseen. Give a gate a `min`")
    lost, won = sum(was_right), len(was_wrong) - sum(was_wrong)
    before, now = len(was_right) / count, (len(was_right) - lost + won) / count
    stated = f"the baseline was {before:.2%} right on {count:,} test cases when it was promoted, and is {now:.2%} now"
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


def _errors(test: "pd.DataFrame") -> dict[str, bool]:
    judged = test[test["error"].notna()]
    labels = judged["label_name" if "label_name" in judged else "label"]
    keys = (
        hashlib.sha256(f"{case} {label}".encode()).hexdigest()[:10]
        for case, label in zip(judged["case"], labels, strict=True)
    )
    return dict(zip(keys, judged["error"].tolist(), strict=True))
