"""Fine-tuning copies of the model on its own errors, and judging them on errors from other sources."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.arrays import Mask
from dntest.data.suites import Suite, joined
from dntest.evaluation.selection import as_made, at_random, errors_of
from dntest.pipeline.project import Project
from dntest.pipeline.spreading import spread
from dntest.pipeline.steps.tabulating import tested_cases
from dntest.pipeline.workspace import Figures, Workspace
from dntest.randomness import seed_of, stream
from dntest.spec.model import Spec
from dntest.spec.repair import CONTROL, Arm, Repair

PLACE = ["suite", "position"]


def repair(project: Project, folder: Path) -> None:
    spec, cases = project.spec, as_made(tested_cases(project))
    assert spec.repair is not None
    pools = {name: _pool(spec, spec.repair, arm, cases) for name, arm in spec.repair.arms.items()}
    count = spec.repair.count or min((len(pool) for pool in pools.values() if len(pool)), default=0)
    arms = {CONTROL: cases[:0]} | {name: pool.head(count) for name, pool in pools.items() if len(pool)}

    others = errors_of(cases[~cases["suite"].isin(["test", *spec.training_suites])])
    held_out = at_random(others, spec.seed, "held out").groupby("suite").head(spec.repair.held_out).sort_index()
    jobs = [(name, added[PLACE], count, held_out[PLACE], folder / name) for name, added in arms.items()]

    figures: dict[str, Any] = {name: {"added": 0} for name in (CONTROL, *pools)}
    for name, (accuracy, right) in zip(arms, spread(Workspace(project), _retrain, jobs), strict=True):
        figures[name] = {"added": len(arms[name]), "accuracy": accuracy, "fixed": _fixed(spec, held_out, right)}
    sizes = {name: int(rows.sum()) for name, rows in _views(spec, held_out).items()}
    Figures(metrics={"repair": {"arms": figures, "held_out": sizes}}).save(folder)


def _pool(spec: Spec, settings: Repair, arm: Arm, cases: pd.DataFrame) -> pd.DataFrame:
    pool = cases[cases["suite"].isin(arm.suites)]
    pool = errors_of(pool) if arm.only_errors else pool
    if arm.choose != "random":
        pool = pool[pool[f"filter.{settings.filter}.kept"] == (arm.choose == "in_distribution")]
    return at_random(pool.drop_duplicates("case"), spec.seed, "repair")


def _retrain(
    workspace: Workspace, name: str, added: pd.DataFrame, count: int, held_out: pd.DataFrame, stem: Path
) -> Iterator[tuple[float, Mask]]:
    """The copy's accuracy on the test data, and which held-out errors it gets right."""
    from dntest.models import training

    spec, train = workspace.spec, workspace.labelled_training_data()
    assert spec.repair is not None
    # Every arm has the same start, the same clean inputs and the same number of steps.
    random = stream(spec.seed, "repair")
    clean = train.take(random.permutation(len(train))[: spec.repair.clean])
    extra = clean if name == CONTROL else _gathered(workspace, added)
    data = joined([clean, extra.take(np.arange(count) % len(extra))])
    training.seed_layers(seed_of(spec.seed, "repair"))
    copy = workspace.model().copy()
    training.train(copy, data, spec.task.loss_gradient, spec.repair, random, f"Repairing: {name}")
    training.save_model(copy, stem)

    def right(suite: Suite) -> Mask:
        errors = [spec.task.errors(copy.predict(suite.read(rows)), suite.labels[rows]) for rows in suite.batch_rows()]
        return ~np.concatenate(errors)

    fixed = right(_gathered(workspace, held_out)) if len(held_out) else np.empty(0, dtype=bool)
    yield float(right(workspace.suite("test").labelled()).mean()), fixed


def _gathered(workspace: Workspace, places: pd.DataFrame) -> Suite:
    by_suite = places.groupby("suite", sort=False)["position"]
    return joined([workspace.suite(name).take(positions.to_numpy()) for name, positions in by_suite])


def _views(spec: Spec, held_out: pd.DataFrame) -> dict[str, Mask]:
    """The pools of held-out errors that have any."""
    views = {pool: held_out["suite"].isin(suites).to_numpy() for pool, suites in spec.pools.items()}
    if spec.repair and spec.repair.filter:
        kept = held_out[f"filter.{spec.repair.filter}.kept"].to_numpy(dtype=bool)
        views |= {"(in distribution)": kept, "(out of distribution)": ~kept}
    return {name: rows for name, rows in views.items() if rows.any()}


def _fixed(spec: Spec, held_out: pd.DataFrame, right: Mask) -> dict[str, float]:
    return {name: float(right[rows].mean()) for name, rows in _views(spec, held_out).items()}
