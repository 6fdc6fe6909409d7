"""The APFD of a spec's prioritizers, for the studies that rank cases."""

from functools import partial

import numpy as np

from dntest.evaluation.prioritizer_metrics import apfd, apfd_ceiling, argsort_desc, round_robin
from dntest.methods.prioritizers.base import Committee, Unlabelled
from dntest.models.config import Shifts


def committee(models):
    return Committee([model.predict for model in models])


def shifts(harness):
    def predict(shift, inputs):
        return harness.model.predict(shift(inputs))

    return Committee([partial(predict, shift) for shift in harness.test.form.nudges(Shifts().amount)])


def own_recipe(reference, data, seed, members):
    """Return an ensemble whose members were trained exactly as the tested LeNet-5 was."""
    return committee([reference.lenet5(data, seed, 1 + member).model for member in range(members)])


def rank(harness, prioritizers, committees, inputs, wrong, pools):
    """Yield a row for each pool, which is a mask of the cases, and each prioritizer that these ensembles allow."""
    cases = Unlabelled(harness.test.form.ids(inputs), harness.model.predict(inputs), lambda: inputs, committees)
    for name, method in prioritizers.items():
        if any(used.partition(".")[2] not in committees for used in method.uses()):
            continue
        scores, clusters = method.score(cases, harness.context(method)), method.clusters(cases)
        for pool, rows in pools.items():
            priorities = scores[rows] if clusters is None else round_robin(scores[rows], clusters[rows])
            errors = wrong[rows][argsort_desc(priorities)]
            yield {"strategy": name, "pool": pool, "apfd": apfd(errors)}


def ceilings(wrong, pools):
    for pool, rows in pools.items():
        sizes = {"cases": np.sum(rows), "errors": np.sum(wrong[rows])}
        yield {"strategy": "ceiling", "pool": pool, "apfd": apfd_ceiling(wrong[rows])} | sizes
