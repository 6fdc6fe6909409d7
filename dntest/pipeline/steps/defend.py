"""Measure which errors each defence would detect, and its false alarms on correctly predicted inputs."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.console import track
from dntest.evaluation.cases import JUDGED, errors_of, generated_only, stable_shuffle
from dntest.evaluation.filter_agreement import auroc
from dntest.methods.base import method_errors
from dntest.pipeline.artifacts import Artifacts, StepMetrics
from dntest.pipeline.project import Project

DEFENCE_SCORES = "shown.parquet"
"""The table of scores, with a row for each defence and each error that it scored."""


def defend(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    cases = artifacts.cases.read(columns=[*JUDGED, "distance", "witness"])
    cases = cases[cases["kept"] & ~cases["suite"].isin(spec.training_suites)]
    right = cases[(cases["suite"] == "test") & ~cases["error"].fillna(True)].drop_duplicates("case")
    right, errors = (stable_shuffle(rows, spec.seed, "defences") for rows in (right, errors_of(generated_only(cases))))
    metrics, shown = {}, []
    for name, defence in spec.defences.items():
        sample = pd.concat([right.head(defence.sample), errors.groupby("suite").head(defence.sample)]).sort_index()
        scored = _score_sample(artifacts, name, sample[["suite", "position", "error"]].astype({"error": bool}))
        metrics[name] = _detection_metrics(scored[~scored["error"]], scored[scored["error"]])
        shown.append(scored[scored["error"]].assign(defence=name))
    StepMetrics(metrics={"defences": metrics}).save(folder)
    pd.concat(shown).to_parquet(folder / DEFENCE_SCORES, index=False)


def _score_sample(artifacts: Artifacts, name: str, sample: pd.DataFrame) -> pd.DataFrame:
    defence, context = artifacts.spec.defences[name], artifacts.context(f"defences.{name}")
    with method_errors(f"defences.{name}"):
        found = [
            defence.score(inputs, context)
            for suite, positions in track(sample.groupby("suite", sort=False)["position"], f"Defending with {name}")
            for inputs in artifacts.suite(suite).take(positions.to_numpy()).batches()
        ]
        scores = np.concatenate([np.empty(0), *found])
        return sample.assign(score=scores, flagged=defence.flags(scores, context))


def _detection_metrics(clean: pd.DataFrame, errors: pd.DataFrame) -> dict[str, Any]:
    if clean.empty:
        return {"clean": 0, "suites": {}}
    suites = {}
    for suite, rows in errors.groupby("suite", sort=False):
        both = pd.concat([clean, rows])
        area = auroc(both["score"].to_numpy(), both["error"].to_numpy())
        suites[suite] = {"errors": len(rows), "auroc": area, "detected": float(rows["flagged"].mean())}
    return {"clean": len(clean), "false_alarms": float(clean["flagged"].mean()), "suites": suites}
