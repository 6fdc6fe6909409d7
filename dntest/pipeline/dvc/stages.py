"""A spec's steps as DVC stages, in `results/<spec>/dvc.yaml`."""

import io
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dntest import __version__
from dntest.core.errors import DntestError
from dntest.core.files import write_text
from dntest.core.git import ignore_rule
from dntest.pipeline import results
from dntest.pipeline.digests import digest_value
from dntest.pipeline.dvc.commands import dvc_ignores
from dntest.pipeline.graph import (
    BASELINE_DIGESTS,
    BASELINE_FILES,
    FOR_DVC,
    PLAN,
    PROMOTION,
    REPORT,
    WHOLE_SPEC,
    Step,
    steps,
)
from dntest.pipeline.project import Project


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
    return {"stages": {step.name: _stage(project, step) for step in steps(project)}, "plots": plots}


def _stage(project: Project, step: Step) -> dict[str, Any]:
    spec, reads = project.path.as_posix(), step.reads
    # A promotion alone must make no stage run, so the baseline's files are tracked through a stage of their own.
    indirect = reads.files.intersection(BASELINE_FILES if step.name != PROMOTION else ())
    files = [path for key in reads.files - indirect for path in project.files[key]]
    files += [project.stage_folder(PROMOTION) / BASELINE_DIGESTS] if indirect else []
    stage: dict[str, Any] = {
        "cmd": None,
        "wdir": Path(os.path.relpath(Path(), project.folder)).as_posix(),
        "deps": paths([*reads.artifacts, *files, *(_dependency_sources(project) if step.name == PLAN else [])]),
        "params": [{spec: None if WHOLE_SPEC in reads.keys else sorted(reads.keys)}] if reads.keys else [],
        "outs": paths([project.stage_folder(step.name)]),
    }
    # DVC sees neither an upgraded package nor a dependency that is gone, but it does see a changed command.
    listed = digest_value([stage["deps"], stage["params"]])[:8]
    stage["cmd"] = shlex.join(["dntest", "step", spec, step.name, "--release", __version__, "--reads", listed])
    if step.name in FOR_DVC:  # The run cache must not stand in: one withdraws `passed.json`, and one reads the verdict.
        stage["always_changed"] = True
    if step.name == REPORT:
        stage["outs"] = paths(results.kept_by_dvc(project))
        stage["outs"] += [uncached(project.folder / name) for name in (results.SUMMARY, results.VERDICT)]
        stage["metrics"] = [uncached(project.folder / results.METRICS)]
    return {key: value for key, value in stage.items() if value}


def _dependency_sources(project: Project) -> list[Path]:
    """Return the files that decide what the stages depend on: code, by its imports, and CSVs that list files."""
    code = [path for key, files in project.files.items() if key.endswith(".code") for path in files]
    return code + [files[0] for files in project.files.values() if files[0].suffix.lower() in (".csv", ".tsv")]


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


def inline_yaml(value: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 1_000_000
    yaml.dump({"value": value}, text)  # In a list, a map of one key would lose its braces.
    return text.getvalue().strip().removeprefix("{value: ").removesuffix("}")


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
