"""Check that the baseline still behaves as it did when it was promoted.

If not, something that both models share has changed, such as preprocessing code. That hurts both alike, and a
comparison of the two cannot see it.
"""

import hashlib
import math
from typing import TYPE_CHECKING

from dntest.core.records import FrozenModel
from dntest.data.check_config import Check
from dntest.data.suite import LABEL_HASH
from dntest.evaluation.error_kinds import MISTAKES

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
    mistakes: str | None = None
    """Where a case can have several mistakes, how many each of `wrong` has."""

    @classmethod
    def of(cls, test: "pd.DataFrame", task: str) -> "RecordedOutcomes":
        sample = sorted(_errors(test).items())[:MAX_CASES]
        right, wrong = (" ".join(key for key, count in sample if bool(count) == wanted) for wanted in (False, True))
        mistakes = " ".join(str(count) for _, count in sample if count) if MISTAKES in test else None
        return cls(right=right, wrong=wrong, task=task, mistakes=mistakes)

    @property
    def counts(self) -> dict[str, int]:
        wrong = self.wrong.split()
        mistakes = map(int, self.mistakes.split()) if self.mistakes else [1] * len(wrong)
        return dict.fromkeys(self.right.split(), 0) | dict(zip(wrong, mistakes, strict=False))


def drift_check(then: RecordedOutcomes, test: "pd.DataFrame") -> Check:
    """Compare the recorded outcomes with the baseline's rows of today's test suite."""
    errors = _errors(test)
    pairs = [(earlier, errors[key]) for key, earlier in then.counts.items() if key in errors]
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


def _errors(test: "pd.DataFrame") -> dict[str, int]:
    """Return the number of mistakes on each judged case, by a hash of its input and its label."""
    judged = test[test["error"].notna()]
    labels = judged[LABEL_HASH if MISTAKES in judged else "label_name" if "label_name" in judged else "label"]
    keys = (
        hashlib.sha256(f"{case} {label}".encode()).hexdigest()[:10]
        for case, label in zip(judged["case"], labels, strict=True)
    )
    return dict(zip(keys, judged[MISTAKES if MISTAKES in judged else "error"].astype(int).tolist(), strict=True))
