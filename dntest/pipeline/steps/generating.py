"""Making one suite."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.arrays import chunks
from dntest.context import Context
from dntest.data.suites import ShardWriter, Suite, open_suite, save_survey
from dntest.data.survey import survey
from dntest.errors import DntestError, about
from dntest.generators import drawing
from dntest.generators.base import Campaign, Generator, Sampler, Shard
from dntest.generators.collected import Collected
from dntest.pipeline.project import BASELINE, TESTED, Project
from dntest.pipeline.spreading import spread
from dntest.pipeline.steps.committees import other_models
from dntest.pipeline.steps.preflight import require_fit
from dntest.pipeline.workspace import Figures, Workspace, running
from dntest.progress import track


def collect(project: Project, folder: Path, name: str) -> None:
    collected, layout = project.spec.generators[name], Workspace(project).layout
    assert isinstance(collected, Collected)
    with about(f"generators.{name}"):
        found = survey(collected.dataset, "test", project.spec.data.reading, project.spec.task.has_classes)
        if found.usable.empty:
            raise DntestError(f"{collected.path} holds no usable input. Add some, or remove the generator.")
        require_fit(found.origin, layout.form)
        save_survey(found, folder)
        open_suite(folder, layout)  # Refuses a label that the model does not have.


def generate(project: Project, folder: Path, name: str, role: str) -> None:
    workspace, key = Workspace(project), f"generators.{name}"
    generator, sources, context = workspace.recall(_prepared, name, role)
    with running(key):
        jobs = [(name, role, shard) for shard in generator.shards(sources, context)]

    writer, notes = ShardWriter(folder, context.form), []
    stuck, rejected = np.zeros((2, len(sources)), dtype=bool)
    origins = sources.table[["source", "label"]]
    total = None if isinstance(generator, Campaign) else len(jobs)
    for batch in track(spread(workspace, _shard, jobs), f"Generating {name}", total):
        writer.add(batch.inputs, origins.iloc[batch.source].assign(distance=batch.distance, **batch.columns))
        stuck[batch.zero_gradient], rejected[batch.rejected] = True, True
        notes.append(batch.notes)
    writer.finish()
    origins.assign(zero_gradient=stuck, rejected=rejected).to_parquet(folder / "sources.parquet", index=False)
    if search := generator.summarise(notes):
        suites = {"suites": {name: {"search": search}}}
        Figures(metrics={TESTED: suites, BASELINE: {BASELINE: suites}}.get(role, {})).save(folder)


def _prepared(workspace: Workspace, name: str, role: str) -> tuple[Generator, Suite, Context]:
    spec, key = workspace.spec, f"generators.{name}"
    generator = spec.generators[name]
    assert isinstance(generator, Generator)
    split = workspace.split(generator.sources)
    if generator.sources == "train":  # A test input that has leaked into the training data is no source for a repair.
        split = split.take(~split.table["case"].isin(workspace.split("test").table["case"]).to_numpy())
    if not len(sources := drawing.draw_sources(split, generator.count, spec.seed, spec.task.has_classes)):
        raise DntestError(f"{key}: `data.train` has no labelled input that is not a test input too.")
    context = replace(workspace.context(key, role), others=other_models(workspace, generator.uses(), role))
    return generator, sources, context


def _shard(workspace: Workspace, name: str, role: str, shard: Shard) -> Iterator[drawing.Settled]:
    generator, sources, context = workspace.recall(_prepared, name, role)
    with running(f"generators.{name}"):
        yield from drawing.generate_shard(generator, sources, shard, context)


def sample(project: Project, folder: Path, name: str, role: str) -> None:
    key, sampler = f"generators.{name}", project.spec.generators[name]
    assert isinstance(sampler, Sampler)
    context = Workspace(project).context(key, role)
    writer, label = ShardWriter(folder, context.form), "Int64" if context.task.has_classes else "Float64"
    with running(key):
        for numbers in track(chunks(sampler.count, context.form.batch_size), f"Sampling {name}"):
            made = drawing.sample(sampler, numbers, context)
            table = pd.DataFrame({"source": context.form.ids(made.inputs), "label": None, "hint": made.hints})
            writer.add(made.inputs, table.astype({"source": "string", "label": label, "hint": label}))
    writer.finish()
