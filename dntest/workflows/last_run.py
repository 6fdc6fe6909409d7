"""The cases of the last run, with their inputs. The run may be stale: a case is still worth replaying then."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED
from dntest.core.arrays import Array, Labels
from dntest.core.errors import DntestError, format_list, suggest
from dntest.data.frames import FRAME
from dntest.data.label_files import PREFIX
from dntest.data.privacy import Disclosure
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.evaluation import limits
from dntest.evaluation.cases import changes, interleave_suites, kept_errors, rows_for_model
from dntest.evaluation.error_kinds import MISTAKES
from dntest.evaluation.slice_records import FoundSlice, Slices
from dntest.methods.lookup import Plugin
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import Project
from dntest.reports.files import SLICES

MIN_PREFIX_LENGTH = 4


@dataclass(frozen=True)
class Selection:
    """Which errors to select. An error must meet every condition that is given."""

    cases: Sequence[str] = ()
    suites: Sequence[str] = ()
    top: int | None = None
    newly_broken: bool = False
    sure: bool = False
    """Only newly broken cases on which the baseline was confident."""


class LoadedCase(NamedTuple):
    case: Any
    """The case's row in the table of cases."""
    original: Any
    """The pixels before any resizing, or the text."""
    ids: set[str]
    """The case's id under each way of decoding its file."""
    shown: Any
    """The input as the tested model gets it."""
    position: int
    """Its place in its suite."""
    structure: Labels | None = None
    """A batch that holds just its label, if that is a structure such as boxes."""
    frame: Array | None = None
    """Where the input lies in the original, or for a generated case, in its source."""


def _surest_first(errors: pd.DataFrame) -> pd.DataFrame:
    return errors.sort_values(["sureness", "confidence"], ascending=False, kind="stable").drop_duplicates("case")


