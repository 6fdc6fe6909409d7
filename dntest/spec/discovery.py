"""Finding the specs among a project's YAML files. None of them is validated, and no user code runs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.core.yaml import MAX_CHARACTERS, Document

SUFFIXES = (".yaml", ".yml")
REQUIRED_KEYS = {"version", "model", "data"}
DISTINCTIVE_KEYS = {"gates", "generators", "on_inconclusive"}
DISTINCTIVE_SETTINGS = re.compile(r"""\bpixels["']?\s*:(?![ \t]*\d+[ \t]*[,}#\r\n])|\bkind["']?\s*:\s*["']?texts""")
"""Matches settings that only a spec has: `pixels` set to a normalization rather than a count, or `kind: texts`."""


def looks_like_spec(text: str) -> bool:
    """Return whether a YAML text is meant as a spec, even if it has a syntax error or a mistyped key."""
    keys = _top_keys(text)
    # A training script's parameters often have `model` and `data` too, and sometimes `version` or `baseline`.
    is_ours = keys & DISTINCTIVE_KEYS or keys >= {*REQUIRED_KEYS, "baseline"} or DISTINCTIVE_SETTINGS.search(text)
    return len(keys & REQUIRED_KEYS) >= 2 and bool(is_ours)


def _top_keys(text: str) -> set[str]:
    """Return the top-level keys. Block-style YAML is scanned by line, which is fast and survives a syntax error."""
    first = re.search(r"^( *)(?!---)([^\s#%])", text, re.MULTILINE)
    if first is None:
        return set()
    start = f"^{first[1]}"
    if first[2] == "{":
        with suppress(DntestError):
            return set(Document.parse("", text).content)
        start = r"[{,]\s*"
    return set(re.findall(rf"""{start}["']?(\w+)["']?\s*:""", text, re.MULTILINE))


def find_specs(folder: Path = Path()) -> list[Path]:
    """Return every spec below a folder, leaving out hidden folders and Python environments."""
    return sorted(file for file in _yaml_files(folder) if looks_like_spec(_read_head(file)))


def _yaml_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if not name.startswith(".")]
        yield from (file for name in names if name.endswith(SUFFIXES) and (file := Path(parent, name)).is_file())


def _read_head(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(MAX_CHARACTERS)
