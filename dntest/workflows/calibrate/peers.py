"""Train the baseline's peers, keep them beside it, and write what follows from them into the spec."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from dntest.comparison.calibration import GateCalibration, calibrate_gates
from dntest.comparison.experiment import BASELINE
from dntest.core.console import format_duration, log
from dntest.core.errors import DntestError
from dntest.core.files import atomic_write, remove, rewrite_text
from dntest.core.git import has_dvc
from dntest.core.yaml import Document
from dntest.evaluation.promotion import Retrains
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.digests import digest_files
from dntest.pipeline.dvc import commands, root_stage, yaml_edits
from dntest.pipeline.graph import COMPARE, PREFLIGHT
from dntest.pipeline.project import Project
from dntest.pipeline.runner import run_phases
from dntest.spec.loading import validate
from dntest.workflows.calibrate.retraining import Retraining
from dntest.workflows.promote import model_config

FIRST_SEED = 1001
"""Far from the seeds that people type, so that no peer repeats the tested model."""


def require_comparison(project: Project) -> None:
    if BASELINE not in project.models or not any(gate.max_drop is not None for gate in project.spec.gates.values()):
        raise DntestError(
            "seeds matter only to a gate with `max_drop` that has a baseline. Add those, or run `dntest promote` first."
        )


def renew_peers(project: Project, retraining: Retraining, count: int) -> Project:
    """Train new peers, in place of those that an earlier calibration trained, and list them in the spec."""
    folder = Path(project.models[BASELINE].name).with_name(f"{project.name}-peers")
    _require_own(folder)
    # Any fault of the spec shows here, and not after hours of training.
    config = model_config(project, Artifacts(run_phases(project, until=PREFLIGHT)).info)
    names = [f"seed-{FIRST_SEED + number}{retraining.model.suffix}" for number in range(count)]
    with atomic_write(folder) as draft:
        draft.mkdir()
        (draft / ".gitignore").write_text("*\n")  # Or each retrain's copy of the project would hold the earlier ones.
        started, digests = monotonic(), dict[str, str]()
        for done, name in enumerate(names):
            left = f", about {format_duration((monotonic() - started) / done * (count - done))} left" if done else ""
            log(f"Retrain {done + 1} of {count}, by {retraining.description}{left}.", "bold")
            retraining.run(FIRST_SEED + done, draft / name)
            if (digest := digest_files([draft / name])) in digests.values():
                raise DntestError(f"two seeds gave the same model, so {retraining.description} ignores its seed.")
            digests[name] = digest
        (draft / ".gitignore").unlink()
        Retrains(model=config, digests=digests).write(draft / Retrains.FILE)
        _require_own(folder)
        remove(folder)
    paths = [(folder / name).as_posix() for name in names]
    project = _edit(project, {("baseline", "peers"): paths})
    if has_dvc():
        with commands.dvc_lock():
            if error := commands.dvc_error("add", "--", *paths):
                raise DntestError(f"the peers are in {folder}, but `dvc add` failed on them.\n{error}")
    return project


def measure(project: Project) -> list[GateCalibration]:
    artifacts = Artifacts(run_phases(project, until=COMPARE))
    return calibrate_gates(artifacts.labelled_experiment, artifacts.cases)


def write_limits(project: Project, gates: Sequence[GateCalibration]) -> None:
    _edit(project, {("gates", gate.name, key): limit for gate in gates for key, limit in gate.proposed.items()})


def _require_own(folder: Path) -> None:
    """Raise unless the folder holds nothing but the peers that an earlier calibration left."""
    record = Retrains.of(folder / "peer")
    digests = record.digests if record else {}
    others = {Retrains.FILE, ".gitignore", *(f"{name}.dvc" for name in digests)} if record else ()
    for path in folder.iterdir() if folder.is_dir() else [folder] * folder.exists():
        if path.name not in others and digests.get(path.name) != digest_files([path]):
            raise DntestError(f"new peers replace the whole of {folder}, and dntest did not write {path}. Move it.")


def _edit(project: Project, values: Mapping[tuple[str, ...], Any]) -> Project:
    """Set these keys in the spec's file, and leave the rest of its text as it is."""
    text, expected = project.document.text, yaml_edits.value_at(project.document.text, [])
    if project.path.read_text(encoding="utf-8-sig") != text:
        raise DntestError(f"{project.path} was edited meanwhile. {_by_hand(values)}")
    for keys, value in values.items():
        text, expected = yaml_edits.set_value(text, keys, value), _with(expected, keys, value)
    document = Document.parse(project.path.as_posix(), text)
    if document.content != expected:
        raise DntestError(f"{project.path} shares these settings through a YAML alias. {_by_hand(values)}")
    edited = Project(project.path, document, validate(document, import_plugins=True))
    rewrite_text(project.path, text)
    root_stage.refresh(edited)
    return edited


def _with(content: Mapping[str, Any], keys: Sequence[str], value: Any) -> dict[str, Any]:
    return {**content, keys[0]: _with(content[keys[0]], keys[1:], value) if keys[1:] else value}


def _by_hand(values: Mapping[tuple[str, ...], Any]) -> str:
    return "Write this into it yourself:" + "".join(f"\n  {'.'.join(keys)}: {value}" for keys, value in values.items())
