"""Run one stored case through the current model and baseline."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED, model_key
from dntest.comparison.shared_inputs import in_frames_of
from dntest.evaluation import error_kinds
from dntest.workflows.last_run import LastRun


class Answer(NamedTuple):
    prediction: float
    confidence: float
    error: bool | None
    """None for a case without a label."""
    mistakes: str = ""
    """Its errors by kind, where a case can have several."""
    structure: str | None = None
    """The prediction in words, if it is a structure."""
    stored: Any = None
    """That prediction as the user reads it, such as boxes in the pixels of the image."""


class Replayed(NamedTuple):
    role: str
    now: Answer
    recorded: Answer | None
    """The last run's answer. None if only the other model was given this case, as with an attack."""


def replay(last_run: LastRun, rows: pd.DataFrame) -> Iterator[Replayed]:
    """Yield each model's current and recorded answer. `rows` are one case's rows in the table of cases."""
    project, artifacts = last_run.project, last_run.artifacts
    (loaded,) = last_run.load_cases(rows.head(1))
    (label, suite, owner), position = loaded.case[["label", "suite", "model"]], np.array([loaded.position])
    for role in (role for role in (TESTED, BASELINE) if role in project.models):
        project.require_files({model_key(role)} & project.files.keys())
        task, fed = artifacts.task(role), artifacts.suite(suite, owner, fed_to=role)
        outputs = task.output_format.pack(artifacts.model(role).predict(fed.read(position)))
        outputs = in_frames_of(artifacts.judged_suite(suite, owner), fed, position, outputs, task)
        labels, predictions = (
            np.array([label]) if loaded.structure is None else loaded.structure,
            task.predictions(outputs),
        )
        error = None if pd.isna(label) else bool(task.errors(outputs, labels)[0])
        recorded = [
            Answer(
                row["prediction"], row["confidence"], None if error is None else row["error"], error_kinds.describe(row)
            )
            for _, row in rows[rows["model"] == role].head(1).iterrows()
        ]
        now = Answer(task.target_format.summarise(predictions)[0], task.confidence(outputs)[0], error)
        if loaded.structure is not None and loaded.frame is not None:
            counts = {} if error is None else task.count_errors(outputs, labels)
            mistakes = error_kinds.describe({error_kinds.PREFIX + kind: one[0] for kind, one in counts.items()})
            stored = task.target_format.stored(predictions, [loaded.frame])[0]
            now = now._replace(mistakes=mistakes, structure=task.target_format.describe(predictions[0]), stored=stored)
        yield Replayed(role, now, recorded[0] if recorded else None)
