"""Manage a spec's gate stage in the user's own `dvc.yaml`, keeping every line that dntest did not write."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from dntest.core.errors import DntestError, short_message
from dntest.core.files import locked, rewrite_text
from dntest.core.git import has_dvc
from dntest.data.formats.csv_io import read_text
from dntest.pipeline.dvc import yaml_edits
from dntest.pipeline.dvc.stages import paths, sync, to_yaml, uncached
from dntest.pipeline.project import Project
from dntest.pipeline.results import PASSED, owned_folders
from dntest.reports.files import VERDICT

ROOT_FILE = Path("dvc.yaml")
MARK = "# dntest"
"""The comment that ends each dependency that dntest wrote, and that it may therefore remove again."""
LISTS = ("deps", "params", "outs")


def stage_name(project: Project) -> str:
    return f"dntest-{project.name}"


def gate_stage(project: Project) -> dict[str, Any]:
    """Return the gate stage. It depends on the tested files, and on the verdict, which pulls in the other stages.

    It always runs, since `dvc commit` or a file with an old timestamp can hide a change from DVC.
    """
    files = project.for_dvc(path for files in project.files.values() for path in files)
    return {
        "cmd": shlex.join(["dntest", "gate", project.path.as_posix()]),
        "deps": paths([project.folder / VERDICT, *files]),
        "params": [{project.path.as_posix(): None}],
        "outs": [uncached(project.folder / PASSED)],
        "always_changed": True,
    }


def attached_stage(project: Project, root_text: str | None = None) -> dict[str, Any] | None:
    """Return the spec's gate stage from `dvc.yaml`, or None if no stage of its name runs this spec."""
    stage = _stages(_read() if root_text is None else root_text).get(stage_name(project))
    return stage if isinstance(stage, dict) and project.path.as_posix() in _words(stage.get("cmd")) else None


def problems(project: Project) -> Iterator[str]:
    """Yield the reasons why `dvc repro` would not gate as the spec says."""
    if (stage := attached_stage(project)) is None:
        return
    if stage.get("frozen"):
        name = stage_name(project)
        yield f"the gate '{name}' is frozen, so `dvc repro` would ship any model. Run `dvc unfreeze {name}`."
    if _updated(stage, project, _read()) != stage:
        yield f"the gate in {ROOT_FILE} is out of date. Run `dntest sync {project.quoted_path}`."


def unguarded_stages(project: Project) -> Iterator[str]:
    """Yield a warning for each of the user's stages that waits for a `passed.json` which no gate stage writes."""
    is_attached = attached_stage(project) is not None
    for folder in _folders(project):
        passed = (folder / PASSED).as_posix()
        remedy = f"Run `dntest sync {project.quoted_path} --attach`."
        if folder != project.folder:
            remedy = f"Let it depend on {project.folder / PASSED}."
        for name, stage in _stages(_read()).items():
            waits = isinstance(stage, dict) and passed in (stage.get("deps") or [])
            if waits and not (is_attached and folder == project.folder):
                yield f"the stage '{name}' depends on {passed}, which no stage writes, so nothing guards it. {remedy}"


def require_free_name(project: Project) -> None:
    if attached_stage(project) is None and (name := stage_name(project)) in _stages(_read()):
        raise DntestError(f"{ROOT_FILE} has another stage called '{name}'. Rename it, or rename the spec.")


def attach(project: Project) -> bool:
    """Add the gate stage to `dvc.yaml` or bring it up to date, and return whether that changed anything."""
    with locked(ROOT_FILE):
        require_free_name(project)
        stage = attached_stage(project)
        wanted = gate_stage(project) if stage is None else _updated(stage, project, _read())
        if wanted != stage:
            _edit(project, wanted, lambda text: _with_stage(text, project, stage or {}, wanted))
    return wanted != stage


def refresh(project: Project) -> bool:
    """Rewrite the stages and any attached gate for their new dependencies. Return whether the stages changed."""
    changed = has_dvc() and sync(project)
    if has_dvc() and attached_stage(project):
        attach(project)
    return changed


def detach(project: Project) -> bool:
    with locked(ROOT_FILE):
        if attached := attached_stage(project) is not None:
            _edit(project, None, lambda text: yaml_edits.set_entry(text, ["stages", stage_name(project)], None))
    return attached


def _folders(project: Project) -> set[Path]:
    """Return the spec's results folder, and those that it had before."""
    return {project.folder, *(folder for folder, spec in owned_folders() if spec == project.path)}


def _updated(stage: dict[str, Any], project: Project, text: str) -> dict[str, Any]:
    """Return the stage with what it lacks added, and what dntest wrote for an earlier spec removed."""
    own = gate_stage(project)
    results = {(folder / name).as_posix() for folder in _folders(project) for name in (VERDICT, PASSED)}
    updated = own | stage | {"always_changed": True}
    for key in LISTS:
        items = zip(
            stage.get(key) or [], yaml_edits.item_lines(text, ["stages", stage_name(project), key]), strict=False
        )
        kept = [
            item
            for item, line in items
            if item in own[key]
            or not (line.endswith(MARK) or results & ({*item} if isinstance(item, dict) else {item}))
        ]
        updated[key] = kept + [item for item in own[key] if item not in kept]
    return updated


def _with_stage(text: str, project: Project, old: dict[str, Any], new: dict[str, Any]) -> str:
    keys = ["stages", stage_name(project)]
    if not old:
        text = yaml_edits.set_entry(text, keys, new)
    for key in LISTS if old else ():
        items = old.get(key) or []
        for item in (item for item in new[key] if item not in items):
            text = yaml_edits.append_item(text, [*keys, key], item)
        for index in reversed([index for index, item in enumerate(items) if item not in new[key]]):
            text = yaml_edits.remove_item(text, [*keys, key], index)
    if old and not old.get("always_changed"):
        text = yaml_edits.set_entry(text, [*keys, "always_changed"], True)
    for dependency in gate_stage(project)["deps"]:
        text = yaml_edits.comment_item(text, [*keys, "deps"], new["deps"].index(dependency), MARK)
    return text


def _edit(project: Project, stage: dict[str, Any] | None, edit: Callable[[str], str]) -> None:
    """Write the edited root file, but only if it then holds this gate and every other stage as it was."""
    name, before = stage_name(project), _read()
    wanted = {key: value for key, value in (_stages(before) | {name: stage}).items() if value is not None}
    try:
        after = edit(before if before.endswith("\n") or not before else f"{before}\n")
        is_safe = _stages(after) == wanted
    except (DntestError, YAMLError, IndexError):
        is_safe = False
    if not is_safe:
        remedy = f"Remove the stage '{name}' yourself."
        if stage:
            remedy = f"Put this under `stages` yourself:\n{to_yaml({name: stage})}"
        raise DntestError(f"{ROOT_FILE} is formatted in a way that dntest cannot safely edit. {remedy}")
    rewrite_text(ROOT_FILE, after)


def _words(command: Any) -> list[str]:
    try:
        return shlex.split(" ".join(map(str, command)) if isinstance(command, list) else str(command))
    except ValueError:
        return []


def _read() -> str:
    return read_text(ROOT_FILE) if ROOT_FILE.exists() else ""


def _stages(text: str) -> dict[str, Any]:
    try:
        return dict(yaml_edits.value_at(text, ["stages"]) or {})
    except (YAMLError, AttributeError, ValueError, TypeError) as error:
        raise DntestError(f"{ROOT_FILE} is not a valid DVC file ({short_message(error)}). Fix it first.") from None
