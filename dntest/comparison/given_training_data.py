"""The search for a cause in two training sets that were handed to `dntest.compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison import arguments, causes
from dntest.comparison.experiment import BASELINE, Experiment
from dntest.comparison.stored_model import StoredModel
from dntest.core.arrays import Array, Rows
from dntest.core.errors import DntestError, error_context
from dntest.data.scan import scan_arrays
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, suite_table
from dntest.evaluation.causes.search import Reading, TrainingSet


def search_training_data(
    experiment: Experiment, baseline: Any, stored: StoredModel, train: Any, baseline_train: Any
) -> tuple[Experiment, causes.Suspects]:
    """Return the experiment with its training data, and what was found there. `baseline` is as the caller gave it."""
    if train is None or baseline_train is None or experiment.spec.data.kind == "none":
        raise DntestError(
            "the search for a cause needs `train`, `baseline_train`, and `inputs` that are images or texts."
        )
    task, test = experiment.task(BASELINE), experiment.predictions("test", BASELINE)
    # Only a model that was handed over can say what it makes of the training rows.
    can_read = arguments.is_model(baseline) and stored.has_scores

    def opened(name: str, given: Any) -> tuple[Suite, TrainingSet]:
        def read(suite: Suite, rows: Rows) -> Reading:
            inputs = given[0].iloc if isinstance(given[0], pd.Series) else given[0]
            places = suite.table["input"].to_numpy()[rows]
            batch = [inputs[row] for row in places] if isinstance(inputs, list | tuple) else inputs[places]
            outputs = stored.read(
                arguments.given_predictions(baseline, batch, task).values, own, experiment.info.class_names
            )
            return Reading(outputs, causes.outputs_as_features(task, outputs))

        with error_context(name):
            suite, own = _suite(experiment, given), experiment.models[BASELINE].classes
        return suite, causes.training_set(suite, experiment.info, read if can_read else causes.without_model)

    def features(rows: Rows) -> Array:
        return causes.outputs_as_features(task, test.outputs[rows]) if can_read else np.empty((len(rows), 0))

    (suite, new), (_, old) = opened("train", train), opened("baseline_train", baseline_train)
    search = causes.search_on(experiment, test, BASELINE, features)
    found = search.run(search.record(old), new, causes.namer_of(experiment.spec, suite, new))
    splits = {"test": experiment.split("test"), "train": suite}
    return replace(experiment, split=splits.__getitem__), causes.Suspects(found.causes, rows=found.rows)


def _suite(experiment: Experiment, given: Any) -> Suite:
    if not (isinstance(given, Sequence) and len(given) in (2, 3)):
        raise DntestError("must be `(inputs, labels)` or `(inputs, labels, metadata)`.")
    spec, shown, labels = (
        experiment.spec,
        arguments.shown_inputs(given[0]),
        arguments.read_labels(given[1], experiment.spec.task),
    )
    if shown.values is None or shown.kind != spec.data.kind or len(shown.values) != len(labels):
        raise DntestError(f"must hold {len(labels):,} {spec.data.kind}, one for each label, as `inputs` does.")
    columns = arguments.read_metadata(given[2] if len(given) > 2 else None, len(labels))
    ends = spec.data.range
    # Both sets are shown on the test inputs' range, which normalised images may exceed.
    values = np.clip(shown.values, ends[0], ends[1]) if ends and shown.range != ends else shown.values
    scan = scan_arrays(values, labels, columns, spec.data.reading, spec.task)
    return open_dataset(scan.origin, suite_table(scan), experiment.info, experiment.task(), values)
