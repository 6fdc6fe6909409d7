"""A spec's gate, as one stage of the user's own `dvc.yaml`. Every other line there stays as it is."""

import shlex
import textwrap
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dntest.errors import DntestError, summarise
from dntest.pipeline.project import Project
from dntest.pipeline.results import PASSED, VERDICT
from dntest.pipeline.stages import paths, sync, to_yaml, uncached
from dntest.pipeline.tools import has_dvc
from dntest.records import write_text

ROOT_FILE = Path("dvc.yaml")


def stage_name(project: Project) -> str:
    return f"dntest-{project.name}"


def gate_stage(project: Project) -> dict[str, Any]:
    """It depends on the verdict, which pulls the other stages in, and on all that the verdict is about."""
    files = [path for files in project.files.values() for path in files]
    return {
        "cmd": shlex.join(["dntest", "gate", project.path.as_posix()]),
        "deps": paths([project.folder / VERDICT, *files]),
        "params": [{project.path.as_posix(): None}],
        "outs": [uncached(project.folder / PASSED)],
    }


def attached_stage(project: Project, root_text: str | None = None) -> dict[str, Any] | None:
    """The spec's gate as the root file has it. A stage of that name that runs something else is not it."""
    stage = _stages(_read() if root_text is None else root_text).get(stage_name(project))
    return stage if isinstance(stage, dict) and project.path.as_posix() in _words(stage.get("cmd")) else None


def guarded_stages(project: Project, root_text: str) -> dict[str, bool]:
    """For each of the user's stages, whether it waits for this spec to pass."""
    passed = (project.folder / PASSED).as_posix()
    return {name: passed in str(stage) for name, stage in _stages(root_text).items() if name != stage_name(project)}


def is_outdated(project: Project) -> bool:
    stage = attached_stage(project)
    return stage is not None and stage != _updated(stage, project)


def require_current(project: Project) -> None:
    if is_outdated(project):
        raise DntestError(f"the gate in {ROOT_FILE} is out of date. Run `dntest sync {project.typed}`.")


def require_free_name(project: Project) -> None:
    if attached_stage(project) is None and (name := stage_name(project)) in _stages(_read()):
        raise DntestError(f"{ROOT_FILE} has another stage called '{name}'. Rename it, or rename the spec.")


def attach(project: Project) -> bool:
    """Add the gate, or bring it up to date. Says whether that changed anything."""
    require_free_name(project)
    name, stage = stage_name(project), attached_stage(project)
    wanted = gate_stage(project) if stage is None else _updated(stage, project)
    if wanted != stage:
        _replace(name, wanted)
    return wanted != stage


def refresh(project: Project) -> None:
    """After a command has changed what the stages depend on."""
    if has_dvc():
        sync(project)
        if attached_stage(project):
            attach(project)


def detach(project: Project) -> bool:
    if attached := attached_stage(project) is not None:
        _replace(stage_name(project), None)
    return attached


def _updated(stage: dict[str, Any], project: Project) -> dict[str, Any]:
    """The user may have added a `desc`, or put something such as `uv run` before the command."""
    return stage | gate_stage(project) | {"cmd": stage["cmd"]}


def _words(command: Any) -> list[str]:
    try:
        return shlex.split(str(command))
    except ValueError:
        return []


def _read() -> str:
    return ROOT_FILE.read_bytes().decode() if ROOT_FILE.exists() else ""


def _stages(text: str) -> dict[str, Any]:
    try:
        return dict((YAML(typ="safe", pure=True).load(text) or {}).get("stages") or {})
    except (YAMLError, AttributeError, ValueError, TypeError) as error:
        raise DntestError(f"{ROOT_FILE} is not a valid DVC file ({summarise(error)}). Mend it first.") from None


def _replace(name: str, stage: dict[str, Any] | None) -> None:
    before = _read()
    wanted = {key: value for key, value in (_stages(before) | {name: stage}).items() if value is not None}
    entry = to_yaml({name: stage}) if stage else ""
    after = _spliced(before.replace("\r\n", "\n"), name, entry, is_empty=not wanted)
    after = after.replace("\n", "\r\n") if "\r\n" in before else after
    try:
        safe = _stages(after) == wanted
    except DntestError:
        safe = False
    if not safe:
        remedy = f"Put this under `stages` yourself:\n{entry}" if stage else f"Remove the stage '{name}' yourself."
        raise DntestError(f"{ROOT_FILE} is laid out in a way that dntest cannot edit without harm. {remedy}")
    write_text(ROOT_FILE, after)


def _spliced(text: str, name: str, entry: str, is_empty: bool) -> str:
    """Edits the text itself, because a YAML library would lay the user's stages out anew."""
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")] if text else []
    root = YAML(typ="safe", pure=True).compose(text)
    found = [(key, value) for key, value in (root.value if root else []) if key.value == "stages"]
    if not found:
        return "".join(lines) + "stages:\n" + textwrap.indent(entry, "  ")
    heading, stages = found[0]
    if not stages.value:
        lines[heading.start_mark.line] = "stages:\n" + textwrap.indent(entry, "  ")
        return "".join(lines)

    own = [(key, value) for key, value in stages.value if key.value == name]
    key, value = own[0] if own else stages.value[-1]
    # A block runs on to the next key, past the blank lines and comments that belong to what follows.
    indent = key.start_mark.column
    end = value.end_mark.line + 1 if value.flow_style else min(value.end_mark.line, len(lines))
    if not value.flow_style and value.end_mark.index == len(text):
        end = len(lines)
    while not (last := lines[end - 1]).strip() or last[: indent + 1].lstrip().startswith("#"):
        end -= 1
    lines[key.start_mark.line if own else end : end] = [textwrap.indent(entry, " " * indent)]
    if is_empty:
        lines[heading.start_mark.line] = "stages: {}\n"
    return "".join(lines)
