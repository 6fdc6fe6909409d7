"""Writes the stored files of this folder. It was run once, with release 0.1.0: `pytest tests/release/record.py`.

It refuses to overwrite them, since what a later release writes proves nothing about 0.1.0.
"""

import json
import shutil
from pathlib import Path

from tests.release import project, seeded
from tests.release.project import HERE, SPEC, command
from tests.release.schema import schema_keys

RESULTS = ("verdict.json", "metrics.json", "cases.parquet", "passed.json", "owner.json")


def store(name, text):
    with (HERE / name).open("x") as file:
        file.write(text + "\n")


def test_record_the_keys(sandbox):
    keys = schema_keys(json.loads(command(sandbox, "schema")))
    store("keys.json", "{\n" + ",\n".join(f' "{key}": {json.dumps(one)}' for key, one in keys.items()) + "\n}")


def test_record_the_seeds(sandbox):
    observed = {}
    for seed in (0, 7):
        observed[str(seed)] = seeded.observe(sandbox, seed)
        for sheet in Path().glob("*/sheet.csv"):
            shutil.rmtree(sheet.parent)
    store("seeds.json", json.dumps(observed, indent=1))


def test_record_two_weeks_of_a_project(sandbox):
    sections = {
        "model": project.MODEL,
        "baseline": {"path": "baselines/model.json", "first_run": True},
        "data": project.DATA,
        "generators": {"noisy": {"method": "noise", "count": 30}, "live": project.LIVE},
        "prioritizers": {"doubt": {"method": "margin"}},
        "gates": {"clean": {"min": 0.8, "max_drop": 0.1}},
    }
    project.write_project()
    sandbox.run(**sections)
    command(sandbox, "promote", SPEC)
    command(sandbox, "pin", SPEC, "--top", 3)
    command(sandbox, "sheet", SPEC, "live", "--budget", 6, "--random", 0.5)
    project.fill_in(sheet := "labelling/check/live-1/sheet.csv", label="left")
    command(sandbox, "label", SPEC, sheet)

    project.write_model(project.SIMILAR)
    sections["generators"]["pinned"] = {"method": "collected", "path": "regressions/check/cases.csv"}
    sections["gates"]["pinned"] = {"suite": "pinned", "metric": "errors", "cases": "all", "max": 3}
    sandbox.run(**sections, labels="labels/check.csv")

    (target := HERE / "formats/v1-project").mkdir()
    for folder in ("specs", "baselines", "labels", "regressions"):
        shutil.copytree(folder, target / folder)
    shutil.copy(sheet, target)
    (target / sandbox.results).mkdir(parents=True)
    for name in RESULTS:
        shutil.copy(sandbox.results / name, target / sandbox.results)
    shutil.copy(sandbox.results / ".gitignore", target / sandbox.results / "gitignore")  # Or Git would heed it here.
