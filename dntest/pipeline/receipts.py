"""Each step records what it read, so that a report cannot vouch for inputs that a step never saw."""

from dntest.errors import DntestError
from dntest.pipeline.digests import digest_value
from dntest.pipeline.graph import WHOLE_SPEC, Step
from dntest.pipeline.project import Project
from dntest.records import Record

RECEIPT = "receipt.json"


class Receipt(Record):
    settings: str
    files: dict[str, str]


def receipt(project: Project, step: Step) -> Receipt:
    return Receipt(settings=_settings(project, step), files=project.digests(step.reads.files))


def tested_inputs(project: Project, steps: list[Step]) -> dict[str, str]:
    """The digests on which all these steps agree."""
    inputs = {"spec": project.spec_digest}
    for step in steps:
        if WHOLE_SPEC in step.reads.keys:
            continue
        found = Receipt.read(project.stage_folder(step.name) / RECEIPT)
        agreed = all(inputs.setdefault(key, digest) == digest for key, digest in found.files.items())
        if found.settings != _settings(project, step) or not agreed:
            raise DntestError(
                f"the stages did not all see the same spec and files, beginning with '{step.name}'. "
                f"Run `dntest run {project.typed}`."
            )
    return dict(sorted(inputs.items()))


def _settings(project: Project, step: Step) -> str:
    return digest_value({key: project.document.get(key) for key in step.reads.keys})
