"""Run one stored case through the current model and baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.pipeline.project import BASELINE, TESTED, model_key
from dntest.workflows.last_run import LastRun


class Answer(NamedTuple):
    prediction: float
    confidence: float
    error: bool | None
    """None for a case without a label."""


class Replayed(NamedTuple):
    role: str
    now: Answer
    recorded: Answer | None
    """The last run's answer. None if only the other model was given this case, as with an attack."""


def replay(last_run: LastRun, rows: pd.DataFrame) -> Iterator[Replayed]:
    """Yield each model's current and recorded answer. `rows` are one case's rows in the table of cases."""
    project = last_run.project
    (loaded,) = last_run.load_cases(rows.head(1))
    label = loaded.case["label"]
    for role in (role for role in (TESTED, BASELINE) if role in project.models):
        project.require_files({model_key(role)} & project.files.keys())
        task = last_run.artifacts.task(role)
        outputs = last_run.artifacts.model(role).predict(loaded.inputs)
        error = None if pd.isna(label) else bool(task.errors(outputs, np.array([label]))[0])
        own = rows[rows["model"] == role].head(1).itertuples()
        recorded = [Answer(row.prediction, row.confidence, None if error is None else row.error) for row in own]
        now = Answer(task.predictions(outputs)[0], task.confidence(outputs)[0], error)
        yield Replayed(role, now, recorded[0] if recorded else None)
