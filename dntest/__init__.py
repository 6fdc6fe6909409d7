"""Tests for neural networks: whether a new model is worse, on which inputs, and why.

The public Python surface is this module, `dntest.plugin` and `dntest.testing`; every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dntest.comparison.in_memory import compare
    from dntest.comparison.result import Result
    from dntest.core.errors import DntestError
    from dntest.workflows.run import run

__version__ = "0.4.0"
__all__ = ["DntestError", "Result", "compare", "run"]

_MODULES = {
    "DntestError": "core.errors",
    "Result": "comparison.result",
    "compare": "comparison.in_memory",
    "run": "workflows.run",
}


def __getattr__(name: str) -> Any:
    """Import each public name on its first use, so that `dntest --help` answers quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module 'dntest' has no attribute '{name}'")
    return getattr(import_module(f"dntest.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
