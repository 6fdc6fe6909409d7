"""Fine-tune copies of the model on its own errors, and evaluate them on held-out errors from other sources."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Mask
from dntest.core.seeding import derive_seed, rng_for
from dntest.data.suite import Suite, concat_suites
from dntest.evaluation.cases import errors_of, generated_only, stable_shuffle
from dntest.models import training
from dntest.pipeline.artifacts import Artifacts, StepMetrics
from dntest.pipeline.executor import map_jobs
from dntest.pipeline.project import Project
from dntest.spec.repair import CONTROL, Arm, Repair
from dntest.spec.schema import Spec

CASE_KEY = ["suite", "position"]


def repair(project: Project, folder: Path) -> None:
    spec, cases = project.spec, generated_only(Artifacts(project).cases.read())
    assert spec.repair is not None
    pools = {name: _pool(spec, spec.repair, arm, cases) for name, arm in spec.repair.arms.items()}
    count = spec.repair.count or min((len(pool) for pool in pools.values() if len(pool)), default=0)
    arms = {CONTROL: cases[:0]} | {name: pool.head(count) for name, pool in pools.items() if len(pool)}

    others = errors_of(cases[~cases["suite"].isin(["test", *spec.training_suites])])
    held_out = stable_shuffle(others, spec.seed, "held out").groupby("suite").head(spec.repair.held_out).sort_index()
    jobs = [(name, added[CASE_KEY], count, held_out[CASE_KEY], folder / name) for name, added in arms.items()]

    metrics: dict[str, Any] = {name: {"added": 0} for name in (CONTROL, *pools)}
    for name, (accuracy, right) in zip(arms, map_jobs(Artifacts(project), _retrain, jobs), strict=True):
        metrics[name] = {"added": len(arms[name]), "accuracy": accuracy, "fixed": _fixed(spec, held_out, right)}
    sizes = {name: int(rows.sum()) for name, rows in _pool_masks(spec, held_out).items()}
    StepMetrics(metrics={"repair": {"arms": metrics, "held_out": sizes}}).save(folder)


def _pool(spec: Spec, settings: Repair, arm: Arm, cases: pd.DataFrame) -> pd.DataFrame:
    pool = cases[cases["suite"].isin(arm.suites)]
    pool = errors_of(pool) if arm.only_errors else pool
    if arm.choose != "random":
        pool = pool[pool[f"filter.{settings.filter}.kept"] == (arm.choose == "in_distribution")]
    return stable_shuffle(pool.drop_duplicates("case"), spec.seed, "repair")


def _retrain(
    artifacts: Artifacts, name: str, added: pd.DataFrame, count: int, held_out: pd.DataFrame, stem: Path
) -> Iterator[tuple[float, Mask]]:
    """Fine-tune and save one copy. Yield its test accuracy, and a mask of the held-out errors that it fixes."""
    spec, train = artifacts.spec, artifacts.labelled_training_data()
    assert spec.repair is not None
    # Every arm has the same start, the same clean inputs and the same number of steps.
    rng = rng_for(spec.seed, "repair")
    clean = train.take(rng.permutation(len(train))[: spec.repair.clean])
    extra = clean if name == CONTROL else _gather(artifacts, added)
    data = concat_suites([clean, extra.take(np.arange(count) % len(extra))])
    copy = artifacts.model().copy(derive_seed(spec.seed, "repair"))
    training.train(copy, data, artifacts.task().loss_gradient, spec.repair, rng, f"Repairing: {name}")
    with_head = copy.reopen()  # The copy has lost any final softmax, which the saved model must keep.
    with_head.set_weights(copy.network.get_weights())
    with_head.save(stem)

    def right(suite: Suite) -> Mask:
        errors = [
            artifacts.task().errors(copy.predict(suite.read(rows)), suite.labels[rows]) for rows in suite.batch_rows()
        ]
        return ~np.concatenate(errors)

    fixed = right(_gather(artifacts, held_out)) if len(held_out) else np.empty(0, dtype=bool)
    yield float(right(artifacts.suite("test").labelled()).mean()), fixed


def _gather(artifacts: Artifacts, refs: pd.DataFrame) -> Suite:
    by_suite = refs.groupby("suite", sort=False)["position"]
    return concat_suites([artifacts.suite(name).take(positions.to_numpy()) for name, positions in by_suite])


def _pool_masks(spec: Spec, held_out: pd.DataFrame) -> dict[str, Mask]:
    """Return a mask of the held-out errors for each pool that has any."""
    masks = {pool: held_out["suite"].isin(suites).to_numpy() for pool, suites in spec.pools.items()}
    if spec.repair and spec.repair.filter:
        kept = held_out[f"filter.{spec.repair.filter}.kept"].to_numpy(dtype=bool)
        masks |= {"(in distribution)": kept, "(out of distribution)": ~kept}
    return {name: rows for name, rows in masks.items() if rows.any()}


def _fixed(spec: Spec, held_out: pd.DataFrame, right: Mask) -> dict[str, float]:
    return {name: float(right[rows].mean()) for name, rows in _pool_masks(spec, held_out).items()}
