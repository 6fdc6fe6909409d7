"""Code that a spec names as `module` or `module:name`: finding its files, and running it."""

import ast
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dntest.errors import DntestError, suggest, summarise

MODULE = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
REFERENCE = rf"{MODULE}:[A-Za-z_]\w*"


def import_module(name: str) -> ModuleType:
    """Import from the project's root, which is the current folder, or from the environment."""
    if (root := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, root)
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise DntestError(
            f"cannot import '{name}' ({summarise(error)}). "
            "It must be importable from the project's root, or be installed."
        ) from error


def resolve(reference: str) -> Any:
    module_name, _, name = reference.partition(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        public = [one for one in vars(module) if not one.startswith("_")]
        raise DntestError(f"the module '{module_name}' has no '{name}'. {suggest(name, public)}")
    return getattr(module, name)


def source_files(reference: str) -> list[Path]:
    """The project's own files behind a reference: its module and whatever that imports. Nothing is run."""
    found: set[Path] = set()
    waiting = [reference.partition(":")[0].split(".")]
    while waiting:
        parts = waiting.pop()
        for depth in range(1, len(parts) + 1):
            for file in (Path(*parts[:depth], "__init__.py"), Path(*parts[:depth]).with_suffix(".py")):
                if file.is_file() and file not in found and parts[0] != "dntest":
                    found.add(file)
                    waiting += _imports(file)
    return sorted(found)


def imported_packages(reference: str) -> set[str]:
    return {parts[0] for file in source_files(reference) for parts in _imports(file)}


def _imports(file: Path) -> list[list[str]]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise DntestError(f"{file}:{error.lineno}: {error.msg}.") from None
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = list(file.parts[: -node.level]) if node.level else []
            module = node.module.split(".") if node.module else []
            names += [[*package, *module, alias.name] for alias in node.names]
    return names
