"""Scoring every suite: with a model, with a filter, and with the prioritizers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from dntest.arrays import Array, Inputs
from dntest.evaluation.ranking import in_rounds
from dntest.pipeline import graph
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.steps.committees import Member, load_members
from dntest.pipeline.workspace import Workspace, filter_scores, one_each, running
from dntest.prioritizers.base import Unlabelled
from dntest.progress import track
from dntest.records import Record


class Members(Record):
    accuracy: dict[str, list[float]]
    """On the test data, for each member of each committee."""


def predict(project: Project, folder: Path, role: str) -> None:
    workspace = Workspace(project)
    model = workspace.model(role)
    for name in project.spec.suites:
        suite = workspace.suite(name, role)
        outputs = open_memmap(folder / f"{name}.npy", "w+", np.float32, (len(suite), model.width))
        for rows in track(suite.batch_rows(), f"Predicting {name}"):
            outputs[rows] = model.predict(suite.read(rows))
        outputs.flush()


def filter_file(project: Project, suite: str, role: str) -> str:
    """A suite that the models share is scored once."""
    return f"{graph.suite_folder(project, suite, role).name}.npy"


def score_filter(project: Project, folder: Path, name: str) -> None:
    workspace, key = Workspace(project), f"filters.{name}"
    context = workspace.context(key)
    files = {
        filter_file(project, suite, role): (suite, role) for role in project.models for suite in project.spec.suites
    }
    for file, (suite, role) in track(files.items(), f"Filtering with {name}"):
        with running(key):
            np.save(
                folder / file,
                filter_scores(project.spec.filters[name], workspace.suite(suite, role), context),
            )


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
