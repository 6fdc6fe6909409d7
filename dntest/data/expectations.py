"""Running the expectations that a spec declares, with Great Expectations."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dntest.core.errors import DntestError, short_message, suggest
from dntest.data.check_config import MAX_FILES, Check, Expectation

CONDITION_KEYS = ("row_condition", "condition_parser")


def check_expectations(table: pd.DataFrame, declared: Mapping[str, Expectation]) -> dict[str, Check]:
    if not declared:  # Importing Great Expectations takes seconds.
        return {}
    validator = _Validator()
    return {name: validator.check(name, expectation, table) for name, expectation in declared.items()}


class _Validator:
    def __init__(self) -> None:
        os.environ["GX_ANALYTICS_ENABLED"] = "false"
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("dntest").add_dataframe_asset("inputs")
        self._batches = asset.add_batch_definition_whole_dataframe("whole")

    def check(self, name: str, expectation: Expectation, table: pd.DataFrame) -> Check:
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
        arguments = ", ".join(f"{key}={value}" for key, value in expectation.kwargs.items())
        return Check(
            verdict="pass" if outcome.success else expectation.severity,
            reason=f"{expectation.type}({arguments}) {'holds' if outcome.success else 'does not hold'}",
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
