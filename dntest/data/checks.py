"""Running the built-in and the declared expectations, with Great Expectations."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from dntest.core.errors import DntestError, format_list, short_message, suggest
from dntest.data.check_config import COLUMNS, BuiltInChecks, Check, Expectation, Severity, Split
from dntest.data.labels import are_names, folded
from dntest.data.metadata import GROUP_VALUE
from dntest.data.scan import DatasetScan

MAX_FILES = 100
CONDITION_KEYS = ("row_condition", "condition_parser")


LABEL_FAULTS = {
    "empty_boxes": ("boxes", "no box is empty", "{count} images have a box without width or height, which is left out"),
    "boxes_outside": ("boxes", "every box lies in its image", "{count} images have a box that reaches outside them"),
    "unknown_classes": (
        "annotations",
        "every box has a class that the data declares",
        "{count} images have a box whose class the data does not declare, which is left out",
    ),
    "wrong_size": (
        "annotations",
        "every label is for its image's size",
        "{count} images have a mask, or boxes, for another size. Were they resized, or rotated (see `data.exif`)?",
    ),
}
"""What `Task.label_faults` may find: each with its key under `data.checks`, and the messages of its rule."""


class Rule(NamedTuple):
    """An expectation and its two messages, in which `{count}` stands for the number of offending rows."""

    expectation: Expectation
    if_met: str
    if_unmet: str


def input_table(scans: Mapping[Split, DatasetScan]) -> pd.DataFrame:
    tables = [
        scan.table.filter([*COLUMNS, *LABEL_FAULTS, GROUP_VALUE]).assign(split=split) for split, scan in scans.items()
    ]
    if any(are_names(table["label"]) for table in tables):
        tables = [table.astype({"label": "string"}) for table in tables]
    table = pd.concat(tables, ignore_index=True)
    hashed = table["hash"].notna()
    table["duplicate"] = hashed & table.duplicated(["split", "hash"])
    table["in_train"] = hashed & table["hash"].isin(table["hash"][table["split"] == "train"])
    groups = table.reindex(columns=[GROUP_VALUE])[GROUP_VALUE]
    table["has_group"] = groups.notna()
    table["group_in_train"] = groups.notna() & groups.isin(groups[table["split"] == "train"])
    return table.filter([*COLUMNS, *LABEL_FAULTS])


def check_data(
    scans: Mapping[Split, DatasetScan],
    table: pd.DataFrame,
    built_in: BuiltInChecks,
    declared: Mapping[str, Expectation],
) -> dict[str, Check]:
    rules = _built_in_rules(scans, table, built_in)
    for name, expectation in declared.items():
        arguments = ", ".join(f"{key}={value}" for key, value in expectation.kwargs.items())
        stated = _literal(f"{expectation.type}({arguments})")
        rules[name] = Rule(expectation, f"{stated} holds", f"{stated} does not hold")
    validator = _Validator()
    return {name: validator.check(name, rule, table) for name, rule in rules.items()}


def _built_in_rules(
    scans: Mapping[Split, DatasetScan], table: pd.DataFrame, severity: BuiltInChecks
) -> dict[str, Rule]:
    """Return the built-in checks by name. The names hold a colon, so they cannot clash with the user's."""

    def every(column: str, value: bool, level: Severity, split: Split | None = None) -> Expectation:
        kwargs = {"column": column, "value_set": [value]}
        return Expectation.model_construct(
            type="expect_column_values_to_be_in_set", kwargs=kwargs, severity=level, split=split
        )

    rules = {
        "data:finite": Rule(
            every("finite", True, severity.finite),
            "no input holds NaN or infinity",
            "{count} inputs hold NaN or infinity, and were left out",
        ),
        "data:duplicates": Rule(
            every("duplicate", False, severity.duplicates),
            "no input stands twice in a split",
            "{count} inputs repeat an earlier one of their split",
        ),
        "data:labelled": Rule(
            Expectation(
                type="expect_column_values_to_not_be_null",
                kwargs={"column": "label"},
                split="test",
                severity="warn",
            ),
            "every test input has a label",
            "{count} test inputs have no label, and count in no accuracy",
        ),
    }
    for fault, (key, *messages) in LABEL_FAULTS.items():
        if fault in table:
            rules[f"data:{fault}"] = Rule(every(fault, False, getattr(severity, key)), *messages)
    if "train" in scans:
        rules["data:leakage"] = Rule(
            every("in_train", False, severity.leakage, "test"),
            "no test input is in the training data",
            "{count} test inputs are also in the training data",
        )
    if column := _literal(scans["test"].origin.reading.group_by or ""):
        rules["data:groups"] = Rule(
            every("has_group", True, "warn", "test"),
            f"every test input has a value for {column}",
            f"{{count}} test inputs have no value for {column}, and count as independent of all others",
        )
        if "train" in scans and GROUP_VALUE in scans["train"].table:
            rules["data:group_leakage"] = Rule(
                every("group_in_train", False, severity.leakage, "test"),
                f"no {column} is in both the training and the test data",
                f"{{count}} test inputs share their {column} with the training data, which is a leak that flatters "
                f"the model. Split the data by {column}",
            )
        elif "train" in scans:
            rules["data:group_leakage"] = Rule(
                every("has_group", True, "warn", "train"),
                "",
                f"the training data has no column {column}, so a group that lies in both splits would go unseen",
            )
    if scans["test"].origin.reading.kind == "texts":
        rules["data:readable"] = Rule(
            every("readable", True, "warn"), "no text is empty", "{count} empty texts were skipped"
        )
    elif any(scan.origin.in_files for scan in scans.values()):
        rules["data:readable"] = Rule(
            every("readable", True, "warn"), "every file can be read", "{count} unreadable files were skipped"
        )
        if scans["test"].origin.reading.exif == "ignore":
            rules["data:exif"] = Rule(
                every("turned", False, "warn"),
                "no file asks to be rotated",
                "{count} files ask to be rotated, which is ignored as in Keras; see `data.exif`",
            )

    classes = set(table["label"].dropna())
    if are_names(table["label"]):
        classes.update(name for scan in scans.values() for name in scan.origin.class_folders)
    for split in scans:
        rules[f"data:{split}_size"] = Rule(
            Expectation(type="expect_table_row_count_to_be_between", kwargs={"min_value": 1}, split=split),
            f"the {split} split has inputs",
            f"the {split} split is empty",
        )
        present = set(table["label"][table["split"] == split].dropna())
        if present and not pd.api.types.is_float_dtype(table["label"]):
            # Cat and cat may be one class. The preflight, which knows the model, decides that.
            spellings = {folded(str(label)) for label in present}
            missing = {label for label in classes if folded(str(label)) not in spellings}
            absent = _literal(format_list(sorted(missing)))
            rules[f"data:{split}_classes"] = Rule(
                Expectation(
                    type="expect_column_distinct_values_to_contain_set",
                    kwargs={"column": "label", "value_set": pd.Series(sorted(present | missing)).tolist()},
                    split=split,
                    severity=severity.classes,
                ),
                f"the {split} split has every class",
                f"the {split} split has no input of class {absent}; `data.checks.classes: warn` allows that",
            )
    return rules


