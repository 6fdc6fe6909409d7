"""Score the tested model's cases with every prioritizer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dntest.comparison.experiment import BASELINE
from dntest.comparison.shared_inputs import in_frames_of
from dntest.core.arrays import Array, Inputs, Rows, batch_slices
from dntest.core.console import track
from dntest.data.suite import Suite
from dntest.evaluation.prioritizer_metrics import round_robin
from dntest.methods.base import method_errors
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import Committee, Unlabelled
from dntest.pipeline.artifacts import Artifacts, StepMetrics, check_scores
from dntest.pipeline.executor import batch_groups, map_jobs
from dntest.pipeline.graph import activation_readers
from dntest.pipeline.project import Project
from dntest.pipeline.steps.uncertainty import Member, load_members

SAMPLE_SIZE = 100
"""How many test cases give the accuracy of members that no prioritizer runs on every case."""

Columns = dict[str, Array]


def prioritize(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    for name in spec.suites:
        suite = artifacts.memoize(Artifacts.suite, name)
        columns = {f"priority.{one}": np.empty(len(suite)) for one in spec.prioritizers}
        batches, wrong = suite.batch_rows(), dict[str, list[Array]]()
        scored = map_jobs(artifacts, _score, [(name, group) for group in batch_groups(batches)])
        for rows, (scores, errors) in zip(batches, track(scored, f"Prioritizing {name}", len(batches)), strict=True):
            for column, values in scores.items():
                if column not in columns:
                    columns[column] = np.empty(len(suite), dtype=np.int64)
                columns[column][rows] = values
            for source, counts in errors.items():
                wrong.setdefault(source, []).append(counts)
        for one in (one for one in spec.prioritizers if f"cluster.{one}" in columns):
            columns[f"score.{one}"] = columns[f"priority.{one}"]
            columns[f"priority.{one}"] = round_robin(columns[f"score.{one}"], columns[f"cluster.{one}"])
        np.savez(folder / f"{name}.npz", allow_pickle=False, **columns)
        if name == "test":
            counted = {
                source: np.sum(counts, axis=0) for source, counts in wrong.items() if len(counts) == len(batches)
            }
            StepMetrics(metrics={"uncertainty": dict(_members(artifacts, suite, counted))}).save(folder)


def _committees(artifacts: Artifacts) -> dict[str, Committee]:
    def packed(member: Member) -> Member:
        return lambda inputs: artifacts.task().output_format.pack(member(inputs))

    sources = artifacts.spec.uncertainty_sources
    return {name: Committee([*map(packed, load_members(artifacts, name))]) for name in sources}


def _committees_on(artifacts: Artifacts, name: str, rows: Rows) -> Mapping[str, Callable[[Inputs], Array]]:
    """Return the ensembles for some cases of a suite. A baseline that is fed in another way reads them for itself."""
    committees = artifacts.memoize(_committees)
    if not (BASELINE in committees and artifacts.info.canvas):
        return committees

    def opinion(inputs: Inputs) -> Array:
        task, (ours, theirs) = artifacts.task(), artifacts.memoize(_as_each_model_is_fed, name)
        outputs = task.output_format.pack(artifacts.model(BASELINE).predict(theirs.read(rows)))
        return in_frames_of(ours, theirs, rows, outputs, task)[None]

    return {**committees, BASELINE: opinion}


def _as_each_model_is_fed(artifacts: Artifacts, name: str) -> tuple[Suite, Suite]:
    return artifacts.suite(name), artifacts.suite(name, fed_to=BASELINE)


def _contexts(artifacts: Artifacts) -> dict[str, Context]:
    return {name: artifacts.context(f"prioritizers.{name}") for name in artifacts.spec.prioritizers}


def _score(artifacts: Artifacts, name: str, batches: Sequence[Rows]) -> Iterator[tuple[Columns, Columns]]:
    """Yield each batch's scores, and the number of errors of each member of the ensembles that ran on all of it."""
    spec, suite, task = artifacts.spec, artifacts.memoize(Artifacts.suite, name), artifacts.task()
    committees, outputs = artifacts.memoize(_committees), artifacts.outputs(name)
    contexts = artifacts.memoize(_contexts)
    reads_activations = any(key.startswith("prioritizers.") for key, _ in activation_readers(spec))
    ahead = suite.read_ahead(batches) if reads_activations or committees else (None for _ in batches)
    for rows, inputs in zip(batches, ahead, strict=True):
        read = partial(suite.read, rows) if inputs is None else inputs.view
        cases, scores = (
            Unlabelled(suite.ids[rows].tolist(), outputs[rows], read, _committees_on(artifacts, name, rows)),
            {},
        )
        # Clusters are by predicted class, which a threshold moves.
        decided = replace(cases, outputs=task.decision_scores(cases.outputs))
        with artifacts.knowing(name, rows, cases.inputs) if reads_activations else nullcontext():
            for one, prioritizer in spec.prioritizers.items():
                with method_errors(f"prioritizers.{one}"):
                    scores[f"priority.{one}"] = check_scores(prioritizer.score(cases, contexts[one]), len(rows))
                    if (clusters := prioritizer.clusters(decided)) is not None:
                        scores[f"cluster.{one}"] = clusters
        asked = filter(cases.has_opinions, committees) if name == "test" else ()
        yield scores, {source: _error_counts(artifacts, suite, rows, cases.opinions(source)) for source in asked}


def _error_counts(artifacts: Artifacts, suite: Suite, rows: Rows, opinions: Array) -> Array:
    known = suite.table["label"].iloc[rows].notna().to_numpy()
    labels = suite.labels[rows[known]]
    return np.array([artifacts.task().errors(one[known], labels).sum() if known.any() else 0 for one in opinions])


def _members(artifacts: Artifacts, test: Suite, counted: Columns) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the members' accuracy by source: on the labelled test cases if their errors are `counted`, or a sample."""
    labelled = np.flatnonzero(test.table["label"].notna())
    sample = labelled[test.labelled().evenly_spaced_rows(SAMPLE_SIZE)]
    for name in artifacts.spec.uncertainty_sources:
        if name in counted:
            accuracies, size = 1 - counted[name] / len(labelled), {}
        else:
            counts = [
                _error_counts(artifacts, test, rows, _committees_on(artifacts, "test", rows)[name](test.read(rows)))
                for rows in (sample[part] for part in batch_slices(len(sample), test.form.batch_size))
            ]
            accuracies, size = 1 - np.sum(counts, axis=0) / len(sample), {"cases": len(sample)}
        yield (
            name,
            {f"member_{number}": {"accuracy": own} | size for number, own in enumerate(accuracies.tolist(), start=1)},
        )
