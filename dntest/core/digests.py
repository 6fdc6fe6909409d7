"""The SHA-256 digest of a value, such as a spec's settings or a run's metrics."""

import hashlib
import json
from typing import Any


def digest_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(_canonical(value), default=str).encode()).hexdigest()


def _canonical(value: Any) -> Any:
    """Normalize a value so that differences that DVC ignores in a param vanish: key order, and 1 against 1.0."""
    if isinstance(value, dict):
        return {str(key): _canonical(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
