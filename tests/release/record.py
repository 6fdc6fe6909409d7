"""Write the stored samples of the current release: `pytest tests/release/record.py`.

It overwrites nothing, since what a later release writes proves nothing about an earlier one.
"""

import shutil
from pathlib import Path

from dntest import __version__
from tests.release import photos, project
from tests.release.project import HERE, SPEC, command

RESULTS = ("verdict.json", "metrics.json", "cases.parquet", "slices.json", "passed.json", "owner.json")


def store(sandbox, name, *folders):
    (target := HERE / f"formats/{__version__}-{name}").mkdir()
    for folder in ("specs", "baselines", "regressions", *folders):
        shutil.copytree(folder, target / folder)
    (target / sandbox.results).mkdir(parents=True)
    for file in filter(Path.exists, (sandbox.results / result for result in RESULTS)):
        shutil.copy(file, target / sandbox.results)
    shutil.copy(sandbox.results / ".gitignore", target / sandbox.results / "gitignore")  # Or Git would heed it here.


def test_record_a_classifier_on_jpeg_files(sandbox):
    project.write_project()
    photos.write_classified()
    sections = {
        "model": project.MODEL,
        "baseline": {"path": "baselines/model.json", "first_run": True, "anchor": "baselines/anchor.json"},
        "data": {"test": "photos/test.csv"},
        "generators": {"live": {"method": "collected", "path": "photos/live"}},
        "prioritizers": {"doubt": {"method": "margin"}},
        "slices": {"columns": {"method": "column"}},
        "gates": {"clean": {"min": 0.5, "max_drop": 0.3}},
    }
    sandbox.run(**sections)
    for suite, options in (("live", ("--budget", 6, "--random", 0.5)), ("test", ("--budget", 1))):
        command(sandbox, "sheet", SPEC, suite, *options)
        project.fill_in(sheet := f"labelling/check/{suite}-1/sheet.csv", label="left")
        command(sandbox, "label", SPEC, sheet)
    sandbox.run()
    command(sandbox, "promote", SPEC)
    command(sandbox, "pin", SPEC, "--suite", "test", "--top", 2)

    project.write_model(project.SIMILAR)
    sections["generators"]["pinned"] = {"method": "collected", "path": "regressions/check/cases.csv"}
    sandbox.run(**sections, labels="labels/check.csv")
    store(sandbox, "jpeg", "photos", "labels")


def test_record_a_detector_on_rotated_jpeg_files(sandbox):
    project.write_project()
    photos.write_yolo()
    sandbox.run(
        task="detection",
        model={"path": "model.json", "load": "bands:load_detector", "pixels": "0-1"},
        baseline={"path": "baselines/model.json", "first_run": True},
        data={"test": "yolo/data.yaml"},
        gates={"clean": {"metric": "map50", "min": 0.2}},
    )
    command(sandbox, "promote", SPEC)
    command(sandbox, "pin", SPEC, "--suite", "test")
    store(sandbox, "yolo", "yolo")
