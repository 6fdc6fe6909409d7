"""Finding the specs among a project's YAML files. None of them is validated, and no user code runs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dntest.spec.document import MAX_CHARACTERS

SUFFIXES = (".yaml", ".yml")
REQUIRED_KEYS = ("version", "model", "data")
OTHER_KEYS = ("gates", "generators", "baseline", "pixels", "on_inconclusive")


def looks_like_spec(text: str) -> bool:
    """Whether a YAML text is meant as a spec. One with a syntax error or a mistyped key still is."""

    def has(key: str, indent: str = "") -> bool:
        return re.search(rf"(?:^{indent}|^\{{.*[ ,]|\{{)[\"']?{key}[\"']?\s*:", text, re.MULTILINE) is not None

    required = sum(map(has, REQUIRED_KEYS))
    # A training script's parameters often have `model` and `data` too, and sometimes `version`.
    is_ours = any(has(key) for key in OTHER_KEYS) or re.search(r"\b(pixels\s*:|kind\s*:\s*texts)", text) is not None
    return required >= 2 and is_ours


def find_specs(folder: Path = Path()) -> list[Path]:
    """Return every spec below a folder, leaving out hidden folders and Python environments."""
    return sorted(file for file in _yaml_files(folder) if looks_like_spec(_start_of(file)))


def _yaml_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if not name.startswith(".")]
        yield from (file for name in names if name.endswith(SUFFIXES) and (file := Path(parent, name)).is_file())


def _start_of(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(MAX_CHARACTERS)
