"""Suites that store how their cases were made, in place of the pixels, and make them again when they are read."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.core.arrays import Inputs, Rows
from dntest.core.errors import DntestError
from dntest.core.records import VersionedRecord
from dntest.data.images import ImageModality
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators import GENERATORS
from dntest.methods.generators.base import Generator, Reproducible, Sources
from dntest.tasks import Task

RECIPE = "recipe.json"
MAX_STORED_VALUES = 4096
"""Cases from an array of images this small are stored, since reading one takes a fraction of the time of making it."""
ROUNDING = 0.5 / 255
"""How far another processor's rounding may move a case, as the root mean square over its pixels."""


class Recipe(VersionedRecord):
    """`recipe.json`. With a case's source, and its row of the table, it makes the case again."""

    name: str
    generator: dict[str, Any]
    seed: int

    @staticmethod
    def suits(generator: Generator, sources: Suite, in_files: bool) -> bool:
        """Return whether a generator's suite is stored as a recipe. A plugin's never is, since its code may change."""
        if not (isinstance(generator, Reproducible) and isinstance(sources.form, ImageModality)):
            return False
        is_large = in_files or math.prod(sources.form.shape) > MAX_STORED_VALUES
        return is_large and type(generator) is GENERATORS.get(generator.method)

    @property
    def settings(self) -> Reproducible:
        generator = GENERATORS[self.generator["method"]].model_validate(self.generator)
        assert isinstance(generator, Reproducible)
        return generator

    def suite(self, folder: Path, table: pd.DataFrame, split: Suite, task: Task) -> Suite:
        generator, context, form = self.settings, Context(task, split.form, self.seed), split.form
        assert isinstance(form, ImageModality)
        first = np.flatnonzero(~split.table["case"].duplicated())
        positions = pd.Index(split.table["case"].iloc[first]).get_indexer(table["source"])

        def read(rows: Rows) -> Inputs:
            cases = table.iloc[rows]
            if not len(rows):
                return form.empty(0)
            if (positions[rows] < 0).any():
                raise DntestError(f"the data no longer holds a source of '{self.name}'. Run `dntest run` again.")
            distinct, index = np.unique(first[positions[rows]], return_inverse=True)
            inputs = form.settle(split.read(distinct))[index]
            sources = Sources(inputs.copy(), split.labels[distinct][index], [*map(context.random, cases["source"])])
            made = form.settle(generator.reproduce(sources, {name: cases[name].array for name in cases}, context))
            change = np.abs(form.distance(made, inputs, generator.distance_norm) - cases["distance"].to_numpy())
            if (change > ROUNDING * math.sqrt(math.prod(form.shape))).any():
                raise DntestError(
                    f"the cases of '{self.name}' no longer come out as they were made, as can happen after an upgrade "
                    f"of NumPy, OpenCV or Pillow. To make them anew, delete {folder} and run again."
                )
            return made

        return Suite(table, form, read)
