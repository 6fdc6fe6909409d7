"""Checks on the loaded baseline: is it a model of its own, and is it fed as it was trained?"""

from pathlib import Path

import numpy as np

from dntest.core.arrays import Mask
from dntest.core.errors import format_list
from dntest.data.check_config import Check
from dntest.data.suite import Suite
from dntest.models import normalization
from dntest.models.model import Model
from dntest.pipeline.artifacts import evenly_spaced_rows, sample
from dntest.pipeline.project import BASELINE, Project

SAMPLE_SIZE = 200
CERTAINTY = 4
"""By how many standard errors another scaling must do better."""


def separation_check(
    project: Project, tested: Model, baseline: Model, test: Suite, shared: set[Path]
) -> dict[str, Check]:
    """`shared` are the files that both models were seen to read. Weights among them make the two one model."""
    harmless = [project.folder, *(path for key, paths in project.files.items() if key != "model" for path in paths)]
    files = sorted(file for file in shared if file.suffix != ".py" and not any(map(file.is_relative_to, harmless)))
    reads_tested = any(file.is_relative_to(path) for file in files for path in project.files.get("model", []))
    # A promoted baseline may well equal the tested model, and its record shows whether it stays as it was.
    inputs = sample(test)
    is_twin = not project.promotion and np.array_equal(tested.predict(inputs), baseline.predict(inputs))
    how = f"both models read {format_list(files)}" if files else "the baseline has no `path`"
    if reads_tested or (is_twin and (files or project.models[BASELINE].path is None)):
        reason = f"{how}, and the two are one model. `load` must read the weights from the `path` that it is given"
        return {"baseline:separate": Check(verdict="fail", reason=reason)}
    reason = f"{how}, which no promotion copies. If that holds weights, make `path` a folder that holds them"
    return {"baseline:separate": Check(verdict="warn", reason=reason)} if files else {}


def scaling_check(project: Project, baseline: Model, test: Suite) -> dict[str, Check]:
    """Try the usual scalings on a baseline that borrows the tested model's. The caller must then discard it."""
    if "pixels" not in project.borrowed_description:
        return {}
    few = test.take(evenly_spaced_rows(test, SAMPLE_SIZE))

    def errors() -> Mask:
        return project.spec.task.errors(np.concatenate([*map(baseline.predict, few.batches())]), few.labels)

    as_borrowed = errors()
    for name, pixels in normalization.usual(few).items() if as_borrowed.sum() > CERTAINTY**2 else ():
        normalization.feed(baseline, few, pixels)
        wrong = errors()
        fixed, broken = (as_borrowed & ~wrong).sum(), (wrong & ~as_borrowed).sum()
        if fixed - broken > CERTAINTY * np.sqrt(fixed + broken):
            reason = (
                f"the baseline is {1 - as_borrowed.mean():.0%} right with the model's `pixels`, and "
                f"{1 - wrong.mean():.0%} with {name}. Give it its own, as `baseline.pixels`"
            )
            return {"baseline:pixels": Check(verdict="fail", reason=reason)}
    return {}
