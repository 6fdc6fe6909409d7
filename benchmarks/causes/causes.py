"""How often the change that caused a regression comes first, and how often an innocent one is confirmed."""

import argparse
from functools import cache

import numpy as np
import pandas as pd

import dntest
from benchmarks.causes.weeks import BASELINES, DEVELOPMENT, FAULTS, HARMLESS, JUDGED, WORSE_RECIPE
from dntest.data.privacy import Disclosure
from dntest.evaluation.causes import changes
from dntest.evaluation.causes.search import CauseSearch, Reading, TestSet, TrainingSet
from dntest.evaluation.causes.signatures import signature
from dntest.tasks import Classification

FIRST_ROWS, PEERS = 20, 4


def read(study, number, inputs):
    """Return a baseline's logits and features."""
    features = (network := study.baseline(number))[:-1](study.tensor(inputs))
    return Reading(network[-1](features).numpy(), features.numpy())


def signatures(study, inputs):
    return np.array([signature(one if study.has_texts else one / np.float32(255)) for one in inputs])


@cache
def _readings(study, number, has_layers):
    readings = [read(study, number, inputs) for inputs, _ in study.splits]
    return readings if has_layers else [Reading(outputs, outputs) for outputs, _ in readings]


@cache
def _signatures(study):
    return [signatures(study, inputs) for inputs, _ in study.splits]


def search(study, number, tested, has_layers=True):
    (outputs, features), labels = _readings(study, number % BASELINES, has_layers)[1], study.splits[1][1]
    ids, task = np.arange(len(labels)).astype(str).astype(object), Classification()
    test = TestSet(ids, ids, labels, features, _signatures(study)[1], outputs, tested)
    return CauseSearch(test, task, task, [f"c{index}" for index in range(study.classes)])


def training_set(study, number, labels, has_layers, batches=None):
    rows, pool = np.flatnonzero(labels >= 0), _readings(study, number % BASELINES, has_layers)[0]
    table = pd.DataFrame({"id": rows, "label": [f"c{label}" for label in labels[rows]], "file": rows}).astype("string")
    table = table if batches is None else table.assign(**{"meta.batch": batches[rows]})
    return TrainingSet(
        table,
        labels[rows],
        lambda own: Reading(*(values[rows[own]] for values in pool)),
        lambda own: _signatures(study)[0][rows[own]],
    )


def namer(data):
    return changes.Namer("inputs", True, changes.batch_columns(data.table), Disclosure(frozenset(["batch"])), True)


@cache
def _old_record(study, number, has_layers):
    data = training_set(study, number, study.old_labels, has_layers)
    return search(study, number, None, has_layers).record(data)


def causes(study, fault, number, has_metadata=False, has_layers=True):
    """Only an added row can have metadata that gives its change away: the name of its batch."""
    week, batches = study.week(fault, number), np.zeros(len(study.old_labels), int)
    for batch, change in enumerate(week.changes, start=1):
        batches[change.rows] = batch * (change.kind == "added")
    new = training_set(study, number, week.labels, has_layers, batches if has_metadata else None)
    old = _old_record(study, number % BASELINES, has_layers)
    return search(study, number, study.tested(fault, number), has_layers).run(old, new, namer(new)).causes.causes


@cache
def fails_a_gate(study, fault, number):
    baseline, labels = _readings(study, number % BASELINES, True)[1].outputs, study.splits[1][1]
    peers = [study.logits(f"peer {seed}", study.old_labels, 50 + seed) for seed in range(PEERS)]
    return dntest.compare(study.tested(fault, number), baseline, labels, peers=peers).verdict == "fail"


def trial(study, fault, number, **options):
    """A cause is the guilty change if most of its rows are that change's, and it holds a quarter of them or more."""
    week, found = study.week(fault, number), causes(study, fault, number, **options)
    guilty, rows = week.changes[0], np.array(found[0].files if found else [], dtype=int)
    is_guilty = np.isin(rows, guilty.rows)
    predictions = _readings(study, number % BASELINES, True)[0].outputs.argmax(axis=1)
    errors = [(predictions[one.rows] != one.labels).sum() * (one.kind != "removed") for one in week.changes]
    return {
        "first": bool(len(rows)) and is_guilty.mean() > 0.5 and is_guilty.sum() >= len(guilty.rows) / 4,
        "confirmed": bool(found) and found[0].confirmed,
        "first rows guilty": is_guilty[:FIRST_ROWS].mean() if len(rows) else 0,
        "largest change": np.argmax([len(one.rows) for one in week.changes]) == 0,
        "most errors": np.argmax(errors) == 0,
    }


def won_back(study, fault, number):
    """Retrain without the named rows' change, and return the fraction of the loss that comes back.

    The loss is that of accuracy, on the class that lost most.
    """
    labels, rows = study.week(fault, number).labels.copy(), np.array(causes(study, fault, number)[0].files, dtype=int)
    labels[rows] = study.old_labels[rows]
    mended = study.logits(f"{fault} {number} without {len(rows)} rows, sum {rows.sum()}", labels, 7000 + number)
    truth, baseline = study.splits[1][1], _readings(study, number % BASELINES, True)[1].outputs
    before, after, again = (
        np.bincount(truth, logits.argmax(axis=1) == truth) for logits in (baseline, study.tested(fault, number), mended)
    )
    worst = np.argmax(before - after)
    return (again - after)[worst] / (before - after)[worst]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="Use the data on which the constants were chosen.")
    parser.add_argument("--retrain", type=int, default=6, help="How many of each kind to retrain without the cause.")
    arguments = parser.parse_args()
    studies, faults, nulls = (DEVELOPMENT, 8, 10) if arguments.development else (JUDGED, 14, 20)
    for options in ({}, {"has_metadata": True}, {"has_layers": False}):
        found, blamed = [], []
        for study in studies:
            for fault in FAULTS:
                failing = [number for number in range(faults) if fails_a_gate(study, fault, number)]
                trials = pd.DataFrame([trial(study, fault, number, **options) for number in failing])
                found.append(
                    {"data": study.name, "fault": fault, "a gate fails": len(failing), **trials.sum().to_dict()}
                )
                found[-1]["first rows guilty"] = trials["first rows guilty"].mean() if failing else np.nan
                if not options and (retrained := failing[: arguments.retrain]):
                    found[-1]["won back"] = np.median([won_back(study, fault, number) for number in retrained])
            for null in (HARMLESS, WORSE_RECIPE):
                confirmed = [any(one.confirmed for one in causes(study, null, n, **options)) for n in range(nulls)]
                blamed.append({"data": study.name, "retrain": null, "trials": nulls, "confirmed": sum(confirmed)})
        print(options, pd.DataFrame(found).round(2).to_string(), pd.DataFrame(blamed).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
