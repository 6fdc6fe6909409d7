"""`dntest.compare`: a verdict on two models from Python, with no spec and no folder."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison import arguments, suggestions
from dntest.comparison.causes import Suspects
from dntest.comparison.classes import describe_data
from dntest.comparison.experiment import BASELINE, TESTED, ComparedModel, Experiment, Predictions, model_key
from dntest.comparison.first_gates import Written
from dntest.comparison.given_training_data import search_training_data
from dntest.comparison.model_checks import class_check
from dntest.comparison.result import Result
from dntest.comparison.slices import Measurements, Searches, search_slices, with_label_properties
from dntest.comparison.stored_model import StoredModel, modality_without_model, size_of
from dntest.comparison.tabulation import tabulate
from dntest.comparison.unlabelled import MIN_LABELLED
from dntest.comparison.verdict import Observations, judge
from dntest.core.arrays import Array, flatten
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, error_context, format_list
from dntest.core.seeding import derive_seed
from dntest.data.checks import check_splits, input_table
from dntest.data.formats.csv_io import column_key
from dntest.data.formats.manifest import FILE_COLUMNS, ID_COLUMNS
from dntest.data.formats.predictions import read_predictions
from dntest.data.joining import ID, in_order_of
from dntest.data.label_files import DECIDING
from dntest.data.metadata import GROUP, find_column
from dntest.data.properties import measure_properties
from dntest.data.scan import DatasetScan, scan_arrays
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, suite_table
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.limits import MIN_DROP
from dntest.evaluation.promotion import GateValues, with_verdict
from dntest.evaluation.seed_records import SeedHistory
from dntest.methods.context import Context
from dntest.methods.slicers.embedding import GivenEmbedding, stored
from dntest.models.config import ModelSettings
from dntest.spec.loading import spec_of
from dntest.spec.schema import Spec
from dntest.tasks import Task
from dntest.tasks.regression import usual_tolerance

SLICERS = {"columns": ("column", "metadata"), "looks": ("properties", "inputs"), "similar": ("embedding", "embeddings")}
"""The slicers that a gate can name, each with its method and the argument that it needs."""


def compare(
    tested: Any,
    baseline: Any,
    labels: Any = None,
    *,
    task: str | Mapping[str, Any] | Task | None = None,
    classes: Sequence[str | int] | None = None,
    metadata: Any = None,
    group_by: Any = None,
    show: Sequence[str] | None = None,
    inputs: Any = None,
    embeddings: Any = None,
    train: Sequence[Any] | None = None,
    baseline_train: Sequence[Any] | None = None,
    peers: Sequence[Any] = (),
    history: Sequence[Result] = (),
    gates: Mapping[str, Mapping[str, Any]] | None = None,
) -> Result:
    """Return whether a model is worse than the baseline, and on which cases. Bad input raises `DntestError`.

    Args:
        tested: The new model's scores, of shape (n, classes), or its predicted classes; or for another task, what its
            function would return. It may be a file of those too. With `inputs`, it may be the model or its file.
        baseline: The same, for the model to compare with.
        labels: The label of each case. None, NaN or a class of -1 is no label. If over a tenth have none, the gates
            count the models' disagreements, and `Result.cases_to_label` says which to label.
        task: As in a spec. By default it follows from the labels, and fractions mean a regression. Unless it is
            stated, a regression's `tolerance` is half the labels' standard deviation.
        classes: The class of each column of scores.
        metadata: A DataFrame with a row for each case. Gates can be narrowed by its columns, and slices found.
        group_by: The column that says which cases are not independent, such as a patient's id; or its values.
        show: The columns whose values may appear in the report. By default those that many cases share.
        inputs: What the models take. They are fed as they are. Images and texts are also shown, and sliced.
        embeddings: Features of shape (n, k), in which slices of similar cases are searched.
        train: The tested model's training data, as `(inputs, labels)` or `(inputs, labels, metadata)`.
        baseline_train: The same for the baseline. With both, and `inputs`, the cause of a drop is sought in their diff.
        peers: Retrains of the baseline that differ only in their seed, each given as it is.
        history: The results with which earlier models were accepted, the oldest first. They show what a seed does.
        gates: As in a spec. By default those that `dntest init` would write for the baseline.
    """
    given = {TESTED: tested, BASELINE: baseline} | {f"peer{number}": peer for number, peer in enumerate(peers, start=1)}
    _require_separate_files(given)
    labels = [None] * _count(tested, inputs) if labels is None else labels
    given = {role: arguments.aligned(role, model, labels) for role, model in given.items()}
    metadata, group_by, inputs, embeddings = (
        arguments.aligned(name, value, labels)
        for name, value in (
            ("metadata", metadata),
            ("group_by", group_by),
            ("inputs", inputs),
            ("embeddings", embeddings),
        )
    )
    for name, value in (("inputs", inputs), ("embeddings", embeddings)):
        if value is not None and hasattr(labels, "__len__") and len(value) != len(labels):
            raise DntestError(f"{name}: there are {len(value):,}, but {len(labels):,} labels.")
    names = {role: _name(role, model) for role, model in given.items()}
    shown, has_own_groups = arguments.shown_inputs(inputs), not isinstance(group_by, str | None)
    listed = None if classes is None else [str(name) for name in arguments.plain(classes)]
    data = {
        "kind": shown.kind,
        "range": shown.range,
        "group_by": "(group)" if has_own_groups else group_by,
        "show": show,
    }
    content = {
        "version": 1,
        "task": _task(task or arguments.likely_task(labels), labels),
        "model": {"predictions": names[TESTED], "classes": listed},
        "baseline": {"predictions": names[BASELINE], "peers": list(names.values())[2:]},
        "data": {"test": {"path": "labels", "format": "npy"}, **data},
    }
    spec = spec_of(content)

    with error_context("labels"):
        targets = arguments.read_labels(labels, spec.task)
    with error_context("metadata"):
        columns = arguments.read_metadata(metadata, len(targets))
    with error_context("group_by"):
        columns |= arguments.read_metadata({"(group)": np.asarray(group_by)}, len(targets)) if has_own_groups else {}
        for name in filter(None, [spec.data.group_by, *(spec.data.show or ())]):
            find_column(name, list(columns))
    scan = scan_arrays(shown.values, targets, columns, spec.data.reading, spec.task)
    scanned = scan.origin, _numbered(suite_table(scan))
    if is_partly_labelled := (has_label := scanned[1]["label"].notna()).mean() < MIN_LABELLED:
        scanned[1]["pick"] = pd.Series(DECIDING, has_label.index, "string").where(has_label)
    form, stored_models = modality_without_model(scanned), {}
    for role, model in given.items():
        with error_context(names[role]):
            predictions = arguments.given_predictions(model, inputs, spec.task)
            if (
                isinstance(model, pd.Series | pd.DataFrame)
                and predictions.ids is None
                and _has_ids(labels)
                and _has_ids(model)
            ):
                predictions = replace(predictions, ids=list(map(str, model.index)))
            predictions = in_order_of(predictions, _input_names(labels, columns, len(targets)))
            settings = ModelSettings(predictions=names[role], classes=spec.model.classes)
            stored_models[role] = StoredModel(predictions, settings, spec.task, size_of(form))
    experiment = _experiment(spec, scan, scanned[1], stored_models, shown.values)

    test, available = experiment.split("test"), {"metadata": columns, "inputs": shown.values, "embeddings": embeddings}
    slicers = {} if is_partly_labelled else suggestions.suggest_slicers(test, spec.task, embeddings is not None)
    if is_partly_labelled:
        experiment = replace(experiment, labelled_on_demand=["test"])
        gates = {"clean": {"metric": spec.task.case_metric, "max_drop": MIN_DROP}} if gates is None else gates
    elif gates is None:
        if settings_of_task := suggestions.suggest_task_settings(spec.task, test, experiment.info.class_names):
            content["task"] = spec.task.model_copy(update=settings_of_task)
            experiment = replace(experiment, spec=spec_of(content))
        suites = {"test": experiment.predictions("test", BASELINE)}
        gates = suggestions.suggest_gates(experiment.task(BASELINE), experiment.info, suites, list(slicers))
        gates = suggestions.with_a_comparison(gates, spec.task)
    written: dict[str, Any] = slicers | _named_slicers(gates, available)
    written |= {"similar": GivenEmbedding()} if "similar" in written else {}
    past = _seed_history(history, experiment.info.class_names)
    experiment = replace(experiment, spec=spec_of(content | {"slices": written, "gates": gates}), seed_history=past)
    experiment = replace(experiment, past_gates=[GateValues.of(result.record) for result in history])
    suspects = Suspects()
    if train is not None or baseline_train is not None:
        experiment, suspects = search_training_data(
            experiment, given[BASELINE], stored_models[BASELINE], train, baseline_train
        )
    return _judge(experiment, scan, embeddings, suspects)


def _count(tested: Any, inputs: Any) -> int:
    """Return the number of cases, where no labels show it."""
    if inputs is None and (arguments.is_model(tested) or not isinstance(tested, Sized | os.PathLike)):
        raise DntestError("give `labels`, or the `inputs` that the models take.")
    is_file = inputs is None and isinstance(tested, str | os.PathLike)
    return len(read_predictions(Path(tested)).values if is_file else tested if inputs is None else inputs)


def _name(role: str, model: Any) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else role


def _require_separate_files(given: Mapping[str, Any]) -> None:
    files = {
        role: Path(model)
        for role, model in given.items()
        if isinstance(model, str | os.PathLike) and Path(model).exists()
    }
    for role, file in files.items():
        if role != TESTED and TESTED in files and file.samefile(files[TESTED]):
            raise DntestError(
                f"{role}: {file} is the tested model's own file, so no comparison could fail. Name another."
            )


def _seed_history(results: Sequence[Result], classes: Sequence[str]) -> SeedHistory:
    if not isinstance(results, Sequence) or not all(isinstance(result, Result) for result in results):
        raise DntestError("history: must be a list of results, as `dntest.compare` and `Result.load` return them.")
    for result in results:
        if others := sorted(set(result.record.class_accuracy or ()) - set(classes)):
            raise DntestError(
                f"history: a result has the class {format_list(others, limit=3)}, which these models lack. "
                "Give only the results of this model's own earlier versions."
            )
    history: SeedHistory = {}
    # A result that is given twice is no more evidence.
    for record in {digest_value(result.record.inputs): result.record for result in results}.values():
        history = with_verdict(history, record)
    return history


def _task(task: str | Mapping[str, Any] | Task, labels: Any) -> Any:
    """Return the task as a spec takes it. A regression need not state its tolerance."""
    if task not in ("regression", {"method": "regression"}):
        return task
    numbers = pd.to_numeric(pd.Series(np.ravel(arguments.plain(labels))), errors="coerce")
    return {"method": "regression", "tolerance": usual_tolerance(numbers)}


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    """Name each case by its row number, and each group by that of its first case."""
    numbers = table["row"].astype("string")
    return table.assign(case=numbers, source=numbers, **{GROUP: numbers.groupby(table[GROUP]).transform("first")})


def _has_ids(table: Any) -> bool:
    return isinstance(table, pd.Series | pd.DataFrame) and not table.index.equals(pd.RangeIndex(len(table)))


def _input_names(labels: Any, columns: Mapping[str, list[str]], count: int) -> pd.DataFrame:
    """Return the ids and the files by which predictions may name the cases: the labels' index, or metadata."""
    names = pd.DataFrame(index=range(count))
    for key, usual in ((ID, ID_COLUMNS), ("file", FILE_COLUMNS)):
        for name in [name for wanted in usual for name in columns if column_key(name) == column_key(wanted)][:1]:
            names[key] = columns[name]
    return names.assign(**{ID: list(map(str, labels.index))}) if _has_ids(labels) and ID not in names else names


