"""SHA-256 digests of files and of settings."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dntest.data.listings import visible_files


def digest_files(paths: Sequence[Path]) -> str:
    """For a single file, what `sha256sum` prints."""
    digests = [_digest_path(path) for path in paths]
    return digests[0] if len(digests) == 1 else digest_value(digests)


def _digest_path(path: Path) -> str:
    if path.is_dir():
        return digest_value({file.relative_to(path).as_posix(): _digest_path(file) for file in visible_files(path)})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(_canonical(value), default=str).encode()).hexdigest()


def _canonical(value: Any) -> Any:
    """Equal wherever DVC sees no change in a param: the order of keys, and 1 against 1.0."""
    if isinstance(value, dict):
        return {str(key): _canonical(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
