"""The first steps: the plan, and the checks on the data."""

from pathlib import Path
from typing import TYPE_CHECKING

from dntest.data.expectations import Checks
from dntest.errors import DntestError, about
from dntest.pipeline.project import Project

if TYPE_CHECKING:
    from dntest.data.survey import Survey


def plan(project: Project, folder: Path) -> None:
    """Every other stage waits for this file. It never changes, so it makes none of them run again."""
    (folder / "ready").write_text("The stages match the spec.\n")


def check(project: Project, folder: Path) -> None:
    from dntest.data.checking import check_data, input_table
    from dntest.data.suites import save_survey
    from dntest.data.survey import survey

    data, has_classes = project.spec.data, project.spec.task.has_classes
    surveys = {}
    for split, dataset in data.splits.items():
        with about(f"data.{split}"):
            surveys[split] = survey(dataset, split, data.reading, has_classes)
        save_survey(surveys[split], folder / split)

    require_test_data(surveys["test"])
    table = input_table(surveys)
    table.to_parquet(folder / "inputs.parquet", index=False)
    Checks(checks=check_data(surveys, table, data.checks, data.expect, has_classes)).write(folder / "checks.json")


def require_test_data(test: "Survey") -> None:
    path = test.origin.dataset.path
    if test.usable.empty:
        raise DntestError(f"data.test: {path} holds no usable input. Point it at your test data.")
    if test.usable["label"].isna().all():
        raise DntestError(
            f"data.test: {path} has no labels. Sort images into class folders, or name the labels "
            "as in {path: ..., labels: ...}. Unlabelled inputs belong under `generators`, as `collected`."
        )
