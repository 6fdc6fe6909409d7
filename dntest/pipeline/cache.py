"""The one cache of what steps make. It is addressed by content, and works the same with and without DVC.

A step's result lies in `stages/<phase>/<step>.<key>/`. The key is the digest of the step's function and of all that it
reads. A model's role is no part of it, so what a model gave as the tested one is found once it is the baseline. Each
phase keeps only the results of its latest run, and its `index.json` says which of them belongs to which step.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from dntest.core.digests import digest_value
from dntest.core.errors import DntestError
from dntest.core.files import atomic_write, remove
from dntest.core.records import VersionedRecord
from dntest.data.formats.image_folder import visible_files
from dntest.evaluation.verdict_records import StepProvenance
from dntest.pipeline import graph
from dntest.pipeline.digests import digest_files
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.graph import REPORT, WHOLE_SPEC, Step
from dntest.pipeline.libraries import installed_libraries
from dntest.pipeline.project import INDEX, Index, Project
from dntest.pipeline.provenance import FILE, LIBRARY, OUTPUT, SETTING, Digests

RECEIPT = "receipt.json"


class Receipt(VersionedRecord):
    """`receipt.json`, which records in a result's folder what the step read and wrote."""

    inputs: dict[str, str]
    """The digests of what the step read. Those of the files that user code opened are no part of the result's key."""
    output: str
    """The digest of the rest of the folder."""


def contents(folder: Path) -> dict[str, str]:
    """Return the digest of each file that a step wrote, by its path in the folder."""
    files = (file for file in visible_files(folder) if file.name != RECEIPT)
    return {file.relative_to(folder).as_posix(): digest_files([file]) for file in files}


def receipt_in(folder: Path) -> Receipt | None:
    try:
        return Receipt.read(folder / RECEIPT)
    except DntestError:
        return None


def is_as_written(folder: Path) -> bool:
    return (receipt := receipt_in(folder)) is not None and receipt.output == digest_value(contents(folder))


