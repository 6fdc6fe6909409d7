"""What a promotion records of a model's outcomes on the test data, and finding those cases in today's."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dntest.core.records import FrozenModel
from dntest.data.suite import LABEL_CONTENT
from dntest.evaluation.error_kinds import MISTAKES

if TYPE_CHECKING:
    import pandas as pd

MAX_CASES = 3000


class Outcome(NamedTuple):
    case: str
    label: str
    """The class's name, the number, or the hash of a structured label."""
    mistakes: int


class RecordedOutcomes(FrozenModel):
    """A model's outcomes on a sample of test cases, as space-separated short hashes of each input and its label."""

    right: str
    wrong: str
    task: str
    """The digest of the task's settings, which say what counts as an error."""
    mistakes: str | None = None
    """Where a case can have several mistakes, how many each of `wrong` has."""
    inputs: str | None = None
    """A hash of each input of `right` and `wrong` alone, which tells a relabelled case from one that is gone."""
    cases: int | None = None
    """The number of labelled test cases, in the sample or not."""

    @classmethod
    def of(cls, test: "pd.DataFrame", task: str) -> "RecordedOutcomes":
        by_key = {_hash(one.case, one.label): one for one in outcomes_of(test)}
        sample = sorted(by_key)[:MAX_CASES]
        right, wrong = ([key for key in sample if bool(by_key[key].mistakes) == wanted] for wanted in (False, True))
        return cls(
            right=" ".join(right),
            wrong=" ".join(wrong),
            task=task,
            mistakes=" ".join(str(by_key[key].mistakes) for key in wrong) if MISTAKES in test else None,
            inputs=" ".join(_hash(by_key[key].case) for key in (*right, *wrong)),
            cases=len(by_key),
        )

    @property
    def counts(self) -> dict[str, int]:
        """The number of mistakes on each recorded case, by its hash."""
        wrong = self.wrong.split()
        mistakes = map(int, self.mistakes.split()) if self.mistakes else [1] * len(wrong)
        return dict.fromkeys(self.right.split(), 0) | dict(zip(wrong, mistakes, strict=False))


class Matches(NamedTuple):
    """What became of the recorded cases. Each is given by its number of mistakes at the promotion."""

    same: list[tuple[int, Outcome]]
    relabelled: list[tuple[int, Outcome]]
    gone: list[int]
    """If the record has no `inputs`, these include the relabelled ones."""


def outcomes_of(test: "pd.DataFrame") -> list[Outcome]:
    """Return the outcome of each judged case among one model's rows."""
    judged = test[test["error"].notna()]
    labels = judged[LABEL_CONTENT if MISTAKES in judged else "label_name" if "label_name" in judged else "label"]
    mistakes = judged[MISTAKES if MISTAKES in judged else "error"].astype(int).tolist()
    return list(map(Outcome, judged["case"], map(str, labels), mistakes))


def match_outcomes(
    record: RecordedOutcomes, today: Sequence[Outcome], current_ids: Callable[[], Mapping[str, str]]
) -> Matches:
    """Find the recorded cases among today's. `current_ids` decodes the files again, and is called only if needed."""
    known = [(one.case, one) for one in today]
    by_key = {_hash(case, one.label): one for case, one in known}
    if not record.counts.keys() <= by_key.keys():
        other_ids = defaultdict(list)
        for other, case in current_ids().items():
            other_ids[case].append(other)
        known += [(other, one) for one in today for other in other_ids[one.case]]
        by_key = {_hash(case, one.label): one for case, one in known}
    by_input, matches = {_hash(case): one for case, one in known}, Matches([], [], [])
    inputs: Iterable[str] = record.inputs.split() if record.inputs else [""] * len(record.counts)
    for (key, mistakes), own_input in zip(record.counts.items(), inputs, strict=True):
        if key in by_key:
            matches.same.append((mistakes, by_key[key]))
        elif own_input in by_input:
            matches.relabelled.append((mistakes, by_input[own_input]))
        else:
            matches.gone.append(mistakes)
    return matches


def _hash(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:10]
