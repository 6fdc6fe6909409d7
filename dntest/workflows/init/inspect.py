"""What `init` learns from a first run of a model, in the same steps that `dntest run` takes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dntest.comparison.experiment import TESTED, Predictions
from dntest.comparison.tabulation import with_source_metadata
from dntest.core.errors import DntestError
from dntest.data.info import DatasetInfo
from dntest.data.metadata import metadata_columns
from dntest.data.privacy import Disclosure
from dntest.data.suite import Suite
from dntest.methods.generators.base import Generator
from dntest.models.model import Model
from dntest.pipeline.artifacts import Artifacts
from dntest.spec.schema import Spec
from dntest.tasks import Task
from dntest.tasks.regression import Regression
from dntest.tasks.sanity_checks import near_chance, near_chance_level
from dntest.workflows.init.search import FoundSettings
from dntest.workflows.init.trials import Trial


@dataclass(frozen=True)
class Inspection:
    spec: Spec
    info: DatasetInfo
    task: Task
    found: FoundSettings
    model: Model | None
    """None for a model that is given by its predictions."""
    suites: Mapping[str, Predictions]
    """The model's predictions on the labelled test cases, and on the generated ones."""
    train: Suite | None

    @classmethod
    def of(cls, artifacts: Artifacts, found: FoundSettings) -> "Inspection":
        spec, experiment, suites = artifacts.spec, artifacts.experiment, {}
        for name in spec.suites:
            suite, outputs = (predictions := experiment.predictions(name, TESTED)).suite, predictions.outputs
            if isinstance(generator := spec.generators.get(name), Generator):
                suite = replace(suite, table=with_source_metadata(experiment, generator, suite.table))
            suites[name] = Predictions(suite.labelled(), outputs[np.flatnonzero(suite.table["label"].notna())])
        train = artifacts.split("train") if spec.data.train else None
        model = None if spec.model.predictions else artifacts.model()
        return cls(spec, artifacts.info, experiment.task(), found, model, suites, train)

    @property
    def test(self) -> Suite:
        return self.suites["test"].suite

    @property
    def on_test_data(self) -> Trial:
        return Trial.of("", None, self.task, self.suites["test"].outputs[:], self.test.labels)

    @property
    def at_chance(self) -> bool:
        if (chance := self.task.chance_level(self.test.labels)) is not None:
            return near_chance_level(self.on_test_data.score, chance)
        if isinstance(self.task, Regression):
            misses = self.task.predictions(self.suites["test"].outputs[:]) - self.test.labels
            return bool(0 < self.test.labels.var() <= np.square(misses).mean())
        return near_chance(self.on_test_data.score, len(self.info.class_names))

    @property
    def shown_columns(self) -> dict[str, bool]:
        """For each column of metadata, whether reports may show its values."""
        tables = [suite.table for suite in (self.train, self.test) if suite is not None]
        disclosures = ((table, Disclosure.of(table, self.spec.data)) for table in tables)
        return {name: own.shows_column(name) for table, own in disclosures for name in metadata_columns(table)}

    @property
    def cam_layer(self) -> str | None:
        with suppress(DntestError):
            return self.model.feature_layer() if self.model and self.model.has_gradients else None
        return None
