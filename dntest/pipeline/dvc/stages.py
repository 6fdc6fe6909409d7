"""A spec's phases as DVC stages, in `results/<spec>/dvc.yaml`."""

import io
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dntest.core.errors import DntestError
from dntest.core.files import write_text
from dntest.core.git import ignore_rule
from dntest.pipeline import results
from dntest.pipeline.dvc.commands import dvc_ignores
from dntest.pipeline.graph import DATA, REPORT, WHOLE_SPEC, phases, steps
from dntest.pipeline.project import Project
from dntest.reports.files import METRICS, SMALL, SUMMARY, VERDICT


def stage_file(project: Project) -> Path:
    return project.folder / "dvc.yaml"


def pipeline(project: Project) -> dict[str, Any]:
    plots: list[Any] = [
        "plots/figures",
        {"plots/suites.csv": {"template": "bar_horizontal", "x": "value", "y": "figure", "title": "Suites"}},
    ]
    if project.spec.prioritizers:
        axes = {"x": "share inspected", "y": sorted(project.spec.prioritizers), "y_label": "share of errors found"}
        plots.append({"plots/detection.csv": {"template": "linear", "title": "Fault detection", **axes}})
    return {"stages": {phase: _stage(project, phase) for phase in phases(project)}, "plots": plots}


def _stage(project: Project, phase: str) -> dict[str, Any]:
    """Return a phase's stage. Its outputs persist, since they are the cache in which it looks first.

    The first and the last stage always run. The first does all the work, so DVC must have made every file by then.
    """
    spec, every_step = project.path.as_posix(), steps(project)
    reads, phase_of = (
        [step.reads for step in every_step if step.phase == phase],
        {step.name: step.phase for step in every_step},
    )
    earlier = {phase_of[output.partition("/")[0]] for read in reads for output in read.outputs} - {phase}
    sections = {key.partition(".")[0] for read in reads for key in read.keys}
    files = [path for read in reads for key in read.files for path in project.files[key]] if phase != REPORT else []
    files = [path for own in project.files.values() for path in own] if phase == DATA else files
    stage: dict[str, Any] = {
        "cmd": shlex.join(["dntest", "step", spec, phase]),
        "wdir": Path(os.path.relpath(Path(), project.folder)).as_posix(),
        "deps": paths([*map(project.phase_folder, earlier), *project.for_dvc(files)]),
        "params": [{spec: None if WHOLE_SPEC in sections else sorted(sections)}] if sections else [],
        "outs": [_persistent(project.phase_folder(phase))],
        "always_changed": phase in (DATA, REPORT),
    }
    if phase == REPORT:
        stage["outs"] += [_persistent(path) for path in sorted(results.kept_by_dvc(project))]
        stage["outs"] += [_persistent(project.folder / name, cache=False) for name in (SUMMARY, VERDICT)]
        stage["metrics"] = [_persistent(project.folder / METRICS, cache=False)]
    return {key: value for key, value in stage.items() if value}


def _persistent(path: Path, **options: bool) -> dict[str, Any]:
    return {path.as_posix(): {**options, "persist": True}}


def outputs(project: Project) -> list[Path]:
    """Return every file and folder that the stages must leave."""
    in_git = [project.folder / name for name in SMALL]
    return [*map(project.phase_folder, phases(project)), *results.kept_by_dvc(project), *in_git]


def paths(items: Iterable[Path]) -> list[Any]:
    # DVC would expand ${...} in a name that came from a CSV.
    return sorted({path.as_posix().replace("${", r"\${") for path in items})


def uncached(path: Path) -> dict[str, Any]:
    return {path.as_posix(): {"cache": False}}


def to_yaml(content: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 4096
    yaml.dump(content, text)
    return text.getvalue()


def read_stage_file(project: Project) -> dict[str, Any]:
    """Return the content of the stage file, or an empty dict if it cannot be read."""
    try:
        content = YAML(typ="safe").load(stage_file(project).read_bytes())
    except (FileNotFoundError, YAMLError):
        return {}
    return content if isinstance(content, dict) else {}


def is_current(project: Project) -> bool:
    return read_stage_file(project) == pipeline(project)


def require_current(project: Project) -> None:
    if not is_current(project):
        raise DntestError(
            f"{stage_file(project)} is out of date with the spec, or with this version of dntest. "
            f"Run `dntest sync {project.quoted_path}`."
        )


def require_visible(project: Project) -> None:
    """Raise if Git or DVC ignores the stage file. DVC would skip it, and take old results for current."""
    if dvc_ignores(stage_file(project)):
        raise DntestError(
            f"a .dvcignore file hides {stage_file(project)} from DVC. Remove that rule, or choose another `output`."
        )
    if rule := ignore_rule(stage_file(project)):
        raise DntestError(
            f"Git ignores {stage_file(project)}, by the rule {rule}, so DVC would skip its stages. "
            "Remove that rule (dntest ignores its own large files), or choose another folder with `output`."
        )


def sync(project: Project) -> bool:
    """Write the spec's stage file, and return whether the stages changed."""
    require_visible(project)
    changed, content = not is_current(project), pipeline(project)
    results.claim_folder(project)
    if changed:
        write_text(
            stage_file(project), f"# Written by `dntest sync`. Edit the spec, not this file.\n{to_yaml(content)}"
        )
    return changed
