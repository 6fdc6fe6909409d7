"""The stages whose work the first one has done already, so that a framework is imported only once in a `dvc repro`.

Each mark serves once. One that an interrupted run has left lets one stage be skipped, and the gate would notice that.
This module imports next to nothing, since those stages end here.
"""

import zlib
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(".dvc/tmp/dntest-done")


def mark_done(spec: Path, phases: Iterable[str]) -> None:
    """Replace the spec's marks."""
    for mark in FOLDER.glob(_mark(spec, "*").name):
        mark.unlink(missing_ok=True)
    for phase in phases:
        FOLDER.mkdir(parents=True, exist_ok=True)
        _mark(spec, phase).touch()


def take_mark(spec: Path, phase: str) -> bool:
    """Return whether a stage's work is done, and forget that."""
    is_done = (mark := _mark(spec, phase)).exists()
    mark.unlink(missing_ok=True)
    return is_done


def _mark(spec: Path, phase: str) -> Path:
    return FOLDER / f"{zlib.crc32(bytes(spec)):08x}.{phase}"