class LastRun:
    def __init__(self, project: Project, needs: str = "scalars") -> None:
        """`needs` is what the command needs of the task: `scalars`, or only `export` or `labelling`."""
        if isinstance(project.spec.task, Plugin):  # Only the task's own code knows what its targets are.
            project = Project.open(project.path, import_plugins=True)
        if not project.spec.task.meets([needs]):
            raise DntestError("this command needs labels that are a class or a number, and this task's are not.")
        if project.spec.data.kind == "none":
            raise DntestError("this command needs the inputs, and the test data has only their labels.")
        self.project = project
        self.artifacts = Artifacts(project)
        self._remedy = f"Run `dntest run {project.quoted_path}`, or `dvc pull`."

    @cached_property
    def cases(self) -> pd.DataFrame:
        path = self.project.folder / "cases.parquet"
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError):
            raise DntestError(f"{path} is missing or damaged. {self._remedy}") from None

    def suite(self, name: str) -> pd.DataFrame:
        """Return the tested model's rows for one suite."""
        if name not in (suites := self.cases["suite"].unique().tolist()):
            if name in self.project.spec.suites:
                raise DntestError(f"'{name}' had no cases in the last run.")
            raise DntestError(f"the last run has no suite called '{name}'. {suggest(name, suites)}")
        return rows_for_model(self.cases[self.cases["suite"] == name], TESTED)

    @cached_property
    def may_name_files(self) -> bool:
        disclosure = Disclosure.of(self.cases, self.project.spec.data, self.project.spec.sliced_columns)
        return all(map(disclosure.shows_column, self.artifacts.columns_in_file_names()))

    def require_users_folder(self, folder: Path) -> None:
        if folder.resolve().is_relative_to(self.project.folder.resolve()):
            raise DntestError(f"{self.project.folder} belongs to the stages, which rewrite it. Name another folder.")
        if Path.cwd().is_relative_to(folder.resolve()):
            raise DntestError(f"{folder} holds the whole project. Name a folder for just these cases.")

    def require_new_folder(self, folder: Path) -> None:
        self.require_users_folder(folder)
        if folder.is_file() or any(folder.glob("*")):
            raise DntestError(f"{folder} is not empty, and nothing is overwritten. Name a new folder.")

    def find(self, prefix: str) -> pd.DataFrame:
        """Return the rows of the one case whose id starts with `prefix`."""
        typed = prefix.strip().lower().removeprefix(PREFIX)
        if len(typed) < MIN_PREFIX_LENGTH:
            raise DntestError(f"'{prefix}' is too short. Give at least {MIN_PREFIX_LENGTH} characters of a case's id.")
        rows = self.cases[self.cases["case"].str.startswith(typed)]
        if rows.empty:
            raise DntestError(f"no case of the last run starts with '{prefix}'. The report shows each case's id.")
        if len(ids := rows["case"].unique()) > 1:
            raise DntestError(f"several cases start with '{prefix}': {format_list(list(ids))}.")
        return rows

    def errors(self, selection: Selection) -> pd.DataFrame:
        """Return the tested model's errors, best ranked first. One that a filter dropped can be selected only by id."""
        tested = rows_for_model(self.cases, TESTED)
        chosen = kept_errors(tested)
        if selection.cases:
            ids = [self.find(prefix)["case"].iloc[0] for prefix in selection.cases]
            chosen = tested[tested["case"].isin(ids) & tested["error"].fillna(False)]
            if right := sorted(set(ids) - set(chosen["case"])):
                raise DntestError(f"the tested model makes no error on {format_list(right)}. Choose among its errors.")
        for suite in selection.suites:
            self.suite(suite)
        chosen = chosen[chosen["suite"].isin(selection.suites or tested["suite"])]
        if selection.newly_broken or selection.sure:
            if not (self.cases["model"] == BASELINE).any():
                raise DntestError("the last run had no baseline, so no case is newly broken.")
            # Errors on which the baseline was unsure come and go with the seed, so the others come first.
            sureness = kept_errors(changes(self.cases)).groupby("case")["confidence_baseline"].first()
            chosen = chosen[chosen["case"].isin(sureness.index)].assign(
                sureness=lambda rows: rows["case"].map(sureness)
            )
            chosen = chosen[chosen["sureness"] >= limits.SURE_CONFIDENCE] if selection.sure else chosen
            if MISTAKES in chosen:
                return interleave_suites(
                    kept_errors(changes(self.cases)).merge(chosen[["suite", "position"]]), "added"
                )[: selection.top]
            if chosen["sureness"].notna().any():
                return _surest_first(chosen).iloc[: selection.top]
        by = next((column for column in chosen if column.startswith("priority.")), "confidence")
        return interleave_suites(chosen, by).iloc[: selection.top]

    def slice(self, wanted: str) -> tuple[FoundSlice, pd.DataFrame]:
        """Return the slice with this number or name, and the tested model's rows for its cases, most typical first."""
        if not self.project.spec.slices:
            raise DntestError("the spec has no slices. Add `similar: {method: embedding}` under `slices`.")
        slices = Slices.read(self.project.folder / SLICES, self._remedy).slices
        named = [one for number, one in enumerate(slices, start=1) if wanted.strip() in (str(number), one.name)]
        if len(named) != 1:
            listed = "".join(f"\n  {number}. {one.name}" for number, one in enumerate(slices, start=1))
            problem = f"{'several slices are' if named else 'no slice of the last run is'} called '{wanted}'"
            raise DntestError(f"{problem}. Give one's number:{listed}" if slices else "the last run found no slice.")
        rows = self.suite(named[0].suite).drop_duplicates("case").set_index("case", drop=False)
        if not set(named[0].cases) <= set(rows.index):
            raise DntestError(f"{SLICES} is from another run than cases.parquet. {self._remedy}")
        return named[0], rows.loc[named[0].cases].reset_index(drop=True)

    def tolerated_errors(self, ids: Collection[str]) -> int:
        """Return how many of these cases a healthy retrain of the baseline may get wrong."""
        baseline = self.cases[self.cases["model"] == BASELINE].drop_duplicates("case").set_index("case").reindex(ids)
        right = ~baseline["error"].fillna(True).to_numpy(dtype=bool)
        return limits.tolerated_errors(right, baseline["confidence"].to_numpy(dtype=float))

    def load_cases(self, cases: pd.DataFrame) -> Iterator[LoadedCase]:
        for (name, role), rows in cases.groupby(["suite", "model"], sort=False):
            if name not in self.project.spec.suites:
                raise DntestError(f"the spec no longer has the suite '{name}'. {self._remedy}")
            suite = self.artifacts.with_given_structures(self.artifacts.judged_suite(name, role))
            indexes = dict(zip(suite.ids, range(len(suite)), strict=True))
            for _, case in rows.iterrows():
                yield self._fetch(suite, indexes.get(case["case"]), case)

    def _fetch(self, suite: Suite, index: int | None, case: Any) -> LoadedCase:
        try:
            ids = set() if index is None else suite.possible_ids(index)
        except (DntestError, IndexError):
            ids = set()
        if index is None or case["case"] not in ids:
            raise DntestError(f"the input of case {case['case']} has changed since the last run. {self._remedy}")
        row = suite.take(np.array([index]))
        structure = row.labels if STRUCTURED_LABEL in row.table else None
        return LoadedCase(
            case, suite.original(index), ids, suite.one(index), index, structure, row.table.iloc[0].get(FRAME)
        )
