"""Compute attribution maps for the top-ranked errors, the confused class pairs and the newly broken cases."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED
from dntest.core.arrays import Maps, Rows, batch_rows
from dntest.core.errors import DntestError
from dntest.data.frames import frames_of, reframed
from dntest.data.images import ImageModality, to_bytes
from dntest.data.suite import Suite
from dntest.evaluation.cases import confusions, newly_broken, top_errors
from dntest.methods.base import method_errors
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import Project
from dntest.reports.data import Explained, Explanations

CaseRefs = list[tuple[str, int]]
"""Cases, each as the name of its suite and its position in that suite."""


class CasesToExplain(NamedTuple):
    top: dict[str, CaseRefs]
    """The top-ranked errors, by explainer."""
    confused: dict[str, CaseRefs]
    broken: CaseRefs


def explain(project: Project, folder: Path) -> None:
    artifacts, chosen = Artifacts(project), _choose(project)
    explained: dict[str, Explained] = {}
    for name, explainer in project.spec.explainers.items():
        key, broken = f"explainers.{name}", chosen.broken
        wanted = {"top": chosen.top[name]} | ({} if explained else chosen.confused)
        context = artifacts.context(key)
        with method_errors(key):
            maps = {group: _maps(artifacts, explainer, refs, context) for group, refs in wanted.items()}
            subject, no_baseline = explainer.describe(context), None
            if broken:
                maps[TESTED] = _maps(artifacts, explainer, broken, context)
                baseline = artifacts.model(BASELINE)
                try:
                    baseline.require(explainer.all_needs)
                    explainer.check(baseline)
                except DntestError as error:
                    no_baseline = str(error)
                else:
                    own = replace(context, declared_model=baseline, form=baseline.form)
                    maps[BASELINE] = _maps(artifacts, explainer, broken, own, BASELINE)
        np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **maps)
        by = _ranked_by(project, explainer)
        explained[name] = Explained(subject=subject, by=by, top=chosen.top[name], no_baseline=no_baseline)
    Explanations(explainers=explained).write(folder / "explanations.json")


def _choose(project: Project) -> CasesToExplain:
    table, top = Artifacts(project).cases, {}
    for name, explainer in project.spec.explainers.items():
        by = _ranked_by(project, explainer)
        top[name] = _case_refs(top_errors(table, f"priority.{by}" if by else "confidence", explainer.top))
    confused = {
        f"{side}{number}": _case_refs(rows)
        for number, pair in enumerate(confusions(table))
        for side, rows in pair.rows.items()
    }
    return CasesToExplain(top, confused, _case_refs(newly_broken(table)))


def _ranked_by(project: Project, explainer: Explainer) -> str | None:
    return explainer.by or next(iter(project.spec.prioritizers), None)


def _case_refs(cases: pd.DataFrame) -> CaseRefs:
    return list(zip(cases["suite"], cases["position"], strict=True))


def _maps(artifacts: Artifacts, explainer: Explainer, chosen: CaseRefs, context: Context, role: str = TESTED) -> Maps:
    """Return a model's maps. They are made in its own pixels, and laid over the pictures that the report shows."""
    cases = pd.DataFrame(chosen, columns=["suite", "position"])
    maps = np.zeros((len(cases), *artifacts.info.form.map_shape), dtype=np.uint8)
    for name in cases["suite"].unique():
        suite, indexes = artifacts.suite(name, fed_to=role), np.flatnonzero(cases["suite"] == name)
        for rows in batch_rows(len(indexes), context.form.batch_size):
            inputs = suite.read(positions := cases["position"].to_numpy()[indexes[rows]])
            made = np.asarray(explainer.explain(inputs, context))
            if made.shape != (expected := (len(rows), *context.form.map_shape)):
                raise DntestError(f"it made maps of shape {made.shape}, not {expected}.")
            if made.min() < -0.01 or made.max() > 1.01:
                raise DntestError(f"its maps must lie in 0-1, but run from {made.min():g} to {made.max():g}.")
            made = to_bytes(np.clip(np.nan_to_num(made), 0, 1))
            if artifacts.info.canvas:
                shown = artifacts.memoize(Artifacts.judged_suite, name)
                made = _laid_over(shown, suite, positions, made, maps.shape[1:])
            maps[indexes[rows]] = made
    return maps


def _laid_over(shown: Suite, fed: Suite, rows: Rows, maps: Maps, size: tuple[int, ...]) -> Maps:
    assert isinstance(shown.form, ImageModality) and isinstance(fed.form, ImageModality)
    own, wanted = frames_of(fed.table.iloc[rows], fed.form), frames_of(shown.table.iloc[rows], shown.form)
    return np.array([reframed(*case, size, "bilinear", outside=0) for case in zip(maps, own, wanted, strict=True)])