def _experiment(
    spec: Spec, scan: DatasetScan, table: pd.DataFrame, models: Mapping[str, StoredModel], images: Array | None
) -> Experiment:
    scanned, known = (scan.origin, table), {}
    for role, model in models.items():
        with error_context(model.settings.name):
            known[role] = model.classes, model.predicted_classes
    leading = next((classes for classes, _ in known.values() if classes.number), known[TESTED][0])
    with error_context(spec.model.name):
        predicted = [answers for _, own in known.values() for answers in own]
        info = describe_data(modality_without_model(scanned), spec.task, [scanned], leading, predicted)
    test = open_dataset(*scanned, info, spec.task.for_model(info.class_names), images)

    compared, predictions = {}, {}
    for role, model in models.items():
        with error_context(model.settings.name):
            own = model.own_classes(info.class_names)
            predictions[role] = Predictions(test, model.outputs(test, own, info.class_names))
        compared[role] = ComparedModel(model.settings, own, spec.task.decision_rule(), model.has_scores)
    digests = {
        model_key(role): hashlib.sha256(np.ascontiguousarray(own.outputs[:]).data).hexdigest()
        for role, own in predictions.items()
    }
    digests["data.test"] = digest_value(scan.table["label"].tolist())
    return Experiment(spec, info, compared, lambda _, role: predictions[role], lambda _: test, digests=digests)


