"""Scoring every suite: with a model, with a filter, and with the prioritizers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from dntest.arrays import Array, Inputs, Outputs, Rows, Scores
from dntest.evaluation.ranking import in_rounds
from dntest.pipeline import graph
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.spreading import spread
from dntest.pipeline.steps.committees import Member, load_members
from dntest.pipeline.workspace import Workspace, one_each, running
from dntest.prioritizers.base import Unlabelled
from dntest.progress import track
from dntest.records import Record


class Members(Record):
    accuracy: dict[str, list[float]]
    """On the test data, for each member of each committee."""


def predict(project: Project, folder: Path, role: str) -> None:
    workspace = Workspace(project)
    for name in project.spec.suites:
        suite = workspace.recall(Workspace.suite, name, role)
        jobs = [(name, role, rows) for rows in suite.batch_rows() or [np.arange(0)]]
        outputs = track(spread(workspace, _predict, jobs), f"Predicting {name}", len(jobs))
        _save_pieces(folder / f"{name}.npy", outputs, len(suite))


def _predict(workspace: Workspace, name: str, role: str, rows: Rows) -> Iterator[Outputs]:
    yield workspace.model(role).predict(workspace.recall(Workspace.suite, name, role).read(rows))


def _save_pieces(path: Path, pieces: Iterable[Array], count: int) -> None:
    """Not through a memory map, which on a full disk kills the process."""
    with path.open("wb") as file:
        for piece in pieces:
            if not file.tell():
                npy.write_array_header_1_0(
                    file, npy.header_data_from_array_1_0(piece) | {"shape": (count, piece.shape[1])}
                )
            file.write(piece.tobytes())


def filter_file(project: Project, suite: str, role: str) -> str:
    """A suite that the models share is scored once."""
    return f"{graph.suite_folder(project, suite, role).name}.npy"


def score_filter(project: Project, folder: Path, name: str) -> None:
    workspace, spec = Workspace(project), project.spec
    files = {filter_file(project, suite, role): (suite, role) for role in project.models for suite in spec.suites}
    for file, (suite, role) in track(files.items(), f"Filtering with {name}"):
        jobs = [(name, suite, role, rows) for rows in workspace.recall(Workspace.suite, suite, role).batch_rows()]
        np.save(folder / file, np.concatenate([np.empty(0), *spread(workspace, _score, jobs)]))


def _score(workspace: Workspace, name: str, suite: str, role: str, rows: Rows) -> Iterator[Scores]:
    context = workspace.recall(Workspace.context, f"filters.{name}")
    inputs = workspace.recall(Workspace.suite, suite, role).read(rows)
    with running(f"filters.{name}"):
        yield one_each(workspace.spec.filters[name].score(inputs, context), len(rows))


def prioritize(project: Project, folder: Path) -> None:
    workspace, spec = Workspace(project), project.spec
    contexts = {name: workspace.context(f"prioritizers.{name}") for name in spec.prioritizers}
    members = {name: load_members(workspace, name) for name in spec.committees}
    committees: dict[str, Callable[[Inputs], Array]] = {name: partial(_opinions, one) for name, one in members.items()}
    wrong = {name: np.zeros(len(one)) for name, one in members.items()}

    for suite_name in spec.suites:
        suite, outputs = workspace.suite(suite_name, TESTED), workspace.outputs(suite_name)
        labelled = suite.table["label"].notna().to_numpy()
        columns = {f"priority.{name}": np.empty(len(suite)) for name in spec.prioritizers}
        for rows in track(suite.batch_rows(), f"Prioritizing {suite_name}"):
            cases = Unlabelled(suite.ids[rows].tolist(), outputs[rows], partial(suite.read, rows), committees)
            for name, prioritizer in spec.prioritizers.items():
                with running(f"prioritizers.{name}"):
                    columns[f"priority.{name}"][rows] = one_each(prioritizer.score(cases, contexts[name]), len(rows))
                    if (clusters := prioritizer.clusters(cases)) is not None:
                        columns.setdefault(f"cluster.{name}", np.empty(len(suite), dtype=np.int64))[rows] = clusters
            for name in members if suite_name == "test" else ():
                errors = [spec.task.errors(opinion, suite.labels[rows]) for opinion in cases.opinions(name)]
                wrong[name] += (np.array(errors) & labelled[rows]).sum(axis=1)
        for name in (name for name in spec.prioritizers if f"cluster.{name}" in columns):
            columns[f"score.{name}"] = columns[f"priority.{name}"]
            columns[f"priority.{name}"] = in_rounds(columns[f"score.{name}"], columns[f"cluster.{name}"])
        np.savez(folder / f"{suite_name}.npz", allow_pickle=False, **columns)

    judged = len(workspace.suite("test").labelled())
    Members(accuracy={name: list(1 - count / judged) for name, count in wrong.items()}).write(folder / "members.json")


def _opinions(members: list[Member], inputs: Inputs) -> Array:
    return np.stack([member(inputs) for member in members])
