"""What the report's case browser counts, and which cases it can show.

A page cannot hold a million cases. So it holds exact counts for each way of narrowing them, and a sample that has
some cases of each.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.errors import DntestError
from dntest.data.metadata import PREFIX, matches
from dntest.evaluation import error_kinds
from dntest.evaluation.cases import kept_by, newly_broken_and_fixed
from dntest.evaluation.ranking import argsort_desc
from dntest.evaluation.slices.search import MAX_SLICES
from dntest.evaluation.suite_results import BROKEN_BY, CORRECTNESS
from dntest.reports.confusion import Matrix
from dntest.reports.data import ReportData

RIGHT, ERROR, BROKEN, FIXED, FIXED_ERROR = range(5)
"""A case's state. The last has fewer mistakes than under the baseline, and is still an error."""
TURNS = {BROKEN: 1, ERROR: 2, FIXED: 4, FIXED_ERROR: 4, RIGHT: 4}
"""The sample takes newly broken cases twice as fast as other errors."""
MAX_CASES, MAX_CELLS = 1200, 8000
MAX_COLUMNS, MAX_VALUES, MAX_SUBSETS = 6, 30, 24
TYPICAL = 24


class CaseIndex:
    def __init__(self, run: ReportData, matrix: Matrix | None, wanted: Sequence[tuple[str, int]]) -> None:
        """`wanted` are the suite and the position of cases that the sample must have."""
        self._run, self._wanted = run, wanted
        self.slices = list(run.slices[:MAX_SLICES])
        self.gates = {name: gate for name, gate in run.spec.gates.items() if gate.where}
        self.gates = dict(list(self.gates.items())[: MAX_SUBSETS - len(self.slices)])
        self.cells = [
            (label, cell.prediction) for label, row in (matrix.rows if matrix else {}).items() for cell in row
        ]
        self.metadata = self._metadata_values()
        self._counts: dict[tuple[str, ...], list[list[int]] | None] = {keys: [] for keys in self._groupings()}
        self._candidates: list[pd.DataFrame] = []
        for number, suite in enumerate(run.spec.suites):
            self._add(number, suite)

    @property
    def counts(self) -> list[dict[str, Any]]:
        """Tables of exact counts. A row holds a value of each key, and then the number of such cases."""
        found = [{"keys": keys, "rows": rows} for keys, rows in self._counts.items() if rows is not None]
        return found[:1] if self._counts[next(iter(self._counts))] is not None else found

    @property
    def sample(self) -> pd.DataFrame:
        """The cases to show, those that matter most first. A source that is there already waits its turn."""
        cases = pd.concat(self._candidates, ignore_index=True).sort_values("turn", kind="stable")
        cases["turn"] *= 1 + cases.groupby("source").cumcount()
        return cases.sort_values("turn", kind="stable").head(MAX_CASES)

    def _metadata_values(self) -> dict[str, list[str]]:
        """Return the values of the columns that have few, by which cases can be narrowed."""
        found: dict[str, list[str]] = {}
        for column in self._run.cases.columns if self._run.spec.report.pictures else ():
            name, disclosure = column.removeprefix(PREFIX), self._run.disclosure
            if column.startswith(PREFIX) and len(found) < MAX_COLUMNS and disclosure.shows_column(name):
                parts = self._run.cases.read(
                    columns=[column], select=lambda rows: rows.drop_duplicates(rows.columns[0]).head(MAX_VALUES + 2)
                )
                values = parts[column].dropna().drop_duplicates().sort_values()
                shown = values[[disclosure.shows(name, value) for value in values]]
                if len(shown) > 1 and len(values) <= MAX_VALUES:
                    found[column] = shown.astype("string").tolist()
        return found

    def _groupings(self) -> Iterator[tuple[str, ...]]:
        others = ("class", "cell", "subsets", *self.metadata)
        yield "suite", "state", *others
        yield "suite", "state", "class", "cell"
        yield from (("suite", "state", one) for one in others)

    def _add(self, number: int, suite: str) -> None:
        cases = self._read(suite).assign(suite=number)
        for keys, rows in self._counts.items():
            if rows is not None:
                sizes = cases.groupby(list(keys)).size().reset_index()
                self._counts[keys] = rows + sizes.to_numpy().tolist() if len(rows) + len(sizes) <= MAX_CELLS else None
        cases = cases.iloc[argsort_desc(cases["priority"].to_numpy())].drop_duplicates("case")
        # Each kind of confusion, and each slice, gives its first case before any gives its second.
        alike = cases.groupby(["state", "class", "prediction", "subsets"])["case"]
        cases = cases.assign(depth=alike.cumcount(), size=-alike.transform("size")).sort_values(
            ["depth", "size"], kind="stable"
        )
        cases["turn"] = (1 + cases.groupby("state").cumcount()) * cases["state"].map(TURNS)
        typical = [case for one in self.slices if one.suite == suite for case in one.cases[:TYPICAL]]
        wanted = cases["position"].isin([position for name, position in self._wanted if name == suite])
        cases.loc[wanted | cases["case"].isin(typical), "turn"] = 0
        self._candidates.append(cases.nsmallest(MAX_CASES, "turn"))

    def _read(self, suite: str) -> pd.DataFrame:
        """Return the cases that a gate would count, and that are errors, have changed, or lie in a slice."""
        run, filters = self._run, self._run.spec.model_independent_filters
        by = next((f"priority.{name}" for name in run.spec.prioritizers), "confidence")
        judged = ["error", CORRECTNESS, error_kinds.MISTAKES]
        columns = [
            *judged,
            "case",
            "source",
            "label",
            "prediction",
            BROKEN_BY,
            by,
            *(f"filter.{one}.kept" for one in filters),
        ]
        has_gates = any(gate.suite == suite for gate in self.gates.values())
        columns += [
            name for name in run.cases.columns if name in self.metadata or (has_gates and name.startswith(PREFIX))
        ]
        cases = run.cases.read([suite], columns=columns)

        is_error = cases["error"].fillna(False).to_numpy(dtype=bool) | cases.reindex(columns=[BROKEN_BY]).notna().any(
            axis=1
        )
        state, change = np.where(is_error, ERROR, RIGHT), 1 - cases[CORRECTNESS]
        if suite in run.baseline_outputs:
            before = run.cases.read([suite], ["baseline"], judged)
            broken, fixed = newly_broken_and_fixed(cases, before)
            state = np.select([broken, fixed & is_error, fixed], [BROKEN, FIXED_ERROR, FIXED], state)
            change = before[CORRECTNESS] - cases[CORRECTNESS]
        found = cases[["case", "source", "position"]].assign(
            state=state, subsets=self._subsets(suite, cases), priority=cases[by].fillna(0), change=change.fillna(0)
        )
        in_slice = found["subsets"] % 2 ** len(self.slices) > 0
        rows = (kept_by(cases, filters) & ((state != RIGHT) | in_slice)).to_numpy()
        cases, found = cases[rows], found[rows].assign(**{"class": -1, "prediction": -1, "cell": -1})
        if run.info.classes:
            found["class"], found["prediction"] = (cases[one].fillna(-1).astype(int) for one in ("label", "prediction"))
            names = [
                found[one].map({i: run.info.name(i) for i in found[one].unique() if i >= 0})
                for one in ("class", "prediction")
            ]
            if suite == "test" and self.cells:
                found["cell"] = pd.MultiIndex.from_tuples(self.cells).get_indexer(pd.MultiIndex.from_arrays(names))
        for column, values in self.metadata.items():
            found[column] = pd.Index(values).get_indexer(cases[column].astype("string"))
        return found

    def _subsets(self, suite: str, cases: pd.DataFrame) -> pd.Series:
        """Return a bit for each slice, and then each gate's `where`, that holds a case."""
        bits = pd.Series(0, cases.index)
        for bit, one in enumerate(self.slices):
            bits += cases["case"].isin(one.cases if one.suite == suite else ()) * 2**bit
        for bit, gate in enumerate(self.gates.values(), start=len(self.slices)):
            with suppress(DntestError):  # The gate reports a column that is unknown.
                bits += matches(cases, gate.where) * 2**bit if gate.suite == suite else 0
        return bits
