from types import SimpleNamespace

import pandas as pd
import pytest

from dntest.comparison.notes import notes
from dntest.evaluation.cases import generated_only

PLAIN = SimpleNamespace(spec=SimpleNamespace(filters={}), models={}, peers=[], is_self_comparison=False)


def of_test(**figures):
    return {"suites": {"test": {"cases": 100, **figures}}}


@pytest.mark.parametrize(
    ("harmless", "misleading", "words"),
    [
        (of_test(outside={"lsc": 5}), of_test(outside={"lsc": 6}), "outside the range of `coverage.lsc`"),
        (of_test(search={"queued": 1}), of_test(search={"queued": 0}), "guided nothing"),
        (
            of_test() | {"repair": {"arms": {"few": {"accuracy": 0.9}}}},
            of_test() | {"repair": {"arms": {"few": {}}}},
            "`few` had no case",
        ),
    ],
    ids=["coverage", "search", "repair"],
)
def test_a_figure_that_would_mislead_gets_a_note(harmless, misleading, words):
    assert not list(notes(PLAIN, {}, harmless))
    (note,) = notes(PLAIN, {}, misleading)
    assert words in note


def test_a_generator_is_shown_without_unchanged_sources_and_witnesses():
    cases = pd.DataFrame({"distance": [0, 0.5, 0.5, None], "witness": [False, True, False, None]})
    assert generated_only(cases).index.tolist() == [2, 3]
    assert generated_only(cases.drop(columns="witness")).index.tolist() == [1, 2, 3]
