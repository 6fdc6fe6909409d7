"""Make one suite, by collecting the user's files, generating from sources or sampling from a generative model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.comparison.experiment import TESTED
from dntest.comparison.feeding import check_input_shape
from dntest.core.arrays import batch_rows
from dntest.core.console import track
from dntest.core.errors import DntestError, error_context
from dntest.data.check_config import Checks
from dntest.data.checks import check_files
from dntest.data.frames import FITTED, FRAME, SIZE_COLUMNS
from dntest.data.images import ImageModality
from dntest.data.scan import scan_dataset
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import ShardWriter, SuiteRecord, open_suite, save_scan
from dntest.methods.base import method_errors
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.methods.generators.base import GenerativeSampler, Generator, PopulationSearch, Shard
from dntest.methods.generators.collected import Collected
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts, StepMetrics
from dntest.pipeline.executor import map_jobs
from dntest.pipeline.project import Project
from dntest.pipeline.recipes import RECIPE, Recipe
from dntest.pipeline.steps.uncertainty import other_models


def collect(project: Project, folder: Path, name: str) -> None:
    collected, info = project.spec.generators[name], (artifacts := Artifacts(project)).info
    assert isinstance(collected, Collected)
    with error_context(f"generators.{name}"):
        scan = scan_dataset(collected.dataset, "test", project.spec.data.reading, project.spec.task, needs_labels=False)
        if scan.usable.empty:
            raise DntestError(f"{collected.path} holds no usable input. Add some, or remove the generator.")
        check_input_shape(scan.origin, info.form, project.models[TESTED])
        save_scan(scan, folder)
        checks = {f"{name}:{key}": check for key, check in check_files([scan], scan.table, project.spec.data.checks)}
        Checks(checks=checks).write(folder / "checks.json")
        open_suite(folder, info, artifacts.task())  # Raises on a label that the model does not have.


def generate(project: Project, folder: Path, name: str, role: str) -> None:
    artifacts, key = Artifacts(project), f"generators.{name}"
    generator, sources, context = artifacts.memoize(_prepared, name, role)
    with method_errors(key):
        jobs = [(name, role, shard) for shard in generator.shards(sources, context)]

    origin = SuiteRecord.read(graph.split_folder(project, generator.sources) / "suite.json").origin
    if has_recipe := Recipe.suits(generator, sources, bool(origin and origin.in_files)):
        Recipe(name=name, generator=generator.model_dump(mode="json"), seed=context.seed).write(folder / RECIPE)
    writer, notes = ShardWriter(folder, context.form, stores_pixels=not has_recipe), []
    no_gradient, rejected = np.zeros((2, len(sources)), dtype=bool)
    origins = sources.table[["source", "label"]]
    total = None if isinstance(generator, PopulationSearch) else len(jobs)
    for batch in track(map_jobs(artifacts, _shard, jobs), f"Generating {name}", total):
        labels = pd.array(context.task.target_format.summarise(batch.labels), origins["label"].dtype)
        structures = {STRUCTURED_LABEL: batch.labels} if STRUCTURED_LABEL in sources.table else {}
        placed = sources.table.filter([FRAME, FITTED, *SIZE_COLUMNS])
        structures |= {column: placed[column].to_numpy()[batch.source] for column in placed}
        table = origins.iloc[batch.source].assign(label=labels, distance=batch.distance, **structures, **batch.columns)
        writer.add(batch.inputs, table)
        no_gradient[batch.zero_gradient], rejected[batch.rejected] = True, True
        notes.append(batch.notes)
    writer.finish()
    origins.assign(zero_gradient=no_gradient, rejected=rejected).to_parquet(folder / "sources.parquet", index=False)
    if search := generator.summarise(notes):
        StepMetrics(metrics={"suites": {name: {"search": search}}}).save(folder)


def _prepared(artifacts: Artifacts, name: str, role: str) -> tuple[Generator, Suite, Context]:
    spec, key = artifacts.spec, f"generators.{name}"
    generator = spec.generators[name]
    assert isinstance(generator, Generator)
    split = artifacts.split(generator.sources, form := artifacts.generated_form(name, role))
    if generator.sources == "train":  # A test input that has leaked into the training data is no source for a repair.
        split = split.take(~split.table["case"].isin(artifacts.split("test").table["case"]).to_numpy())
    if not len(sources := runner.draw_sources(split, generator.count, spec.seed, artifacts.task())):
        raise DntestError(f"{key}: `data.train` has no labelled input that is not a test input too.")
    context = replace(artifacts.context(key, role), form=form, others=other_models(artifacts, generator.uses(), role))
    return generator, sources, context


def _shard(artifacts: Artifacts, name: str, role: str, shard: Shard) -> Iterator[runner.GeneratedBatch]:
    generator, sources, context = artifacts.memoize(_prepared, name, role)
    with method_errors(f"generators.{name}"):
        yield from runner.generate_shard(generator, sources, shard, context)


def sample(project: Project, folder: Path, name: str, role: str) -> None:
    key, sampler = f"generators.{name}", project.spec.generators[name]
    assert isinstance(sampler, GenerativeSampler)
    context = Artifacts(project).context(key, role)
    writer, label = ShardWriter(folder, context.form), "Int64" if context.classes else "Float64"
    with method_errors(key):
        for numbers in track(batch_rows(sampler.count, context.form.batch_size), f"Sampling {name}"):
            made = runner.sample(sampler, numbers, context)
            table = pd.DataFrame({"source": context.form.ids(made.inputs), "label": None, "hint": made.hints})
            if isinstance(context.form, ImageModality):
                table = table.assign(**dict(zip(SIZE_COLUMNS, context.form.shape, strict=False)), **{FITTED: True})
            writer.add(made.inputs, table.astype({"source": "string", "label": label, "hint": label}))
    writer.finish()
