"""Code that a spec names as `module` or `module:name`: finding its files, and running it."""

import ast
import importlib
import os
import py_compile
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from importlib.machinery import NamespaceLoader, PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from dntest.core.errors import DntestError, short_message, suggest

MODULE = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
REFERENCE = rf"{MODULE}:[A-Za-z_]\w*"

# Copied before any user code has run, so that every command finds the same files.
_SEARCH_PATH, _FINDERS = list(sys.path), list(sys.meta_path)
_LIBRARIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{sysconfig.get_path('stdlib')}{os.sep}")


def import_module(name: str) -> ModuleType:
    """Import from the project's root, which is the current folder, or from the environment."""
    if (root := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, root)
    if name not in sys.modules:
        _refresh_bytecode(source_files(name))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise DntestError(
            f"cannot import '{name}' ({short_message(error)}). "
            "It must be importable from the project's root, or be installed."
        ) from error


def resolve(reference: str) -> Any:
    module_name, _, name = reference.partition(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        public = [one for one in vars(module) if not one.startswith("_")]
        raise DntestError(f"the module '{module_name}' has no '{name}'. {suggest(name, public)}")
    return getattr(module, name)


@contextmanager
def imported_from(root: Path | None) -> Iterator[None]:
    """Within the block, the project's modules and files are those of another checkout of it, if one is given."""
    if root is None:
        yield
        return
    with fresh_modules(root := root.absolute()), chdir(root):
        sys.path[:0] = str(root), str(root / "src")
        yield


@contextmanager
def fresh_modules(root: Path) -> Iterator[None]:
    """Within the block, the modules of the repository and of this folder are imported anew, as in a new process."""
    folders = tuple(os.path.join(folder, "") for folder in (repository_root(), root.absolute()))  # noqa: PTH118

    def take_modules() -> dict[str, ModuleType]:
        places = {name: _place_of(module) for name, module in list(sys.modules.items()) if name != "__main__"}
        own = (name for name, place in places.items() if place.startswith(folders))
        return {name: sys.modules.pop(name) for name in own if not is_library(places[name])}

    modules, search_path = take_modules(), sys.path[:]
    try:
        yield
    finally:
        take_modules()
        sys.modules.update(modules)
        sys.path[:] = search_path


def _place_of(module: ModuleType) -> str:
    """Return a module's file, or a folder of a package that has no file. A lazy module is not made to load."""
    attributes = getattr(module, "__dict__", {})
    is_package = isinstance(attributes.get("__loader__"), NamespaceLoader)
    return str(next(iter(attributes["__path__"]), "") if is_package else attributes.get("__file__") or "")


@contextmanager
def no_exit() -> Iterator[None]:
    """Turn `sys.exit()` into an error. Otherwise user code could end a run with the exit code of a pass."""
    try:
        yield
    except SystemExit as error:
        if isinstance(error.__context__, BrokenPipeError):  # Rich exits so when a reader such as `head` has stopped.
            raise DntestError("the output was closed before it was complete.") from error
        frames = extract_tb(error.__traceback__)
        frame = [one for one in frames if not one.filename.startswith("<") and not is_library(one.filename)] or frames
        raise DntestError(
            f"{Path(frame[-1].filename).name}:{frame[-1].lineno} called sys.exit({error.code!r}), so there is no "
            "verdict. Code that dntest runs must return or raise. Put a script's own start under "
            '`if __name__ == "__main__":`.'
        ) from error


def repository_root() -> Path:
    """Return the root of the Git repository that holds the current folder, or else that folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def is_library(path: str) -> bool:
    """Return whether an absolute path belongs to Python, to an installed package or to dntest."""
    return path.startswith(_LIBRARIES) or "site-packages" in path or "dist-packages" in path


def source_files(reference: str) -> list[Path]:
    """Return the project's source files behind a reference: its module and all that it imports. Nothing is run."""
    found: set[Path] = set()
    locations: dict[str, set[Path]] = {}
    pending: list[tuple[Path | None, list[str]]] = [(None, reference.partition(":")[0].split("."))]
    while pending:
        package, (top, *submodules) = pending.pop()
        if package is None and top not in locations:
            locations[top] = _module_locations(top)
        for location in locations[top] if package is None else [package / top]:
            for module in (location.joinpath(*submodules[:depth]) for depth in range(len(submodules) + 1)):
                for file in (module / "__init__.py", Path(f"{module}.py")):
                    if file.is_file() and file not in found:
                        found.add(file)
                        pending += _imports(file)
    return sorted(found)


def imported_packages(reference: str) -> set[str]:
    return packages_imported_by(source_files(reference))


def packages_imported_by(files: Iterable[Path]) -> set[str]:
    return {parts[0] for file in files for package, parts in _imports(file) if package is None}


def installed_locations(name: str) -> list[Path]:
    """Return the file or the folders from which Python would import a top-level module or package."""
    found: list[str] = []
    for finder in _FINDERS:  # An editable install brings an entry of the search path, or a finder of its own.
        if spec := finder.find_spec(name, _SEARCH_PATH if finder is PathFinder else None):
            found += spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
    return [Path(os.path.realpath(path)) for path in found]


def _module_locations(name: str) -> set[Path]:
    """Return the places in the project where a top-level module or package may lie, without a suffix."""
    if name == "dntest":
        return set()
    root = repository_root()
    own = (str(path).removesuffix(".py") for path in installed_locations(name) if path.is_relative_to(root))
    return {Path(name), Path("src", name), *(Path(os.path.relpath(path)) for path in own if not is_library(path))}


def _imports(file: Path) -> Iterator[tuple[Path | None, list[str]]]:
    """Yield the parts of each imported name, with the folder that a relative import starts from."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise DntestError(f"{file}:{error.lineno}: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((None, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = Path(os.path.normpath(file.joinpath(*[".."] * node.level))) if node.level else None
            module = node.module.split(".") if node.module else []
            yield from ((package, [*module, alias.name]) for alias in node.names)


def _refresh_bytecode(files: list[Path]) -> None:
    """Recompile cached bytecode so that Python validates it by hash.

    By default Python compares the source's size and its time in whole seconds, and so misses a quick one-digit edit.
    """
    for file in files:
        if Path(cache_from_source(str(file))).exists():
            with suppress(OSError):  # A read-only project has no quick edits.
                py_compile.compile(str(file.absolute()), invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
