"""The time and the memory of the search for a cause, beside the model's pass over the changed rows."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from dntest.data.privacy import Disclosure
from dntest.evaluation.causes import changes
from dntest.evaluation.causes.search import CauseSearch, Reading, TestSet, TrainingSet
from dntest.tasks import Classification

CLASSES, FEATURES, TEST_CASES = 100, 512, 10_000


def measure(size):
    """A week adds a tenth of the rows, removes a twentieth, relabels a class, and saves a tenth again."""
    rng, pool = np.random.default_rng(0), size + size // 10
    centres, labels = rng.normal(size=(CLASSES, FEATURES)).astype(np.float32), rng.integers(CLASSES, size=pool)
    signatures, counted = rng.integers(256, size=(pool, 64), dtype=np.uint8), []

    def read(labels):
        features = centres[labels] + rng.standard_normal((len(labels), FEATURES), np.float32)
        counted.append(len(labels))
        return Reading(features @ centres.T / 100, features)

    def training(rows, given, ids):
        columns = {"id": ids, "label": given, "file": ids, "meta.batch": rows % 20, "meta.camera": rows % 7}
        table = pd.DataFrame(columns).astype("string")
        return TrainingSet(table, given, lambda own: read(labels[rows[own]]), lambda own: signatures[rows[own]])

    targets, names = rng.integers(CLASSES, size=TEST_CASES), np.arange(TEST_CASES).astype(str).astype(object)
    outputs, features = read(targets)
    tested = np.where(targets[:, None] == 0, np.roll(outputs, 1, axis=1), outputs)
    test = TestSet(names, names, targets, features, signatures[:TEST_CASES], outputs, tested)
    search = CauseSearch(test, Classification(), Classification(), [*map(str, range(CLASSES))])
    old = search.record(training(np.arange(size), labels[:size], np.arange(size)))
    rows = np.arange(size // 20, pool)
    new = training(rows, np.maximum(labels[rows], 1), np.where(rows % 10, rows, rows + pool))
    namer = changes.Namer("images", True, changes.batch_columns(new.table), Disclosure(), True)
    counted.clear()
    start = time.process_time()
    found = search.run(old, new, namer).causes
    return {
        "training rows": size,
        "through the model": sum(counted),
        "CPU seconds": round(time.process_time() - start, 1),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "first cause": found.causes[0].name,
    }


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(pd.DataFrame(pool.map(measure, (10_000, 100_000, 1_000_000))).to_string(index=False))


if __name__ == "__main__":
    main()
