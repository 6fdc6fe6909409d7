"""The last step: judge what the others stored, and write the result's files. It succeeds whatever the verdict."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison.causes import Suspects
from dntest.comparison.experiment import BASELINE, TESTED
from dntest.comparison.slices import Searches
from dntest.comparison.verdict import Observations, Origin, judge
from dntest.core.errors import format_list
from dntest.core.git import git
from dntest.data.check_config import Checks
from dntest.evaluation.causes.records import Causes
from dntest.evaluation.promotion import Promotion
from dntest.evaluation.verdict_records import StepProvenance
from dntest.pipeline import graph
from dntest.pipeline.artifacts import CHECKS, Artifacts, StepMetrics
from dntest.pipeline.dvc.training_recipe import changed_recipe, read_recipe
from dntest.pipeline.project import Project
from dntest.pipeline.provenance import tested_inputs
from dntest.pipeline.steps.causes import ROWS
from dntest.pipeline.steps.compare import SEARCHES, STRUCTURES
from dntest.pipeline.steps.cover import FOR_GATES, GateCoverage
from dntest.pipeline.steps.defend import DEFENCE_SCORES
from dntest.reports.data import Explanations, Illustrations
from dntest.reports.files import CAUSES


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
        suspects=_suspects(project),
        properties={
            name: pd.read_parquet(stored(graph.PROPERTIES) / f"{name}.parquet") for name in spec.surveyed_suites
        },
        structures=pd.read_parquet(structures) if structures.exists() else None,
    )
    commit = (git("rev-parse", "--short=7", "HEAD") or "").strip() or None
    origin = Origin(project.path.as_posix(), commit, provenance) if project.is_saved else Origin(commit=commit)
    digests = tested_inputs(provenance)
    past = project.promotion.gates_before(digests.get("model", "")) if project.promotion else []
    experiment = replace(artifacts.labelled_experiment, digests=digests, past_gates=past)
    judge(experiment, artifacts.cases, observed, origin).save(folder)


def _suspects(project: Project) -> Suspects:
    baseline, names = project.spec.baseline, {step.name for step in graph.steps(project)}
    if baseline is None or BASELINE not in project.models:
        return Suspects()
    others = (
        Causes.read(project.stage_folder(graph.PREPROCESSING) / CAUSES).causes if graph.PREPROCESSING in names else []
    )
    then = project.promotion.recipe if project.promotion else None
    then = read_recipe(project.revision.root, baseline.name) if project.revision else then
    others += changed_recipe(then, read_recipe(Path(), project.spec.model.name))
    if graph.TRAINING_DATA in names:
        rows = (folder := project.stage_folder(graph.TRAINING_DATA)) / ROWS
        return Suspects(Causes.read(folder / CAUSES), others, pd.read_parquet(rows) if rows.exists() else None)
    missing = (
        "the baseline has no record of its own. The next promotion makes one, or name that data under `baseline.train`"
    )
    if project.promotion and project.promotion.training_data:
        missing = f"{Promotion.training_record(baseline.name)} is missing, or is not the promoted one. Run `dvc pull`"
    return Suspects(Causes(missing=missing if project.spec.searches_training_data else None), others)


def _notes(project: Project) -> Iterator[str]:
    if project.spec.model.path is None:
        yield "The model has no `path`, so every run tests it anew, and the gate cannot see a later change to it."
    if project.revision and project.spec.baseline and BASELINE in project.models:
        at = f"{project.revision.name} (commit {project.revision.commit[:7]})"
        yield f"The baseline is {project.spec.baseline.name} as it is at {at}."
    if outdated := project.outdated_baseline_keys:
        keys = format_list([f"`baseline.{key}`" for key in outdated], separator=" and ")
        yield f"Remove {keys} from the spec. That described an earlier baseline, and is ignored."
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
