"""What each step read and wrote, as digests. A verdict holds only while every link of that chain does.

A step names each thing that it read by a key:

    release            the version of dntest
    spec, spec:KEY     the whole spec, or one of its settings
    model, data.test   the files that a spec key names
    file:PATH          a file that user code opened, and the spec does not name
    library:NAME       a library that models run on. The gate ignores these, so that it can run on another machine
    output:STEP/PATH   what another step wrote, or a part of that
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from dntest import __version__
from dntest.comparison.experiment import ANCHOR
from dntest.core.digests import digest_value
from dntest.core.errors import format_list
from dntest.evaluation.verdict_records import StepProvenance
from dntest.pipeline.digests import digest_files
from dntest.pipeline.project import Project

SETTING, FILE, LIBRARY, OUTPUT = "spec:", "file:", "library:", "output:"
MISSING = "missing"
BASELINE_FILES = ("baseline", "baseline.promotion")
"""The keys of the files that a promotion replaces."""


class Digests(dict[str, str]):
    """The current digest for each key, computed from the content on first access."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def __missing__(self, key: str) -> str:
        self[key] = self._digest(key)
        return self[key]

    def _digest(self, key: str) -> str:
        project, name = self._project, key.partition(":")[2]
        if key in ("release", "spec"):
            return __version__ if key == "release" else project.spec_digest
        if key.startswith(SETTING):
            return digest_value(project.document.get(name))
        if key.startswith(FILE):
            return digest_files([Path(name)]) if Path(name).exists() else MISSING
        return project.digests([key])[key] if key in project.files else MISSING


def tested_inputs(provenance: Mapping[str, StepProvenance]) -> dict[str, str]:
    """Return the digests of the whole spec and of the user's files."""
    read = (entry for step in provenance.values() for entry in step.inputs.items())
    return {
        key: digest
        for key, digest in sorted(read)
        if key != "release" and not key.startswith((SETTING, LIBRARY, OUTPUT))
    }


def broken_links(provenance: Mapping[str, StepProvenance], current: Digests) -> list[str]:
    """Return the keys at which a stored chain fails. This needs none of the steps' own files."""
    wrote = {key: digest for step in provenance.values() for key, digest in step.outputs.items()}
    read = (entry for step in provenance.values() for entry in step.inputs.items())
    read = (entry for entry in read if not entry[0].startswith(LIBRARY))
    broken = {key for key, digest in read if digest != (wrote.get(key) if key.startswith(OUTPUT) else current[key])}
    return sorted(broken)


def changed_inputs(project: Project, tested: Mapping[str, str], current: Digests) -> set[str]:
    """Return the keys of the spec and the user's files that differ from those that a verdict tested."""
    return {key for key in {"spec", *project.files, *tested} if tested.get(key) != current[key]}


def replaced_by_promotion(project: Project, tested: Mapping[str, str], current: Digests) -> set[str]:
    """Return the keys that changed only because a verdict's model was promoted, without force. That verdict stands."""
    record = project.promotion
    if record is None or record.forced or {tested.get("model"), current["baseline"]} != {record.digest}:
        return set()
    if any(tested.get(key) != record.verdict.inputs.get(key) for key in BASELINE_FILES):
        return set()
    is_first_anchor = project.promotions.get(ANCHOR) == record and current["baseline.anchor"] == record.digest
    models = ["baseline", *(["baseline.anchor"] if is_first_anchor and "baseline" not in tested else [])]
    # The baseline now has the tested model's code, but a change to any code is a change.
    has_same_code = current["baseline.code"] == current["model.code"]
    return {
        model + end for model in models for end in ("", ".promotion", ".training", ".train", *[".code"] * has_same_code)
    }


def format_keys(keys: Iterable[str]) -> str:
    return format_list(list(dict.fromkeys(key.partition(":")[2] or key for key in keys)), limit=6)
