"""Score the tested model's cases with every prioritizer."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dntest.core.arrays import Array, Inputs
from dntest.core.console import track
from dntest.core.records import VersionedRecord
from dntest.evaluation.ranking import round_robin
from dntest.methods.prioritizers.base import Unlabelled
from dntest.pipeline.artifacts import Artifacts, check_scores, method_errors
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.steps.uncertainty import Member, load_members


class Members(VersionedRecord):
    accuracy: dict[str, list[float]]
    """The test accuracy of each member, by uncertainty source."""


def prioritize(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    contexts = {name: artifacts.context(f"prioritizers.{name}") for name in spec.prioritizers}
    members = {name: load_members(artifacts, name) for name in spec.uncertainty_sources}
    sources: dict[str, Member] = {name: partial(_member_outputs, one) for name, one in members.items()}
    wrong = {name: np.zeros(len(one)) for name, one in members.items()}

    for suite_name in spec.suites:
        suite, outputs = artifacts.suite(suite_name, TESTED), artifacts.outputs(suite_name)
        labelled = suite.table["label"].notna().to_numpy()
        columns = {f"priority.{name}": np.empty(len(suite)) for name in spec.prioritizers}
        for rows in track(suite.batch_rows(), f"Prioritizing {suite_name}"):
            cases = Unlabelled(suite.ids[rows].tolist(), outputs[rows], partial(suite.read, rows), sources)
            # Clusters are by predicted class, which a threshold moves.
            decided = replace(cases, outputs=artifacts.task().decision_scores(cases.outputs))
            for name, prioritizer in spec.prioritizers.items():
                with method_errors(f"prioritizers.{name}"):
                    columns[f"priority.{name}"][rows] = check_scores(
                        prioritizer.score(cases, contexts[name]), len(rows)
                    )
                    if (clusters := prioritizer.clusters(decided)) is not None:
                        columns.setdefault(f"cluster.{name}", np.empty(len(suite), dtype=np.int64))[rows] = clusters
            for name in members if suite_name == "test" else ():
                errors = [artifacts.task().errors(predicted, suite.labels[rows]) for predicted in cases.opinions(name)]
                wrong[name] += (np.array(errors) & labelled[rows]).sum(axis=1)
        for name in (name for name in spec.prioritizers if f"cluster.{name}" in columns):
            columns[f"score.{name}"] = columns[f"priority.{name}"]
            columns[f"priority.{name}"] = round_robin(columns[f"score.{name}"], columns[f"cluster.{name}"])
        np.savez(folder / f"{suite_name}.npz", allow_pickle=False, **columns)

    judged = len(artifacts.suite("test").labelled())
    Members(accuracy={name: list(1 - count / judged) for name, count in wrong.items()}).write(folder / "members.json")


def _member_outputs(members: list[Member], inputs: Inputs) -> Array:
    return np.stack([member(inputs) for member in members])
