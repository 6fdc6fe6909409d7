"""An expectation that has nothing to check, or that could never fail, is no pass."""

from pathlib import Path

import pytest

from tests.support import DATA, save_images

GATED = {"gates": {"floor": {"min": 0.5}}}


def expect(kind, **kwargs):
    return {"type": f"expect_{kind}", "kwargs": kwargs}


def verdicts(sandbox, expectations, data=DATA):
    sandbox.run(expect=(0, 1), data=data | {"expect": expectations}, **GATED)
    return {name: sandbox.verdict["checks"][name]["verdict"] for name in expectations}


@pytest.fixture
def with_a_skipped_file(sandbox, test):
    save_images("t", test.first(30))
    Path("t/3/empty.png").touch()
    return {"test": "t", "unreadable": "skip"}


@pytest.mark.parametrize("parser", ["pandas", "great_expectations"])
def test_a_row_condition_that_selects_nothing_does_not_hold(sandbox, parser):
    def where(label):
        column = "label" if parser == "pandas" else 'col("label")'
        return {"row_condition": f"{column} == {label}", "condition_parser": parser}

    checks = {
        "values": lambda label: expect("column_values_to_be_between", column="width", min_value=1, **where(label)),
        "set": lambda label: expect(
            "column_distinct_values_to_be_in_set", column="width", value_set=[28], **where(label)
        ),
    }
    found = verdicts(sandbox, {f"{name}{label}": make(label) for name, make in checks.items() for label in (3, 11)})
    assert found == {"values3": "pass", "values11": "fail", "set3": "pass", "set11": "fail"}
    assert "row_condition" in sandbox.verdict["checks"]["set11"]["reason"] and sandbox.verdict["verdict"] == "fail"


def test_rows_without_values_are_checked_only_for_being_null(sandbox, with_a_skipped_file):
    skipped = {"row_condition": "readable == False", "condition_parser": "pandas"}
    expectations = {
        "wide": expect("column_values_to_be_between", column="width", min_value=99, **skipped),
        "sizeless": expect("column_values_to_be_null", column="width", **skipped),
        "few": expect("table_row_count_to_be_between", max_value=0, **skipped | {"row_condition": "width > 99"}),
    }
    assert verdicts(sandbox, expectations, with_a_skipped_file) == {"wide": "fail", "sizeless": "pass", "few": "pass"}


def test_columns_are_compared_although_a_row_has_no_size(sandbox, with_a_skipped_file):
    sides = {"column_A": "height", "column_B": "width"}
    never = {"column_A": "height", "column_B": "words", "ignore_row_if": "either_value_is_missing"}
    expectations = {
        "square": expect("column_pair_values_to_be_equal", **sides),
        "tall": expect("column_pair_values_a_to_be_greater_than_b", **sides),
        "sum": expect("multicolumn_sum_to_equal", column_list=["height", "width"], sum_total=56),
        "names": expect("column_pair_values_to_be_equal", column_A="file", column_B="hash"),
        "ignored": expect("column_pair_values_to_be_equal", **never),
    }
    found = verdicts(sandbox, expectations, with_a_skipped_file)
    assert found == {"square": "pass", "tall": "fail", "sum": "pass", "names": "fail", "ignored": "fail"}
    assert len(sandbox.verdict["checks"]["tall"]["files"]) == 30


@pytest.mark.parametrize(
    "expectation",
    [
        expect("column_values_to_be_between", column="width", min_value=99, mostly=0),
        expect(
            "column_kl_divergence_to_be_less_than", column="label", partition_object={"values": [0], "weights": [1]}
        ),
        expect("column_values_to_not_be_in_set", column="label", value_set=[]),
        expect("column_distinct_values_to_contain_set", column="label", value_set=[]),
        expect("column_values_to_be_in_type_list", column="label"),
        expect("column_values_to_match_regex", column="file"),
    ],
    ids=lambda one: one["type"],
)
def test_an_expectation_that_could_never_fail_is_refused(sandbox, expectation):
    assert "could never fail" in sandbox.refusal(data=DATA | {"expect": {"mine": expectation}})


def test_great_expectations_own_severity_is_heeded(sandbox):
    def wide(severity):
        return expect("column_values_to_be_between", column="width", min_value=99, severity=severity)

    expectations = {name: wide(name) for name in ("critical", "warning", "info")}
    found = verdicts(sandbox, expectations | {"ours": wide("warning") | {"severity": "fail"}})
    assert found == {"critical": "fail", "warning": "warn", "info": "warn", "ours": "fail"}