def _literal(text: str) -> str:
    """Escape a user's text for a rule's message, which is a format string."""
    return text.replace("{", "{{").replace("}", "}}")


class _Validator:
    def __init__(self) -> None:
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("dntest").add_dataframe_asset("inputs")
        self._batches = asset.add_batch_definition_whole_dataframe("whole")

    def check(self, name: str, rule: Rule, table: pd.DataFrame) -> Check:
        expectation = rule.expectation
        built = _build(name, expectation)
        rows = table if expectation.split is None else table[table["split"] == expectation.split]
        columns = [column for named in expectation.columns.values() for column in named]
        # Great Expectations passes a check on values when there are none.
        empty = Check(verdict=expectation.severity, reason=f"there is no {' or '.join(columns)} to check")
        if columns and not rows[columns].notna().any(axis=None):
            return empty
        if columns and expectation.kwargs.get("row_condition") and not self._selects_values(name, expectation, rows):
            return empty.model_copy(update={"reason": f"{empty.reason} in the rows that `row_condition` selects"})
        if len(columns) > 1:  # It compares columns with NumPy, which cannot handle pandas' NA.
            rows = rows.assign(**{column: _without_na(rows[column]) for column in columns})
        outcome = self._validate(name, built, rows)
        if len(columns) > 1 and outcome.result.get("missing_percent") == 100:  # `ignore_row_if` left no row.
            return empty

        offending = outcome.result.get("unexpected_index_list") or []
        observed = outcome.result.get("observed_value", outcome.result.get("unexpected_count"))
        return Check(
            verdict="pass" if outcome.success else expectation.severity,
            reason=(rule.if_met if outcome.success else rule.if_unmet).format(count=len(offending)),
            observed=observed if pd.api.types.is_number(observed) and pd.notna(observed) else None,
            files=[] if outcome.success else rows["file"].loc[offending[:MAX_FILES]].tolist(),
        )

    def _selects_values(self, name: str, expectation: Expectation, rows: pd.DataFrame) -> bool:
        """Return whether `row_condition` selects any values.

        Great Expectations evaluates it, in any of its syntaxes.
        """
        columns = [column for named in expectation.columns.values() for column in named]
        checked = rows[columns].notna().any(axis=1) | expectation.type.endswith("_be_null")
        condition = {key: value for key, value in expectation.kwargs.items() if key in CONDITION_KEYS}
        kwargs = {"column": "checked", "min_value": 1, **condition}
        any_checked = _build(name, Expectation.model_construct(type="expect_column_sum_to_be_between", kwargs=kwargs))
        return bool(self._validate(name, any_checked, rows.assign(checked=checked.astype(int))).success)

    def _validate(self, name: str, built: Any, rows: pd.DataFrame) -> Any:
        outcome = self._batches.get_batch({"dataframe": rows}).validate(built, result_format="COMPLETE")
        if not outcome.success and not outcome.result:
            causes = [one for one in outcome.exception_info.values() if hasattr(one, "exception_message")]
            cause = causes[0].exception_message if causes else outcome.exception_info.get("exception_message")
            raise DntestError(f"data.expect.{name} cannot be evaluated: {cause}. Check its kwargs.")
        return outcome


def _without_na(column: pd.Series) -> pd.Series:
    """Convert a nullable column to a NumPy type, with NaN or None for missing values."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype("float64") if column.hasnans else column.astype(column.dtype.type)
    return column.astype(object).where(column.notna(), None)


def _build(name: str, expectation: Expectation) -> Any:
    from great_expectations.expectations import registry

    known = registry.list_registered_expectation_implementations()
    if expectation.type not in known:
        raise DntestError(f"data.expect.{name}.type: no such expectation. {suggest(expectation.type, known)}")
    try:
        return registry.get_expectation_impl(expectation.type)(**expectation.kwargs)
    except Exception as error:  # Pydantic 1's errors, and several of Great Expectations' own.
        problems = [f"{one['loc'][0]}: {one['msg']}" for one in getattr(error, "errors", list)()]
        raise DntestError(f"data.expect.{name}.kwargs: {'; '.join(problems) or short_message(error)}.") from None
