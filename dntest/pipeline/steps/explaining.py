"""Maps for the top-ranked errors and the confused pairs, and both models' maps for what is newly broken."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.arrays import Maps, chunks
from dntest.context import Context
from dntest.data.images import to_bytes
from dntest.errors import DntestError
from dntest.evaluation.selection import confusions, in_turns, kept_errors, newly_broken, of_model
from dntest.explainers.base import Explainer
from dntest.pipeline.project import BASELINE, TESTED, Project
from dntest.pipeline.workspace import Workspace, running
from dntest.reports.run import Explained, Explanations


def explain(project: Project, folder: Path) -> None:
    workspace, spec = Workspace(project), project.spec
    cases = pd.read_parquet(project.stage_folder("tabulate") / "cases.parquet")
    errors = kept_errors(of_model(cases, TESTED))
    broken, pairs = newly_broken(cases), confusions(of_model(cases, TESTED))

    explained: dict[str, Explained] = {}
    for name, explainer in spec.explainers.items():
        key, by = f"explainers.{name}", explainer.by or next(iter(spec.prioritizers), None)
        top = in_turns(errors, f"priority.{by}" if by else "confidence").head(explainer.top)
        context = workspace.context(key)
        with running(key):
            maps = {"top": _maps(workspace, explainer, top, context)}
            for number, pair in enumerate(pairs if not explained else []):
                maps |= {
                    f"{side}{number}": _maps(workspace, explainer, rows, context) for side, rows in pair.rows.items()
                }
            subject, no_baseline = explainer.describe(context), None
            if len(broken):
                maps[TESTED] = _maps(workspace, explainer, broken, context)
                baseline = workspace.model(BASELINE)
                try:
                    baseline.require(explainer.all_needs)
                    explainer.check(baseline)
                except DntestError as error:
                    no_baseline = str(error)
                else:
                    maps[BASELINE] = _maps(workspace, explainer, broken, replace(context, declared_model=baseline))
        np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **maps)
        explained[name] = Explained(subject=subject, by=by, top=_places(top), no_baseline=no_baseline)
    Explanations(explainers=explained).write(folder / "explanations.json")


def _places(cases: pd.DataFrame) -> list[tuple[str, int]]:
    return list(zip(cases["suite"], cases["position"], strict=True))


def _maps(workspace: Workspace, explainer: Explainer, cases: pd.DataFrame, context: Context) -> Maps:
    maps = np.zeros((len(cases), *context.form.map_shape), dtype=np.uint8)
    for name in cases["suite"].unique():
        suite, places = workspace.suite(name), np.flatnonzero(cases["suite"] == name)
        for rows in chunks(len(places), context.form.batch_size):
            inputs = suite.read(cases["position"].to_numpy()[places[rows]])
            made = np.asarray(explainer.explain(inputs, context))
            if made.shape != (due := (len(rows), *context.form.map_shape)):
                raise DntestError(f"it made maps of shape {made.shape}, not {due}.")
            if made.min() < -0.01 or made.max() > 1.01:
                raise DntestError(f"its maps must lie in 0-1, but run from {made.min():g} to {made.max():g}.")
            maps[places[rows]] = to_bytes(np.clip(np.nan_to_num(made), 0, 1))
    return maps
