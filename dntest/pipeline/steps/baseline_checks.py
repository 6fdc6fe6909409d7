"""Checks that the loaded baseline is separate from the tested model, and that its inputs are normalized rightly."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from dntest.comparison.checks import NOT_LOADED
from dntest.comparison.experiment import BASELINE, TESTED, model_key
from dntest.core.arrays import Scores
from dntest.core.errors import format_list
from dntest.data.check_config import Check
from dntest.data.formats.image_folder import visible_files
from dntest.data.suite import Suite
from dntest.models import normalization
from dntest.models.model import Model
from dntest.pipeline.project import Project
from dntest.tasks import Task

SAMPLE_SIZE, STRUCTURED_SAMPLE_SIZE = 200, 40
MIN_Z_SCORE = 4
"""Number of standard errors by which another normalization must beat the inherited one to fail the check."""


def separation_check(
    project: Project, tested: Model, baseline: Model, read: Mapping[str, set[Path]]
) -> dict[str, Check]:
    """Check that the two models do not load the same weights. `read` holds the files that each loader opened."""
    harmless = [project.folder, *(path for key, paths in project.files.items() if key != "model" for path in paths)]
    shared = read[TESTED] & read[BASELINE]
    files = sorted(file for file in shared if file.suffix != ".py" and not any(map(file.is_relative_to, harmless)))

    def own(role: str, opened: Iterable[Path]) -> list[Path]:
        return [file for file in opened if any(map(file.is_relative_to, project.files.get(model_key(role), [])))]

    # A promoted baseline may well equal the tested model, and its record shows whether it stays as it was.
    same_outputs = not project.promotion and baseline.has_weights_of(tested)
    # A shared file that is smaller than the model's own is assumed to hold settings, not weights.
    shares_weights = files and _size(files) >= _size(project.files.get("model", []))
    how = f"both models read {format_list(files)}" if files else "the baseline has no `path`"
    if own(TESTED, files) or (same_outputs and (shares_weights or project.models[BASELINE].path is None)):
        reason = f"{how}, and the two are one model. `load` must read the weights from the `path` that it is given"
        return {"baseline:separate": Check(verdict="fail", reason=reason)}
    checks, tested_load = {}, project.spec.model.load
    if files:
        reason = f"{how}, which no promotion copies. If that holds weights, make `path` a folder that holds them"
        checks["baseline:separate"] = Check(verdict="warn", reason=reason)
    if (
        own(TESTED, read[TESTED])
        and not own(BASELINE, read[BASELINE])
        and not project.revision  # Its files lie where no read is recorded.
        and tested_load
        and tested_load == project.models[BASELINE].load
    ):
        reason = f"`load` did not open {project.models[BASELINE].name}. It must read the `path` that it is given"
        # Models that are fed alike show this later by their equal predictions.
        is_shown = tested.form.model_dump() != baseline.form.model_dump() and baseline.has_weights_of(tested)
        reason = f"{reason}, and not keep the first model that it loaded"
        checks[NOT_LOADED] = Check(verdict="fail" if is_shown else "warn", reason=reason)
    return checks


def _size(paths: Iterable[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (visible_files(path) if path.is_dir() else [path]))


def scaling_check(project: Project, baseline: Model, test: Suite, task: Task) -> dict[str, Check]:
    """Check whether a common normalization suits the baseline better than the one inherited from `model`.

    This changes the baseline's preprocessing, so the caller must discard that `Model` afterwards.
    """
    if "pixels" not in project.inherited_model_keys:
        return {}
    subset = test.take(test.evenly_spaced_rows(STRUCTURED_SAMPLE_SIZE if task.has_structure else SAMPLE_SIZE))

    def right() -> Scores:
        """Return whether the baseline is right on each input, or where that is a matter of degree, how far."""
        pieces = [(baseline.predict(subset.read(rows)), subset.labels[rows]) for rows in subset.batch_rows()]
        if (metric := task.define_metrics().get(task.case_metric)) is None or metric.statistics is None:
            return np.concatenate([1.0 - task.errors(*piece) for piece in pieces])
        return np.concatenate([metric.statistics(*piece)[:, 0] for piece in pieces])

    as_borrowed = right()
    could_gain = (as_borrowed < 1).sum() > MIN_Z_SCORE**2
    for name, pixels in normalization.candidate_normalizations(subset).items() if could_gain else ():
        normalization.set_normalization(baseline, subset, pixels)
        gains = (other := right()) - as_borrowed
        if gains.sum() > MIN_Z_SCORE * np.sqrt(np.square(gains).sum()):
            reason = (
                f"the baseline is {as_borrowed.mean():.0%} right with the model's `pixels`, and "
                f"{other.mean():.0%} with {name}. Give it its own, as `baseline.pixels`"
            )
            return {"baseline:pixels": Check(verdict="fail", reason=reason)}
    return {}
