"""A model that is run: how the test data is fed to it, and its predictions."""

import numpy as np

from dntest.comparison.classes import ModelClasses, Scanned, own_classes
from dntest.comparison.feeding import image_modality
from dntest.core.arrays import Inputs
from dntest.data.info import DatasetInfo
from dntest.data.resizing import Loader
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset
from dntest.data.texts import TextModality
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.spec.schema import Spec
from dntest.tasks import Task

PROBE_SIZE, MIN_PROBE_SIZE = 16, 4
SINGLE_INPUTS = 4


def sample(suite: Suite, size: int = PROBE_SIZE) -> Inputs:
    return suite.read(suite.evenly_spaced_rows(min(size, max(MIN_PROBE_SIZE, suite.form.batch_size))))


def classes_of(model: Model, settings: ModelSettings) -> ModelClasses:
    published = model.network.published
    return ModelClasses(settings.classes, published.classes, model.class_count, published.reduce_labels)


def load_model(
    settings: ModelSettings, info: DatasetInfo, probe: Inputs, task: Task, is_promoted: bool = False
) -> Model:
    model = Model(open_backend(settings), settings, info.form, probe, task)
    match_classes(model, settings, info, is_promoted)
    return model


def match_classes(model: Model, settings: ModelSettings, info: DatasetInfo, is_promoted: bool = False) -> None:
    """Let a model give its outputs in the order of the tested model's classes."""
    if info.class_names:
        model.match_classes(own_classes(classes_of(model, settings), info.class_names, is_promoted), info.class_names)


def fed_model(backend: Backend, settings: ModelSettings, spec: Spec, test: Scanned, loader: Loader = "keras") -> Model:
    """Return a model that is fed as its settings say. `loader` serves if neither they nor its framework name one."""
    origin, table = test
    form = TextModality() if origin.reading.kind == "texts" else image_modality(backend, settings, spec, test, loader)
    unlabelled = open_dataset(origin, table.assign(label=None), DatasetInfo(form=form))
    return Model(backend, settings, form, sample(unlabelled), spec.task)


def depends_on_batch(model: Model, inputs: Inputs, task: Task) -> bool:
    """Return whether some of these inputs get other outputs alone than in their batch."""
    together = model.predict(inputs)[:SINGLE_INPUTS]
    alone = np.concatenate([model.predict(inputs[row : row + 1]) for row in range(len(together))])
    # Other kernels serve a batch of one, and at low precision they round differently.
    alone, together = task.output_format.summarise(alone), task.output_format.summarise(together)
    return not np.allclose(alone, together, rtol=0.02, atol=0.02, equal_nan=True)
