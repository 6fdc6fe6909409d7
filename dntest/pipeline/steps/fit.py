"""Fit a method on the training data and, for a filter, score the held-out inputs on which it is calibrated."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dntest.core.errors import DntestError, error_context
from dntest.data.config import Dataset
from dntest.data.info import DatasetInfo
from dntest.data.scan import scan_dataset
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import open_dataset, suite_table
from dntest.methods.base import method_errors
from dntest.methods.context import Context
from dntest.methods.filters.base import Filter
from dntest.methods.filters.calibration import held_out
from dntest.pipeline.artifacts import FITTED, HELD_OUT_SCORES, Artifacts, filter_scores
from dntest.pipeline.project import Project

MIN_TRAINING_ROWS = 10


def fit(project: Project, folder: Path, key: str, role: str) -> None:
    _fit(project, folder, key, Artifacts(project).context(key, role, fitted=False))


def fit_filter(project: Project, folder: Path, key: str) -> None:
    artifacts, method = Artifacts(project), project.spec.method(key)
    assert isinstance(method, Filter)
    context = artifacts.context(key, fitted=False)
    if project.spec.data.validation:
        calibrating = {"clean": artifacts.split("validation")}
    else:
        train = artifacts.split("train")
        if len(set(train.ids)) < MIN_TRAINING_ROWS:
            raise DntestError(f"{key}: needs at least {MIN_TRAINING_ROWS} different inputs in `data.train`.")
        chosen = held_out(train.ids.tolist(), project.spec.seed)
        calibrating = {"clean": train.take(chosen)}
        context = replace(context, declared_train=context.declared_train and train.take(~chosen))
    if method.outliers:
        with error_context(f"{key}.outliers"):
            calibrating["outliers"] = _outliers(project, method.outliers, artifacts.info)
        if method.learns_outliers:
            context = replace(context, outliers=calibrating.pop("outliers"))

    _fit(project, folder, key, context)
    context = artifacts.with_fitted_state(key, context, folder)
    with method_errors(key):
        scores = {name: filter_scores(method, suite, context) for name, suite in calibrating.items()}
    np.savez(folder / HELD_OUT_SCORES, allow_pickle=False, **scores)


def _fit(project: Project, folder: Path, key: str, context: Context) -> None:
    with method_errors(key):
        np.savez(folder / FITTED, allow_pickle=False, **project.spec.method(key).fit(context))


def _outliers(project: Project, dataset: Dataset, info: DatasetInfo) -> Suite:
    scan = scan_dataset(dataset, "test", project.spec.data.reading, project.spec.task, needs_labels=False)
    if scan.usable.empty:
        raise DntestError(f"{dataset.path} holds no usable input.")
    return open_dataset(
        scan.origin, suite_table(scan).assign(label=None).drop(columns=STRUCTURED_LABEL, errors="ignore"), info
    )
