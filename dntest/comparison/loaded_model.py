"""A model that is run: how the test data is fed to it, and its predictions."""

from collections.abc import Collection, Sequence

import numpy as np

from dntest.comparison.classes import ModelClasses, Scanned, describe_data, own_classes
from dntest.core.arrays import Inputs
from dntest.core.errors import DntestError
from dntest.data.images import ImageModality
from dntest.data.info import DatasetInfo
from dntest.data.modality import Modality
from dntest.data.scan import DatasetSource
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset
from dntest.data.texts import TextModality
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.models.preprocessing import image_shape
from dntest.spec.schema import Spec
from dntest.tasks import Task

PROBE_SIZE, MIN_PROBE_SIZE = 16, 4
SINGLE_INPUTS = 4


def sample(suite: Suite, size: int = PROBE_SIZE) -> Inputs:
    return suite.read(suite.evenly_spaced_rows(min(size, max(MIN_PROBE_SIZE, suite.form.batch_size))))


def classes_of(model: Model, settings: ModelSettings) -> ModelClasses:
    return ModelClasses(settings.classes, model.network.published.classes, model.class_count)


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


def first_model(
    backend: Backend, settings: ModelSettings, spec: Spec, test: Scanned
) -> tuple[ImageModality | TextModality, Model]:
    """Return the modality that suits a model and the test data, and the model. Every other model is fed the same."""
    origin, table = test
    form = _modality(backend, origin, spec.data.model_fields_set)
    unlabelled = open_dataset(origin, table.assign(label=None), DatasetInfo(form=form))
    return form, Model(backend, settings, form, sample(unlabelled), spec.task)


def describe_with_model(
    backend: Backend, spec: Spec, test: Scanned, splits: Sequence[Scanned]
) -> tuple[DatasetInfo, Model]:
    form, model = first_model(backend, spec.model, spec, test)
    info = describe_data(form, spec.task, splits, classes_of(model, spec.model))
    match_classes(model, spec.model, info)
    return info, model


def _modality(backend: Backend, test: DatasetSource, stated: Collection[str]) -> ImageModality | TextModality:
    """Return the modality. `stated` are the keys under `data` that the spec writes, which override the model's own."""
    if test.reading.kind == "texts":
        return TextModality()
    height, width, channels = image_shape(backend.input_shape)
    model_size = (height, width) if test.in_files and height and width else None
    size = test.reading.size or model_size or test.size
    if size is None:
        raise DntestError("it takes any size, and the test images differ in size. Set `data.size: [height, width]`.")
    if not (test.in_files and channels in (1, 3)):
        channels = test.channels
    resizing = test.reading.model_dump(include={"resize", "aspect", "crop_fraction"})
    resizing["loader"] = test.reading.loader or backend.loader or "keras"
    resizing |= {key: value for key, value in backend.published.resizing.items() if key not in stated}
    return ImageModality(shape=(size[0], size[1], channels), eight_bit=test.eight_bit, **resizing)


def check_input_shape(origin: DatasetSource, form: Modality) -> None:
    """Raise if an array's images do not have the model's input shape. Image files are converted instead."""
    if origin.in_files or origin.size is None or not isinstance(form, ImageModality):
        return
    if origin.channels != form.shape[2] or (origin.size != form.shape[:2] and origin.reading.size is None):
        raise DntestError(
            f"{origin.dataset.path} holds images of shape {(*origin.size, origin.channels)}, but the model is fed "
            f"{form.shape}. Check that it is the right file; `data.size` resizes arrays."
        )


def depends_on_batch(model: Model, inputs: Inputs, task: Task) -> bool:
    """Return whether some of these inputs get other outputs alone than in their batch."""
    together = model.predict(inputs)[:SINGLE_INPUTS]
    alone = np.concatenate([model.predict(inputs[row : row + 1]) for row in range(len(together))])
    # Other kernels serve a batch of one, and at low precision they round differently.
    alone, together = task.output_format.summarise(alone), task.output_format.summarise(together)
    return not np.allclose(alone, together, rtol=0.02, atol=0.02, equal_nan=True)
