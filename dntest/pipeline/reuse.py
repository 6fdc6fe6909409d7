"""What a model gave while it was the tested one, for use once it is the baseline or the anchor.

DVC deletes a stage's folder before it runs the stage again. So the first stage of a run sets the promoted model's
folders aside, and the last one removes them. They are used only where everything that made them is unchanged.
"""

import shutil
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dntest.core.arrays import ArrayFile
from dntest.core.files import remove
from dntest.core.records import VersionedRecord
from dntest.pipeline import graph
from dntest.pipeline.digests import digest_files, digest_value
from dntest.pipeline.project import MODEL_CONFIG_KEYS, TESTED, Project, model_key
from dntest.pipeline.provenance import (
    FILE,
    RECEIPT,
    Digests,
    Receipt,
    declared_keys,
    digest_output,
    output_key,
    receipt_in,
)

if TYPE_CHECKING:
    from dntest.pipeline.artifacts import Artifacts

SCORED = "scored.json"
SAMPLE_SIZE = 32
TOLERANCE = 1e-3
"""How much an output may differ from the stored one, as it does on another processor."""


class Scored(VersionedRecord):
    """Which model's outputs a folder holds, and on which cases, by digests that do not depend on the model's role."""

    model: str
    suites: dict[str, str]

    @classmethod
    def of(cls, artifacts: "Artifacts", role: str) -> "Scored":
        project = artifacts.project
        folders = {name: graph.suite_folder(project, name, role) for name in project.spec.suites}
        return cls(model=_model_digest(artifacts, role), suites={name: _cases(one) for name, one in folders.items()})


def set_aside(project: Project) -> None:
    """Copy the tested model's outputs and its own suites, if that model has been promoted since."""
    predict, kept = project.stage_folder(graph.predict_step(TESTED)), aside_folder(project)
    receipt, promotion = receipt_in(predict), project.promotion
    if not (receipt and promotion and receipt.inputs.get("model") == promotion.digest):
        return
    if receipt == receipt_in(kept / predict.name):
        return
    remove(kept)
    attacked = [name for name in project.spec.generators if project.spec.runs_on_each_model(f"generators.{name}")]
    for folder in (*(graph.suite_folder(project, name, TESTED) for name in attacked), predict):
        if folder.is_dir():
            shutil.copytree(folder, kept / folder.name, copy_function=shutil.copyfile)


def aside_folder(project: Project) -> Path:
    return project.stage_folder(".promoted")


class EarlierResults:
    """The results that were set aside, as far as they hold for the model in this role."""

    def __init__(self, artifacts: "Artifacts", role: str) -> None:
        self._artifacts, self._project, self._role = artifacts, artifacts.project, role
        self._predictions = aside_folder(self._project) / graph.predict_step(TESTED)

    def outputs(self, suite: str) -> Path | None:
        """Return the file of the model's outputs on a suite."""
        cases = _cases(graph.suite_folder(self._project, suite, self._role))
        return self._predictions / f"{suite}.npy" if self._scored and self._scored.suites.get(suite) == cases else None

    def copy_suite(self, name: str, target: Path) -> bool:
        """Copy the suite that a generator made for this model, and return whether there was one."""
        project, generator = self._project, self._project.spec.generators[name]
        folder = aside_folder(project) / graph.suite_step(project, name, TESTED)
        # What a generator fits or compares with depends on the role.
        if generator.uses() or generator.is_fitted or not (receipt := _whole(folder)) or not self._scored:
            return False
        current, of_model = Digests(project), ("model", "model.code", "spec:model")
        step = next(one for one in graph.steps(project) if one.name == folder.name)
        keys = {*receipt.inputs, *declared_keys(project, step)}.difference(of_model)
        if any(receipt.inputs.get(key) != current[key] for key in keys):
            return False
        scored = Receipt.read(self._predictions / RECEIPT).inputs
        if any(receipt.inputs.get(key) != scored.get(key) for key in of_model):
            return False
        for file in (file for file in folder.iterdir() if file.name != RECEIPT):
            shutil.copyfile(file, target / file.name)
        return True

    @cached_property
    def _scored(self) -> Scored | None:
        """The record of the outputs that were set aside, if they are this model's, and it still gives them."""
        if self._role == TESTED or not _whole(self._predictions) or not (self._predictions / SCORED).exists():
            return None
        artifacts, scored = self._artifacts, Scored.read(self._predictions / SCORED)
        is_same_data = scored.suites["test"] == _cases(graph.split_folder(self._project, "test"))
        if not is_same_data or scored.model != _model_digest(artifacts, self._role):
            return None
        # No digest covers an environment variable, or a file that only a compiled library reads.
        test = artifacts.split("test")
        rows = test.evenly_spaced_rows(SAMPLE_SIZE)
        then = ArrayFile(self._predictions / "test.npy")[rows]
        task = artifacts.task(self._role)
        now = task.pack_outputs(artifacts.model(self._role).predict(test.read(rows)))
        then, now = task.summarise_outputs(then), task.summarise_outputs(now)
        return scored if then.shape == now.shape and np.allclose(then, now, TOLERANCE, TOLERANCE) else None


def _whole(folder: Path) -> Receipt | None:
    """Return a folder's receipt, unless the folder was changed, or user code read a file outside the spec."""
    receipt = receipt_in(folder)
    is_whole = receipt and receipt.output == digest_output(folder)
    return receipt if receipt and is_whole and not any(key.startswith(FILE) for key in receipt.inputs) else None


def _cases(folder: Path) -> str:
    """Return the digest of a suite's table, which holds a hash of every input, and of how the inputs are read."""
    return digest_files([folder / "cases.parquet", folder / "suite.json"])


def _model_digest(artifacts: "Artifacts", role: str) -> str:
    project, key = artifacts.project, model_key(role)
    settings = project.models[role].model_dump(mode="json", include=MODEL_CONFIG_KEYS, warnings=False)
    settings["classes"] = settings["classes"] or artifacts.info.class_names or None
    info = output_key(project, project.stage_folder("preflight") / "info.json")
    libraries = output_key(project, project.stage_folder(graph.PLAN) / graph.LIBRARIES)
    current = Digests(project)
    read = [current[one] for one in ("release", key, f"{key}.code", "spec:task", "task.code", info, libraries)]
    return digest_value([settings, project.decision_rule(role), *read])
