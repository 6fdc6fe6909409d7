"""Check each gradient attack, on each model, against attacks that need no gradient."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED
from dntest.core.arrays import Inputs, Outputs, Rows
from dntest.core.console import track
from dntest.core.seeding import rng_for
from dntest.data.frames import frames_of, reframed
from dntest.data.images import ImageModality
from dntest.data.suite import Suite
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.methods.generators.attacks.black_box import enlarged, is_masked, noisy_copies
from dntest.methods.generators.attacks.bounded import Ball
from dntest.methods.generators.base import Generator, MinimizationAttack
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import Project


def black_box(project: Project, folder: Path) -> None:
    artifacts = Artifacts(project)
    for name in project.spec.gradient_attacks:
        for role in project.models:
            _check(artifacts, name, role, folder)


def _check(artifacts: Artifacts, name: str, role: str, folder: Path) -> None:
    task, model, generator = artifacts.task(role), artifacts.model(role), artifacts.spec.generators[name]
    assert isinstance(generator, Generator)
    suite, outputs = artifacts.suite(name, role), artifacts.outputs(name, role)
    test, clean_outputs = artifacts.suite("test", role), artifacts.outputs("test", role)
    rejected = pd.read_parquet(graph.suite_folder(artifacts.project, name, role) / "sources.parquet")["rejected"]
    first = np.flatnonzero(~test.table["case"].duplicated())
    in_test = first[pd.Index(test.ids[first]).get_indexer(suite.table["source"])]

    by_gradient, by_black_box, is_compared = np.zeros((3, len(suite)), dtype=bool)
    broken_by, distance = np.full(len(suite), None), np.full(len(suite), np.nan)
    lead = np.full(len(suite), -np.inf)  # How much nearer to an error the best black-box attack came.
    found: dict[int, Outputs] = {}
    for rows in track(suite.batch_rows(), f"Checking {name} without gradients"):
        labels, sources = suite.labels[rows], suite.form.settle(test.read(in_test[rows]))
        clean, attacked = clean_outputs[in_test[rows]], outputs[rows]
        is_open = ~task.errors(clean, labels) & ~rejected.to_numpy()[rows]
        by_gradient[rows] = is_open & task.errors(attacked, labels)
        is_compared[rows] = is_open & (suite.table["distance"].to_numpy()[rows] > 0)
        standing = is_open & ~by_gradient[rows]  # No other source can change the outcome.
        if not standing.any():
            continue
        rows, labels, sources, clean, attacked = (one[standing] for one in (rows, labels, sources, clean, attacked))
        for attack, inputs in _attempts(artifacts, name, role, rows, in_test[rows], sources):
            wrong = task.errors(predicted := task.output_format.pack(model.predict(inputs)), labels)
            new = wrong & ~by_black_box[rows]
            broken_by[rows[new]] = attack
            distance[rows[new]] = suite.form.distance(inputs[new], sources[new], generator.distance_norm)
            found |= dict(zip(rows[new], predicted[new], strict=True))
            by_black_box[rows] |= wrong
            lead[rows] = np.fmax(lead[rows], task.gradients.harm(predicted, attacked, clean, labels))

    black_box_wins = ~by_gradient & (by_black_box | (is_compared & (lead > 0)))
    # Without gradients, `worst_case` runs Square, which another model's cases may well beat.
    masked = model.has_gradients and is_masked((by_gradient | is_compared) & ~black_box_wins, black_box_wins)
    table = pd.DataFrame({BROKEN_BY: pd.array(broken_by, "string"), "distance": distance, "masked": masked})
    table.to_parquet(folder / f"{role}.{name}.parquet", index=False)
    errors = np.array([found[row] for row in sorted(found)], dtype=outputs.dtype).reshape(-1, *outputs.shape[1:])
    np.save(folder / f"{role}.{name}.npy", errors)


def _attempts(
    artifacts: Artifacts, name: str, role: str, rows: Rows, in_test: Rows, sources: Inputs
) -> Iterator[tuple[str, Inputs]]:
    """Yield each black-box attack's name and cases. Transfer goes both ways, so that it favours neither model."""
    spec, form = artifacts.spec, artifacts.form(role)
    generator = spec.generators[name]
    assert isinstance(generator, Generator) and isinstance(form, ImageModality)
    # A guided attack counts only the errors that its filter accepts, and no filter has seen a case that is made here.
    radius, is_guided = generator.attack_radius(), bool(generator.uses())
    if BASELINE in artifacts.project.models:
        other = BASELINE if role == TESTED else TESTED
        others = (theirs := artifacts.memoize(Artifacts.suite, name, other)).read(rows)
        if artifacts.info.canvas:  # Their perturbations are carried over to this model's pixels.
            clean = artifacts.memoize(Artifacts.split, "test", theirs.form)
            changes = _resampled(others - theirs.form.settle(clean.read(in_test)), theirs, rows, form)
            ball = Ball(
                norm := generator.distance_norm,
                form.reachable(radius) if radius and norm == "linf" else radius or 0,
                form,
            )
            others = (
                ball.quantize(ball.project(sources + changes, sources), sources)
                if radius
                else form.settle(sources + changes)
            )
        yield "transfer", others
        if isinstance(generator, MinimizationAttack) and not is_guided:
            yield "transfer", enlarged(others, sources, radius, form)
    if radius and not is_guided:
        streams = [rng_for(spec.seed, "black box", name, source) for source in form.ids(sources)]
        for inputs in noisy_copies(sources, streams, radius, generator.distance_norm, form):
            yield "noise", inputs


def _resampled(changes: Inputs, theirs: Suite, rows: Rows, form: ImageModality) -> Inputs:
    assert isinstance(theirs.form, ImageModality)
    own, wanted = (frames_of(theirs.table.iloc[rows], one) for one in (theirs.form, form))
    moved = np.array(
        [reframed(*case, form.shape, "nearest", outside=0) for case in zip(changes, own, wanted, strict=True)]
    )
    return moved if moved.shape[3] <= form.shape[2] else np.asarray(moved.mean(axis=3, keepdims=True))
