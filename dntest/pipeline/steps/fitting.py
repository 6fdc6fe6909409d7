"""Fitting a method on the training data, and scoring the rows on which a filter is calibrated."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dntest.context import Context
from dntest.data.datasets import Dataset
from dntest.data.layout import Layout
from dntest.data.suites import Suite, in_place, suite_table
from dntest.data.survey import survey
from dntest.errors import DntestError, about
from dntest.filters.base import Filter
from dntest.filters.calibration import held_out
from dntest.pipeline.project import Project
from dntest.pipeline.workspace import FITTED, HELD_OUT_SCORES, Workspace, filter_scores, running

FEWEST_TRAINING_ROWS = 10


def fit(project: Project, folder: Path, key: str, role: str) -> None:
    _fit(project, folder, key, Workspace(project).context(key, role, fitted=False))


def fit_filter(project: Project, folder: Path, key: str) -> None:
    workspace, method = Workspace(project), project.spec.method(key)
    assert isinstance(method, Filter)
    context = workspace.context(key, fitted=False)
    if project.spec.data.validation:
        calibrating = {"clean": workspace.split("validation")}
    else:
        train = workspace.split("train")
        if len(set(train.ids)) < FEWEST_TRAINING_ROWS:
            raise DntestError(f"{key}: needs at least {FEWEST_TRAINING_ROWS} different inputs in `data.train`.")
        chosen = held_out(train.ids.tolist(), project.spec.seed)
        calibrating = {"clean": train.take(chosen)}
        context = replace(context, declared_train=context.declared_train and train.take(~chosen))
    if method.outliers:
        with about(f"{key}.outliers"):
            calibrating["outliers"] = _outliers(project, method.outliers, workspace.layout)
        if method.learns_outliers:
            context = replace(context, outliers=calibrating.pop("outliers"))

    _fit(project, folder, key, context)
    context = workspace.restored(key, context, folder)
    with running(key):
        scores = {name: filter_scores(method, suite, context) for name, suite in calibrating.items()}
    np.savez(folder / HELD_OUT_SCORES, allow_pickle=False, **scores)


def _fit(project: Project, folder: Path, key: str, context: Context) -> None:
    with running(key):
        np.savez(folder / FITTED, allow_pickle=False, **project.spec.method(key).fit(context))


def _outliers(project: Project, dataset: Dataset, layout: Layout) -> Suite:
    found = survey(dataset, "test", project.spec.data.reading, project.spec.task.has_classes)
    if found.usable.empty:
        raise DntestError(f"{dataset.path} holds no usable input.")
    return in_place(found.origin, suite_table(found).assign(label=None), layout)
