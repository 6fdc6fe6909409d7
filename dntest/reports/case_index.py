"""What the report's case browser counts, and which cases it can show.

A page cannot hold a million cases. So it holds exact counts for each way of narrowing them, and a sample that has
some cases of each.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import batch_slices
from dntest.core.errors import DntestError
from dntest.data.metadata import PREFIX, matches
from dntest.evaluation import error_kinds
from dntest.evaluation.cases import kept_by, newly_broken_and_fixed
from dntest.evaluation.prioritizer_metrics import argsort_desc
from dntest.evaluation.slices.search import MAX_SLICES
from dntest.evaluation.suite_results import BROKEN_BY, CORRECTNESS
from dntest.reports.data import ReportData
from dntest.tasks.annotations import AnnotationTask

RIGHT, ERROR, BROKEN, FIXED, FIXED_ERROR, WORSE, DISAGREES = range(7)
"""The state of a case, or of one class in it.

`FIXED_ERROR` has fewer mistakes than under the baseline, and is still an error. `WORSE` has lost, and is no error yet.
`DISAGREES` has no label, and the two models differ on it.
"""
TURNS = {BROKEN: 1, WORSE: 1, DISAGREES: 1, ERROR: 2, FIXED: 4, FIXED_ERROR: 4, RIGHT: 4}
"""The sample takes newly broken cases twice as fast as other errors."""
MAX_CASES, MAX_CELLS = 1200, 8000
MAX_COLUMNS, MAX_VALUES, MAX_SUBSETS = 6, 30, 24
TYPICAL, AT_ONCE = 24, 16


class CaseIndex:
    def __init__(self, run: ReportData, predicted: list[str], wanted: Collection[tuple[str, str]]) -> None:
        """`predicted` are the predictions that can be chosen, and `wanted` the suites and ids that come first."""
        self._run, self._predicted, self._wanted = run, predicted, wanted
        self.slices = list(run.slices[:MAX_SLICES])
        self.causes = {number: one for number, one in enumerate(run.causes.causes, 1) if one.confirmed and one.cases}
        self.gates = {name: gate for name, gate in run.spec.gates.items() if gate.where}
        self.gates = dict(list(self.gates.items())[: MAX_SUBSETS - len(self.slices) - len(self.causes)])
        self.totals: dict[str, dict[str, int]] = {}
        """For each suite, how many cases it has, and how many are labelled, errors, or worse in a class (`lost`)."""
        self.disagreements: dict[str, int] = {}
        """For each suite that lacks labels, the number of such cases on which the models differ."""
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
        others = ("class", "predicted", "subsets", *self.metadata)
        for keys in (others, ("class", "predicted"), *zip(others)):
            yield "suite", "state", "lost", *keys

    def _add(self, number: int, suite: str) -> None:
        by_class = self._class_states(suite)
        cases = self._read(suite, by_class["position"]).assign(suite=number)
        lost = cases["position"].map(
            by_class[by_class["state"].isin([BROKEN, WORSE])].groupby("position")["class"].max()
        )
        cases = cases.assign(lost=lost.notna().astype(int), lost_class=lost.fillna(-1))
        self.totals[suite]["lost"] = int(cases["lost"].sum())
        # Where a case holds several classes, it is counted once under no class, and once for each that has a state.
        expanded = pd.concat([cases, cases.drop(columns=["class", "state"]).merge(by_class)])
        for keys, rows in self._counts.items():
            if rows is not None:
                sizes = (expanded if "class" in keys else cases).groupby(list(keys)).size().reset_index()
                self._counts[keys] = rows + sizes.to_numpy().tolist() if len(rows) + len(sizes) <= MAX_CELLS else None
        cases = cases.iloc[argsort_desc(cases["priority"].to_numpy())].drop_duplicates("case")
        # Each kind of confusion, and each slice, gives its first case before any gives its second.
        alike = cases.groupby(["state", "class", "prediction", "lost_class", "subsets"])["case"]
        cases = cases.assign(depth=alike.cumcount(), size=-alike.transform("size")).sort_values(
            ["depth", "size"], kind="stable"
        )
        urgency = cases["state"].mask(cases["lost"] > 0, BROKEN)
        cases["turn"] = (1 + cases.groupby(urgency).cumcount()) * urgency.map(TURNS)
        typical = [case for one in self.slices if one.suite == suite for case in one.cases[:TYPICAL]]
        cases.loc[cases["case"].isin([*typical, *(case for name, case in self._wanted if name == suite)]), "turn"] = 0
        cases, states = cases.nsmallest(MAX_CASES, "turn"), defaultdict[int, dict[int, int]](dict)
        for position, label, state in by_class[by_class["position"].isin(cases["position"])].to_numpy().tolist():
            states[position][label] = state
        self._candidates.append(cases.assign(classes=[states[position] for position in cases["position"]]))

    def _class_states(self, suite: str) -> pd.DataFrame:
        """Return a row for each class of a case that is wrong or has changed, if a case can hold several."""
        run, task, found = self._run, self._run.tasks["tested"], [np.empty((0, 3), dtype=int)]
        if isinstance(task, AnnotationTask):
            earlier, labelled = run.tasks.get("baseline"), np.flatnonzero(run.suite(suite).table["label"].notna())
            for rows in (labelled[part] for part in batch_slices(len(labelled), AT_ONCE)):
                now = before = task.class_counts(run.outputs[suite][rows], labels := run.suite(suite).labels[rows])
                if suite in run.baseline_outputs and isinstance(earlier, AnnotationTask):
                    before = earlier.class_counts(run.baseline_outputs[suite][rows], labels)
                worse, better = task.worse_classes(now, before), task.worse_classes(before, now)
                wrong = task.wrong_classes(now)
                tests = [worse & wrong, worse, better & wrong, better, wrong]
                states = np.select(tests, [BROKEN, WORSE, FIXED_ERROR, FIXED, ERROR], RIGHT)
                cases, classes = np.nonzero(states)
                found.append(np.column_stack([rows[cases], classes, states[cases, classes]]))
        return pd.DataFrame(np.vstack(found), columns=["position", "class", "state"])

    def _read(self, suite: str, others: pd.Series) -> pd.DataFrame:
        """Return the cases that a gate would count, and that are wrong, changed, in a slice or at `others`."""
        run, filters = self._run, self._run.spec.model_independent_filters
        by = next((f"priority.{name}" for name in run.spec.prioritizers), "confidence")
        judged = ["error", CORRECTNESS, error_kinds.MISTAKES, error_kinds.MISSED]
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
        is_kept, is_unlabelled = kept_by(cases, filters), cases["label"].isna().to_numpy()
        totals = {"cases": len(cases), "labelled": (~is_unlabelled).sum(), "errors": is_error[is_kept].sum()}
        self.totals[suite] = {key: int(count) for key, count in totals.items()}
        if suite in run.baseline_outputs:
            before = run.cases.read([suite], ["baseline"], judged)
            broken, fixed = newly_broken_and_fixed(cases, before)
            state = np.select([broken, fixed & is_error, fixed], [BROKEN, FIXED_ERROR, FIXED], state)
            change = before[CORRECTNESS] - cases[CORRECTNESS]
            if is_unlabelled.any():
                state = np.where(is_unlabelled & run.differing(suite), DISAGREES, state)
                self.disagreements[suite] = int((state[is_kept] == DISAGREES).sum())
        found = cases[["case", "source", "position"]].assign(
            state=state, subsets=self._subsets(suite, cases), priority=cases[by].fillna(0), change=change.fillna(0)
        )
        in_slice = found["subsets"] % 2 ** len(self.slices) > 0
        rows = (is_kept & ((state != RIGHT) | in_slice | cases["position"].isin(others))).to_numpy()
        cases, found = cases[rows], found[rows].assign(**{"class": -1, "prediction": -1, "predicted": -1})
        if run.info.classes:
            found["class"], found["prediction"] = (cases[one].fillna(-1).astype(int) for one in ("label", "prediction"))
            found["predicted"] = pd.Index(map(run.info.classes.index, self._predicted)).get_indexer(found["prediction"])
        for column, values in self.metadata.items():
            found[column] = pd.Index(values).get_indexer(cases[column].astype("string"))
        return found

    def _subsets(self, suite: str, cases: pd.DataFrame) -> pd.Series:
        """Return a bit for each slice, then each cause, and then each gate's `where`, that holds a case."""
        bits = pd.Series(0, cases.index)
        listed = [(one.suite, one.cases) for one in self.slices] + [
            ("test", one.cases or []) for one in self.causes.values()
        ]
        for bit, (name, ids) in enumerate(listed):
            bits += cases["case"].isin(ids if name == suite else ()) * 2**bit
        for bit, gate in enumerate(self.gates.values(), start=len(listed)):
            with suppress(DntestError):  # The gate reports a column that is unknown.
                bits += matches(cases, gate.where) * 2**bit if gate.suite == suite else 0
        return bits