def _named_slicers(gates: Mapping[str, Mapping[str, Any]], available: Mapping[str, Any]) -> Written:
    """Return the slicers that gates name. Raise if what one needs was not given."""
    slicers = {}
    for gate_name, gate in gates.items() if isinstance(gates, Mapping) else ():
        for name in gate.get("slices", ()) if isinstance(gate, Mapping) else ():
            if name not in SLICERS:
                known = ", ".join(f"`{slicer}` for `{needed}`" for slicer, (_, needed) in SLICERS.items())
                raise DntestError(f"gates.{gate_name}.slices: no slicer is called '{name}'. There are {known}.")
            method, needed = SLICERS[name]
            if available[needed] is None or not len(available[needed]):
                kind = ", and they must be images or texts" * (needed == "inputs")
                raise DntestError(f"gates.{gate_name}.slices: the slicer `{name}` needs `{needed}`{kind}.")
            slicers[name] = {"method": method}
    return slicers


def _judge(experiment: Experiment, scan: DatasetScan, embeddings: Any, suspects: Suspects) -> Result:
    spec, test, task = experiment.spec, experiment.split("test"), experiment.task()
    checks = check_splits({"test": scan}, input_table({"test": scan}), spec.data.checks)
    checks |= class_check(test, experiment.info, task, scan.origin, "warn")
    properties = {}
    if experiment.labelled_on_demand:  # That labels are missing is no fault then.
        checks, properties = {}, {"test": _measure(test, task, None).properties}
    structures = tabulate(experiment, content := io.BytesIO())
    cases, searches = CaseTable(content), Searches()
    if spec.slices:
        contexts = {name: Context(task, test.form, derive_seed(spec.seed, f"slices.{name}")) for name in spec.slices}
        searches = search_slices(experiment, cases, {"test": _measure(test, task, embeddings)}, contexts)
    return judge(
        experiment,
        cases,
        Observations(checks=checks, properties=properties, searches=searches, suspects=suspects, structures=structures),
    )


def _measure(test: Suite, task: Task, embeddings: Any) -> Measurements:
    properties, features = pd.DataFrame(index=range(len(test))), {}
    if test.form.kind != "none":
        properties = pd.concat(pd.DataFrame(measure_properties(batch)) for batch in test.batches())
    if embeddings is not None:
        values = np.asarray(arguments.plain(embeddings))
        if values.ndim < 2 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise DntestError(
                f"embeddings: must be finite numbers of shape (n, k), but are {values.dtype} {values.shape}."
            )
        features["similar"] = stored(flatten(values.astype(np.float32)))
    return Measurements(with_label_properties(properties, test, task), features)
