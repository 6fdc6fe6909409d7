"""The stages of every `dvc.yaml` in a revision, with templates expanded and paths from the project's root."""

import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dntest.core.errors import short_message
from dntest.core.git import git


@dataclass(frozen=True, eq=False)
class Stage:
    file: Path
    name: str
    cmd: str
    wdir: Path
    deps: frozenset[Path]
    """The stage's dependencies, including its params files."""
    outs: Mapping[Path, Any]
    """The stage's outputs, metrics and plots, each with its options, such as `cache`."""
    params: Mapping[Path, frozenset[str]]
    """The keys that it reads of each params file. An empty key stands for the whole file."""
    frozen: bool
    always_changed: bool

    @property
    def address(self) -> str:
        return f"{self.file.as_posix()}: {self.name}"

    def reads(self, paths: Iterable[Path]) -> bool:
        return overlap(self.deps, paths)

    def reads_parameter(self, file: Path, key: str) -> bool:
        return any(not own or f"{key}.".startswith(f"{own}.") for own in self.params.get(file, ()))


@dataclass(frozen=True)
class Pipelines:
    stages: list[Stage]
    unreadable: dict[Path, str]
    """The files that DVC cannot expand, each with its error."""

    def waiting_for(self, path: Path) -> set[Stage]:
        """Return the stages that depend on a file, directly or through other stages."""
        is_made = any(path in stage.outs for stage in self.stages)
        # DVC also makes a stage wait for whatever is made inside a folder that it depends on.
        found = {stage for stage in self.stages if path in stage.deps or (is_made and stage.reads([path]))}
        while True:
            # DVC does not look past a frozen stage.
            made = [out for stage in found if not stage.frozen for out in stage.outs]
            if not (more := {stage for stage in self.stages if stage.reads(made)} - found):
                return found
            found |= more


def overlap(first: Iterable[Path], second: Iterable[Path]) -> bool:
    """Return whether any path in one collection equals, or lies inside, a path in the other."""
    left, right = set(first), set(second)
    return any(
        not others.isdisjoint([path, *path.parents]) for own, others in ((left, right), (right, left)) for path in own
    )


def read_pipelines(files: Iterable[Path], commit: str | None) -> Pipelines:
    """Read stage files from a commit, or with None from the working tree. No stage is run."""
    from dvc.fs import GitFileSystem, LocalFileSystem
    from dvc.parsing import DataResolver
    from dvc.utils.serialize import load_yaml

    system: Any = LocalFileSystem()
    if commit:
        top, prefix = (git("rev-parse", "--show-toplevel", "--show-prefix") or "").split("\n")[:2]
        system = GitFileSystem(top, rev=commit)
        system.chdir(f"/{prefix}")
    repository: Any = SimpleNamespace(fs=system, config={})

    found = Pipelines([], {})
    for file in files:
        try:
            resolver = DataResolver(repository, file.parent.as_posix(), load_yaml(file.as_posix(), fs=system))
            expanded = [entry for name in resolver.get_keys() for entry in resolver.resolve_one(name).items()]
            found.stages.extend(
                [_stage(file, name, own, resolver.tracked_vars.get(name, {})) for name, own in expanded]
            )
        except Exception as error:  # The resolver expects a checked file, and fails in many ways on any other.
            found.unreadable[file] = short_message(error)
    return found


def _stage(file: Path, name: str, content: Mapping[str, Any], interpolated: Mapping[str, Iterable[str]]) -> Stage:
    """`interpolated` holds the keys that the stage uses as `${key}`, by the path of their file from the root."""

    def from_root(path: str) -> Path:
        joined = posixpath.join(file.parent.as_posix(), content.get("wdir", "."), path)
        return Path(os.path.normpath(joined))

    def entries(*keys: str) -> Iterator[tuple[Path, Any]]:
        for key in keys:
            for entry in content.get(key) or []:
                bare = "params.yaml" if key == "params" else entry  # There, a bare word is a key of that file.
                for path, options in (entry if isinstance(entry, Mapping) else {bare: None}).items():
                    yield from_root(path), options

    params = {Path(os.path.normpath(path)): frozenset(keys) for path, keys in interpolated.items()}
    for entry in content.get("params") or []:
        for path, keys in (entry if isinstance(entry, Mapping) else {"params.yaml": [entry]}).items():
            params[from_root(path)] = params.get(from_root(path), frozenset()) | {*map(str, keys or [""])}

    command = content["cmd"]
    return Stage(
        file=file,
        name=name,
        cmd=command if isinstance(command, str) else " && ".join(command),
        wdir=from_root("."),
        deps=frozenset(path for path, _ in entries("deps", "params")),
        outs=dict(entries("outs", "metrics", "plots")),
        params=params,
        frozen=bool(content.get("frozen")),
        always_changed=bool(content.get("always_changed")),
    )
