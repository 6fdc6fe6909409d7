"""What each step read and wrote, as digests. A verdict holds only while every link of that chain does.

A step names each thing that it read by a key:

    release            the version of dntest
    spec, spec:KEY     the whole spec, or one of its settings
    model, data.test   the files that a spec key names
    file:PATH          a file that user code opened, and the spec does not name
    output:PATH        what another step wrote, from the results folder
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dntest import __version__
from dntest.core.errors import DntestError, format_list
from dntest.core.records import VersionedRecord
from dntest.data.formats.image_folder import visible_files
from dntest.evaluation.verdict import StepProvenance
from dntest.pipeline.digests import digest_files, digest_folder, digest_value
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.graph import BASELINE_FILES, FOR_DVC, PLAN, READY, REPORT, WHOLE_SPEC, Step, scanned_data, steps
from dntest.pipeline.project import ANCHOR, Project

RECEIPT = "receipt.json"
SETTING, FILE, OUTPUT = "spec:", "file:", "output:"
MISSING = "missing"


class Receipt(VersionedRecord):
    """`receipt.json`, which records in a step's folder what the step read and wrote."""

    inputs: dict[str, str]
    """The digests of what the step read, by key."""
    output: str
    """The digest of the rest of the folder."""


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
        if key.startswith((FILE, OUTPUT)):
            return digest_output(Path(name) if key.startswith(FILE) else project.folder / name)
        return project.digests([key])[key] if key in project.files else MISSING


def digest_output(path: Path) -> str:
    if path.is_dir():
        return digest_folder(path, (file for file in visible_files(path) if file.name != RECEIPT))
    return digest_files([path]) if path.exists() else MISSING


def output_key(project: Project, path: Path) -> str:
    return OUTPUT + path.relative_to(project.folder).as_posix()


def declared_keys(project: Project, step: Step) -> list[str]:
    """Return the keys of all that the graph says a step reads."""
    settings = ["spec" if key == WHOLE_SPEC else SETTING + key for key in step.reads.keys]
    outputs = [output_key(project, path) for path in step.reads.artifacts - {project.stage_folder(PLAN) / READY}]
    return ["release", *sorted(settings), *sorted(step.reads.files), *sorted(outputs)]


@contextmanager
def recorded(project: Project, step: Step, draft: Path) -> Iterator[None]:
    """Record the block's inputs in a receipt in its draft folder. Raise if they are missing, stale or modified."""
    data = scanned_data(project, step)
    paths = [path for key in (*step.reads.files, *data) for path in project.files[key]]
    before, current = _timestamps(paths), Digests(project)
    read = {key: current[key] for key in declared_keys(project, step)}
    if missing := [key.removeprefix(OUTPUT) for key, digest in read.items() if digest == MISSING]:
        raise DntestError(
            f"'{step.name}' needs {format_list(missing)}, which no stage has made yet. {project.rerun_hint}"
        )
    for key, scan in data.items():
        if (receipt := _receipt(project, scan)) is None or receipt.inputs.get(key) != current[key]:
            raise DntestError(f"{key} has changed since '{scan}' read it. {project.rerun_hint}")

    with files_read(ignored=[project.folder, *paths]) as seen:
        yield
    if _timestamps(paths) != before:  # A digest would miss a file that was changed, and changed back.
        raise DntestError(f"a file that '{step.name}' reads was changed while it ran. Start the run again.")
    project.opened_files.update(seen)
    keys = [FILE + path.as_posix() for path in project.undeclared_files]
    Receipt(inputs=read | {key: current[key] for key in keys}, output=digest_output(draft)).write(draft / RECEIPT)


def is_as_written(project: Project, step: str) -> bool:
    """Return whether a step's folder holds exactly what the step wrote."""
    receipt = _receipt(project, step)
    return receipt is not None and receipt.output == digest_output(project.stage_folder(step))


def why_stale(project: Project, step: Step, current: Digests) -> list[str]:
    """Return the keys whose digests have changed since a step ran. The list is empty if the step is current."""
    receipt, own = _receipt(project, step.name), output_key(project, project.stage_folder(step.name))
    if receipt is None or receipt.output != current[own]:
        return [own]
    declared = declared_keys(project, step)
    keys = dict.fromkeys([*declared, *receipt.inputs])
    return [
        key for key in keys if receipt.inputs.get(key) != current[key] or not (key in declared or key.startswith(FILE))
    ]


def chain(project: Project) -> dict[str, StepProvenance]:
    """Return the provenance of every step up to the report, or raise if one of them is stale."""
    current, read = Digests(project), {PLAN: dict[str, str]()}
    for step in steps(project):
        if step.name == REPORT:
            read[step.name] = {key: current[key] for key in declared_keys(project, step)}
        elif step.name not in FOR_DVC:
            if changed := why_stale(project, step, current):
                raise DntestError(
                    f"the stage '{step.name}' is stale: {format_keys(changed)} changed. {project.rerun_hint}"
                )
            read[step.name] = Receipt.read(project.stage_folder(step.name) / RECEIPT).inputs
    outputs = sorted({key for digests in read.values() for key in digests if key.startswith(OUTPUT)})

    def wrote(step: str) -> dict[str, str]:
        folder = output_key(project, project.stage_folder(step))
        return {key: current[key] for key in outputs if f"{key}/".startswith(f"{folder}/")}

    return {step: StepProvenance(inputs=digests, outputs=wrote(step)) for step, digests in read.items()}


def tested_inputs(provenance: Mapping[str, StepProvenance]) -> dict[str, str]:
    """Return the digests of the whole spec and of the user's files."""
    read = (entry for step in provenance.values() for entry in step.inputs.items())
    return {key: digest for key, digest in sorted(read) if key != "release" and not key.startswith((SETTING, OUTPUT))}


def broken_links(provenance: Mapping[str, StepProvenance], current: Digests) -> list[str]:
    """Return the keys at which a stored chain fails. This needs none of the steps' own files."""
    wrote = {key: digest for step in provenance.values() for key, digest in step.outputs.items()}
    read = (entry for step in provenance.values() for entry in step.inputs.items())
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
    return {model + end for model in models for end in ("", ".promotion", *[".code"] * has_same_code)}


def format_keys(keys: Iterable[str]) -> str:
    return format_list(list(dict.fromkeys(key.partition(":")[2] or key for key in keys)), limit=6)


def receipt_in(folder: Path) -> Receipt | None:
    try:
        return Receipt.read(folder / RECEIPT)
    except DntestError:
        return None


def _receipt(project: Project, step: str) -> Receipt | None:
    return receipt_in(project.stage_folder(step))


def _timestamps(paths: list[Path]) -> list[int]:
    files = (file for path in paths for file in (visible_files(path) if path.is_dir() else [path]) if file.exists())
    return [hash((status.st_mtime_ns, status.st_size)) for status in map(Path.stat, files)]