class Cache:
    """The results of one run's steps. Ask for them in the order of `steps`, since keys follow from earlier results."""

    def __init__(self, project: Project) -> None:
        self.project, self.steps = project, graph.steps(project)
        self._digests = Digests(project)
        self._timestamps: dict[str, dict[str, int]] = {}
        self._contents: dict[str, dict[str, str]] = {}
        self._inputs: dict[str, dict[str, str]] = {}
        self._folders: dict[str, Path] = {}

    def declared_inputs(self, step: Step) -> dict[str, str]:
        """Return the digests of all that the graph says a step reads, by their keys in the provenance."""
        reads = step.reads
        for key in reads.files - self._timestamps.keys():
            self.project.require_files([key])  # This fetches a baseline from `baseline.rev`.
            self._timestamps[key] = _timestamps(_files_in(self.project.files[key]))
        settings = ["spec" if key == WHOLE_SPEC else SETTING + key for key in reads.keys]
        inputs = {key: self._digests[key] for key in ("release", *sorted(settings), *sorted(reads.files))}
        if step.name == graph.PREFLIGHT:
            inputs |= {LIBRARY + name: digest for name, digest in installed_libraries(self.project).items()}
        if step.name == REPORT:  # Its verdict names them.
            inputs |= {
                key: digest for read in self._inputs.values() for key, digest in read.items() if key.startswith(FILE)
            }
        return inputs | {OUTPUT + output: self._output_digest(output) for output in sorted(reads.outputs)}

    def find(self, step: Step) -> bool:
        """Return whether the cache holds a step's result, unharmed. If so, later steps can be asked for."""
        declared = self.declared_inputs(step)
        if (receipt := receipt_in(folder := self._folder(step, declared))) is None:
            return False
        opened = {key: digest for key, digest in receipt.inputs.items() if key.startswith(FILE)}
        if any(self._digests[key] != digest for key, digest in opened.items()):
            return False
        if digest_value(written := contents(folder)) != receipt.output:
            return False
        self._folders[step.name], self._contents[step.name], self._inputs[step.name] = (
            folder,
            written,
            declared | opened,
        )
        return True

    @contextmanager
    def making(self, step: Step) -> Iterator[Path]:
        """Yield a draft folder, which becomes the step's result if the block succeeds and its files stay unchanged."""
        project, declared = self.project, self.declared_inputs(step)
        keys, folder = step.reads.files | graph.files_behind(project, step), self._folder(step, declared)
        with atomic_write(folder) as draft:
            draft.mkdir()
            with files_read(ignored=[project.folder, *(path for key in keys for path in project.files[key])]) as seen:
                yield draft
            # A digest would miss a file that was changed, and changed back.
            files = {
                key: _files_in(project.files[key]) if key in step.reads.files else self._timestamps[key] for key in keys
            }
            if any(_timestamps(files[key]) != self._timestamps[key] for key in keys):
                raise DntestError(f"a file that '{step.name}' reads was changed while it ran. Start the run again.")
            project.opened_files.update(seen)
            opened = [] if step.name == REPORT else [FILE + path.as_posix() for path in project.undeclared_files]
            inputs, written = declared | {key: self._digests[key] for key in opened}, contents(draft)
            Receipt(inputs=inputs, output=digest_value(written)).write(draft / RECEIPT)
            remove(folder)
        self._folders[step.name], self._contents[step.name], self._inputs[step.name] = folder, written, inputs

    def record(self, step: Step) -> None:
        """Enter a step's result in the index, through which later steps and other commands find it."""
        path = self.project.phase_folder(step.phase) / INDEX
        _write_index(path, Index.of(path).results | {step.name: self._folders[step.name].name})

    def prune(self, phase: str) -> None:
        """Delete whatever a finished phase has not used."""
        used = {step.name: self._folders[step.name].name for step in self.steps if step.phase == phase}
        _write_index((folder := self.project.phase_folder(phase)) / INDEX, used)
        for entry in (entry for entry in folder.iterdir() if entry.name not in (INDEX, *used.values())):
            remove(entry)

    def provenance(self) -> dict[str, StepProvenance]:
        """Return what every step read, and those of its outputs that another read. All but the report must be done."""
        inputs = self._inputs | {REPORT: self.declared_inputs(self.steps[-1])}
        outputs = {key: digest for read in inputs.values() for key, digest in read.items() if key.startswith(OUTPUT)}

        def written_by(step: str) -> dict[str, str]:
            return {key: outputs[key] for key in sorted(outputs) if f"{key}/".startswith(f"{OUTPUT}{step}/")}

        return {step: StepProvenance(inputs=read, outputs=written_by(step)) for step, read in inputs.items()}

    def changed_inputs(self, step: Step) -> list[str] | None:
        """Return the keys of what has changed since a step's latest result was made, or None if it has none."""
        if (folder := self.project.latest_result(step.name)) is None or (receipt := receipt_in(folder)) is None:
            return None
        now = self.declared_inputs(step) | {key: self._digests[key] for key in receipt.inputs if key.startswith(FILE)}
        return sorted({key for key, _ in now.items() ^ receipt.inputs.items()})

    def _output_digest(self, output: str) -> str:
        step, _, part = output.partition("/")
        written = self._contents[step]
        if part in written:  # Its name may hold a role.
            return written[part]
        return digest_value(
            {name: digest for name, digest in written.items() if not part or name.startswith(f"{part}/")}
        )

    def _folder(self, step: Step, inputs: Mapping[str, str]) -> Path:
        without_role = {}
        if step.role:
            without_role = {OUTPUT + own.name: f"own {own.kind}" for own in self.steps if own.role == step.role}
            without_role[OUTPUT + graph.model_record(step.role)] = "own model"
        read = {without_role.get(key, key): digest for key, digest in inputs.items()}
        key = digest_value([step.action, step.arguments, read])
        return self.project.phase_folder(step.phase) / f"{step.kind}.{key[:20]}"


def _write_index(path: Path, results: dict[str, str]) -> None:
    if Index.of(path).results != results:
        Index(results=dict(sorted(results.items()))).write(path)


def _files_in(paths: list[Path]) -> Iterator[str]:
    return (str(file) for path in paths for file in (visible_files(path) if path.is_dir() else [path]))


def _timestamps(files: Iterable[str]) -> dict[str, int]:
    found = {}
    for file in files:
        with suppress(OSError):
            found[file] = hash(((status := os.stat(file)).st_mtime_ns, status.st_size))  # noqa: PTH116
    return found
