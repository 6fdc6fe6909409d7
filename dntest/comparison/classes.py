"""Find the classes of a test, from the spec, the model and the data, and match each model's own with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.errors import DntestError, format_list
from dntest.data.info import DatasetInfo
from dntest.data.labels import are_indexes, are_names, class_names, find_class, numbers_are_indexes
from dntest.data.modality import Modality
from dntest.data.scan import DatasetSource
from dntest.data.suite import STRUCTURED_LABEL
from dntest.tasks import Task

Scanned = tuple[DatasetSource, pd.DataFrame]
"""A data set's source, and its table with the labels still as the user wrote them."""


class ModelClasses(NamedTuple):
    """What is known of a model's classes before the data is looked at."""

    stated: Sequence[str] | None
    """Those that the user listed."""
    published: Sequence[str]
    """Those that its own files name."""
    number: int | None
    """How many its outputs show. Detections and predicted classes show none."""
    reduce_labels: bool = False
    """Whether its own files say that its masks count from 1."""


def describe_data(
    form: Modality,
    task: Task,
    splits: Sequence[Scanned],
    model: ModelClasses,
    predicted: Sequence[pd.Series] = (),
) -> DatasetInfo:
    """Return the modality with the classes: the stated ones, or else the model's own, or else the data's.

    `predicted` are the answers of the models that give only a class for each case.
    """
    declared = [name for origin, _ in splits for name in origin.class_folders]
    if not task.has_classes:
        inner = _structure_classes(task, splits, declared, model)
        return DatasetInfo(form=form, structure_classes=inner, reduce_labels=model.reduce_labels)
    labels = [table["label"] for _, table in splits]
    numbered = next((origin.class_folders for origin, _ in splits if origin.has_class_order), None)
    names = numbered or class_names(declared, labels, model.number or 0)
    # If only some of the data's names are the model's, reading the labels names the others.
    if model.published and (not names or any(find_class(name, model.published) is not None for name in names)):
        names = list(model.published)
    if not (names or model.number):
        if any(map(are_names, predicted)) and not model.stated and any(own.notna().any() for own in labels):
            raise DntestError("its predictions are names, and the labels are numbers. List the names under `classes`.")
        names = [str(answer) for answer in sorted(pd.concat([own.dropna() for own in (*labels, *predicted)]).unique())]
    classes = list(model.stated or names or map(str, range(model.number or 0)))
    return DatasetInfo(form=form, classes=classes, by_index=numbers_are_indexes(labels, classes))


def _structure_classes(
    task: Task, splits: Sequence[Scanned], declared: Sequence[str], model: ModelClasses
) -> list[str] | None:
    if not task.has_structure:
        return None
    stored = np.concatenate([table[STRUCTURED_LABEL].dropna().to_numpy() for _, table in splits])
    if (names := task.target_format.find_classes(stored, list(dict.fromkeys(declared)), model.number)) is None:
        return None
    if model.published and (are_indexes(names) or any(find_class(name, model.published) is not None for name in names)):
        names = list(model.published)
    return list(model.stated or names)


def own_classes(model: ModelClasses, tested: Sequence[str], is_promoted: bool = False) -> list[str]:
    """Return a model's classes in the order of its outputs, and spelled as the `tested` model's are."""
    if not tested:
        return []
    indexes = [find_class(name, tested) for name in model.published]
    own = [name if index is None else tested[index] for name, index in zip(model.published, indexes, strict=True)]
    # With as many classes as the tested model, and other names, it is taken to have them in the same order.
    is_named = any(index is not None for index in indexes) and (None not in indexes or len(own) != len(tested))
    if is_promoted and not is_named and are_indexes(tested) and model.number:
        # Its record has no names because its classes were numbered too. A check shows if the numbers have moved.
        own, is_named = [str(index) for index in range(model.number)], True
    own = list(model.stated or (own if is_named else tested))
    if model.number not in (None, len(own)):
        raise DntestError(
            f"the model has {model.number} classes, but {len(own)} are named ({format_list(own)}). "
            "List the model's own, in the order of its outputs, under `classes`."
        )
    return own
