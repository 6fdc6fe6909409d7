"""Scan every split of the data, and check it."""

from pathlib import Path

from dntest.core.errors import DntestError, error_context
from dntest.data.check_config import Checks
from dntest.data.checks import check_splits, input_table
from dntest.data.expectations import check_expectations
from dntest.data.metadata import find_column
from dntest.data.scan import DatasetScan, scan_dataset
from dntest.data.suite_files import save_scan
from dntest.pipeline.project import Project


def check(project: Project, folder: Path) -> None:
    data, scans = project.spec.data, {}
    for split, dataset in data.splits.items():
        with error_context(f"data.{split}"):
            scans[split] = scan_dataset(dataset, split, data.reading, project.spec.task)
        save_scan(scans[split], folder / split)

    require_test_data(scans["test"], [column for scan in scans.values() for column in scan.columns])
    table = input_table(scans)
    table.to_parquet(folder / "inputs.parquet", index=False)
    checks = check_splits(scans, table, data.checks) | check_expectations(table, data.expect)
    Checks(checks=checks).write(folder / "checks.json")


def require_test_data(test: DatasetScan, every_column: list[str]) -> None:
    path = test.origin.dataset.path
    if test.usable.empty:
        raise DntestError(f"data.test: {path} holds no usable input. Point it at your test data.")
    reading = test.origin.reading
    for key, names in (("group_by", [reading.group_by]), ("metadata", reading.metadata), ("show", reading.show)):
        for name in filter(None, names or ()):
            with error_context(f"data.{key} ({path})"):
                find_column(name, test.columns if key == "group_by" else list(dict.fromkeys(every_column)))
    if test.usable["label"].isna().all():
        raise DntestError(
            f"data.test: {path} has no labels. Sort images into class folders, or name the labels "
            "as in {path: ..., labels: ...}. For several labels each, set `task: multilabel`. "
            "Unlabelled inputs belong under `generators`, as `collected`."
        )
