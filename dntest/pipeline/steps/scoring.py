"""Scoring every suite: with a model, with a filter, and with the prioritizers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from dntest.arrays import Array, Inputs
from dntest.models.interface import Model
from dntest.pipeline import graph
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.steps.committees import load_members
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
    members = {name: load_members(workspace, name) for name in spec.uncertainty.committees}
    committees: dict[str, Callable[[Inputs], Array]] = {name: partial(_opinions, one) for name, one in members.items()}
    wrong = {name: np.zeros(len(one)) for name, one in members.items()}

    for suite_name in spec.suites:
        suite, outputs = workspace.suite(suite_name, TESTED), workspace.outputs(suite_name)
        labelled = suite.table["label"].notna().to_numpy()
        scores = np.empty((len(suite), len(spec.prioritizers)))
        for rows in track(suite.batch_rows(), f"Prioritizing {suite_name}"):
            cases = Unlabelled(suite.ids[rows].tolist(), outputs[rows], partial(suite.read, rows), committees)
            for column, (name, prioritizer) in enumerate(spec.prioritizers.items()):
                with running(f"prioritizers.{name}"):
                    scores[rows, column] = one_each(prioritizer.score(cases, contexts[name]), len(rows))
            for name in members if suite_name == "test" else ():
                errors = [spec.task.errors(opinion, suite.labels[rows]) for opinion in cases.opinions(name)]
                wrong[name] += (np.array(errors) & labelled[rows]).sum(axis=1)
        by_name = {f"priority.{name}": column for name, column in zip(spec.prioritizers, scores.T, strict=True)}
        np.savez(folder / f"{suite_name}.npz", allow_pickle=False, **by_name)

    judged = len(workspace.suite("test").labelled())
    Members(accuracy={name: list(1 - count / judged) for name, count in wrong.items()}).write(folder / "members.json")


def _opinions(members: list[Model], inputs: Inputs) -> Array:
    return np.stack([member.predict(inputs) for member in members])
