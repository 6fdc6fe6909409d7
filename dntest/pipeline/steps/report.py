"""The last step: judge what the others stored, and write the result's files. It succeeds whatever the verdict."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED
from dntest.comparison.judging import Observations, Origin, judge
from dntest.comparison.slices import Searches
from dntest.core.errors import format_list
from dntest.core.git import git
from dntest.data.check_config import Checks
from dntest.evaluation.verdict import StepProvenance
from dntest.pipeline import graph
from dntest.pipeline.artifacts import CHECKS, Artifacts, StepMetrics
from dntest.pipeline.project import Project
from dntest.pipeline.provenance import tested_inputs
from dntest.pipeline.steps.compare import SEARCHES, STRUCTURES
from dntest.pipeline.steps.cover import FOR_GATES, GateCoverage
from dntest.pipeline.steps.defend import DEFENCE_SCORES
from dntest.reports.data import Explanations, Illustrations


def report(project: Project, folder: Path, provenance: dict[str, StepProvenance]) -> None:
    artifacts, spec, stored = Artifacts(project), project.spec, project.stage_folder
    checked = ["check", graph.PREFLIGHT, *(graph.suite_step(project, name, TESTED) for name in spec.collected_suites)]
    structures = stored("tabulate") / STRUCTURES
    observed = Observations(
        checks={name: check for step in checked for name, check in Checks.read(stored(step) / CHECKS).checks.items()},
        notes=list(_notes(project)),
        columns_in_file_names=artifacts.columns_in_file_names(),
        searches=Searches.read(stored(graph.SLICE) / SEARCHES) if spec.slices else Searches(),
        metrics=list(_metrics_of_steps(project)),
        coverage=GateCoverage.read(stored("cover") / FOR_GATES).suites if spec.coverage else {},
        illustrations=Illustrations(
            Explanations.read(stored("explain") / "explanations.json") if spec.explainers else Explanations(),
            {name: dict(np.load(stored("explain") / f"{name}.npz")) for name in spec.explainers},
            pd.read_parquet(stored("defend") / DEFENCE_SCORES) if spec.defences else None,
        ),
        structures=pd.read_parquet(structures) if structures.exists() else None,
    )
    commit = (git("rev-parse", "--short=7", "HEAD") or "").strip() or None
    origin = Origin(project.path.as_posix(), commit, provenance) if project.is_saved else Origin(commit=commit)
    experiment = replace(artifacts.experiment, digests=tested_inputs(provenance))
    judge(experiment, artifacts.cases, observed, origin).save(folder)


def _notes(project: Project) -> Iterator[str]:
    if project.spec.model.path is None:
        yield "The model has no `path`, so every run tests it anew, and the gate cannot see a later change to it."
    if borrowed := project.inherited_model_keys:
        keys = format_list([f"`{key}`" for key in borrowed], separator=" and ")
        yield f"The baseline was not promoted, and borrows the model's {keys}. State its own under `baseline`."


def _metrics_of_steps(project: Project) -> Iterator[dict[str, Any]]:
    for step in graph.steps(project)[:-1]:
        if (
            step.role in (None, TESTED, BASELINE)
            and (file := project.stage_folder(step.name) / graph.STEP_METRICS).exists()
        ):
            metrics = StepMetrics.read(file).metrics
            yield {BASELINE: metrics} if step.role == BASELINE else metrics
