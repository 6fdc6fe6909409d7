"""Making one suite."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.arrays import chunks
from dntest.data.images import content_id
from dntest.data.suites import ShardWriter, open_suite, save_survey
from dntest.data.survey import survey
from dntest.errors import DntestError, about
from dntest.generators import drawing
from dntest.generators.base import Generator, Sampler
from dntest.generators.collected import Collected
from dntest.pipeline.project import Project
from dntest.pipeline.steps.committees import other_models
from dntest.pipeline.steps.preflight import require_fit
from dntest.pipeline.workspace import Workspace, running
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
    found.left_out.to_parquet(folder / "left_out.parquet", index=False)


def generate(project: Project, folder: Path, name: str, role: str) -> None:
    workspace, key, generator = Workspace(project), f"generators.{name}", project.spec.generators[name]
    assert isinstance(generator, Generator)
    context = replace(workspace.context(key, role), others=other_models(workspace, generator.uses(), role))
    sources = drawing.draw_sources(
        workspace.split("test"), generator.count, project.spec.seed, context.task.has_classes
    )

    writer, tables, doubts = ShardWriter(folder, context.form), [], []
    with running(key):
        batches = drawing.generate(generator, sources, context)
        for batch in track(batches, f"Generating {name}", total=len(sources.batch_rows())):
            writer.add(batch.inputs)
            table = sources.table.iloc[batch.source][["source", "label"]]
            ids = pd.array([content_id(case) for case in batch.inputs], dtype="string")
            tables.append(table.assign(case=ids, distance=batch.distance))
            doubts.append((batch.zero_gradient, batch.rejected))
    writer.finish(pd.concat(tables, ignore_index=True))
    stuck, rejected = np.hstack(doubts)
    drawn = sources.table[["source", "label"]].assign(zero_gradient=stuck, rejected=rejected)
    drawn.to_parquet(folder / "sources.parquet", index=False)


def sample(project: Project, folder: Path, name: str, role: str) -> None:
    key, sampler = f"generators.{name}", project.spec.generators[name]
    assert isinstance(sampler, Sampler)
    context = Workspace(project).context(key, role)
    writer, tables = ShardWriter(folder, context.form), []
    with running(key):
        for numbers in track(chunks(sampler.count, context.form.batch_size), f"Sampling {name}"):
            made = drawing.sample(sampler, numbers, context)
            writer.add(made.inputs)
            tables.append(pd.DataFrame({"case": [content_id(case) for case in made.inputs], "hint": made.hints}))
    table = pd.concat(tables, ignore_index=True).assign(source=lambda cases: cases["case"], label=None)
    label = "Int64" if context.task.has_classes else "Float64"
    writer.finish(table.astype({"case": "string", "source": "string", "label": label, "hint": label}))
